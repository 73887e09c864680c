//! What one IAM policy allows that another does not.
//!
//! A statement is split into cases of one principal, one action, one resource and one value for each condition. A case
//! is no change if one statement of the other policy certainly covers it. So a doubt is reported, and never dropped.

use std::collections::BTreeMap;

use super::{
    Effect,
    pattern::Pattern,
    resource::account_in,
    statement::{self, Condition, Element, Statement},
};
use crate::base::text;

/// In one statement.
const MOST_CASES: usize = 100_000;
const MOST_LISTED: usize = 25;

/// For each element and then each condition of a statement, which of its values. No value stands for all of them.
type Case = Vec<Vec<usize>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Covered {
    No,
    Perhaps,
    Yes,
}

/// Each side is the documents that hold for one identity or resource. `account` is the one that they are in.
pub fn compare(before: &[&str], after: &[&str], account: Option<&str>) -> Vec<(Effect, String)> {
    let read = |documents: &[&str]| {
        let all: Option<Vec<_>> = documents
            .iter()
            .map(|json| statement::parse(json))
            .collect();
        all.map(|all| all.into_iter().flatten().collect::<Vec<_>>())
    };
    let Some((before, after)) = read(before).zip(read(after)) else {
        return vec![(
            Effect::Unknown,
            "it changes, and tfrelay cannot read it as an IAM policy".into(),
        )];
    };
    let mut found = Vec::new();
    for (own, other, allows, effect, verb) in [
        (&after, &before, true, Effect::Widens, "allows"),
        // Another policy may allow what this one has denied.
        (&before, &after, false, Effect::Widens, "no longer denies"),
        (&before, &after, true, Effect::Narrows, "no longer allows"),
        (&after, &before, false, Effect::Narrows, "denies"),
    ] {
        let overruling = own.iter().filter(|it| allows && !it.allows);
        let covering: Vec<_> = other
            .iter()
            .filter(|it| it.allows == allows)
            .chain(overruling)
            .collect();
        let has_doubt = found.iter().any(|(effect, _)| *effect == Effect::Unknown);
        for statement in own
            .iter()
            .filter(|it| it.allows == allows && !covering.contains(it))
        {
            let Some(cases) = uncovered(statement, &covering) else {
                found.push((
                    Effect::Unknown,
                    "a statement changes that is too large to compare".into(),
                ));
                continue;
            };
            for (covered, case) in cases {
                let what = format!("{verb} {}", describe(statement, &case));
                match (effect, covered) {
                    (Effect::Widens, Covered::No) if allows => {
                        found.push((effect, what + &notes(statement, &case, account)))
                    }
                    (Effect::Widens, Covered::Perhaps) => {
                        found.push((
                            Effect::Unknown,
                            what + "; the old and the new condition cannot be compared",
                        ));
                    }
                    (_, Covered::Perhaps) if has_doubt => {}
                    _ => found.push((effect, what)),
                }
            }
        }
    }
    found
}

pub(super) fn has_deny(json: &str) -> Option<bool> {
    Some(
        statement::parse(json)?
            .iter()
            .any(|statement| !statement.allows),
    )
}

pub(super) fn is_administrator(json: &str) -> bool {
    let is_all = |it: &Statement| {
        it.allows && it.actions.has_everything(&[]) && it.resources.has_everything(&[])
    };
    statement::parse(json).is_some_and(|statements| statements.iter().any(is_all))
}

fn uncovered(statement: &Statement, covering: &[&Statement]) -> Option<Vec<(Covered, Case)>> {
    let each = |count: usize, splits: bool| {
        if splits {
            (0..count).map(|at| vec![at]).collect()
        } else {
            vec![vec![]]
        }
    };
    let of_elements = statement
        .elements()
        .map(|it| each(it.patterns.len(), !it.is_negated));
    let choices: Vec<Vec<Vec<usize>>> = of_elements
        .into_iter()
        .chain(
            statement
                .conditions
                .iter()
                .map(|it| each(it.values.len(), it.splits())),
        )
        .collect();
    choices
        .iter()
        .try_fold(1usize, |cases, values| cases.checked_mul(values.len()))
        .filter(|it| *it <= MOST_CASES)?;

    let mut found = Vec::new();
    search(statement, &choices, &mut Case::new(), covering, &mut found);
    Some((0..choices.len()).rev().fold(found, merged))
}

