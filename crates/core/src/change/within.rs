//! Is a later plan within what was approved?

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{OutputChange, Plan, ResourceChange, value::Val};
use crate::terraform::{
    action::Action,
    schema::{Schemas, Type},
};

/// The steps that have finished at each address.
pub type Done = BTreeMap<String, BTreeSet<Action>>;

/// An approved plan, and what has happened since it was made.
pub struct Approval<'a> {
    pub plan: &'a Plan,
    pub done: &'a Done,
    /// Creates and updates pass even if nobody saw them.
    pub non_destructive: bool,
    /// Somebody else has written the state, so any difference in it may be their change.
    pub state_was_changed: bool,
    /// Of [`types_needing_schemas`].
    pub schemas: &'a Schemas,
}

/// The resource types that have a list with unknown parts, which may be a set that changes its order.
pub fn types_needing_schemas(approved: &Plan) -> BTreeSet<String> {
    let may_reorder = |value: &Val| {
        matches!(value, Val::List(items) if items.len() > 1)
            && value.any(&|part| *part == Val::Unknown)
    };
    approved
        .changes
        .iter()
        .filter(|change| change.after.any(&may_reorder))
        .map(|change| change.kind.clone())
        .collect()
}

impl Approval<'_> {
    /// Why each change of `later` is outside the approval. None means that it may be applied.
    pub fn objections(&self, later: &Plan) -> Vec<String> {
        let by_key: HashMap<_, _> = self
            .plan
            .changes
            .iter()
            .map(|change| ((change.step_name(), &change.deposed), change))
            .collect();
        let to_resource = |change: &ResourceChange| {
            let current = by_key.get(&(change.step_name(), &None)).copied();
            let objection = match change.action {
                Action::Read => None,
                _ if change.unknown_action.is_some() => {
                    Some("has an action that tfrelay does not know".to_owned())
                }
                _ if change.deposed.is_some() => self.to_deposed(
                    current,
                    by_key.get(&(change.step_name(), &change.deposed)).copied(),
                    change,
                ),
                _ => self.to_current(current, change),
            };
            Some(format!("{} {}", change.step_name(), objection?))
        };
        let unseen_drift = later
            .drift
            .iter()
            .filter(|change| later.only_refreshes && !self.plan.drift.contains(change));
        let outputs = later
            .outputs
            .iter()
            .filter(|output| self.state_was_changed && output.action.is_some());
        later
            .changes
            .iter()
            .filter_map(to_resource)
            .chain(
                unseen_drift.map(|change| {
                    format!("{} has changed again outside Terraform", change.address)
                }),
            )
            .chain(outputs.filter_map(|output| self.to_output(output)))
            .collect()
    }

    fn did(&self, change: &ResourceChange, step: Action) -> bool {
        self.done
            .get(&*change.step_name())
            .is_some_and(|steps| steps.contains(&step))
    }

    fn to_deposed(
        &self,
        current: Option<&ResourceChange>,
        approved: Option<&ResourceChange>,
        change: &ResourceChange,
    ) -> Option<String> {
        // The object that an approved create-before-destroy has just put aside, and no other.
        let put_aside = current.is_some_and(|old| {
            (old.action, old.create_before_destroy, change.action)
                == (Action::Replace, true, Action::Delete)
                && self.did(change, Action::Create)
                && is_same_object(old, change)
        });
        (!put_aside && approved.is_none_or(|old| old.action != change.action)).then(|| {
            format!(
                "would {} a deposed object, which nobody approved",
                change.action.as_str()
            )
        })
    }

    fn to_current(
        &self,
        approved: Option<&ResourceChange>,
        change: &ResourceChange,
    ) -> Option<String> {
        let (action, did) = (change.action.as_str(), |step| self.did(change, step));
        let was_delete = approved.is_some_and(|old| old.action == Action::Delete);
        if did(Action::Create)
            || did(Action::Update)
            || did(Action::Invoke)
            || (did(Action::Delete) && was_delete)
        {
            return Some(format!("has been applied, and would {action} again"));
        }
        let may_be_unseen = self.non_destructive && !self.state_was_changed && !was_delete;
        if may_be_unseen
            && matches!(change.action, Action::Create | Action::Update)
            && !change.forgets_old_object
        {
            return None;
        }
        let Some(old) = approved else {
            return Some(format!("would {action}, which nobody approved"));
        };
        let tainted =
            |change: &ResourceChange| change.reason.as_deref() == Some("replace_because_tainted");
        if tainted(change) && (!tainted(old) || did(Action::Delete)) {
            return Some(
                "was left tainted and would be replaced, a delete that nobody approved".to_owned(),
            );
        }
        let is_second_half =
            (old.action, change.action) == (Action::Replace, Action::Create) && did(Action::Delete);
        if !is_second_half {
            let manner =
                |it: &ResourceChange| (it.action, it.create_before_destroy, it.forgets_old_object);
            if manner(old) != manner(change) {
                return Some(format!(
                    "would {action}, but {} was approved",
                    old.action.as_str()
                ));
            }
            if (change.action.destroys() || change.forgets_old_object)
                && !is_same_object(old, change)
            {
                return Some(format!(
                    "would {action} another object than the approved one"
                ));
            }
            if let Some(attribute) = self.changed_attribute(old, change) {
                return Some(format!(
                    "no longer has the {attribute} that the approved {action} started from"
                ));
            }
        }
        difference(&old.after, &change.after, self.schemas.of(&change.kind))
            .map(|path| format!("now has another value for {}", path.trim_start_matches('.')))
    }

    /// An attribute that has changed since the approval, if `change` might undo that.
    fn changed_attribute<'c>(
        &self,
        old: &'c ResourceChange,
        change: &'c ResourceChange,
    ) -> Option<&'c str> {
        let (was, is, will_be) = (
            old.before.unmarked(),
            change.before.unmarked(),
            change.after.unmarked(),
        );
        let (Val::Map(old_entries), Val::Map(entries)) = (was, is) else {
            return None;
        };
        let is_overwritten = |key: &str| match (change.action, will_be.get(key).unmarked()) {
            // What the provider computes for a new object was nobody's choice.
            (Action::Delete, _) | (Action::Replace, Val::Unknown) => false,
            (_, after) => !is_same(is.get(key), after),
        };
        let mut keys = old_entries.iter().chain(entries).map(|(key, _)| &**key);
        keys.find(|key| {
            !is_same(was.get(key), is.get(key)) && (self.state_was_changed || is_overwritten(key))
        })
    }

    fn to_output(&self, output: &OutputChange) -> Option<String> {
        let is_approved = self.plan.outputs.iter().any(|old| {
            old.name == output.name
                && is_same(&old.before, &output.before)
                && difference(&old.after, &output.after, &Type::Other).is_none()
        });
        (!is_approved).then(|| {
            format!(
                "output.{} would change in a way that nobody approved",
                output.name
            )
        })
    }
}

