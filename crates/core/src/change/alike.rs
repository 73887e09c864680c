//! Whether two places of a fleet have the same plan, but for their own account, region, workspace and ids.

use std::{collections::BTreeMap, fmt::Write, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value;

use super::{
    OutputChange, Plan, ResourceChange,
    plan_json::{Document, StateModule},
    value::Val,
};
use crate::{
    base::{digest, json::parse_bounded},
    terraform::{address::config_address, remote_state},
    unit::place::Place,
};

/// These are the shapes of ids that a machine has made up. A name that somebody chose is a difference.
static GENERATED_ID: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
        r"([a-z]+-){1,3}([0-9a-f]{17}|[0-9a-f]{8})",
        r"[0-9]{18}[0-9a-f]{8}",
        r"[0-9]{17,19}",
        r"[A-Z][A-Z0-9]{12,31}",
    ];
    Regex::new(&format!(r"(?-u:\b)({})(?-u:\b)", shapes.join("|"))).expect("a valid pattern")
});

static KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\[("(\\.|[^"\\])*"|\d+)\]"#).expect("a valid pattern"));

/// A provider sets these to the moment at which it made or changed the object.
const TIMES: [&str; 9] = [
    "create_date",
    "created_at",
    "created_date",
    "created_time",
    "creation_date",
    "creation_time",
    "last_modified",
    "last_modified_time",
    "last_updated_date",
];

/// No text that [`Own::in_general`] is given can pass for what it puts in, since it doubles this.
const MARK: char = '\0';

/// What belongs to one place, and so is no difference from another.
#[derive(Default)]
pub struct Own {
    place: Place,
    /// Each id has the attribute of the state that holds it.
    ids: BTreeMap<String, String>,
}

/// A plan without what is its place's own. Two are equal exactly if the plans are alike.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness(BTreeMap<String, String>);

impl Own {
    /// `json` is the text that `plan` was parsed from.
    pub fn of(place: &Place, plan: &Plan, json: &[u8]) -> Self {
        let mut own = Self {
            place: place.clone(),
            ids: BTreeMap::new(),
        };
        let mut found = Vec::new();
        if let Ok((document, _)) = Document::parse(json) {
            ids_in(&document.prior_state.values.root_module, plan, &mut found);
        }
        // An id is named after the resource that has it as `id`, if there is one.
        found.sort_by_key(|(holder, _)| holder.ends_with(".id"));
        own.ids = found
            .into_iter()
            .map(|(holder, id)| (id, own.address_in_general(&holder)))
            .collect();
        own
    }

