//! One root in many accounts, regions and workspaces.

mod bad_input;
mod places;
mod review;
mod settings;
mod waves;

use crate::support::{moto::Account, organization::*, *};

const ROLE: &str = "deploy";
const HOLDS_PLACE: &str = "variable \"place\" {}\nresource \"terraform_data\" \"a\" { input = var.place }\noutput \"place\" { value = terraform_data.a.input }\n";

/// A stack whose states are at `ACCOUNT/REGION.tfstate`, in the test's own account.
fn in_accounts(fleet: Value) -> Value {
    json!({
        "stack": "s",
        "fleet": fleet,
        "vars": {"place": "{account}/{region}"},
        "backend_config": {"key": "{account}/{region}.tfstate", "region": "us-east-1"},
    })
}

/// A stack whose states are at `env:/WORKSPACE/main.tfstate`.
fn in_workspaces(fleet: Value) -> Value {
    json!({"stack": "s", "fleet": fleet, "vars": {"place": "{workspace}"}})
}

fn apply_as(plan: &Value, role_name: &str) -> Value {
    let mut request = World::apply_of(plan);
    request["fleet"] = json!({"role_name": role_name});
    request
}

/// Each unit as `NAME STATUS`.
#[track_caller]
fn statuses(world: &World, plan: &Value) -> Vec<String> {
    let units = world.summary(plan)["units"].take();
    let line = |unit: &Value| format!("{} {}", text(&unit["name"]), text(&unit["status"]));
    let mut lines: Vec<_> = units.as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

fn of_stack(world: &World, file: &str) -> String {
    world
        .aws
        .read(&format!("{}/reports/stacks/s/{file}", world.store))
}

fn place_in(world: &World, account: &Account, region: &str) -> Value {
    world.state(&format!("{}/{region}.tfstate", account.id))["outputs"]["place"]["value"].take()
}
