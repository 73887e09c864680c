//! A large refresh: reads that are made ahead, reads that are kept, and plans that go to CodeBuild.

mod ahead;
mod continued;

use crate::support::*;

/// All that Terraform has found and decided, from the bundle of a lone root.
fn findings(world: &World, plan: &Value) -> Value {
    let bundle = world.bundle(plan);
    let mut files = bundle.0.iter();
    let (_, json) = files
        .find(|(name, _)| name.ends_with("/plan.json"))
        .unwrap();
    let mut json = http::json_of(json);
    json["timestamp"].take();
    json["relevant_attributes"].take();
    json
}
