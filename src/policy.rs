//! Rego policies over the plan's JSON, as conftest runs them.

use std::{collections::BTreeSet, num::NonZeroU32, time::Duration};

use regorus::{Engine, Value, utils::limits::ExecutionTimerConfig};

use crate::{
    change::warnings::{Warning, WarningCode},
    error::{Code, Error, Result},
};

/// A file's name and content.
pub type Policy = (String, String);

/// Evaluates one set of files. Sets are kept apart, so that one cannot redefine another's rules.
pub fn evaluate(policies: &[Policy], plan_json: &str, limit: Duration) -> Result<Vec<Warning>> {
    let mut engine = Engine::new();
    engine
        .set_execution_timer_config(ExecutionTimerConfig { limit, check_interval: NonZeroU32::MIN.saturating_add(99) });
    // As in OPA, a failing built-in makes its rule undefined. `print` could show a secret.
    engine.set_strict_builtin_errors(false);
    engine.set_gather_prints(true);

    let heads = regex::Regex::new(r"(?m)^\s*((?:deny|violation|warn)(?:_\w+)?)\b").map_err(Error::internal)?;
    let mut rules = BTreeSet::new();
    for (name, content) in policies {
        let mut add = |older_syntax| {
            engine.set_rego_v0(older_syntax);
            engine.add_policy(name.clone(), content.to_owned())
        };
        let package = add(false).or_else(|error| add(true).map_err(|_| error)).map_err(|error| failed(name, &error))?;
        for head in heads.captures_iter(content) {
            if engine.has_declared_rule_rooted_at(name, &head[1]).map_err(|error| failed(name, &error))? {
                rules.insert((format!("{package}.{}", &head[1]), head[1].starts_with("warn")));
            }
        }
    }
    engine
        .set_input_json(plan_json)
        .map_err(|_| failed("the input", &"the plan nests too deeply for a policy to read"))?;

    let mut findings = Vec::new();
    for (rule, only_warns) in rules {
        let results = engine.eval_query(rule.clone(), false).map_err(|error| failed(&rule, &error))?;
        let code = if only_warns { WarningCode::PolicyWarning } else { WarningCode::PolicyDenied };
        let values = results.result.iter().flat_map(|result| &result.expressions).map(|expression| &expression.value);
        findings.extend(values.flat_map(|value| messages(value, &rule)).map(|message| code.says(message)));
    }
    Ok(findings)
}

/// A rule gives messages, objects with a `msg`, or just `true`.
fn messages(value: &Value, rule: &str) -> Vec<String> {
    let json = serde_json::to_value(value).unwrap_or_default();
    let message = |item: &serde_json::Value| {
        item.as_str().or(item["msg"].as_str()).map_or_else(|| item.to_string(), str::to_owned)
    };
    match (value, &json) {
        (Value::Undefined | Value::Null | Value::Bool(false), _) => Vec::new(),
        (Value::Bool(true), _) => vec![rule.to_owned()],
        (_, serde_json::Value::Array(items)) => items.iter().map(message).collect(),
        (_, serde_json::Value::Object(map)) if !map.contains_key("msg") => map.keys().cloned().collect(),
        _ => vec![message(&json)],
    }
}

fn failed(what: &str, error: &dyn std::fmt::Display) -> Error {
    Code::PolicyFailed.error(
        format!("the policy could not be evaluated, at {what}: {}", error.to_string().trim()),
        "Correct the policy. One that does not parse or runs too long fails every plan.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(rules: &str) -> Result<Vec<(WarningCode, String)>> {
        let policy = ("p.rego".to_owned(), format!("package main\n{rules}\n"));
        let findings = evaluate(&[policy], r#"{"n":[1,2]}"#, Duration::from_millis(300))?;
        Ok(findings.into_iter().map(|finding| (finding.code, finding.message)).collect())
    }

    #[test]
    fn both_syntaxes_and_every_kind_of_rule_count() {
        let denied = |message: &str| Ok(vec![(WarningCode::PolicyDenied, message.to_owned())]);
        assert_eq!(run(r#"deny contains m if { some n in input.n; n > 1; m := sprintf("%d", [n]) }"#), denied("2"));
        assert_eq!(run(r#"deny[m] { input.n[_] == 1; m := "old" }"#), denied("old"));
        assert_eq!(run(r#"violation_x contains {"msg": "object"} if true"#), denied("object"));
        assert_eq!(run("deny if input.n[0] == 1"), denied("data.main.deny"));
        assert_eq!(run("deny if input.n[0] == 5"), Ok(vec![]));
        assert_eq!(run(r#"warn contains "w" if true"#), Ok(vec![(WarningCode::PolicyWarning, "w".to_owned())]));
    }

    #[test]
    fn a_policy_that_is_broken_or_endless_fails() {
        assert_eq!(run("deny contains {").unwrap_err().code, Code::PolicyFailed);
        let endless =
            "r := numbers.range(1, 5000)\ndeny contains 1 if { some a in r; some b in r; some c in r; a + b + c < 0 }";
        assert_eq!(run(endless).unwrap_err().code, Code::PolicyFailed);
    }
}
