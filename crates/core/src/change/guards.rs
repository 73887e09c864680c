//! `protect` and `max_destroy`.

use std::collections::BTreeSet;

use super::{Plan, ResourceChange};
use crate::{
    base::{
        error::{Code, Result},
        ids::UnitName,
        text,
    },
    request::{RunOptions, items},
    terraform::{action::Action, address::config_address},
};

/// Whether `pattern` names the address, a module around it, or the resource that it is an instance of.
pub fn covers(pattern: &str, address: &str) -> bool {
    let covers = |address: &str| {
        let ends = address
            .match_indices(['.', '['])
            .map(|(at, _)| at)
            .chain([address.len()]);
        ends.into_iter()
            .any(|end| text::matches(pattern, "*", &address[..end]))
    };
    covers(address) || covers(&config_address(address))
}

/// Checks the plans of a run's units together. Each comes with its unit's name.
pub fn check<'a>(
    options: &RunOptions,
    plans: impl IntoIterator<Item = (&'a UnitName, &'a Plan)>,
) -> Result<()> {
    let changes = plans
        .into_iter()
        .flat_map(|(unit, plan)| plan.changes.iter().map(move |change| (unit, change)));
    let (destroyed, others): (Vec<_>, Vec<_>) =
        changes.partition(|(_, change)| change.action.destroys());
    let name = |(unit, change): &(&UnitName, &ResourceChange)| {
        if *unit == options.dir() {
            change.address.clone()
        } else {
            format!("{} in {unit}", change.address)
        }
    };
    let guards = |address: &String| {
        items(&options.protect)
            .iter()
            .any(|pattern| covers(pattern, address))
    };
    // Under its old name too, or a `moved` block would lift the guard.
    let is_protected = |change: &ResourceChange| {
        guards(&change.address) || change.previous_address.iter().any(guards)
    };
    let protected: Vec<_> = destroyed
        .iter()
        .filter(|(_, change)| is_protected(change))
        .map(name)
        .collect();
    let mut violations = Vec::new();
    if !protected.is_empty() {
        violations.push(format!(
            "protect forbids deleting or replacing {}",
            text::list(protected, 25)
        ));
    }
    let escapes = |(_, change): &&(&UnitName, &ResourceChange)| {
        is_protected(change) && !guards(&change.address)
    };
    let moved: Vec<_> = others.iter().filter(escapes).map(name).collect();
    if !moved.is_empty() {
        let addresses = text::list(moved, 25);
        violations.push(format!(
            "protect would no longer cover what moves to {addresses}, so add the new address"
        ));
    }
    // Nobody can tell what an action does to the things around it.
    let invoked: BTreeSet<_> = others
        .iter()
        .filter(|(_, change)| change.action == Action::Invoke && is_protected(change))
        .map(name)
        .collect();
    if !invoked.is_empty() {
        violations.push(format!(
            "protect forbids invoking {}",
            text::list(invoked, 25)
        ));
    }
    if let Some(most) = options.max_destroy.filter(|most| destroyed.len() > *most) {
        let addresses = text::list(destroyed.iter().map(name), 25);
        violations.push(format!(
            "max_destroy is {most}, and the plan destroys {}: {addresses}",
            destroyed.len()
        ));
    }
    if violations.is_empty() {
        return Ok(());
    }
    Err(Code::GuardViolated.error(
        violations.join("; "),
        "If that is not meant, correct the configuration. If it is, loosen the guard where it is set and plan again.",
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::change::testing::plan;

    #[test]
    fn a_pattern_covers_instances_and_modules_but_not_longer_names() {
        let address = r#"module.db["a"].aws_db_instance.this[0]"#;
        for pattern in [
            "*",
            "module.db",
            "module.db.*",
            "module.db.aws_db_instance.this",
            "*.aws_db_instance.*",
            address,
        ] {
            assert!(covers(pattern, address), "{pattern}");
        }
        for pattern in [
            "module.d",
            r#"module.db["b"]"#,
            "aws_db_instance.this",
            "*.this[1]",
        ] {
            assert!(!covers(pattern, address), "{pattern}");
        }
    }

    #[test]
    fn guards_count_replaces_and_follow_moves() {
        let plan = plan(&[
            ("a.new", "delete,create", json!({"moved": "a.old"})),
            ("a.kept", "update", json!({})),
            ("a.left", "forget", json!({})),
        ]);
        let verdict = |guards: &str| {
            check(
                &crate::request::RawRequest::parse(&format!(r#"{{"command":"plan",{guards}}}"#))
                    .unwrap()
                    .options,
                [(&".".into(), &plan)],
            )
        };
        assert!(
            verdict(r#""protect":"a.old""#)
                .unwrap_err()
                .cause
                .contains("a.new")
        );
        assert!(
            verdict(r#""max_destroy":0"#)
                .unwrap_err()
                .cause
                .contains("destroys 1: a.new")
        );
        assert_eq!(
            verdict(r#""protect":["a.kept","a.left"],"max_destroy":1"#),
            Ok(())
        );
    }

    #[test]
    fn a_move_may_not_leave_its_guard_behind() {
        let plan = plan(&[("a.new", "no-op", json!({"moved": "a.old"}))]);
        let verdict = |protect: &str| {
            check(
                &crate::request::RawRequest::parse(&format!(
                    r#"{{"command":"plan","protect":{protect}}}"#
                ))
                .unwrap()
                .options,
                [(&".".into(), &plan)],
            )
        };
        assert!(
            verdict(r#""a.old""#)
                .unwrap_err()
                .cause
                .contains("no longer cover what moves to a.new")
        );
        assert_eq!(
            [
                verdict(r#"["a.old","a.new"]"#),
                verdict(r#""a.*""#),
                verdict(r#""b.b""#)
            ],
            [Ok(()), Ok(()), Ok(())]
        );
    }
}
