//! The comparison of policies, against an evaluator that shares no code with it.

use fastrand::Rng;
use tfrelay_core::change::access::{Effect, policy};

use crate::support::{
    guards::{repository, succeed, tool},
    *,
};

const ROLES: &[&str] = &[
    "arn:aws:iam::111122223333:role/a",
    "arn:aws:iam::111122223333:role/b",
    "arn:aws:iam::444455556666:role/a",
];
const PRINCIPALS: &[&str] = &[
    "*",
    "*",
    "111122223333",
    "arn:aws:iam::111122223333:root",
    ROLES[0],
    ROLES[2],
];
const ACTIONS: &[&str] = &["s3:GetObject", "s3:GetAcl", "s3:PutObject", "iam:PassRole"];
const ACTION_PATTERNS: &[&str] = &[
    "*",
    "s3:*",
    "s3:Get*",
    "S3:getobject",
    "s3:???Object",
    "*Object",
    "iam:PassRole",
];
const RESOURCES: &[&str] = &[
    "arn:aws:s3:::b/x",
    "arn:aws:s3:::b/X",
    "arn:aws:s3:::b/xy",
    "arn:aws:s3:::c",
];
const RESOURCE_PATTERNS: &[&str] = &[
    "*",
    "arn:aws:s3:::b/*",
    "arn:aws:s3:::b/?",
    "arn:aws:s3:::b/x*",
    RESOURCES[0],
    RESOURCES[1],
];
const WORDS: &[&str] = &["a", "ab", "A", "a*", "*"];
/// A key, its operators and its values.
const CONDITIONS: &[(&str, &[&str], &[&str])] = &[
    (
        "test:word",
        &[
            "StringEquals",
            "StringLike",
            "StringNotEquals",
            "StringNotLike",
            "StringLikeIfExists",
            "StringEqualsIgnoreCase",
        ],
        WORDS,
    ),
    (
        "test:words",
        &[
            "ForAllValues:StringLike",
            "ForAnyValue:StringLike",
            "ForAnyValue:StringNotEquals",
            "ForAllValues:StringNotLike",
        ],
        WORDS,
    ),
    (
        "test:ip",
        &["IpAddress", "NotIpAddress", "IpAddressIfExists"],
        &["10.0.0.0/8", "10.1.0.0/16", "0.0.0.0/0"],
    ),
    (
        "test:age",
        &["NumericLessThan", "NumericNotEquals"],
        &["1", "2"],
    ),
];

fn one<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn some(random: &mut Rng, choices: &[&str]) -> Value {
    (0..random.usize(1..3))
        .map(|_| one(random, choices))
        .collect()
}

/// Replaces one part of a statement.
fn edit(random: &mut Rng, statement: &mut Value, part: usize) {
    let mut element = |name: &str, patterns| {
        statement
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !key.ends_with(name));
        statement[format!("{}{name}", one(random, &["", "", "Not"]))] = some(random, patterns);
    };
    match part {
        0 => element("Action", ACTION_PATTERNS),
        1 => element("Resource", RESOURCE_PATTERNS),
        2 => statement["Principal"] = json!({"AWS": some(random, PRINCIPALS)}),
        3 => statement["Effect"] = one(random, &["Allow", "Allow", "Deny"]).into(),
        _ => {
            let old_key = statement["Condition"].to_string();
            let same_key = CONDITIONS
                .iter()
                .find(|(key, ..)| old_key.contains(&format!("{key}\"")));
            let (key, operators, values) =
                same_key.copied().unwrap_or_else(|| one(random, CONDITIONS));
            let condition = json!({one(random, operators): {key: some(random, values)}});
            statement["Condition"] = if random.u8(..3) == 0 {
                json!({})
            } else {
                condition
            };
        }
    }
}

fn pair(random: &mut Rng) -> [Value; 2] {
    let mut statements = vec![json!({}); random.usize(1..4)];
    statements
        .iter_mut()
        .for_each(|statement| (0..5).for_each(|part| edit(random, statement, part)));
    let (mut edited, at, part) = (
        statements.clone(),
        random.usize(..statements.len()),
        random.usize(..7),
    );
    edited.extend(random.bool().then(|| edited[at].clone()));
    edit(random, &mut edited[at], part);
    let mut pair =
        [statements, edited].map(|all| json!({"Version": "2012-10-17", "Statement": all}));
    random.shuffle(&mut pair);
    pair
}

fn request(random: &mut Rng) -> Value {
    let words = ["a", "ab", "A", "a*", "b"];
    let mut context = json!({"test:word": one(random, &words), "test:words": some(random, &words),
        "test:ip": one(random, &["10.1.0.1", "10.2.0.1", "11.0.0.1"]), "test:age": random.u8(..3).to_string()});
    context
        .as_object_mut()
        .unwrap()
        .retain(|_, _| random.u8(..4) > 0);
    json!({"principal": one(random, ROLES), "action": one(random, ACTIONS), "resource": one(random, RESOURCES), "context": context})
}

#[test]
fn no_request_gets_further_unless_a_widening_is_reported() {
    let (world, mut random) = (World::new(), Rng::with_seed(1));
    let pairs: Vec<_> = (0..1500).map(|_| pair(&mut random)).collect();
    let requests: Vec<_> = (0..120).map(|_| request(&mut random)).collect();
    std::fs::write(
        world.path("asked.json"),
        json!({"pairs": pairs, "requests": requests}).to_string(),
    )
    .unwrap();
    let mut oracle = world.command(tool("venv/bin/python"));
    oracle
        .arg(repository().join("tests/support/policy_oracle.py"))
        .arg(world.path("asked.json"));
    let verdicts: Vec<bool> = serde_json::from_str(&succeed(&mut oracle)).unwrap();

    let mut quiet = 0;
    for ([before, after], gets_further) in pairs.iter().zip(&verdicts) {
        let found = policy::compare(&[&before.to_string()], &[&after.to_string()], None);
        let is_quiet = found.iter().all(|(effect, _)| *effect == Effect::Narrows);
        assert!(!(is_quiet && *gets_further), "{before}\n{after}\n{found:?}");
        quiet += usize::from(is_quiet && before != after);
    }
    // Neither side may pass by always saying the same.
    let wider = verdicts
        .iter()
        .filter(|gets_further| **gets_further)
        .count();
    assert!(quiet > 300 && wider > 300, "{quiet} {wider}");
}
