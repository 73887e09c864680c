//! An assumed role lasts as long as the apply does.

use std::time::{Duration, Instant};

use crate::{
    codebuild::set_up_codebuild,
    support::{cloud::Fault, guards::succeed, *},
};

const SESSION_SECONDS: u32 = 4;

/// Holds the apply until every session that it began with has ended, and looks at who wrote the state then.
fn outlives_its_first_keys(world: &World, then: &str, apply: impl FnOnce(&Value, &str) + Send) {
    let [started, go_on] = ["started", "go-on"].map(|name| world.path(name));
    let main = format!(
        r#"resource "terraform_data" "a" {{
          provisioner "local-exec" {{ command = "touch {}; until test -e {}; do sleep 0.1; done; {then}" }}
        }}"#,
        started.display(),
        go_on.display()
    );
    let plan = world
        .plan(&world.sandbox(&[]), &world.root(&main), json!({}))
        .ok();
    world.take_calls();
    world.inject(|call| {
        (call.operation == "AssumeRole").then_some(Fault::ShortSession(SESSION_SECONDS))
    });
    let early = std::thread::scope(|scope| {
        let applying =
            scope.spawn(|| apply(&plan, &format!("arn:aws:iam::{}:role/apply", world.aws.id)));
        wait_until(|| started.exists() || applying.is_finished());
        let (early, since) = (world.take_calls(), Instant::now());
        world.heal();
        wait_until(|| since.elapsed() > Duration::from_secs(SESSION_SECONDS.into()));
        std::fs::write(go_on, "").unwrap();
        early
    });
    let writer = world
        .take_calls()
        .into_iter()
        .rfind(|call| call.is_state_write())
        .unwrap()
        .access_key;
    assert!(
        writer.starts_with("ASIA") && early.iter().all(|call| call.access_key != writer),
        "{writer}"
    );
    assert!(
        early
            .iter()
            .filter(|call| call.from_terraform)
            .all(|call| call.access_key.starts_with("ASIA"))
    );
}

#[test]
fn the_command_line_renews_the_role_whatever_the_users_own_profiles_hold() {
    let world = World::new();
    let profiles = Files::default()
        .with("config", "[default]\nregion = eu-west-1\n")
        .with(
            "credentials",
            "[default]\naws_access_key_id = the-users-own\naws_secret_access_key = dummy\n",
        );
    profiles.write_to(&world.path("aws"));
    // The AWS CLI finds the role as Terraform does, and the default profile's settings with it.
    let aws = guards::tool("venv/bin/aws").display().to_string();
    let then = format!(
        "{aws} configure get region | grep eu-west-1 && {aws} sts get-caller-identity | grep role/apply"
    );
    outlives_its_first_keys(&world, &then, |plan, role| {
        let args = [
            "apply",
            text(&plan["run_id"]),
            "--digest",
            text(&plan["digest"]),
            "--role-arn",
            role,
        ];
        let mut apply = world.cli("", &args);
        apply.env("TFRELAY_BUCKET", &world.store);
        apply
            .env("AWS_CONFIG_FILE", world.path("aws/config"))
            .env("AWS_SHARED_CREDENTIALS_FILE", world.path("aws/credentials"));
        succeed(&mut apply);
    });
}

#[test]
fn codebuild_renews_the_role() {
    let world = World::new();
    set_up_codebuild(&world, "resume");
    outlives_its_first_keys(&world, "true", |plan, role| {
        let mut apply = World::apply_of(plan);
        (apply["runner"], apply["role_arn"]) = (json!("codebuild"), json!(role));
        assert_eq!(
            world
                .sandbox(&[("TFRELAY_CODEBUILD_PROJECT", "project")])
                .finish(&apply)
                .ok()["status"],
            "applied"
        );
    });
}
