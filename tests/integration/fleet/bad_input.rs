//! What is wrong with a fleet is said before Terraform runs.

use super::*;
use crate::support::cloud::Fault;

#[test]
fn each_fault_is_named_before_any_state_is_touched() {
    let world = World::new();
    let organization = Organization::new(&world);
    let unit = organization.add_unit(&organization.root, "workloads");
    let [sound, closed] = [(); 2].map(|()| organization.add_account(&unit));
    organization.call("CloseAccount", json!({"AccountId": closed.id}));
    let (sandbox, files) = (world.sandbox(&[]), world.root(HOLDS_PLACE));
    let with = |path: &str, value: Value| {
        let fleet = json!({"accounts": [sound.id], "regions": ["us-east-1", "eu-west-1"], "role_name": ACCESS_ROLE});
        let mut request = in_accounts(fleet);
        let (field, key) = path.split_once('.').unwrap();
        request[field][key] = value;
        request
    };
    for (request, code, words) in [
        (
            with("fleet.regions", json!(["eu-wset-1"])),
            "invalid_request",
            "Did you mean eu-west-1?",
        ),
        (
            with("fleet.organizational_units", json!([unit])),
            "invalid_request",
            &format!("{} is ", closed.id),
        ),
        (
            with("fleet.accounts", json!([closed.id])),
            "invalid_request",
            "cannot be deployed to",
        ),
        (
            with("fleet.organizational_units", json!(["ou-none-12345678"])),
            "invalid_request",
            "does not have",
        ),
        (
            with("fleet.role_name", Value::Null),
            "wrong_target",
            "Give fleet.role_name",
        ),
        (
            with("fleet.alarms", json!(["missing"])),
            "invalid_request",
            "the alarm missing",
        ),
        (
            with(
                "fleet.workspaces",
                (0..2501).map(|at| format!("w{at}")).collect(),
            ),
            "too_many_units",
            "5002 units",
        ),
        (
            with("backend_config.key", json!("{acount}/{region}")),
            "invalid_request",
            "{acount}, which is no placeholder",
        ),
        (
            with("backend_config.key", json!("{account}")),
            "shared_state",
            "keep their state in the same place",
        ),
        (
            with("env.AWS_REGION", json!("us-east-1")),
            "invalid_request",
            "fleet.regions chooses the regions",
        ),
    ] {
        assert_has(
            world.plan(&sandbox, &files, request).failure(code),
            &[words],
        );
    }
    let chosen_by_commit = files.clone().with(
        "tfrelay.toml",
        format!("fleet = {{ accounts = ['{}'] }}", sound.id),
    );
    assert_has(
        world
            .plan(&sandbox, &chosen_by_commit, json!({}))
            .failure("invalid_stack_file"),
        &["fleet"],
    );

    let mut request = with("fleet.organizational_units", json!([unit]));
    request["fleet"]["accounts"] = json!([format!("!{}", closed.id)]);
    let refuse_roles = || {
        world.inject(|call| {
            (call.operation == "AssumeRole").then_some(Fault::Status(403, "AccessDenied"))
        })
    };
    let role = format!(
        "cannot be assumed: arn:aws:iam::{}:role/{ACCESS_ROLE}",
        sound.id
    );
    let doctor = json!({"command": "doctor", "fleet": request["fleet"]});
    refuse_roles();
    assert_has(
        world
            .plan(&sandbox, &files, request.clone())
            .failure("access_denied"),
        &[&role],
    );
    assert_has(sandbox.invoke(&doctor).failure("not_ready"), &[&sound.id]);
    assert!(world.take_calls().iter().all(|call| !call.from_terraform));

    world.heal();
    assert_has(
        sandbox.invoke(&doctor).ok().to_string(),
        &["it has 2 places"],
    );
    let plan = world.plan(&sandbox, &files, request).ok();
    assert_has(
        sandbox
            .invoke(&World::apply_of(&plan))
            .failure("wrong_target"),
        &["role_name"],
    );
    refuse_roles();
    assert_has(
        sandbox
            .invoke(&apply_as(&plan, ACCESS_ROLE))
            .failure("access_denied"),
        &[&role],
    );
    assert_eq!(world.aws.list(&world.states, ""), [""; 0]);

    // The approval still holds.
    world.heal();
    assert_eq!(
        sandbox.invoke(&apply_as(&plan, ACCESS_ROLE)).ok()["status"],
        "applied"
    );
}