/// A resource with no `id` is known only by all its values.
fn is_same_object(old: &ResourceChange, change: &ResourceChange) -> bool {
    match old.before.unmarked().get("id") {
        Val::Null => is_same(&old.before, &change.before),
        id => is_same(id, change.before.unmarked().get("id")),
    }
}

fn is_same(old: &Val, new: &Val) -> bool {
    difference(old, new, &Type::Other).is_none()
}

/// The first path at which a value that was known is now different, or no longer known.
fn difference(approved: &Val, now: &Val, kind: &Type) -> Option<String> {
    let hidden = [approved, now]
        .iter()
        .any(|value| matches!(value, Val::Sensitive(_)));
    let path = match (approved.unmarked(), now.unmarked()) {
        (Val::Unknown, _) => None,
        (old @ Val::Map(old_entries), new @ Val::Map(new_entries)) => {
            old_entries.iter().chain(new_entries).find_map(|(key, _)| {
                let path = difference(old.get(key), new.get(key), kind.attribute(key))?;
                Some(format!(".{key}{path}"))
            })
        }
        (Val::List(old), Val::List(new)) if old.len() == new.len() => {
            let in_order = old
                .iter()
                .zip(new)
                .enumerate()
                .find_map(|(at, (old, new))| {
                    let path = difference(old, new, kind.element())?;
                    Some(format!("[{at}]{path}"))
                });
            in_order
                .filter(|_| !matches!(kind, Type::Set(element) if is_same_set(old, new, element)))
        }
        // Providers blur the difference between null and empty.
        (old, new) => (old != new && !(old.is_empty() && new.is_empty())).then(String::new),
    };
    // The keys inside a sensitive value are as secret as the value.
    path.map(|path| if hidden { String::new() } else { path })
}