/// Completes `case` in every way, with the statements that cover it so far.
fn search(
    own: &Statement,
    choices: &[Case],
    case: &mut Case,
    covering: &[&Statement],
    found: &mut Vec<(Covered, Case)>,
) {
    let Some(values) = choices.get(case.len()) else {
        let covered = covering
            .iter()
            .map(|other| conditions_imply(own, &case[3..], other))
            .max()
            .unwrap_or(Covered::No);
        return found.extend((covered != Covered::Yes).then(|| (covered, case.clone())));
    };
    for value in values {
        let at = case.len();
        let covers = |other: &&Statement| {
            at > 2 || other.elements()[at].covers(own.elements()[at], value, at == 0)
        };
        let covering: Vec<_> = covering.iter().copied().filter(covers).collect();
        case.push(value.clone());
        search(own, choices, case, &covering, found);
        case.pop();
    }
}

/// Joins the cases that differ only at one position.
fn merged(cases: Vec<(Covered, Case)>, at: usize) -> Vec<(Covered, Case)> {
    let mut groups: BTreeMap<(Covered, Case), Vec<usize>> = BTreeMap::new();
    for (covered, mut case) in cases {
        let values = std::mem::take(&mut case[at]);
        groups.entry((covered, case)).or_default().extend(values);
    }
    let join = |((covered, mut case), values): ((Covered, Case), _)| {
        case[at] = values;
        (covered, case)
    };
    groups.into_iter().map(join).collect()
}

fn chosen<'a>(
    patterns: &'a [Pattern],
    which: &'a [usize],
) -> impl Iterator<Item = &'a Pattern> + Clone {
    patterns
        .iter()
        .take(if which.is_empty() { usize::MAX } else { 0 })
        .chain(which.iter().map(|at| &patterns[*at]))
}

fn all_covered<'a>(mut narrow: impl Iterator<Item = &'a Pattern>, wide: &[Pattern]) -> bool {
    narrow.all(|narrow| wide.iter().any(|wide| wide.covers(narrow)))
}

impl Statement {
    fn elements(&self) -> [&Element; 3] {
        [&self.principals, &self.actions, &self.resources]
    }
}

impl Element {
    fn covers(&self, other: &Self, which: &[usize], is_principal: bool) -> bool {
        let mut theirs = chosen(&other.patterns, which);
        match (self.is_negated, other.is_negated) {
            (false, false) => all_covered(theirs, &self.patterns),
            (false, true) => self.has_everything(&[]),
            (true, true) => all_covered(self.patterns.iter(), &other.patterns),
            // A role and its account have different names, and still overlap.
            (true, false) => {
                !is_principal
                    && theirs.all(|one| !self.patterns.iter().any(|own| own.overlaps(one)))
            }
        }
    }

    fn has_everything(&self, which: &[usize]) -> bool {
        !self.is_negated && chosen(&self.patterns, which).any(Pattern::is_everything)
    }

    fn describe(&self, which: &[usize], all: &str) -> String {
        let listed = text::list(
            chosen(&self.patterns, which).map(|it| &it.text),
            MOST_LISTED,
        );
        if self.is_negated {
            format!("{all} but {listed}")
        } else {
            listed
        }
    }
}

