//! What may happen between a pause and the apply that goes on.

use crate::support::*;

fn status_of(plan: &Value) -> Value {
    json!({"command": "status", "run_id": plan["run_id"]})
}

#[test]
fn a_later_change_is_not_undone() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let x = |value: &str| format!("resource \"terraform_data\" \"x\" {{\n input = \"{value}\"\n");
    let behind_slow = |value| {
        world.root(&format!(
            "{}{} depends_on = [restapi_object.t0]\n}}",
            chain(1, 3000),
            x(value)
        ))
    };
    world.deploy(&sandbox, &world.root(&(x("v0") + "}")), json!({}));
    let plan = world.plan(&sandbox, &behind_slow("v1"), json!({})).ok();
    world.pause_apply(&plan);
    world.deploy(&sandbox, &behind_slow("hotfix"), json!({}));

    let resumed = sandbox.invoke(&World::apply_of(&plan)).ok();
    assert_eq!(resumed["status"], "needs_approval");
    assert_has(
        text(&resumed["summary"]),
        &["terraform_data.x no longer has the input"],
    );
    assert_has(world.state("main.tfstate").to_string(), &["hotfix"]);
}

#[test]
fn somebody_elses_lock_is_no_final_failure_and_a_short_one_is_waited_for() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let plan = world
        .plan(&sandbox, &world.root(&chain(2, 3000)), json!({}))
        .ok();
    world.pause_apply(&plan);
    let lock = format!("{}/main.tfstate.tflock", world.states);
    world.aws.put(
        &lock,
        json!({"ID": "theirs", "Created": jiff::Timestamp::now()}).to_string(),
    );

    let message = sandbox
        .invoke(&World::apply_of(&plan))
        .failure("state_locked");
    assert_has(
        &message,
        &["Finished: restapi_object.t0", "repeat the apply"],
    );
    assert!(!message.contains("Nothing was applied"));
    assert_eq!(
        sandbox.invoke(&status_of(&plan)).failure("state_locked"),
        message
    );

    let (aws, mut looks) = (world.aws.clone(), 0);
    world.inject(move |call| {
        looks += u32::from(call.is("GET", ".tflock"));
        if looks == 2 && call.is("GET", ".tflock") {
            aws.delete(&lock);
        }
        None
    });
    assert_eq!(
        sandbox.invoke(&World::apply_of(&plan)).ok()["status"],
        "applied"
    );
    assert_eq!(world.history(), created(2));
}

/// Pauses before `main`, which uses an id that was unknown. The file `flag` appears during the pause.
fn resume_with(world: &World, main: &str, providers: &[&str]) -> Value {
    let sandbox = world.sandbox(&[]);
    let main = chain(1, 3000) + &main.replace("FLAG", world.path("flag").to_str().unwrap());
    let plan = world
        .plan(
            &sandbox,
            &world
                .root(&main)
                .with(LOCK_FILE, lock_file(providers, "terraform")),
            json!({}),
        )
        .ok();
    world.pause_apply(&plan);
    std::fs::write(world.path("flag"), "").unwrap();
    sandbox.invoke(&World::apply_of(&plan)).ok()
}

#[test]
fn a_list_with_an_unknown_element_may_not_change_its_order() {
    let main = r#"resource "random_shuffle" "x" {
      input = fileexists("FLAG") ? [restapi_object.t0.id, "b"] : ["b", restapi_object.t0.id]
    }"#;
    let resumed = resume_with(&World::new(), main, &["restapi", "random"]);
    assert_eq!(resumed["status"], "needs_approval");
    assert_has(text(&resumed["summary"]), &["another value for input[0]"]);
}

#[test]
fn a_set_changes_its_order_as_it_becomes_known() {
    let main = r#"resource "archive_file" "x" {
      type = "zip"
      output_path = "x.zip"
      source {
        content = restapi_object.t0.id
        filename = "a"
      }
      source {
        content = "zzz"
        filename = "b"
      }
    }"#;
    assert_eq!(
        resume_with(&World::new(), main, &["restapi", "archive"])["status"],
        "applied"
    );
}
