//! The custom action, with every option, and with no policy attached but the module's own.

use super::*;
use crate::support::{
    cloud::Fault,
    deployment::Reviewer,
    guards::{binary, succeed},
};

#[test]
fn the_custom_action_releases_with_every_option_and_the_least_rights() {
    let deployment = Deployment::prepare();
    let aws = &deployment.world.aws;
    let [reads, writes, keeper] = [
        ("reads", READ_ONLY),
        ("writes", ADMINISTRATOR),
        ("keeper", READ_ONLY),
    ]
    .map(|(name, policy)| deployment.add_role(name, policy));
    let (key, source) = (new_key(&deployment), format!("source-{}", aws.id));
    let tags: Value = (0..11)
        .map(|number| (format!("tag{number}"), json!("more than an object takes")))
        .collect();
    let environment = |name: &str| {
        json!({"name": name, "dir": format!("env/{name}"), "plan_role_arn": reads, "apply_role_arn": writes,
            "vars": {"word": "a <b> \"c\""}, "secrets": {"TOKEN": "ssm:/token"}, "protect": ["terraform_data.a"]})
    };
    let mut prod = environment("prod");
    prod["apply"] = json!({"runner": "codebuild"});
    deployment.set_inputs(
        json!({"plan_policy_arns": [], "apply_policy_arns": [], "plan_reads_secrets": false, "codebuild": {}, "kms_key_arn": key, "tags": tags,
            "assumable_role_arns": {"plan": [reads], "apply": [writes]}, "secret_arns": [deployment.arn("ssm", "parameter/token")],
            "store_admin_arns": [keeper], "environment_variables": {"TF_VAR_place": "everywhere"}, "force_destroy": true,
            "policy_dir": "policies", "tools": {"terragrunt/1.0.6": "policies/p.rego"}}),
        json!({"action": "custom", "drift": {}, "kms_key_arn": key, "repository": {"bucket": source, "key": "infra.zip"},
            "environments": [environment("stg"), prod]}),
    );
    let provider = json!({"provider": {"aws": {"default_tags": {"tags": tags}}}});
    deployment.write(
        Files::default()
            .with(
                "policies/p.rego",
                "package main\ndeny contains \"never\" if false",
            )
            .with("provider.tf.json", provider.to_string()),
    );
    let outside = deployment.world.path("outside");
    std::fs::write(&outside, "as applied").unwrap();
    let main = &format!(
        r#"variable "word" {{}}
        variable "place" {{}}
        resource "terraform_data" "a" {{ input = file({outside:?}) }}
        output "word" {{ value = "${{var.word}} ${{var.place}}" }}"#
    );
    aws.set_parameter("/token", "a-token");
    aws.put(&source, "");
    aws.put(
        &format!("{source}/infra.zip"),
        repository_of(&deployment, main).zip(),
    );
    deployment.apply();
    let reviewer = Reviewer::new(&deployment);
    deployment.take_denials();

    let review = reviewer.review(0);
    assert_has(
        reviewer.open(&review.execution.variables["plan_stg.report_url"]),
        &["terraform_data.a"],
    );
    reviewer.mail();
    assert_eq!(
        (
            text(&deployment.fire_schedule("infra-prod-drift")["status"]),
            reviewer.mail()
        ),
        ("skipped", vec![])
    );

    // A state that cannot be saved at first takes the apply through a rescue.
    let mut is_rescued = false;
    deployment.world.inject(move |call| {
        is_rescued |= call.is("PUT", "errored.tfstate");
        (call.is("PUT", "/stg.tfstate") && !call.path.ends_with(".tflock") && !is_rescued)
            .then_some(Fault::Status(403, "AccessDenied"))
    });
    review.answer("Approved");
    assert!(
        reviewer.approve_all(0).succeeded().continuations > 0,
        "prod is applied in CodeBuild"
    );
    assert_eq!(words(&deployment), ["a <b> \"c\" everywhere"; 2]);
    let rescued = aws
        .list(&deployment.store(), "private/rescue/")
        .into_iter()
        .find(|key| key.ends_with("errored.tfstate"))
        .unwrap();
    assert!(deployment.allows(
        &keeper,
        "s3:GetObject",
        &format!("arn:aws:s3:::{rescued}"),
        json!({})
    ));

    reviewer.mail();
    std::fs::write(&outside, "changed").unwrap();
    assert_eq!(
        deployment.fire_schedule("infra-stg-drift")["status"],
        "drifted"
    );
    assert_has(&reviewer.mail()[0], &["stg has drifted"]);
    let unlock = [
        "unlock",
        "none",
        "--stack",
        "infra.stg",
        "--role-arn",
        &writes,
        "--function",
        "infra-apply",
    ];
    assert_has(
        guards::fail(deployment.command(binary()).args(unlock)),
        &["unlock_refused"],
    );
    let doctor = succeed(
        deployment
            .command(binary())
            .args(["doctor", "--function", "infra-plan"]),
    );
    assert_has(
        doctor,
        &[
            "role/people/reads: can be assumed",
            "parameter/token: can be read",
            "topic: ",
        ],
    );

    let release = |main: &str| {
        aws.put(
            &format!("{source}/infra.zip"),
            repository_of(&deployment, main).zip(),
        );
        deployment.put_event(&json!({"source": "aws.s3", "detail-type": "Object Created", "detail": {"bucket": {"name": source}, "object": {"key": "infra.zip"}}}));
        deployment
            .wait_for_end(deployment.executions().len() - 1)
            .failure()
    };
    assert_has(
        release("variable \"word\" {}"),
        &["Deploy-stg/Plan: guard_violated: "],
    );
    let fatal = deployment.fatal_command();
    let killing = format!(
        "{main}\ndata \"external\" \"fatal\" {{ program = [\"sh\", \"-c\", \"{fatal}\"] }}"
    );
    assert_has(release(&killing), &["Deploy-stg/Plan: killed: "]);
    a_plan_that_runs_out_of_time_goes_to_codebuild(&deployment, &reads);
    assert_nothing_denied(&deployment);
    rights::a_build_takes_no_overrides(&deployment);
}

/// The hook interrupts the function that runs it, once.
fn a_plan_that_runs_out_of_time_goes_to_codebuild(deployment: &Deployment, role: &str) {
    let once = deployment.world.path("interrupted");
    let script = format!(
        "test -e {0} || {{ touch {0}; kill -INT $PPID; sleep 600; }}",
        once.display()
    );
    let source = format!("{}/sources/long.zip", deployment.store());
    deployment
        .world
        .aws
        .put(&source, deployment.world.root("").zip());
    let request = json!({"command": "plan", "source": format!("s3://{source}"), "role_arn": role, "hooks": {"before_init": [["sh", "-c", script]]}});
    let plan = deployment.finish("infra-plan", &request).ok();
    let summary = format!(
        "{}/reports/{}/summary.md",
        deployment.store(),
        text(&plan["run_id"])
    );
    assert_has(
        deployment.world.aws.read(&summary),
        &["planned in CodeBuild"],
    );
}
