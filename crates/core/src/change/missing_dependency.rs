//! A new resource that names another new one, with nothing to make it wait for it.

use std::collections::{BTreeMap, HashMap};

use super::{Plan, ResourceChange, graph::Dependencies, value::Val};
use crate::{
    base::text,
    terraform::{
        action::Action,
        address::{config_address, split_module},
    },
};

/// A name that more resources share than this says nothing about any of them.
const MOST_OWNERS: usize = 12;
/// Words that say "this is a name", and nothing about what is named.
const NEUTRAL: &[&str] = &["name", "names", "id", "ids", "identifier", "identifiers"];
const DESCRIPTIVE: &[&str] = &["tags", "tags_all", "labels", "annotations", "description"];

/// Equal values alone would flag every shared word. So the attribute must also be called after
/// the other resource's type: `app_name` and `aws_codedeploy_app`, `role` and `aws_iam_role`.
pub fn find(plan: &Plan, graph: &Dependencies) -> Vec<String> {
    let created = || {
        plan.changes
            .iter()
            .filter(|change| change.action == Action::Create)
    };
    let mut owners: HashMap<&str, Vec<(String, &ResourceChange)>> = HashMap::new();
    for change in created() {
        if let Some((_, name)) = own_name(change) {
            let (known, block) = (
                owners.entry(name).or_default(),
                config_address(&change.address),
            );
            if known.len() <= MOST_OWNERS && known.iter().all(|(other, _)| *other != block) {
                known.push((block, change));
            }
        }
    }

    let mut ordered: HashMap<(String, &str), bool> = HashMap::new();
    let mut races: BTreeMap<(String, &str), Vec<String>> = BTreeMap::new();
    for change in created() {
        let (block, own) = (
            config_address(&change.address),
            own_name(change).map(|(attribute, _)| attribute),
        );
        Val::walk(&Val::Null, &change.after, &mut |path, _, value| {
            let Val::Text(value) = value else { return };
            let Some(named) = owners
                .get(&**value)
                .filter(|named| named.len() <= MOST_OWNERS)
            else {
                return;
            };
            if own == Some(path)
                || path
                    .split(['.', '['])
                    .any(|part| DESCRIPTIVE.contains(&part))
            {
                return;
            }
            let candidates: Vec<_> = named
                .iter()
                .filter(|(other, owner)| *other != block && refers_to(path, &owner.kind))
                .collect();
            let is_ordered = candidates.iter().any(|(other, _)| {
                *ordered.entry((block.clone(), other)).or_insert_with(|| {
                    graph.depends_on(&block, other) || graph.depends_on(other, &block)
                })
            });
            if let Some((other, owner)) = candidates.first().filter(|_| !is_ordered) {
                races
                    .entry((block.clone(), other))
                    .or_default()
                    .push(format!(
                        "{} names {} in {path}",
                        change.address, owner.address
                    ));
            }
        });
    }
    let message = |((block, other), pairs): ((String, &str), Vec<String>)| {
        let (dependent, dependency) = where_they_part(&block, other);
        format!(
            "{}. Nothing orders them, so the apply may race. Add to {dependent}: depends_on = [{dependency}]",
            text::list(pairs, 3)
        )
    };
    races.into_iter().map(message).collect()
}

/// The attribute by which others know the resource, and its value.
fn own_name(change: &ResourceChange) -> Option<(&str, &str)> {
    let Val::Map(attributes) = &change.after else {
        return None;
    };
    let is_own = |attribute: &str| {
        let stem = ["_name", "_identifier", "_id"]
            .iter()
            .find_map(|ending| attribute.strip_suffix(ending));
        ["name", "identifier"].contains(&attribute)
            || (attribute == "bucket" && change.kind.ends_with("_bucket"))
            || stem.is_some_and(|stem| {
                change
                    .kind
                    .strip_suffix(stem)
                    .is_some_and(|rest| rest.ends_with('_'))
            })
    };
    let named = attributes
        .iter()
        .filter_map(|(attribute, value)| match value {
            Val::Text(name) if !name.is_empty() && is_own(attribute) => {
                Some((&**attribute, &**name))
            }
            _ => None,
        });
    named.min_by_key(|(attribute, _)| *attribute != "name")
}

fn refers_to(path: &str, kind: &str) -> bool {
    let path = path.to_lowercase();
    let mut words = path
        .split(|letter: char| !letter.is_alphabetic())
        .filter(|word| !word.is_empty() && !NEUTRAL.contains(word));
    let noun = kind.rsplit('_').next().unwrap_or(kind);
    // `application` and `roles` are called after `app` and `role`.
    words.next_back().is_some_and(|word| {
        word.strip_prefix(noun)
            .is_some_and(|rest| ["", "s", "es", "lication"].contains(&rest))
    })
}

/// The two blocks as the nearest module that holds both names them.
fn where_they_part(dependent: &str, dependency: &str) -> (String, String) {
    let steps = |address: &str| {
        let (module, resource) = split_module(address);
        let calls = module
            .split('.')
            .skip(1)
            .step_by(2)
            .map(|name| format!("module.{name}"));
        calls.chain([resource.to_owned()]).collect::<Vec<_>>()
    };
    let (from, to) = (steps(dependent), steps(dependency));
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    (from[..=shared].join("."), to[shared].clone())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::change::testing::plan;

    fn warnings(resources: &[(&str, Value)]) -> Vec<String> {
        let changes: Vec<_> = resources
            .iter()
            .map(|(address, after)| (*address, "create", json!({"after": after})))
            .collect();
        find(&plan(&changes), &Dependencies::default())
    }

    #[test]
    fn the_mend_is_written_where_both_can_be_named() {
        let found = warnings(&[
            ("module.a.aws_iam_role.r", json!({"name": "app"})),
            (
                "module.b.aws_iam_role_policy.p",
                json!({"name": "app", "role": "app"}),
            ),
        ]);
        assert_eq!(found.len(), 1);
        assert!(
            found[0].ends_with("Add to module.b: depends_on = [module.a]"),
            "{}",
            found[0]
        );
    }

    #[test]
    fn shared_names_tags_and_words_are_silent() {
        let shared = json!({"name": "main", "region": "main", "description": "main", "tags": {"queue": "main", "role": "main"}, "db_name": "main"});
        let resources = [
            "aws_sqs_queue.a",
            "aws_iam_role.b",
            "aws_sns_topic.c",
            "aws_sqs_queue.d",
        ]
        .map(|address| (address, shared.clone()));
        assert_eq!(warnings(&resources), [""; 0]);
    }
}