/// A set's order changes as its unknown parts become known.
fn is_same_set(approved: &[Val], now: &[Val], element: &Type) -> bool {
    let (open, known): (Vec<_>, Vec<_>) = approved
        .iter()
        .partition(|item| item.any(&|part| *part == Val::Unknown));
    let mut left: Vec<&Val> = now.iter().collect();
    known.into_iter().chain(open).all(|old| {
        left.iter()
            .position(|new| difference(old, new, element).is_none())
            .map(|at| left.remove(at))
            .is_some()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::change::testing::plan;

    fn outside(
        approved: &Plan,
        done: &Done,
        later: &Plan,
        edit: impl FnOnce(&mut Approval<'_>),
    ) -> Vec<String> {
        let attributes =
            json!({"set": {"type": ["set", "string"]}, "list": {"type": ["list", "string"]}});
        let rule = json!({"nesting_mode": "list", "block": {"attributes": attributes}});
        let block = json!({"attributes": attributes, "block_types": {"rule": rule}});
        let json =
            json!({"provider_schemas": {"p": {"resource_schemas": {"a": {"block": block}}}}})
                .to_string();
        let schemas = Schemas::parse(json.as_bytes(), |kind| {
            types_needing_schemas(approved).contains(kind)
        })
        .unwrap();
        let mut approval = Approval {
            plan: approved,
            done,
            non_destructive: false,
            state_was_changed: false,
            schemas: &schemas,
        };
        edit(&mut approval);
        approval.objections(later)
    }

    fn steps(actions: &str) -> BTreeSet<Action> {
        actions
            .split_terminator(',')
            .map(|action| serde_json::from_value(json!(action)).unwrap())
            .collect()
    }

    fn passes_if(
        changed: bool,
        approved: (&str, Value),
        done: &[&str],
        later: (&str, Value),
    ) -> bool {
        let done = [("a.b".to_owned(), steps(&done.join(",")))].into();
        let [approved, later] =
            [approved, later].map(|(actions, rest)| plan(&[("a.b", actions, rest)]));
        outside(&approved, &done, &later, |approval| {
            approval.state_was_changed = changed
        })
        .is_empty()
    }

    fn passes(approved: (&str, Value), done: &[&str], later: (&str, Value)) -> bool {
        passes_if(false, approved, done, later)
    }

    #[test]
    fn a_change_must_start_from_the_value_that_was_approved() {
        for actions in ["update", "delete,create"] {
            let from = |x: &str| {
                (
                    actions,
                    json!({"before": {"id": "1", "x": x}, "after": {"x": "v1"}}),
                )
            };
            assert!(passes(from("v0"), &[], from("v0")));
            assert!(!passes(from("v0"), &[], from("hotfix")));
        }
    }

    #[test]
    fn after_somebody_elses_apply_a_delete_must_find_every_value_as_it_was() {
        let delete = |size: u32| ("delete", json!({"before": {"id": "1", "size": size}}));
        assert!(passes_if(false, delete(1), &[], delete(2)));
        assert!(!passes_if(true, delete(1), &[], delete(2)));
        assert!(passes_if(true, delete(1), &[], delete(1)));
    }

    #[test]
    fn somebody_elses_output_is_not_overwritten() {
        let from = |before: &str| {
            let [before, after] = [before, "v1"].map(|text| Val::Text(text.into()));
            let output = OutputChange {
                name: "o".into(),
                action: Some(Action::Update),
                before,
                after,
                kind: Value::Null,
            };
            Plan {
                outputs: vec![output],
                ..Plan::default()
            }
        };
        let count = |now| {
            outside(&from("v0"), &Done::new(), &from(now), |it| {
                it.state_was_changed = true
            })
            .len()
        };
        assert_eq!([count("v0"), count("hotfix")], [0, 1]);
    }

    #[test]
    fn a_resource_with_no_id_is_the_same_object_only_with_the_same_values() {
        let delete = |name: &str| ("delete", json!({"before": {"name": name}}));
        assert!(passes(delete("a"), &[], delete("a")));
        assert!(!passes(delete("a"), &[], delete("b")));
        let deposed = |name: &str| {
            (
                "delete",
                json!({"deposed": "00aa", "before": {"name": name}}),
            )
        };
        let replace = ("create,delete", json!({"before": {"name": "a"}}));
        assert!(passes(replace.clone(), &["create"], deposed("a")));
        assert!(!passes(replace, &["create"], deposed("b")));
    }

    #[test]
    fn the_second_half_of_a_replace_passes() {
        let replace = (
            "delete,create",
            json!({"before": {"id": "1"}, "after": {"x": 1}}),
        );
        assert!(passes(
            replace.clone(),
            &["delete"],
            ("create", json!({"after": {"x": 1}}))
        ));
        assert!(
            !passes(replace.clone(), &[], ("create", json!({"after": {"x": 1}}))),
            "somebody else deleted it"
        );
        assert!(!passes(
            replace,
            &["delete"],
            ("create", json!({"after": {"x": 2}}))
        ));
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
        let tainted = (
            "delete,create",
            json!({"reason": "replace_because_tainted"}),
        );
        assert!(!passes(("create", json!({})), &[], tainted.clone()));
        assert!(!passes(
            ("delete,create", json!({})),
            &["delete"],
            tainted.clone()
        ));
        assert!(passes(tainted.clone(), &[], tainted));
    }

    #[test]
    fn an_unknown_value_may_become_known_but_not_the_reverse() {
        let (unknown, known) = (
            json!({"after": {}, "after_unknown": {"x": true}}),
            json!({"after": {"x": "v"}}),
        );
        assert!(passes(
            ("update", unknown.clone()),
            &[],
            ("update", known.clone())
        ));
        assert!(passes(
            ("update", unknown.clone()),
            &[],
            ("no-op", known.clone())
        ));
        assert!(!passes(("update", known), &[], ("update", unknown)));
    }

    #[test]
    fn timestamps_neither_repeat_nor_change() {
        let timestamp = (
            "update",
            json!({"after": {}, "after_unknown": {"at": true}}),
        );
        assert!(!passes(timestamp.clone(), &["update"], timestamp));
        assert!(!passes(
            ("create", json!({"after": {"at": "1"}})),
            &[],
            ("create", json!({"after": {"at": "2"}}))
        ));
    }

    #[test]
    fn a_set_may_reorder_as_it_becomes_known_but_a_list_may_not() {
        let shapes: [fn(&str, Value) -> Value; 2] = [
            |name, items| json!({name: items}),
            |name, items| json!({"rule": [{name: items}]}),
        ];
        for shape in shapes {
            let becomes = |name: &str, items: Value| {
                let open = json!({"after": shape(name, json!(["b", null])), "after_unknown": shape(name, json!([false, true]))});
                passes(
                    ("create", open),
                    &[],
                    ("create", json!({"after": shape(name, items)})),
                )
            };
            assert!(becomes("set", json!(["a", "b"])) && becomes("list", json!(["b", "a"])));
            assert!(!becomes("set", json!(["a", "c"])));
            assert!(!becomes("list", json!(["a", "b"])) && !becomes("dynamic", json!(["a", "b"])));
        }
    }

    #[test]
    fn non_destructive_allows_unseen_creates_and_no_unseen_deletes() {
        let later = plan(&[
            ("a.new", "create", json!({})),
            ("a.old", "delete", json!({})),
        ]);
        let objections = |changed| {
            outside(&Plan::default(), &Done::new(), &later, |it| {
                (it.non_destructive, it.state_was_changed) = (true, changed)
            })
        };
        assert_eq!(
            objections(false),
            ["a.old would delete, which nobody approved"]
        );
        assert_eq!(objections(true).len(), 2);
    }

    #[test]
    fn an_action_is_invoked_only_as_approved_and_only_once() {
        let invoking = |event: &str, word: &str| {
            let trigger = crate::terraform::action::Trigger {
                resource: "a.b".into(),
                event: event.into(),
                position: (0, 0),
            };
            let change = ResourceChange::new("action.a.c".into(), "a".into(), Action::Invoke);
            Plan {
                changes: vec![ResourceChange {
                    trigger: Some(trigger),
                    after: Val::Text(word.into()),
                    ..change
                }],
                ..Plan::default()
            }
        };
        let approved = invoking("BeforeCreate", "x");
        let count = |done: Done, later: &Plan| {
            outside(&approved, &done, later, |it| it.non_destructive = true).len()
        };
        assert_eq!(count(Done::new(), &approved), 0);
        assert_eq!(count(Done::new(), &invoking("BeforeCreate", "y")), 1);
        assert_eq!(count(Done::new(), &invoking("AfterCreate", "x")), 1);
        assert_eq!(
            count(
                [("action.a.c on before_create of a.b".into(), steps("invoke"))].into(),
                &approved
            ),
            1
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
            let done: Done = (0..rows.len()).filter(finished).map(|at| (addresses[at].clone(), steps(rows[at].0))).collect();
            let mut left: Vec<_> = (0..rows.len()).filter(|at| !finished(at)).map(|at| all[at].clone()).collect();
            prop_assert_eq!(outside(&plan(&all), &done, &plan(&left), |_| ()).len(), 0);

            // A finished change again, or an unfinished one with another value.
            let at = pick.index(rows.len());
            left.retain(|(address, ..)| *address != addresses[at]);
            left.push(if finished(&at) { all[at].clone() } else { (all[at].0, all[at].1, json!({"after": {"x": 9}})) });
            prop_assert_eq!(outside(&plan(&all), &done, &plan(&left), |_| ()).len(), 1);
        }
    }
}
