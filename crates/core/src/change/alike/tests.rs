use serde_json::json;

use super::*;
use crate::redact::Secrets;

const PLACES: [&str; 2] = [
    "a@111122223333/eu-west-1/blue",
    "a@444455556666/ap-southeast-2/green",
];

/// In a template, each of these stands for what the two places have of their own.
const OWN: [(&str, [&str; 2]); 6] = [
    ("<account>", ["111122223333", "444455556666"]),
    ("<region>", ["eu-west-1", "ap-southeast-2"]),
    ("<workspace>", ["blue", "green"]),
    ("<vpc>", ["vpc-0123456789abcdef0", "vpc-0fedcba9876543210"]),
    ("<other vpc>", ["vpc-1111aaaa", "vpc-2222bbbb"]),
    ("<role>", ["AROA1234567890ABCDEFG", "AROA0987654321GFEDCBA"]),
];

/// These are the same in both places, and many look like what is one's own.
const OTHERS: [&str; 16] = [
    "x",
    "999988887777",
    "us-west-2",
    "red",
    "vpc-99999999",
    "vpc-88888888",
    "ami-12345678",
    "0111122223333",
    "eu-west-10",
    "bluest",
    "{account}",
    "{region}",
    "\\u0000a",
    "\\u0000r",
    "2020-01-01",
    "2021-01-01",
];

fn likeness(template: &Value, at: usize) -> Likeness {
    let json = OWN.iter().fold(template.to_string(), |json, (name, own)| {
        json.replace(name, own[at])
    });
    let json = json.replace("\\\\u", "\\u");
    let plan = Plan::parse(json.as_bytes(), &Secrets::default()).unwrap();
    Likeness::of(
        &plan,
        &Own::of(&Place::split(PLACES[at]).unwrap().1, &plan, json.as_bytes()),
    )
}

fn plan_of(changes: Value, output: Value) -> Value {
    let stored = |address: &str, values| json!({"address": address, "mode": "managed", "type": "t", "values": values});
    let state = [
        stored("t.vpc", json!({"id": "<vpc>"})),
        stored(
            "t.other",
            json!({"id": "<other vpc>", "unique_id": "<role>", "peer_id": "vpc-99999999"}),
        ),
        stored("t.image", json!({"id": "ami-12345678"})),
    ];
    let declared = |address: &str| json!({"address": address, "expressions": {"peer_id": {}}});
    json!({
        "format_version": "1.2",
        "resource_changes": changes,
        "output_changes": {"o": {"actions": ["create"], "after": output}},
        "prior_state": {"values": {"root_module": {"resources": state}}},
        "configuration": {"root_module": {"resources": (["t.vpc", "t.other", "t.a"].map(declared))}},
    })
}

fn word(random: &mut fastrand::Rng) -> &'static str {
    if random.bool() {
        OWN[random.usize(..OWN.len())].0
    } else {
        OTHERS[random.usize(..OTHERS.len())]
    }
}

fn value(random: &mut fastrand::Rng, depth: usize) -> Value {
    match random.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => json!(random.u8(..3)),
        1 => json!(random.bool()),
        2 => json!(word(random)),
        3 => json!(format!(
            "arn:{}:{}/{}",
            word(random),
            word(random),
            word(random)
        )),
        4 => json!([value(random, depth - 1), value(random, depth - 1)]),
        _ => json!({word(random): value(random, depth - 1)}),
    }
}

/// Returns the choices that make a plan. Another value for any one of them makes another plan.
fn choices(random: &mut fastrand::Rng) -> Vec<Value> {
    let actions = [
        json!(["update"]),
        json!(["delete", "create"]),
        json!(["create", "delete"]),
        json!(["forget"]),
    ];
    let mut all = vec![
        json!(word(random)),
        random.choice(actions).unwrap(),
        json!(random.bool()),
        json!(random.bool()),
    ];
    all.extend((0..5).map(|_| value(random, 2)));
    all
}

fn plan_from(choices: &[Value]) -> Value {
    let [
        key,
        actions,
        is_secret,
        has_second,
        before,
        after,
        unchanged,
        second,
        output,
    ] = choices
    else {
        panic!()
    };
    let change = json!({
        "actions": actions,
        "before": {"a": before, "b": unchanged, "create_date": "<account> o'clock"},
        "after": {"a": after, "b": unchanged},
        "after_sensitive": {"a": is_secret},
    });
    let first = json!({"address": format!("t.a[\"{}\"]", key.as_str().unwrap()), "type": "t", "change": change});
    let address = if *has_second == true { "t.b" } else { "t.c" };
    let second = json!({"address": address, "type": "t", "change": {"actions": ["create"], "after": {"a": second}}});
    plan_of(json!([first, second]), output.clone())
}

#[test]
fn plans_are_alike_exactly_if_they_differ_only_by_what_is_their_own() {
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let ours = choices(&mut random);
        let first = likeness(&plan_from(&ours), 0);
        assert!(
            first == likeness(&plan_from(&ours), 1),
            "seed {seed} splits {ours:?}"
        );

        let mut theirs = ours.clone();
        let at = random.usize(..ours.len());
        theirs[at] = choices(&mut random).swap_remove(at);
        let second = likeness(&plan_from(&theirs), 1);
        assert_eq!(
            first == second,
            ours == theirs,
            "seed {seed}: {:?} and {:?}",
            ours[at],
            theirs[at]
        );
        assert_eq!(
            first.differences(&second).is_empty(),
            ours == theirs,
            "seed {seed}"
        );
    }
}

#[test]
fn what_the_other_place_has_of_its_own_is_a_difference() {
    let trusting =
        |account: &str| plan_of(json!([]), json!(format!("arn:aws:iam::{account}:root")));
    assert!(likeness(&trusting("<account>"), 0) != likeness(&trusting("111122223333"), 1));
}

#[test]
fn a_providers_own_times_are_no_difference_and_a_chosen_id_is_one() {
    let updating = |name: &str, value: &str| {
        let change = json!({"actions": ["update"], "before": {"a": 1, name: value}, "after": {"a": 2, name: value}});
        let mut plan = plan_of(
            json!([{"address": "t.a", "type": "t", "change": change}]),
            json!(1),
        );
        plan["prior_state"]["values"]["root_module"]["resources"][2] =
            json!({"address": "t.a", "mode": "managed", "type": "t", "values": {name: value}});
        plan
    };
    let differences = |name, [one, other]: [&str; 2]| {
        likeness(&updating(name, one), 0).differences(&likeness(&updating(name, other), 1))
    };
    assert_eq!(differences("create_date", ["2020", "2021"]), [""; 0]);
    assert_eq!(
        differences("key_id", ["sg-12345678", "sg-87654321"]),
        [""; 0]
    );
    assert_eq!(
        differences("peer_id", ["sg-12345678", "sg-87654321"]),
        ["t.a"]
    );
    assert_eq!(differences("id", ["admin", "reader"]), ["t.a"]);
}

#[test]
fn only_an_addresss_keys_can_be_its_own() {
    let differences = |address: &str| {
        let change = json!({"actions": ["create"], "after": {"a": 1}});
        let plan = plan_of(
            json!([{"address": address, "type": "t", "change": change}]),
            json!(1),
        );
        likeness(&plan, 0).differences(&likeness(&plan, 1))
    };
    assert_eq!(differences("t.blue"), [""; 0]);
    assert_eq!(
        differences(r#"module.m["<workspace>"].t.a["]<region>"]"#),
        [""; 0]
    );
    assert_eq!(differences("t.<workspace>"), ["t.blue", "t.green"]);
}
