//! Grouping the units of a fleet whose plans are alike, so that a reviewer reads each plan once.

use std::collections::BTreeMap;

use super::{Review, review::UnitReview};
use crate::{
    base::warning::Warning,
    change::{
        Plan,
        alike::{Likeness, Own},
    },
    report::groups::{Group, label},
    unit::{PlanKind, PlannedUnit},
};

impl Review {
    /// Those that differ from their root's commonest plan come first. Outside a fleet there are none.
    pub(super) fn groups(&self) -> Vec<Group> {
        let mut by_root: BTreeMap<&str, BTreeMap<Likeness, Vec<usize>>> = BTreeMap::new();
        for (at, unit) in self
            .manifest
            .units
            .iter()
            .enumerate()
            .filter(|(_, unit)| unit.spec.place.is_some())
        {
            let likeness = likeness_of(unit, &self.plans[at], &self.units[at]);
            by_root
                .entry(unit.spec.folder())
                .or_default()
                .entry(likeness)
                .or_default()
                .push(at);
        }
        let mut groups = Vec::new();
        for of_root in by_root.into_values() {
            let mut of_root = Vec::from_iter(of_root);
            of_root.sort_by_key(|(_, members)| (std::cmp::Reverse(members.len()), members[0]));
            let (commonest, most) = &of_root[0];
            // If no two are alike, none is the rule.
            let has_rule = most.len() > 1 || of_root.len() == 1;
            for (likeness, members) in &of_root {
                groups.push(Group {
                    units: members
                        .iter()
                        .map(|at| self.manifest.units[*at].spec.name.to_string())
                        .collect(),
                    differs: likeness != commonest || !has_rule,
                    differs_in: likeness.differences(commonest),
                });
            }
        }
        groups.sort_by_key(|group| (!group.differs, group.units.len()));
        groups
    }

    /// A warning that several of a group have, each with its own names, is given once.
    pub(super) fn warnings_by_group(&self, groups: &[Group]) -> Vec<Warning> {
        let owns: BTreeMap<&str, &Own> = self
            .manifest
            .unit_names()
            .zip(&self.units)
            .map(|(name, unit)| (name.as_str(), &unit.own))
            .collect();
        let numbered = groups.iter().enumerate();
        let group_of: BTreeMap<&str, usize> = numbered
            .flat_map(|(at, group)| group.units.iter().map(move |name| (name.as_str(), at)))
            .collect();

        let mut merged: Vec<(&Warning, usize)> = Vec::new();
        let mut positions = BTreeMap::new();
        for warning in &self.warnings {
            let key = warning.message.split_once(": ").and_then(|(name, said)| {
                Some((
                    group_of.get(name)?,
                    warning.code,
                    owns[name].in_general(said),
                ))
            });
            let at = key.map_or(merged.len(), |key| {
                *positions.entry(key).or_insert(merged.len())
            });
            match merged.get_mut(at) {
                Some((_, count)) => *count += 1,
                None => merged.push((warning, 1)),
            }
        }
        let labelled = |(warning, count): (&Warning, usize)| match warning.message.split_once(": ")
        {
            Some((name, said)) => warning.code.says(format!("{}: {said}", label(name, count))),
            None => warning.clone(),
        };
        merged.into_iter().map(labelled).collect()
    }
}

/// It covers all that the pages show of a unit.
fn likeness_of(unit: &PlannedUnit, plan: &Plan, review: &UnitReview) -> Likeness {
    let own = &review.own;
    let mut likeness = Likeness::of(plan, own);
    let is_new = unit
        .notes
        .as_ref()
        .is_some_and(|notes| notes.is_in_new_workspace);
    let how = match &unit.plan_kind {
        PlanKind::Saved(_) => "saved".to_owned(),
        PlanKind::Provisional { .. } => format!("provisional {is_new}"),
        PlanKind::Unseen { why } => format!("unseen {why}"),
    };
    likeness.note(own, "when it is planned", &how);
    for found in &review.access {
        let said = format!("{} {} {}", found.kind, found.effect, found.what);
        likeness.note(own, &plan.cause_of(found).1.address, &said);
    }
    for risk in &review.risks {
        likeness.note(
            own,
            &plan.changes[risk.change].address,
            &format!("{:?} {}", risk.kind, risk.why),
        );
    }
    for (at, problem) in &review.preflight.problems {
        let said = format!("{} {}", problem.verdict, problem.what);
        likeness.note(own, &plan.changes[*at].address, &said);
    }
    for it in &review.moves {
        likeness.note(own, &it.from, &it.to);
    }
    likeness
}
