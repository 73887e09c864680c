//! The little that tfrelay reads of a policy, and adds to one.

use std::sync::LazyLock;

use regex::Regex;

static PACKAGE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^\s*package\s+([^\s#;]+)").expect("a valid pattern"));

/// A file without them reads the same in both versions, or only as v0.
pub fn may_use_v1_keywords(policy: &str) -> bool {
    let mut words = policy.split(|letter: char| !letter.is_ascii_alphabetic());
    words.any(|word| ["if", "in", "contains", "every"].contains(&word))
}

/// A file in Rego v1, so that it also reads as v0. Its lines keep their numbers.
pub fn readable_as_v0(policy: &str) -> String {
    match policy.lines().any(|line| line.split_whitespace().take(2).eq(["import", "rego.v1"])) {
        true => policy.to_owned(),
        false => PACKAGE.replace(policy, "$0 import future.keywords").into_owned(),
    }
}

/// conftest passes a rule such as `deny if …` in silence, since it takes only a set of messages.
/// This policy warns whenever such a rule holds.
pub fn warning_of_ignored_rules<'a>(policies: impl Iterator<Item = &'a str>) -> Option<String> {
    static SINGLE_VALUE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^\s*((?:deny|violation|warn)(?:_\w+)?)\s*(?::?=.*?\s)?(?:if\b|\{\s*[^\s}])")
            .expect("a valid pattern")
    });
    let mut rules = String::new();
    for policy in policies {
        let package = PACKAGE.captures(policy).map(|found| found[1].to_owned());
        for (package, rule) in SINGLE_VALUE.captures_iter(policy).filter_map(|rule| Some((package.as_ref()?, rule))) {
            let name = format!("data.{package}.{}", &rule[1]);
            let message = serde_json::json!(format!(
                "{name} holds, and conftest ignores it, since it is not a set of messages. Write `{} contains MESSAGE if`.",
                &rule[1]
            ));
            rules += &format!(
                "warn contains {message} if {{\n json.marshal({name}) != \"false\"\n type_name({name}) in {{\"boolean\", \"string\"}}\n}}\n"
            );
        }
    }
    (!rules.is_empty()).then(|| format!("package tfrelay_ignored_rules\nimport rego.v1\n{rules}"))
}
