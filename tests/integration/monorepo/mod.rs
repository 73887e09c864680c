//! Trees of plain roots, joined by `terraform_remote_state`.

mod changed;
mod discovery;
mod progress;
mod provisional;
mod releases;
mod removed;

use crate::support::*;

/// Roots by their names. In their code, `READ(x)` declares a data source `x` for the state of the root `x`, and `R.` starts a reference.
fn tree(world: &World, roots: &[(&str, &str)]) -> Files {
    let add = |files: Files, (name, main): &(&str, &str)| {
        files.with_folder(name, world.named_root(name, &code(world, main)))
    };
    roots.iter().fold(Files::default(), add)
}

fn code(world: &World, code: &str) -> String {
    let read = "data \"terraform_remote_state\" \"$1\" {\n backend = \"s3\"\n config = { BUCKET, key = \"$1.tfstate\" }\n}\n";
    let bucket = format!(
        "bucket = \"{}\", skip_credentials_validation = true, skip_requesting_account_id = true",
        world.states
    );
    let code = regex::Regex::new(r"READ\((\w+)\)")
        .unwrap()
        .replace_all(code, read);
    code.replace("BUCKET", &bucket)
        .replace("R.", "data.terraform_remote_state.")
}

/// Holds `value`, which is code, and gives it as the output `out`.
fn holding(value: &str) -> String {
    format!(
        "resource \"terraform_data\" \"a\" {{ input = {value} }}\noutput \"out\" {{ value = terraform_data.a.output }}\n"
    )
}

fn output(world: &World, unit: &str) -> Value {
    world.state(&format!("{unit}.tfstate"))["outputs"]["out"]["value"].take()
}

/// Each unit that is not skipped, as `NAME STATUS: REASON`.
#[track_caller]
fn listed(world: &World, plan: &Value) -> Vec<String> {
    let units = world.summary(plan)["units"].take();
    let shown = units
        .as_array()
        .unwrap()
        .iter()
        .filter(|unit| unit["status"] != "skipped");
    let mut lines: Vec<_> = shown
        .map(|unit| {
            format!(
                "{} {}: {}",
                text(&unit["name"]),
                text(&unit["status"]),
                text(&unit["reason"])
            )
        })
        .collect();
    lines.sort();
    lines
}

fn only_changed() -> Value {
    json!({"units": "**", "stack": "s", "only": "changed"})
}

fn without(mut files: Files, folder: &str) -> Files {
    files
        .0
        .retain(|name, _| !name.starts_with(&format!("{folder}/")));
    files
}
