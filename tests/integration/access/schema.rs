//! Every argument of every type of the real AWS provider is risky to change, unless tfrelay lists it.

use tfrelay_core::{
    change::{
        Plan, ResourceChange,
        access::{self, Effect, Surroundings},
        risk::{self, harmless},
        value::Val,
    },
    redact::Secrets,
    terraform::action::Action,
};

use crate::support::{guards::succeed, *};

const PROVIDER: &str = "registry.terraform.io/hashicorp/aws";

/// Two values of a type, as Terraform's schema writes that.
fn samples(kind: &Value) -> [Value; 2] {
    match (kind.as_str(), kind[0].as_str()) {
        (Some("bool"), _) => [false.into(), true.into()],
        (Some("number"), _) => [1.into(), 2.into()],
        (_, Some("list" | "set")) => samples(&kind[1]).map(|item| json!([item])),
        (_, Some("map")) => samples(&kind[1]).map(|item| json!({"key": item})),
        (_, Some("object")) => [0, 1].map(|side| {
            members(&kind[1])
                .map(|(name, kind)| (name, samples(kind)[side].take()))
                .collect()
        }),
        _ => ["one".into(), "two".into()],
    }
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// For each argument of a block, at any depth: two values of the block that differ only in it.
fn edits(block: &Value) -> Vec<[Value; 2]> {
    let arguments = members(&block["attributes"])
        .filter(|(_, it)| it["optional"] == true || it["required"] == true);
    let mut all: Vec<_> = arguments
        .map(|(name, it)| samples(&it["type"]).map(|value| json!({name: value})))
        .collect();
    for (name, nested) in members(&block["block_types"]) {
        all.push([json!({name: []}), json!({name: [{}]})]);
        all.extend(
            edits(&nested["block"])
                .into_iter()
                .map(|pair| pair.map(|value| json!({name: [value]}))),
        );
    }
    all
}

fn is_calm(kind: &str, action: Action, before: &Value, after: &Value) -> bool {
    let [before, after] = [before, after]
        .map(|side| Val::marked(side, &Value::Null, &Value::Null, &Secrets::default()));
    let change = ResourceChange::new(format!("{kind}.a"), kind.to_owned(), action);
    let change = ResourceChange {
        provider: PROVIDER.into(),
        before,
        after,
        ..change
    };
    let plan = Plan {
        changes: vec![change],
        ..Plan::default()
    };
    // The access diff can only add risk, and takes far longer.
    risk::of(&plan, &[], Surroundings::default()).is_empty()
        && access::of(&plan, Surroundings::default())
            .iter()
            .all(|found| found.effect == Effect::Narrows)
}

#[test]
fn a_change_of_any_argument_of_any_type_is_risky_unless_it_is_listed() {
    let world = World::new();
    Files::default()
        .with("main.tf", "provider \"aws\" {}")
        .write_to(&world.path("root"));
    let terraform = |args: &[&str]| {
        succeed(
            world
                .command("terraform")
                .current_dir(world.path("root"))
                .args(args),
        )
    };
    terraform(&["init"]);
    let schemas = http::json_of(terraform(&["providers", "schema", "-json"]).as_bytes());
    let types = &schemas["provider_schemas"][PROVIDER]["resource_schemas"];

    let mut tried = 0;
    for (kind, schema) in members(types) {
        let is_rule = access::RULE_TYPES.contains(&kind.as_str());
        let may_be_new = is_rule || harmless::CREATES.iter().any(|(known, _)| known == kind);
        assert_eq!(
            is_calm(kind, Action::Create, &Value::Null, &json!({})),
            may_be_new,
            "{kind}"
        );
        assert_eq!(
            is_calm(kind, Action::Delete, &json!({}), &Value::Null),
            is_rule,
            "{kind}"
        );
        for [one, other] in edits(&schema["block"]) {
            let name = members(&one).next().unwrap().0.as_str();
            let calm = [(&one, &other), (&other, &one)]
                .map(|(old, new)| is_calm(kind, Action::Update, old, new));
            let direction = harmless::UPDATES
                .iter()
                .find(|row| (row.0, row.1) == (kind, name))
                .map(|row| row.2);
            let expected = match direction {
                // What these allow is tested with real policies and rules.
                _ if is_rule || access::is_compared(kind, name) => continue,
                _ if harmless::LABELS.contains(&name) => [true, true],
                Some(harmless::Direction::Any) => [true, true],
                Some(harmless::Direction::Off) => [false, true],
                Some(_) => [true, false],
                None => [false, false],
            };
            assert_eq!(calm, expected, "{kind}: {one} and {other}");
            tried += 1;
        }
    }
    assert!(tried > 50_000, "{tried}");

    let updated = harmless::UPDATES.iter().map(|(kind, name, _)| (kind, name));
    let created = harmless::CREATES
        .iter()
        .flat_map(|(kind, names)| names.iter().map(move |name| (kind, name)));
    for (kind, name) in updated
        .chain(created)
        .filter(|(kind, _)| **kind != "terraform_data")
    {
        let block = &types[kind]["block"];
        assert!(
            block["attributes"][name].is_object() || block["block_types"][name].is_object(),
            "{kind}.{name}"
        );
    }
}
