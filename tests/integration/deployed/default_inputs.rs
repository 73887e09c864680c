//! The first guide's HCL, with nothing added but some data that its plans may read.

use super::*;
use crate::support::{
    deployment::Reviewer,
    guards::{binary, succeed},
};

#[test]
fn the_first_guides_deployment_works_the_first_time() {
    let deployment = Deployment::prepare();
    let secret = deployment.arn("secretsmanager", "secret:password-*");
    let listed = [secret, deployment.arn("ssm", "parameter/listed")];
    deployment.set_inputs(json!({"data_arns": listed}), json!({}));
    deployment.commit(&saying(&deployment, "first"));
    deployment.apply();
    let reviewer = Reviewer::new(&deployment);
    deployment.take_denials();

    the_first_release_is_approved_in_each_environment(&deployment, &reviewer);
    a_reviewer_is_told_and_may_reject(&deployment, &reviewer);
    a_release_without_changes_is_recorded(&deployment, &reviewer);
    two_close_commits_both_deploy(&deployment, &reviewer);
    a_rollback_plans_the_earlier_commit_and_asks(&deployment, &reviewer);
    a_killed_apply_that_cannot_be_retried_is_settled_by_the_next_release(&deployment, &reviewer);
    a_root_with_a_role_a_secret_and_encrypted_state_applies_and_plans_again(&deployment, &reviewer);
    for function in ["infra-plan", "infra-apply", "infra-failure"] {
        let shown = succeed(
            deployment
                .command(binary())
                .args(["doctor", "--function", function]),
        );
        assert_has(&shown, &["Ready: ", "pipeline: jobs can be answered"]);
        assert_eq!(
            shown.contains("is not listed, and is refused"),
            function == "infra-plan",
            "{shown}"
        );
        assert_eq!(
            shown.contains("store refusals: s3://"),
            function != "infra-failure",
            "{shown}"
        );
    }
    the_command_line_shows_a_functions_progress_and_its_command_applies(&deployment);
    assert_nothing_denied(&deployment);
    a_plan_reads_only_listed_data_and_names_the_rest(&deployment);
    rights::hold_whatever_else_is_attached(&deployment, &reviewer);
}

fn the_first_release_is_approved_in_each_environment(
    deployment: &Deployment,
    reviewer: &Reviewer<'_>,
) {
    reviewer.review(0).answer("Approved");
    let prod = reviewer.review(0);
    assert_eq!(
        (prod.stage.as_str(), words(deployment)),
        ("Deploy-prod", [json!("first"), Value::Null])
    );
    prod.answer("Approved");
    let steps = deployment.wait_for_end(0).succeeded().steps;
    assert_eq!(
        steps[..4],
        [
            "Source/Source",
            "Deploy-stg/Plan",
            "Deploy-stg/Approve-infra",
            "Deploy-stg/Apply"
        ]
    );
    assert_eq!(words(deployment), ["first", "first"]);
}

fn a_reviewer_is_told_and_may_reject(deployment: &Deployment, reviewer: &Reviewer<'_>) {
    reviewer.mail();
    let number = deployment.release(&saying(deployment, "unwanted"));
    let review = reviewer.review(number);
    let told = http::json_of(reviewer.mail()[0].as_bytes())["approval"].take();
    assert_eq!(told["customData"], "1 to change, 1 output to change.");
    assert_has(
        reviewer.open(text(&told["externalEntityLink"])),
        &["terraform_data.a", "unwanted"],
    );
    review.answer("Rejected");
    assert_eq!(
        deployment.wait_for_end(number).failure(),
        "Deploy-stg/Approve-infra: rejected"
    );
    assert_eq!(words(deployment), ["first", "first"]);
}

fn a_release_without_changes_is_recorded(deployment: &Deployment, reviewer: &Reviewer<'_>) {
    let variables = reviewer
        .approve_all(deployment.release(&saying(deployment, "first")))
        .succeeded()
        .variables;
    assert_eq!(
        variables["apply_prod.summary"],
        "Applied: there was nothing to change."
    );
    let status = succeed(deployment.command(binary()).args([
        "status",
        "--stack",
        "infra.prod",
        "--function",
        "infra-plan",
    ]));
    assert_has(status, &[&variables["plan_prod.run_id"]]);
}

