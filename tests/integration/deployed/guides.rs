//! The three guides, word for word, on one deployment.

use super::{reader::Reader, *};
use crate::support::deployment::Reviewer;

#[test]
#[ignore = "slow; `make test-long` runs it"]
fn a_new_user_follows_each_guide() {
    let deployment = Deployment::prepare();
    let world = &deployment.world;

    let mut first = Reader::with_new_repository(&deployment, "docs/first-pipeline.md");
    let reviewer = deploy_and_release(&deployment, &mut first);
    let topics = || {
        world
            .aws
            .topics()
            .iter()
            .filter(|arn| arn.contains("shop-"))
            .count()
    };
    assert_eq!(topics(), 2);
    assert_has(first.run(), &["SubscriptionArn"]);
    let number = first.release();
    first.approve(&reviewer, number);
    reviewer.approve_all(first.release()).succeeded();
    assert_eq!(topics(), 0);

    let bucket = first.shell("printf %s \"$STATE_BUCKET\"");
    move_in(&deployment, &reviewer, &bucket);
    release_the_monorepo(&deployment, &reviewer, &bucket);
    assert_nothing_denied(&deployment);

    let policy = deployment.output("reviewer_policy_arn");
    first.shell(&format!(
        "aws iam detach-role-policy --role-name reviewer --policy-arn {policy}"
    ));
    first.set_inputs();
    first.run();
    first.finish();
    let left = first.shell(
        "aws s3 ls; aws lambda list-functions; aws iam list-roles; aws logs describe-log-groups",
    );
    assert!(
        !left.contains("infra") && !left.contains("terraform-state"),
        "{left}"
    );
}

/// Follows the first guide until both environments are applied.
pub fn deploy_and_release<'a>(deployment: &'a Deployment, first: &mut Reader<'_>) -> Reviewer<'a> {
    assert_eq!(
        first.take("sh"),
        "make -C tfrelay package\n",
        "the test is given its package"
    );
    first.run();
    first.run();
    deployment.commit(&first.pushed());
    let connection = first.run();
    let main = first.take("hcl").replace(
        "arn:aws:codeconnections:us-east-1:111122223333:connection/ID",
        connection.trim(),
    );
    deployment.write(Files::default().with("main.tf", main));
    first.run();
    let reviewer = Reviewer::new(deployment);
    deployment.take_denials();
    reviewer.approve_all(0).succeeded();
    reviewer
}

fn move_in(deployment: &Deployment, reviewer: &Reviewer<'_>, bucket: &str) {
    let mut reader = Reader::with_new_repository(deployment, "docs/moving-in.md");
    let main = "terraform {\n backend \"s3\" {}\n}\nvariable \"size\" {}\nresource \"random_pet\" \"a\" { length = var.size }";
    let root = Files::default()
        .with("main.tf", main)
        .with("prod.tfvars", "size = 3\n")
        .with(
            "prod.tfbackend",
            format!("bucket = \"{bucket}\"\nkey = \"network.tfstate\"\n"),
        )
        .with(".gitignore", ".terraform/\n");
    deployment.write(Files::default().with_folder("infra/network", root));
    assert_has(reader.run(), &["1 added"]);
    reader.shell("git -C infra add .; git -C infra commit -m 'As it is today'");

    assert_has(reader.take("sh"), &["cargo install"]);
    assert_has(reader.run(), &["Wrote ", "module \"pipeline\""]);
    reader.save("toml", "infra/tfrelay.toml");
    let planned = reader.run();
    assert_has(planned, &[reader.take("text").trim()]);
    reader.run();
    deployment.commit(&reader.pushed());
    reader.set_inputs();
    reader.run();
    reader.approve(reviewer, deployment.executions().len() - 1);
    assert_has(reader.run(), &["applied", "tfrelay release --pipeline"]);
    reader.finish();
}

fn release_the_monorepo(deployment: &Deployment, reviewer: &Reviewer<'_>, bucket: &str) {
    let mut reader = Reader::with_new_repository(deployment, "docs/first-monorepo.md");
    let topics = || {
        deployment
            .world
            .aws
            .topics()
            .iter()
            .filter(|arn| !arn.contains("infra"))
            .count()
    };
    reader.run();
    assert_eq!(reader.run().replace(bucket, "BUCKET"), reader.take("text"));
    reader.set_inputs();
    for topics_after in [2, 2, 1] {
        let number = reader.release();
        reader.approve(reviewer, number);
        assert_eq!(topics(), topics_after);
    }
    reviewer.approve_all(reader.release()).succeeded();
    assert_eq!(topics(), 0);
    reader.finish();
}
