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
    match policy
        .lines()
        .any(|line| line.split_whitespace().take(2).eq(["import", "rego.v1"]))
    {
        true => policy.to_owned(),
        false => PACKAGE
            .replace(policy, "$0 import future.keywords")
            .into_owned(),
    }
}

/// Each of its denials is the name of a rule that conftest would pass over.
pub const RULE_CHECK_PACKAGE: &str = "tfrelay_rule_check";

const IS_MESSAGES: &str = r#"
is_message(value) if is_string(value)
is_message(value) if is_string(value.msg)
is_messages(value) if {
    type_name(value) in {"set", "array"}
    every item in value { is_message(item) }
}
"#;

/// conftest takes only messages from a rule, and passes any other value in silence. This policy finds such rules.
pub fn rule_check<'a>(policies: impl Iterator<Item = &'a str>) -> String {
    static HEAD: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"(?<rule>(?:deny|violation|warn)(?<suffix>(?:_[a-zA-Z0-9]+)*))";
        Regex::new(&format!(
            r"(?m)^(?<indent>[ \t]*)(?:default\s+)?{name}[\s\[{{:=.]"
        ))
        .expect("a valid pattern")
    });
    let mut check = format!("package {RULE_CHECK_PACKAGE}\nimport rego.v1\n{IS_MESSAGES}");
    for policy in policies {
        let Some(package) = PACKAGE.captures(policy) else {
            continue;
        };
        for head in HEAD.captures_iter(policy) {
            let rule = format!("data.{}.{}", &package[1], &head["rule"]);
            let mut conditions = vec![format!("count([1 | is_messages({rule})]) == 0")];
            // An indented name may be a variable, and so counts only if a rule has that name.
            if !head["indent"].is_empty() {
                conditions.push(format!("type_name({rule})"));
            }
            // A number, as in `deny_threshold := 5`, cannot be meant as a verdict.
            if !head["suffix"].is_empty() {
                conditions.push(format!("count([1 | is_number({rule})]) == 0"));
            }
            check += &format!(
                "deny contains {} if {{\n{}\n}}\n",
                serde_json::json!(rule),
                conditions.join("\n")
            );
        }
    }
    check
}

/// The first line of the rule that holds that line, counted from 1.
pub fn head_of_rule(policy: &str, line: usize) -> Option<&str> {
    let heads = policy
        .lines()
        .take(line)
        .filter(|line| line.starts_with(char::is_alphabetic));
    heads.last().map(|head| head.trim_end_matches([' ', '{']))
}
