//! Small roots and trees, each run by hand and through tfrelay. Both must do the same.

mod roots;
mod trees;

use std::{collections::BTreeMap, path::Path};

use crate::support::{guards::succeed, *};

/// Each state under `dir` that has anything in it, less what differs from run to run.
fn states(dir: &Path) -> BTreeMap<String, Value> {
    let read = |(name, bytes): (String, Vec<u8>)| {
        let state = Some(http::json_of(&bytes))
            .filter(|_| name.ends_with(".tfstate") && !name.contains(".terragrunt-cache"))?;
        let values = |(name, instance): (String, Value)| {
            json!([name, instance["index_key"], instance["attributes"]["input"]])
        };
        let instances: Vec<_> = World::instances(&state).into_iter().map(values).collect();
        let is_empty = instances.is_empty()
            && state["outputs"]
                .as_object()
                .is_none_or(|outputs| outputs.is_empty());
        (!is_empty).then(|| {
            (
                name,
                json!({"instances": instances, "outputs": state["outputs"]}),
            )
        })
    };
    Files::of_folder(dir)
        .0
        .into_iter()
        .filter_map(read)
        .collect()
}

/// Plans and applies in `ours`, and returns the plan's summary.
#[track_caller]
fn through_tfrelay(world: &World, dir: &str, args: &[&str]) -> Value {
    let plan = http::json_of(succeed(world.cli(dir, &["plan", "--json"]).args(args)).as_bytes());
    succeed(&mut world.cli(
        dir,
        &[
            "apply",
            text(&plan["run_id"]),
            "--digest",
            text(&plan["digest"]),
        ],
    ));
    http::json_of(succeed(&mut world.cli(dir, &["show", "--json"])).as_bytes())
}
