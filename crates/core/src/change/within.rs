//! Is a later plan within what was approved?

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Action, Plan, ResourceChange, value::Val};

/// The steps that have finished at each address: `create`, `update` or `delete`.
pub type Done = BTreeMap<String, BTreeSet<String>>;

/// Why each change of `later` is outside `approved`. None means that it may be applied.
///
/// With `non_destructive`, creates and updates pass even if nobody saw them.
pub fn outside(approved: &Plan, done: &Done, later: &Plan, non_destructive: bool) -> Vec<String> {
    let by_key: HashMap<_, _> =
        approved.changes.iter().map(|change| ((&change.address, &change.deposed), change)).collect();
    let objection = |change: &ResourceChange| {
        let did = |step: &str| done.get(&change.address).is_some_and(|steps| steps.contains(step));
        let current = by_key.get(&(&change.address, &None)).copied();
        let action = change.action.as_str();
        if change.action == Action::Read {
            return None;
        }
        if change.unknown_action.is_some() {
            return Some("has an action that tfrelay does not know".to_owned());
        }
        if change.deposed.is_some() {
            // The object that an approved create-before-destroy has just put aside, and no other.
            let put_aside = current.is_some_and(|old| {
                old.action == Action::Replace
                    && old.create_before_destroy
                    && did("create")
                    && old.before.get("id") == change.before.get("id")
            });
            let approved =
                by_key.get(&(&change.address, &change.deposed)).is_some_and(|old| old.action == change.action);
            return (!(approved || (put_aside && change.action == Action::Delete)))
                .then(|| format!("would {action} a deposed object, which nobody approved"));
        }
        let was_delete = current.is_some_and(|old| old.action == Action::Delete);
        if did("create") || did("update") || (did("delete") && was_delete) {
            return Some(format!("has been applied, and would {action} again"));
        }
        if non_destructive && matches!(change.action, Action::Create | Action::Update) && !was_delete {
            return None;
        }
        let Some(old) = current else { return Some(format!("would {action}, which nobody approved")) };
        let tainted = |change: &ResourceChange| change.reason.as_deref() == Some("replace_because_tainted");
        let second_half = old.action == Action::Replace && change.action == Action::Create;
        if tainted(change) && (!tainted(old) || did("delete")) {
            return Some("was left tainted and would be replaced, a delete that nobody approved".to_owned());
        }
        if !second_half && (old.action, old.create_before_destroy) != (change.action, change.create_before_destroy) {
            return Some(format!("would {action}, but {} was approved", old.action.as_str()));
        }
        if change.action.destroys() && old.before.get("id") != change.before.get("id") {
            return Some(format!("would {action} another object than the approved one"));
        }
        difference(&old.after, &change.after)
            .map(|path| format!("now has another value for {}", path.trim_start_matches('.')))
    };
    later.changes.iter().filter_map(|change| Some(format!("{} {}", change.address, objection(change)?))).collect()
}

/// The first path at which a value that was known is now different, or no longer known.
fn difference(approved: &Val, now: &Val) -> Option<String> {
    let hidden = [approved, now].iter().any(|value| matches!(value, Val::Sensitive(_)));
    let path = match (approved.unmarked(), now.unmarked()) {
        (Val::Unknown, _) => None,
        (old @ Val::Map(old_entries), new @ Val::Map(new_entries)) => old_entries
            .iter()
            .chain(new_entries)
            .find_map(|(key, _)| Some(format!(".{key}{}", difference(old.get(key), new.get(key))?))),
        (Val::List(old), Val::List(new)) if old.len() == new.len() => {
            let in_order = old
                .iter()
                .zip(new)
                .enumerate()
                .find_map(|(at, (old, new))| Some(format!("[{at}]{}", difference(old, new)?)));
            in_order.filter(|_| !same_set(old, new))
        }
        // Providers blur the difference between null and empty.
        (old, new) => (old != new && !(old.is_empty() && new.is_empty())).then(String::new),
    };
    // The keys inside a sensitive value are as secret as the value.
    path.map(|path| if hidden { String::new() } else { path })
}

