//! `make demo`: `examples/environments` through Source, Plan, Approval and Apply, all on loopback.

#[path = "support/mod.rs"]
mod support;

use support::{guards::repository, *};

fn main() {
    println!("Starting moto and the CodePipeline stand-in. Nothing here reaches AWS.");
    let world = World::new();

    println!("\n== Source: examples/environments");
    let files = Files::example("environments")
        .with(&format!("terraform/env/stg/{LOCK_FILE}"), lock_file(&["aws"], "terraform"));
    let source = world.artifact(files.zip());

    let request = json!({"command": "plan", "stack": "stg", "backend_config": {"bucket": world.states}});
    println!("\n== Plan: {request}\n(A first run also puts the AWS provider into the store.)\n");
    let plan = world.action(&world.sandbox(&[("TFRELAY_ALLOW", "plan")]), request, &source);
    println!("{}", world.report(plan.variables(), "summary.md"));
    let report = repository().join(".tools/demo-report.html");
    std::fs::write(&report, world.report(plan.variables(), "report.html")).unwrap();

    println!(
        "== Approval: \"{}\"\nThe report that a reviewer would open: {}\nApproved.",
        text(&plan.variables()["summary"]),
        report.display()
    );

    println!("\n== Apply, in a new sandbox with an empty disk");
    let request = json!({"command": "apply", "digest": plan.variables()["digest"]});
    let apply = world.action(&world.cold_sandbox(&[("TFRELAY_ALLOW", "apply")]), request, &plan.output);
    println!("{}", world.report(apply.variables(), "apply.txt"));

    println!("== What moto now holds");
    let logs = world.aws.json("logs", "Logs_20140328.DescribeLogGroups", json!({}));
    println!("topic      {}", world.aws.topics().join(", "));
    println!("log group  {}", text(&logs["logGroups"][0]["logGroupName"]));
    println!("parameter  /shop-stg/alerts-topic = {}", text(&world.aws.parameter("/shop-stg/alerts-topic")));
}
