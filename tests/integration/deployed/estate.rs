//! `examples/estate`, from a container image, with a role that plans and one that applies.

use super::*;
use crate::support::{
    deployment::Reviewer,
    guards::{repository, succeed, tool},
};

#[test]
#[ignore = "slow; `make test-long` runs it"]
fn the_estate_goes_through_the_pipeline_and_plans_as_terraform_does() {
    let deployment = Deployment::prepare();
    let (world, account) = (&deployment.world, deployment.world.aws.id.to_string());
    world.lock_table("estate-locks");
    let estate = Files::example("estate")
        .replacing("shared/state.tfbackend", "estate-state", &world.states)
        .replacing("shared/common.tfvars", "111122223333", &account)
        .with(
            &format!("queues/{LOCK_FILE}"),
            lock_file(&["aws", "external"], "terraform"),
        )
        .with_flattened_links(&repository().join("examples/estate"));
    deployment.commit(&estate);

    let roles = format!(
        "module \"roles\" {{\n source = \"./tfrelay/examples/estate/roles\"\n runner_account_id = \"{account}\"\n runner_name = \"infra\"\n}}"
    );
    let example = Files::example("estate/roles");
    deployment.write(
        Files::default()
            .with("roles.tf", roles)
            .with_folder("tfrelay/examples/estate/roles", example),
    );
    let image_uri = format!("{account}.dkr.ecr.us-east-1.amazonaws.com/tfrelay:1");
    deployment.set_inputs(
        json!({"package": null, "image_uri": image_uri, "profiles": {"estate": "${module.roles.role_arns}"},
            "plan_policy_arns": [], "apply_policy_arns": []}),
        json!({"environments": [{"name": "stg", "apply": {"output_variables": ["parameter"]}}, {"name": "prod"}]}),
    );
    deployment.apply();
    let reviewer = Reviewer::new(&deployment);
    deployment.take_denials();

    let [runner, reads] =
        ["infra-plan", "estate-plan"].map(|name| deployment.arn("iam", &format!("role/{name}")));
    for action in ["sts:SetSourceIdentity", "sts:TagSession"] {
        assert!(
            deployment.allows(&runner, action, &reads, json!({})),
            "{action}"
        );
    }
    assert!(!deployment.allows(
        &reads,
        "s3:GetObject",
        "arn:aws:s3:::customers/list.csv",
        json!({})
    ));

    let first = reviewer.review(0);
    assert_has(
        reviewer.open(&first.execution.variables["plan_stg.report_url"]),
        &["does not exist yet", "queues/providers.tf -"],
    );
    assert_eq!(
        world.aws.list(&world.states, ""),
        [""; 0],
        "the plan has created the workspace"
    );
    first.answer("Approved");
    let released = reviewer.approve_all(0).succeeded().variables;
    assert_eq!(released["apply_stg.output_parameter"], "/queues/stg-orders");
    assert_eq!(
        world.aws.parameter("/queues/prod-orders"),
        r#"{"retention_days":14}"#
    );
    let report = |variables: &std::collections::BTreeMap<String, String>, file: &str| {
        world.aws.read(&format!(
            "{}/reports/{}/{file}",
            deployment.store(),
            variables["plan_prod.run_id"]
        ))
    };
    assert_has(
        report(&released, "apply.txt"),
        &["aws_ssm_parameter.queue: 14\n"],
    );
    // Init tries to create a workspace that it does not find.
    let denials = Vec::from_iter(deployment.take_denials());
    assert_eq!(denials.len(), 1, "{denials:?}");
    assert_has(
        &denials[0],
        &["role/estate-plan is not authorized to perform dynamodb:PutItem"],
    );

    let changed = estate.replacing("shared/settings.json", "14", "7");
    let by_hand = plan_by_hand(&deployment, &changed);
    let released = reviewer
        .approve_all(deployment.release(&changed))
        .succeeded()
        .variables;
    assert_eq!(
        released["plan_prod.summary"],
        "1 to change. Warnings: runs_code, flattened_link, terraform_warning."
    );
    assert!(
        report(&released, "plan.txt").starts_with(&by_hand),
        "{by_hand}"
    );
    assert_nothing_denied(&deployment);
}

/// With real links, and a laptop's profile.
fn plan_by_hand(deployment: &Deployment, files: &Files) -> String {
    let (example, copy) = (
        repository().join("examples/estate"),
        deployment.world.path("hand"),
    );
    files
        .clone()
        .with(
            "config",
            "[profile estate]\naws_access_key_id = dummy\naws_secret_access_key = dummy",
        )
        .write_to(&copy);
    for (name, _) in Files::default().with_flattened_links(&example).0 {
        std::fs::remove_file(copy.join(&name)).unwrap();
        std::os::unix::fs::symlink(files.text(&name), copy.join(&name)).unwrap();
    }
    let lines = "terraform init -backend-config=../shared/state.tfbackend >&2; terraform plan -out=p >&2; terraform show -no-color p";
    let mut shell = deployment.world.command("sh");
    shell
        .current_dir(copy.join("queues"))
        .env("AWS_CONFIG_FILE", copy.join("config"))
        .env("TF_WORKSPACE", "prod");
    shell.env(
        "PATH",
        format!("{}:{}", tool("venv/bin").display(), guards::search_path()),
    );
    succeed(shell.args(["-ec", lines]))
}