/// A set is written as a list, and its order changes as its unknown parts become known.
fn same_set(approved: &[Val], now: &[Val]) -> bool {
    let is_open = |item: &Val| item.any(&|part| *part == Val::Unknown);
    let (open, known): (Vec<_>, Vec<_>) = approved.iter().partition(|item| is_open(item));
    // Without unknown parts nothing can have moved, so the order is part of what was approved.
    let mut left: Vec<&Val> = now.iter().collect();
    !open.is_empty()
        && known
            .into_iter()
            .chain(open)
            .all(|old| left.iter().position(|new| difference(old, new).is_none()).map(|at| left.remove(at)).is_some())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::change::testing::plan;

    fn passes(approved: (&str, Value), steps: &[&str], later: (&str, Value)) -> bool {
        let done = [("a.b".to_owned(), steps.iter().map(|step| (*step).to_owned()).collect())].into();
        outside(&plan(&[("a.b", approved.0, approved.1)]), &done, &plan(&[("a.b", later.0, later.1)]), false).is_empty()
    }

    #[test]
    fn the_second_half_of_a_replace_passes() {
        let replace = ("delete,create", json!({"before": {"id": "1"}, "after": {"x": 1}}));
        assert!(passes(replace.clone(), &["delete"], ("create", json!({"after": {"x": 1}}))));
        assert!(!passes(replace, &["delete"], ("create", json!({"after": {"x": 2}}))));
    }

    #[test]
    fn only_the_object_that_create_before_destroy_put_aside_may_be_deleted() {
        let replace = ("create,delete", json!({"before": {"id": "1"}}));
        let deposed = |id| ("delete", json!({"deposed": "00aa", "before": {"id": id}}));
        assert!(passes(replace.clone(), &["create"], deposed("1")));
        assert!(!passes(replace.clone(), &["create"], deposed("2")));
        assert!(!passes(replace, &[], deposed("1")));
    }

    #[test]
    fn a_tainted_replace_does_not_pass() {
        let tainted = ("delete,create", json!({"reason": "replace_because_tainted"}));
        assert!(!passes(("create", json!({})), &[], tainted.clone()));
        assert!(!passes(("delete,create", json!({})), &["delete"], tainted.clone()));
        assert!(passes(tainted.clone(), &[], tainted));
    }

    #[test]
    fn an_unknown_value_may_become_known_but_not_the_reverse() {
        let (unknown, known) = (json!({"after": {}, "after_unknown": {"x": true}}), json!({"after": {"x": "v"}}));
        assert!(passes(("update", unknown.clone()), &[], ("update", known.clone())));
        assert!(passes(("update", unknown.clone()), &[], ("no-op", known.clone())));
        assert!(!passes(("update", known), &[], ("update", unknown)));
    }

    #[test]
    fn timestamps_neither_repeat_nor_change() {
        let timestamp = ("update", json!({"after": {}, "after_unknown": {"at": true}}));
        assert!(!passes(timestamp.clone(), &["update"], timestamp));
        assert!(!passes(("create", json!({"after": {"at": "1"}})), &[], ("create", json!({"after": {"at": "2"}}))));
    }

    #[test]
    fn a_set_may_reorder_as_it_becomes_known_but_a_known_list_may_not() {
        let list =
            |items: Value, unknown: Value| ("create", json!({"after": {"x": items}, "after_unknown": {"x": unknown}}));
        assert!(passes(list(json!(["b", null]), json!([false, true])), &[], list(json!(["a", "b"]), json!([]))));
        assert!(!passes(list(json!(["b", null]), json!([false, true])), &[], list(json!(["a", "c"]), json!([]))));
        assert!(!passes(list(json!(["b", "a"]), json!([])), &[], list(json!(["a", "b"]), json!([]))));
    }

    #[test]
    fn non_destructive_allows_unseen_creates_and_no_unseen_deletes() {
        let later = plan(&[("a.new", "create", json!({})), ("a.old", "delete", json!({}))]);
        assert_eq!(
            outside(&Plan::default(), &Done::new(), &later, true),
            ["a.old would delete, which nobody approved"]
        );
    }

    proptest! {
        #[test]
        fn what_is_left_passes_and_any_addition_does_not(
            rows in prop::collection::vec((prop::sample::select(&["create", "update", "delete,create"][..]), 0..5, any::<bool>()), 1..8),
            pick in any::<prop::sample::Index>(),
        ) {
            let addresses: Vec<String> = (0..rows.len()).map(|at| format!("a.b[{at}]")).collect();
            let all: Vec<_> = rows.iter().zip(&addresses).map(|((action, x, _), address)| (address.as_str(), *action, json!({"after": {"x": x}}))).collect();
            let finished = |at: &usize| rows[*at].2;
            let done: Done = (0..rows.len()).filter(finished).map(|at| (addresses[at].clone(), rows[at].0.split(',').map(String::from).collect())).collect();
            let mut left: Vec<_> = (0..rows.len()).filter(|at| !finished(at)).map(|at| all[at].clone()).collect();
            prop_assert_eq!(outside(&plan(&all), &done, &plan(&left), false).len(), 0);

            // A finished change again, or an unfinished one with another value.
            let at = pick.index(rows.len());
            left.retain(|(address, ..)| *address != addresses[at]);
            left.push(if finished(&at) { all[at].clone() } else { (all[at].0, all[at].1, json!({"after": {"x": 9}})) });
            prop_assert_eq!(outside(&plan(&all), &done, &plan(&left), false).len(), 1);
        }
    }
}