/// The second undoes the first, so a plan of it that is made too early finds nothing to do.
fn two_close_commits_both_deploy(deployment: &Deployment, reviewer: &Reviewer<'_>) {
    let [earlier, later] =
        ["second", "first"].map(|word| deployment.release(&saying(deployment, word)));
    reviewer.review(earlier);
    assert_eq!(
        deployment
            .wait_for(later, |execution| execution.stage == 1
                && execution.is_queued)
            .steps,
        ["Source/Source"]
    );
    reviewer.approve_all(earlier).succeeded();
    assert_eq!(words(deployment), ["second", "second"]);
    assert_eq!(
        reviewer.approve_all(later).succeeded().variables["plan_stg.has_changes"],
        "true"
    );
    assert_eq!(words(deployment), ["first", "first"]);
}

fn a_rollback_plans_the_earlier_commit_and_asks(deployment: &Deployment, reviewer: &Reviewer<'_>) {
    let number = deployment.roll_back("Deploy-prod", deployment.executions().len() - 2);
    reviewer.review(number).answer("Approved");
    deployment.wait_for_end(number).succeeded();
    assert_eq!(words(deployment), ["first", "second"]);
}

fn a_killed_apply_that_cannot_be_retried_is_settled_by_the_next_release(
    deployment: &Deployment,
    reviewer: &Reviewer<'_>,
) {
    let world = &deployment.world;
    let command = format!(
        "until test -e {}; do sleep 0.1; done; {}",
        world.path("on-record").display(),
        deployment.fatal_command()
    );
    let fatal = format!(
        "resource \"terraform_data\" \"fatal\" {{\n provisioner \"local-exec\" {{ command = \"{command}\" }}\n}}"
    );
    let killed = deployment.release(&saying(deployment, "first").with("env/stg/fatal.tf", fatal));
    let next = deployment.release(&saying(deployment, "third"));
    let review = reviewer.review(killed);
    let key = format!(
        "{}/private/journal/{}.json",
        deployment.store(),
        review.execution.variables["plan_stg.run_id"]
    );
    let journal = || http::json_of(&world.aws.get(&key).unwrap_or_default());
    review.answer("Approved");
    wait_until(|| journal()["units"]["env/stg"]["lock_id"].is_string());
    std::fs::write(world.path("on-record"), "").unwrap();
    assert_has(
        deployment.wait_for_end(killed).failure(),
        &["Deploy-stg/Apply: killed: "],
    );

    let review = reviewer.review(next);
    assert_has(
        &review.execution.variables["plan_stg.summary"],
        &["interrupted_run"],
    );
    let retry = [
        "codepipeline",
        "retry-stage-execution",
        "--pipeline-name=infra",
        "--stage-name=Deploy-stg",
        "--retry-mode=FAILED_ACTIONS",
    ];
    let mut aws = deployment.command(guards::tool("venv/bin/aws"));
    let refused = aws
        .args(retry)
        .arg(format!("--pipeline-execution-id={killed}"))
        .output()
        .unwrap();
    assert_has(
        String::from_utf8_lossy(&refused.stderr),
        &["NotLatestPipelineExecutionException"],
    );

    // As if the dead function's deadline had passed.
    let deadline = journal()["phase"]["running"]["deadline"].take();
    world.aws.put(
        &key,
        world
            .aws
            .read(&key)
            .replace(text(&deadline), "2020-01-01T00:00:00Z"),
    );
    review.answer("Approved");
    reviewer.approve_all(next).succeeded();
    assert_eq!(
        (
            world.state("stg.tfstate.tflock"),
            &journal()["phase"]["failed"]["code"]
        ),
        (Value::Null, &json!("interrupted"))
    );
}