/// Whether the conditions of `other` hold whenever those of `own` do, with these of their values.
fn conditions_imply(own: &Statement, values: &[Vec<usize>], other: &Statement) -> Covered {
    let implied = |wanted: &Condition| {
        let given = own
            .conditions
            .iter()
            .zip(values)
            .filter(|(given, _)| given.key == wanted.key);
        given
            .map(|(given, which)| implies(given, which, wanted))
            .max()
            .unwrap_or(Covered::No)
    };
    other
        .conditions
        .iter()
        .map(implied)
        .min()
        .unwrap_or(Covered::Yes)
}

fn implies(given: &Condition, which: &[usize], wanted: &Condition) -> Covered {
    if (&given.test, &given.quantifier, given.is_negated)
        != (&wanted.test, &wanted.quantifier, wanted.is_negated)
    {
        return Covered::Perhaps;
    }
    let is_within = match given.is_negated {
        true => all_covered(wanted.values.iter(), &given.values),
        false => all_covered(chosen(&given.values, which), &wanted.values),
    };
    match (
        is_within,
        given.test.starts_with("numeric") || given.test.starts_with("date"),
    ) {
        _ if given.holds_without_key && !wanted.holds_without_key => Covered::No,
        (true, _) => Covered::Yes,
        (false, true) => Covered::Perhaps,
        (false, false) => Covered::No,
    }
}

fn describe(statement: &Statement, case: &Case) -> String {
    let mut said = statement.actions.describe(&case[1], "every action");
    if statement.resources.is_given {
        said += &format!(
            " on {}",
            statement.resources.describe(&case[2], "every resource")
        );
    }
    if statement.principals.is_given {
        said += &format!(" for {}", statement.principals.describe(&case[0], "anyone"));
    }
    for (at, (condition, which)) in statement.conditions.iter().zip(&case[3..]).enumerate() {
        let values = text::list(
            chosen(&condition.values, which).map(|it| &it.text),
            MOST_LISTED,
        );
        said += &format!(
            " {} {} {values}",
            if at == 0 { "if" } else { "and" },
            condition.text
        );
    }
    said
}

/// What a reviewer should not miss in a new allowance.
fn notes(statement: &Statement, case: &Case, account: Option<&str>) -> String {
    let Statement {
        principals,
        actions,
        resources,
        ..
    } = statement;
    let pass_role = Element {
        patterns: vec![Pattern::new("iam:PassRole", Pattern::ACTION)],
        is_negated: true,
        is_given: true,
    };
    let passes_roles = match actions.is_negated {
        true => !all_covered(pass_role.patterns.iter(), &actions.patterns),
        false => !pass_role.covers(actions, &case[1], false),
    };
    let names_other_account = |element: &Element, which| {
        let mut accounts = chosen(&element.patterns, which).filter_map(|it| account_in(&it.text));
        !element.is_negated && accounts.any(|named| Some(named) != account)
    };
    // In a resource's own policy, `*` is that one resource.
    let is_of_identity = !principals.is_given;
    let is_everywhere = is_of_identity && resources.has_everything(&case[2]);
    let is_administrator = is_everywhere && actions.has_everything(&case[1]);
    let has_wildcard =
        actions.is_negated || chosen(&actions.patterns, &case[1]).any(|it| it.text.contains('*'));
    let notes = [
        (is_administrator, "administrator access"),
        (
            principals.is_given && (principals.is_negated || principals.has_everything(&case[0])),
            "any principal",
        ),
        (
            names_other_account(principals, &case[0]) || names_other_account(resources, &case[2]),
            if account.is_some() {
                "another account"
            } else {
                "perhaps another account"
            },
        ),
        (is_of_identity && passes_roles, "includes iam:PassRole"),
        (has_wildcard && !is_administrator, "wildcard action"),
        (is_everywhere && !is_administrator, "every resource"),
    ];
    let notes: Vec<_> = notes
        .iter()
        .filter_map(|(applies, note)| applies.then_some(*note))
        .collect();
    if notes.is_empty() {
        String::new()
    } else {
        format!(" ({})", notes.join(", "))
    }
}
