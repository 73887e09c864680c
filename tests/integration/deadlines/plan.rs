//! Plans that never end by themselves.

use crate::{
    providers::{PET, RANDOM},
    support::{guards::tool, *},
};

#[test]
fn a_plan_that_runs_out_of_time_fails_cleanly() {
    let world = World::timed();
    let sandbox = world.sandbox(&[]).with_timeout(8.0);
    let slow = world.root("data \"external\" \"slow\" { program = [\"sleep\", \"600\"] }");
    world
        .action(&sandbox, json!("plan"), &world.artifact(slow.zip()))
        .failure("timed_out");
    wait_until(|| sandbox.children().is_empty());
}

#[test]
fn a_provider_that_crashes_or_hangs_fails_the_job_and_does_not_outlive_it() {
    let world = World::timed();
    let real = tool("mirror")
        .join(RANDOM)
        .join("3.9.0/linux_amd64/terraform-provider-random_v3.9.0");
    let script = format!(
        "#!/bin/sh\ncase $MOOD in\ncrash) echo 'panic: out of luck' >&2; exit 2;;\nhang) echo 'waiting for a sign' >&2; exec sleep 600;;\nesac\nexec {}\n",
        real.display()
    );
    Files::default()
        .with(
            &format!("{RANDOM}/3.9.0/linux_amd64/terraform-provider-random"),
            script,
        )
        .write_to(&world.path("moody"));
    let mirror = world.path("moody").display().to_string();
    let in_mood = |mood| {
        world
            .sandbox(&[("TFRELAY_PROVIDER_MIRROR", &mirror), ("MOOD", mood)])
            .with_timeout(10.0)
    };
    // First with no schema in the cache, then with one.
    for _ in 0..2 {
        assert_has(
            world
                .plan(&in_mood("crash"), &world.root(PET), json!({}))
                .failure("provider_failed"),
            &["panic: out of luck", "exit status: 2"],
        );
        let hanging = in_mood("hang");
        assert_has(
            world
                .plan(&hanging, &world.root(PET), json!({}))
                .failure("timed_out"),
            &["waiting for a sign"],
        );
        wait_until(|| hanging.children().is_empty());
        world
            .plan(&in_mood("fine"), &world.root(PET), json!({}))
            .ok();
    }
}