fn a_root_with_a_role_a_secret_and_encrypted_state_applies_and_plans_again(
    deployment: &Deployment,
    reviewer: &Reviewer<'_>,
) {
    let key = new_key(deployment);
    let main = format!(
        r#"resource "aws_iam_role" "service" {{
          name = "service"
          assume_role_policy = jsonencode({{
            Version = "2012-10-17"
            Statement = [{{ Effect = "Allow", Action = "sts:AssumeRole", Principal = {{ Service = "lambda.amazonaws.com" }} }}]
          }})
        }}
        resource "aws_secretsmanager_secret" "password" {{
          name = "password"
          kms_key_id = "{key}"
        }}
        resource "aws_secretsmanager_secret_version" "password" {{
          secret_id = aws_secretsmanager_secret.password.id
          secret_string = "a-secret-value"
        }}"#
    );
    let files = saying(deployment, "first")
        .with("env/stg/aws.tf", main)
        .with(
            &format!("env/stg/{LOCK_FILE}"),
            lock_file(&["aws"], "terraform"),
        )
        .replacing(
            "env/stg/settings.tf",
            "use_lockfile",
            &format!("encrypt = true\nkms_key_id = \"{key}\"\nuse_lockfile"),
        );
    assert_eq!(
        reviewer
            .approve_all(deployment.release(&files))
            .succeeded()
            .variables["apply_stg.add"],
        "3"
    );
    assert_eq!(
        reviewer
            .approve_all(deployment.release(&files))
            .succeeded()
            .variables["plan_stg.status"],
        "no_changes"
    );
}

fn the_command_line_shows_a_functions_progress_and_its_command_applies(deployment: &Deployment) {
    let (world, log) = (&deployment.world, deployment.world.path("progress"));
    // The plan waits until its caller has seen it at work.
    let waiting = format!(
        "until test -e {}; do sleep 0.1; done; echo {{}}",
        world.path("seen").display()
    );
    world
        .root(&format!(
            "data \"external\" \"e\" {{ program = [\"sh\", \"-c\", \"{waiting}\"] }}\noutput \"a\" {{ value = 1 }}"
        ))
        .write_to(&world.path("project"));
    let mut plan = deployment.command(binary());
    plan.current_dir(world.path("project"))
        .args(["plan", "--function", "infra-plan"]);
    let plan = plan
        .stdout(std::process::Stdio::piped())
        .stderr(std::fs::File::create(&log).unwrap())
        .spawn()
        .unwrap();
    wait_until(|| {
        std::fs::read_to_string(&log)
            .unwrap()
            .contains("planning .")
    });
    std::fs::write(world.path("seen"), "").unwrap();
    let printed = String::from_utf8(plan.wait_with_output().unwrap().stdout).unwrap();
    let command = printed
        .split_once("To apply it: tfrelay ")
        .unwrap()
        .1
        .split_whitespace();
    assert_has(
        succeed(deployment.command(binary()).args(command)),
        &["a = 1"],
    );
}

fn a_plan_reads_only_listed_data_and_names_the_rest(deployment: &Deployment) {
    let world = &deployment.world;
    for (name, kind) in [
        ("/listed", "SecureString"),
        ("/unlisted", "SecureString"),
        ("/plain", "String"),
    ] {
        world.aws.json(
            "ssm",
            "AmazonSSM.PutParameter",
            json!({"Name": name, "Value": "a-stored-value", "Type": kind}),
        );
    }
    world
        .aws
        .put(&format!("{}/customers.txt", world.states), "names");
    let parameter =
        |name: &str| format!("data \"aws_ssm_parameter\" \"{name}\" {{ name = \"/{name}\" }}\n");
    let main = ["listed", "unlisted", "plain"].map(parameter).concat()
        + "provider \"aws\" { s3_use_path_style = true }\n"
        + &format!(
            "data \"aws_s3_object\" \"o\" {{\n bucket = \"{}\"\n key = \"customers.txt\"\n}}",
            world.states
        );
    let source = format!("{}/sources/data.zip", deployment.store());
    world.aws.put(
        &source,
        world
            .root(&main)
            .with(LOCK_FILE, lock_file(&["aws"], "terraform"))
            .zip(),
    );
    let plan = |source: &str| {
        deployment.finish(
            "infra-plan",
            &json!({"command": "plan", "source": format!("s3://{source}")}),
        )
    };

    let advice = format!(
        "Add arn:aws:s3:::{}/customers.txt, arn:aws:ssm:*:*:parameter/unlisted to data_arns",
        world.states
    );
    assert_has(plan(&source).failure("plan_failed"), &[&advice]);
    let elsewhere = format!("{}/source.zip", world.states);
    assert_has(
        plan(&elsewhere).failure("access_denied"),
        &[&format!("Add arn:aws:s3:::{elsewhere} to")],
    );
}
