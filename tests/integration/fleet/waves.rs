//! A release goes from wave to wave, and stops where it should.

use super::*;
use crate::support::cloud::Fault;

const WORKSPACES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// Each place creates one thing, which has its name.
fn creating(world: &World) -> Files {
    let main = r#"variable "place" {}
resource "restapi_object" "a" {
  path = "/things"
  data = jsonencode({ name = var.place, millis = 0 })
  ignore_all_server_changes = true
}
"#;
    world.root(main)
}

/// Returns the places that have created their thing, in that order.
fn created_in(world: &World) -> String {
    world
        .history()
        .iter()
        .filter_map(|line| line.strip_prefix("create "))
        .collect()
}

fn sorted(places: &str) -> String {
    let mut letters: Vec<_> = places.chars().collect();
    letters.sort();
    String::from_iter(letters)
}

#[test]
fn failures_past_the_limit_stop_the_later_waves_and_a_retry_goes_on() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let fleet = json!({"workspaces": WORKSPACES, "waves": [1, "40%"], "max_failures": 1});
    let plan = world
        .plan(&sandbox, &creating(&world), in_workspaces(fleet))
        .ok();
    let apply = World::apply_of(&plan);

    world.cloud.things.refuse(&["a", "b"]);
    let stopped = sandbox.finish(&apply).failure("apply_failed");
    assert_has(
        &stopped,
        &[
            "stopped after wave 2 of 3",
            ".@a failed",
            ".@b failed",
            ".@c applied",
            ".@e not started",
        ],
    );
    assert_eq!(created_in(&world), "c");
    assert_has(
        of_stack(&world, "places.html"),
        &["1 applied, 2 failed, 2 not started"],
    );

    world.cloud.things.refuse(&["b"]);
    assert_has(
        sandbox.finish(&apply).failure("apply_failed"),
        &[".@b failed"],
    );
    assert_eq!(
        (&created_in(&world)[..2], sorted(&created_in(&world))),
        ("ca", "acde".into())
    );

    world.cloud.things.refuse(&[]);
    assert_eq!(sandbox.finish(&apply).ok()["status"], "applied");
    assert_eq!(sorted(&created_in(&world)), "abcde");
    assert_has(of_stack(&world, "places.html"), &["5 applied."]);
}

#[test]
fn an_alarm_that_fires_or_cannot_be_read_stops_the_release_after_its_canary() {
    let world = World::new();
    let alarm = "AlarmName=errors&Namespace=app&MetricName=Errors&Statistic=Sum&Period=60&EvaluationPeriods=1&Threshold=1&ComparisonOperator=GreaterThanThreshold";
    world.aws.query(
        "monitoring",
        &format!("Action=PutMetricAlarm&Version=2010-08-01&{alarm}"),
    );
    let set_alarm = |state: &str| {
        let form = format!(
            "Action=SetAlarmState&Version=2010-08-01&AlarmName=errors&StateReason=test&StateValue={state}"
        );
        world.aws.query("monitoring", &form);
    };
    let sandbox = world.sandbox(&[]);
    let fleet = json!({"workspaces": WORKSPACES[..3], "pause": "1s", "alarms": ["errors"]});
    let apply = World::apply_of(
        &world
            .plan(&sandbox, &creating(&world), in_workspaces(fleet))
            .ok(),
    );

    set_alarm("ALARM");
    assert_has(
        sandbox.finish(&apply).failure("alarm_firing"),
        &["errors", ".@a applied", ".@b not started"],
    );
    set_alarm("OK");
    world.inject(|call| {
        (call.service == "monitoring").then_some(Fault::Status(403, "AccessDenied"))
    });
    assert!(
        matches!(sandbox.finish(&apply), Ending::Failed(_, said) if said.contains("DescribeAlarms"))
    );
    assert_eq!(created_in(&world), "a");

    world.heal();
    assert_eq!(sandbox.finish(&apply).ok()["status"], "applied");
    assert_eq!(sorted(&created_in(&world)), "abc");
}

#[test]
fn a_pause_outlasts_its_invocation() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let fleet = json!({"workspaces": WORKSPACES[..2], "pause": "1h"});
    let plan = world
        .plan(&sandbox, &creating(&world), in_workspaces(fleet))
        .ok();
    let apply = World::apply_of(&plan);
    let paused = sandbox
        .invoke_draining(&apply, || sandbox.log().contains("After wave 1 of 2"))
        .ok();
    assert_eq!(
        (text(&paused["status"]), created_in(&world)),
        ("in_progress", "a".into())
    );
    assert_has(text(&paused["summary"]), &["The next begins at"]);

    // As if the hour had passed.
    let mut journal = world.journal(&plan);
    journal["wave_ended"] = json!("2020-01-01T00:00:00Z");
    world.aws.put(
        &format!(
            "{}/private/journal/{}.json",
            world.store,
            text(&plan["run_id"])
        ),
        journal.to_string(),
    );
    assert_eq!(sandbox.finish(&apply).ok()["status"], "applied");
    assert_eq!(created_in(&world), "ab");
}
