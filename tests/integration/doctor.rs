//! `doctor`, one fault at a time. `deployed` has it under the module's own roles.

use crate::{
    drift::Inbox,
    support::{
        cloud::Fault,
        guards::{fail, succeed},
        *,
    },
};

#[test]
fn a_sound_function_is_ready_with_a_line_a_check_and_leaves_nothing() {
    let world = World::new();
    world.aws.set_parameter("/token", "not-to-be-shown");
    let (topic, role) = (
        Inbox::new(&world).topic,
        format!("arn:aws:iam::{}:role/r", world.aws.id),
    );
    let request =
        json!({"command": "doctor", "role_arn": role, "secrets": {"TOKEN": "ssm:/token"}});
    let result = world
        .sandbox(&[("TFRELAY_TOPIC_ARN", &topic)])
        .invoke(&request)
        .ok();
    assert_eq!(
        [&result["status"], &result["summary"]],
        ["ready", "Ready: 10 checks passed."]
    );
    let details: Vec<_> = result["details"]
        .as_array()
        .unwrap()
        .iter()
        .map(text)
        .collect();
    let expected = [
        "engine: terraform 1.15.5",
        "git: git version",
        "role/r: can be assumed",
        "secret TOKEN: can be read",
    ];
    assert_has(details.join("\n"), &expected);
    assert!(details.len() == 10 && !result.to_string().contains("not-to-be-shown"));
    assert_eq!(world.aws.list(&world.store, ""), [""; 0]);
}

#[test]
fn every_check_that_fails_is_named() {
    let world = World::new();
    world.inject(|call| {
        (call.operation == "AssumeRole" || call.is("PUT", "/private/drift/"))
            .then_some(Fault::Status(403, "AccessDenied"))
    });
    let (path, topic) = (
        world.path_with(&[]),
        format!("arn:aws:sns:us-east-1:{}:missing", world.aws.id),
    );
    let settings = [
        ("TFRELAY_ALLOW", "plan"),
        ("PATH", &path),
        ("TFRELAY_TOPIC_ARN", &topic),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "512"),
    ];
    let request = json!({"command": "doctor", "role_arn": "arn:aws:iam::111122223333:role/r", "secrets": {"TOKEN": "ssm:/none"}});
    let expected = [
        "8 of 10 checks failed",
        "engine: there is no terraform",
        "memory: there are 512 MB",
        "git: `git --version` failed",
        "store writes: cannot write private/drift/.",
        "store refusals: this role may read private/bundles/",
        "write tools/",
        "overwrite private/bundles/",
        "role arn:aws:iam::111122223333:role/r: sts:AssumeRole",
        "secret TOKEN: ",
        "topic: ",
    ];
    assert_has(
        world
            .sandbox(&settings)
            .invoke(&request)
            .failure("not_ready"),
        &expected,
    );
    assert_eq!(world.aws.list(&world.store, ""), [""; 0]);
}

#[test]
fn permissions_that_have_not_spread_yet_are_waited_for() {
    let world = World::new();
    let (sandbox, mut denials) = (world.sandbox(&[]), 0);
    world.inject(move |call| {
        denials += usize::from(call.is("PUT", "/private/journal/"));
        (call.is("PUT", "/private/journal/") && denials <= 3)
            .then_some(Fault::Status(403, "AccessDenied"))
    });
    sandbox.invoke(&json!("doctor")).failure("not_ready");
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "doctor", "wait_seconds": 600}))
            .ok()["status"],
        "ready"
    );
}

#[test]
fn the_command_line_checks_its_own_machine() {
    let world = World::new();
    assert_has(
        succeed(&mut world.cli("", &["doctor"])),
        &["Ready: 7 checks passed.", "  disk: "],
    );
    let result: Value =
        serde_json::from_str(&succeed(&mut world.cli("", &["doctor", "--json"]))).unwrap();
    assert_eq!(result["details"].as_array().unwrap().len(), 7);
    std::fs::write(world.path("file"), "").unwrap();
    let mut without_disk = world.cli("", &["doctor"]);
    assert_has(
        fail(without_disk.env("TFRELAY_WORK_DIR", world.path("file/work"))),
        &["error[not_ready]", "disk: "],
    );
}