    /// Puts a mark in the place of each thing that is its own.
    pub fn in_general(&self, text: &str) -> String {
        let text = text.replace(MARK, "\0\0");
        let mut general = String::new();
        let mut done = 0;
        for found in GENERATED_ID
            .captures_iter(&text)
            .map(|found: Captures<'_>| found.get_match())
        {
            if let Some(holder) = self.ids.get(found.as_str()) {
                general += &self.without_place(&text[done..found.start()]);
                let _ = write!(general, "{MARK}{holder:?}");
                done = found.end();
            }
        }
        general + &self.without_place(&text[done..])
    }

    /// Only the keys of an address come from values. The rest is code, even where it has a workspace's name.
    fn address_in_general(&self, address: &str) -> String {
        KEY.replace_all(address, |key: &Captures<'_>| self.in_general(&key[0]))
            .into_owned()
    }

    fn without_place(&self, text: &str) -> String {
        let Place {
            account,
            region,
            workspace,
        } = &self.place;
        let mut general = String::new();
        let mut rest = text;
        let mut is_at_word = true;
        while let Some(letter) = rest.chars().next() {
            let ends_word = |after: &&str, may_be_zone: bool| {
                !after.starts_with(|it: char| {
                    it.is_ascii_digit() || (it.is_alphabetic() && !may_be_zone)
                })
            };
            let own = [('a', account), ('r', region), ('w', workspace)]
                .into_iter()
                .find_map(|(mark, own)| {
                    let after = rest.strip_prefix(own.as_deref().filter(|_| is_at_word)?);
                    Some((mark, after.filter(|after| ends_word(after, mark == 'r'))?))
                });
            match own {
                Some((mark, after)) => {
                    general.extend([MARK, mark]);
                    (rest, is_at_word) = (after, false);
                }
                None => {
                    general.push(letter);
                    (rest, is_at_word) = (&rest[letter.len_utf8()..], !letter.is_alphanumeric());
                }
            }
        }
        general
    }

    fn value_in_general(&self, value: &Val) -> Val {
        match value {
            Val::Text(text) => Val::Text(self.in_general(text).into()),
            Val::List(items) => Val::List(
                items
                    .iter()
                    .map(|item| self.value_in_general(item))
                    .collect(),
            ),
            Val::Map(entries) => {
                let general = |(key, item): &(Box<str>, Val)| {
                    (self.in_general(key).into(), self.value_in_general(item))
                };
                Val::Map(entries.iter().map(general).collect())
            }
            Val::Sensitive(inner) => Val::Sensitive(self.value_in_general(inner).into()),
            Val::Null | Val::Literal(_) | Val::Unknown => value.clone(),
        }
    }

    fn change_in_general(&self, change: &ResourceChange, plan: &Plan) -> ResourceChange {
        let mut change = change.clone();
        let is_set_by_provider =
            |name: &&str| !plan.may_name(&config_address(&change.address), name);
        for name in TIMES
            .into_iter()
            .filter(is_set_by_provider)
            .collect::<Vec<_>>()
        {
            for side in [&mut change.before, &mut change.after] {
                if side.get(name).text().is_some() {
                    side.set(name, Val::Text("".into()));
                }
            }
        }
        ResourceChange {
            address: self.address_in_general(&change.address),
            module: self.address_in_general(&change.module),
            previous_address: change
                .previous_address
                .as_deref()
                .map(|address| self.address_in_general(address)),
            before: self.value_in_general(&change.before),
            after: self.value_in_general(&change.after),
            ..change
        }
    }
}

fn ids_in(module: &StateModule<'_>, plan: &Plan, found: &mut Vec<(String, String)>) {
    for resource in &module.resources {
        let mut values = resource.values.map(parse_bounded).unwrap_or_default();
        let is_remote_state = resource.kind == remote_state::DATA_SOURCE;
        if is_remote_state {
            values = values
                .get_mut("outputs")
                .map(Value::take)
                .unwrap_or_default();
        }
        let address = config_address(&resource.address);
        for (name, value) in values.as_object().into_iter().flatten() {
            // An id that the code gives may be somebody else's.
            let is_own = is_remote_state
                || name == "id"
                || (name.ends_with("_id") && !plan.may_name(&address, name));
            let ids = value
                .as_str()
                .filter(|_| is_own)
                .into_iter()
                .flat_map(|text| GENERATED_ID.find_iter(text));
            // An image is looked up in each place, and is not that place's own.
            let ids = ids
                .map(|id| id.as_str())
                .filter(|id| !id.starts_with("ami-") && id.contains(char::is_numeric));
            found.extend(ids.map(|id| (format!("{}.{name}", resource.address), id.to_owned())));
        }
    }
    module
        .child_modules
        .iter()
        .for_each(|child| ids_in(child, plan, found));
}

impl Likeness {
    pub fn of(plan: &Plan, own: &Own) -> Self {
        let mut likeness = Self::default();
        for (kind, changes) in [("change", &plan.changes), ("drift", &plan.drift)] {
            for change in changes {
                let general = own.change_in_general(change, plan);
                likeness.add(general.address.clone(), &format!("{kind} {general:?}"));
            }
        }
        for OutputChange {
            name,
            action,
            before,
            after,
            ..
        } in plan.outputs.iter().filter(|it| it.action.is_some())
        {
            let values = [before, after].map(|value| own.value_in_general(value));
            likeness.add(format!("output.{name}"), &format!("{action:?} {values:?}"));
        }
        for (address, who) in &plan.changed_by {
            likeness.note(own, address, who);
        }
        likeness
    }

    /// Adds something else that a reviewer is told about `subject`.
    pub fn note(&mut self, own: &Own, subject: &str, said: &str) {
        self.add(own.address_in_general(subject), &own.in_general(said));
    }

    fn add(&mut self, subject: String, said: &str) {
        *self.0.entry(subject).or_default() += &digest::of_bytes(said);
    }

    /// Returns the addresses and outputs in which the two differ, with placeholders for what is a place's own.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let only_there = other
            .0
            .keys()
            .filter(|subject| !self.0.contains_key(*subject));
        let differing = self
            .0
            .iter()
            .filter(|(subject, said)| other.0.get(*subject) != Some(said));
        let readable = |subject: &String| {
            let names = [
                ("\0a", "{account}"),
                ("\0r", "{region}"),
                ("\0w", "{workspace}"),
                ("\0", ""),
            ];
            names.iter().fold(subject.clone(), |text, (mark, name)| {
                text.replace(mark, name)
            })
        };
        differing
            .map(|(subject, _)| subject)
            .chain(only_there)
            .map(readable)
            .collect()
    }
}

#[cfg(test)]
mod tests;
