//! The pipeline for pull requests.

use super::*;
use crate::support::{
    deployment::{Execution, Reviewer},
    forge::{Forge, Kind, TOKEN},
};

#[test]
fn pull_requests_are_previewed_and_commented_on() {
    let (deployment, forge) = (Deployment::prepare(), Forge::start(Kind::Github, ""));
    let world = &deployment.world;
    let secret = json!({"Name": "github-token", "SecretString": TOKEN, "ClientRequestToken": uuid::Uuid::new_v4().to_string()});
    let secret = text(
        &world
            .aws
            .json("secretsmanager", "secretsmanager.CreateSecret", secret)["ARN"],
    )
    .to_owned();
    deployment.commit(&saying(&deployment, "first"));
    let reads = json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:Get*", "Resource": "*"}]});
    let policy = json!({"resource": {"aws_iam_policy": {"reads": {"policy": reads.to_string()}}}});
    deployment.write(Files::default().with("policy.tf.json", policy.to_string()));
    let settings = json!({"token_secret_arn": secret, "url": forge.api(), "providers": ["hashicorp/external"],
        "policy_arns": [READ_ONLY, "${aws_iam_policy.reads.arn}"]});
    // Patterns, which doctor does not try. They would fill a role's inline policies twice over.
    let roles = |name: &str| -> Vec<_> {
        (0..100)
            .map(|at| {
                format!("arn:aws:iam::444455556{at:03}:role/infrastructure/terraform-{name}-*")
            })
            .collect()
    };
    let accounts = json!({"assumable_role_arns": {"plan": roles("plan"), "apply": roles("apply")}});
    deployment.set_inputs(accounts, json!({"pull_requests": settings}));
    deployment.apply();
    let reviewer = Reviewer::new(&deployment);
    deployment.take_denials();
    let first_of = |name: &str| {
        deployment
            .executions()
            .iter()
            .position(|it| it.pipeline == name)
            .unwrap()
    };
    reviewer.approve_all(first_of("infra")).succeeded();
    assert_has(
        deployment
            .wait_for_end(first_of("infra-pull-requests"))
            .failure(),
        &["pr.PullRequestId has no value"],
    );

    let start = |event: &str, files: &Files| {
        let commit = deployment.commit(files);
        forge.state().head = Deployment::hash_of(commit);
        deployment
            .pull_request_event(event, 7, "main", commit)
            .unwrap()
    };
    let push = |event: &str, files: &Files| deployment.wait_for_end(start(event, files));
    let states = |execution: &Execution| {
        ["stg", "prod"].map(|name| {
            forge
                .states(
                    &Deployment::hash_of(execution.commit),
                    &format!("tfrelay/infra.{name}"),
                )
                .join(" ")
        })
    };
    let comment = |name: &str| {
        assert_eq!(forge.own_comments().len(), 2);
        forge
            .own_comments()
            .into_iter()
            .find(|body| body.contains(&format!("### `infra.{name}`")))
            .unwrap()
    };
    assert_eq!(
        [("CLOSED", "main"), ("OPEN", "other")]
            .map(|(event, into)| deployment.pull_request_event(event, 7, into, 0)),
        [None; 2]
    );

    let opened = push("OPEN", &saying(&deployment, "second")).succeeded();
    assert_eq!(states(&opened), ["pending success"; 2]);
    assert_has(comment("prod"), &["1 to change", r#""first" -> "second""#]);
    let link = comment("prod")
        .split(['<', '>'])
        .find(|part| part.starts_with("https://"))
        .unwrap()
        .to_owned();
    assert_has(reviewer.open(&link), &["Preview of infra.prod"]);

    let broken = push(
        "UPDATED",
        &saying(&deployment, "third")
            .with("env/prod/more.tf", "resource \"random_pet\" \"a\" {}\n"),
    );
    assert_has(broken.failure(), &["Preview/prod: provider_not_allowed"]);
    assert_eq!(states(&broken), ["pending success", "pending failure"]);
    assert_has(
        comment("prod") + &comment("stg"),
        &["hashicorp/random may not run here", "third"],
    );

    let running = |script: &str| {
        saying(&deployment, "first").with(
            "env/stg/more.tf",
            format!("data \"external\" \"x\" {{\n  program = [\"sh\", \"-c\", {script:?}]\n}}\n"),
        )
    };
    let mark = world.path("ran");
    forge.state().is_from_fork = true;
    let of_fork = push(
        "UPDATED",
        &running(&format!("touch {}; echo {{}}", mark.display())),
    );
    assert_has(
        of_fork.failure() + &comment("stg"),
        &["fork_refused", "none of its code was run"],
    );
    assert_eq!(
        (states(&of_fork), mark.exists()),
        (["failure"; 2].map(String::from), false)
    );

    forge.state().is_from_fork = false;
    let fatal = format!(
        "until [ -e {} ]; do sleep 0.1; done; {}",
        mark.display(),
        deployment.fatal_command()
    );
    let doomed = start("UPDATED", &running(&fatal));
    deployment.wait_for(doomed, |execution| {
        execution.steps.iter().any(|step| step == "Preview/prod")
    });
    std::fs::write(&mark, "").unwrap();
    assert_eq!(
        states(&deployment.wait_for_end(doomed)),
        ["pending failure", "pending success"]
    );
    assert_has(comment("stg"), &["killed", "give the runner more"]);

    assert_eq!(
        (words(&deployment), forge.faults_by_openapi()),
        (["first"; 2].map(Value::from), String::new())
    );
    assert_eq!(deployment.tenants(), ["doctor", "pull-request-7"]);
    assert_nothing_denied(&deployment);
    rights::a_preview_reaches_nothing_that_is_trusted(&deployment, &secret);
}
