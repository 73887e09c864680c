//! `make demo`: deploys the first guide's HCL, and releases `examples/environments` through it, all on loopback.

#[path = "support/mod.rs"]
mod support;

use support::{
    deployment::Reviewer,
    guards::{binary, repository, succeed},
    *,
};

fn main() {
    println!(
        "Starting moto, and the stand-ins for CodePipeline and Lambda. Nothing here reaches AWS."
    );
    let deployment = Deployment::prepare();
    let aws = &deployment.world.aws;
    deployment.commit(&deployment.example_repository());

    println!("\n== terraform apply, of the first guide's two modules (about two minutes)");
    let applied = deployment.apply();
    println!(
        "{}",
        applied
            .lines()
            .find(|line| line.starts_with("Apply complete"))
            .unwrap()
    );

    println!("\n== tfrelay doctor --function infra-plan");
    print!(
        "{}",
        succeed(
            deployment
                .command(binary())
                .args(["doctor", "--function", "infra-plan"])
        )
    );
    let reviewer = Reviewer::new(&deployment);
    deployment.take_denials();

    println!(
        "\nThe new pipeline has started. Each call of each role is judged by that role's policies."
    );
    for environment in ["stg", "prod"] {
        let review = reviewer.review(0);
        let variable =
            |key: &str| &review.execution.variables[&format!("plan_{environment}.{key}")];
        let (link, report) = (
            variable("report_url"),
            repository().join(format!(".tools/demo-{environment}.html")),
        );
        std::fs::write(&report, reviewer.open(link)).unwrap();
        println!(
            "\n== {} asks for approval: \"{}\"\n",
            review.stage,
            variable("summary")
        );
        println!(
            "{}",
            reviewer.open(&link.replace("report.html", "summary.md"))
        );
        println!(
            "The report that the reviewer opens: {}\nApproved.",
            report.display()
        );
        review.answer("Approved");
    }
    let execution = deployment.wait_for_end(0).succeeded();
    println!(
        "\n== The execution succeeded\n{}",
        execution.steps.join("\n")
    );
    assert_eq!(deployment.take_denials(), [""; 0]);

    println!("\n== What moto now holds");
    for environment in ["stg", "prod"] {
        let name = format!("/shop-{environment}/alerts-topic");
        println!("{name} = {}", text(&aws.parameter(&name)));
    }
}
