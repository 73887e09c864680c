//! What reviewers read. Renderers take a [`Report`], whose text has all been redacted.

pub mod access;
pub mod answer;
mod changes;
pub mod chat;
mod code;
pub mod comment;
mod diff;
pub mod ending;
mod graph;
pub mod grid;
pub mod groups;
pub mod history;
pub mod hooks;
pub mod html;
pub mod index;
pub mod line;
mod links;
pub mod markdown;
pub mod preflight;
pub mod progress;
pub mod risk;
pub mod summary;
pub mod target;
pub mod units;
mod verdict;

use std::collections::BTreeMap;

use access::AccessRow;
use changes::{Change, Unit};
use graph::Drawing;
use groups::Group;
use hooks::HookEntry;
use jiff::Timestamp;
use preflight::{MoveEntry, PreflightEntry};
use risk::RiskRow;
use target::Target;
use units::{UnitRow, UnitStatus};
use verdict::Verdict;

use crate::{
    base::{
        error::Error,
        ids::{RunId, StackName, UnitName},
        warning::{Warning, WarningCode},
    },
    change::{
        Counts, Plan, StateCounts,
        access::{AccessChange, Effect},
        graph::Dependencies,
        moves::Suggestion,
        preflight::{CheckVerdict, Coverage, Judgement},
        risk::Risk,
    },
    redact::{Clean, Redacted, Redactor},
    run::mode::PlanMode,
    terraform::action::Action,
    unit::{HookOutput, LeftOut, LeftOutUnit},
};

/// The facts about a run, before redaction.
pub struct Heading<'a> {
    pub mode: PlanMode,
    pub run_id: &'a RunId,
    pub stack: Option<&'a StackName>,
    pub dir: &'a str,
    pub revision: Option<&'a str>,
    pub target: Option<Target>,
    pub engine: Option<&'a str>,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    /// Why the plan may not be applied.
    pub refusal: Option<&'a Error>,
    /// `None` if planning failed before the units were known.
    pub left_out: Option<&'a [LeftOutUnit]>,
    pub is_tree: bool,
    pub groups: &'a [Group],
}

pub struct UnitPlan<'a> {
    pub name: &'a str,
    pub depends_on: &'a [UnitName],
    /// The rule under which the unit is planned again, if it is deferred.
    pub deferred: Option<&'a str>,
    /// Why it is planned, if not every unit is.
    pub reason: Option<&'a str>,
    /// In a fleet, from 0.
    pub wave: Option<usize>,
    pub plan: &'a Plan,
    pub graph: &'a Dependencies,
    pub access: &'a [AccessChange],
    pub risks: &'a [Risk],
    pub preflight: &'a Judgement,
    pub moves: &'a [Suggestion],
    pub hook_outputs: &'a [HookOutput],
}

/// Its fields are private and hold only redacted text, so a renderer cannot reach a secret.
pub struct Report {
    mode: PlanMode,
    title: Clean,
    facts: Vec<(&'static str, Clean)>,
    /// Redacted.
    target: Option<Target>,
    refusal: Option<Clean>,
    next_step: Option<Clean>,
    /// Why a preview has no plan.
    failure: Option<Redacted<Error>>,
    has_changes: bool,
    /// Those that a preview knows only by name.
    units_to_destroy: usize,
    /// Those that have just left the source or the fleet, and whose resources stay.
    units_left: usize,
    counts: Counts,
    /// It speaks of every unit, also after [`Self::with_groups_once`].
    counts_in_words: String,
    /// Redacted.
    groups: Vec<Group>,
    state_only: Option<StateCounts>,
    accepted_drift: usize,
    tally: BTreeMap<Action, usize>,
    warnings: Vec<(WarningCode, Clean)>,
    /// The worst comes first.
    access: Vec<AccessRow>,
    risks: Vec<RiskRow>,
    /// Redacted. The worst comes first.
    preflight: Vec<PreflightEntry>,
    coverage: Coverage,
    /// Redacted.
    moves: Vec<MoveEntry>,
    /// Redacted.
    hooks: Vec<HookEntry>,
    units: Vec<Unit>,
    unit_order: Option<Drawing>,
    is_tree: bool,
    rows: Vec<UnitRow>,
    /// The pages show the rows, and leave a unit with no changes to them.
    lists_units: bool,
}

impl Report {
    pub fn new(
        heading: &Heading<'_>,
        plans: &[UnitPlan<'_>],
        warnings: &[Warning],
        redactor: &Redactor,
    ) -> Self {
        let clean = |text: &str| redactor.text(text).printable().shortened(2000);
        let time = |time: Timestamp| time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string();
        let facts = [
            ("Stack", heading.stack.map(StackName::to_string)),
            ("Folder", Some(heading.dir.to_owned())),
            ("Revision", heading.revision.map(str::to_owned)),
            ("Engine", heading.engine.map(str::to_owned)),
            (
                if heading.mode == PlanMode::Drift {
                    "Checked"
                } else {
                    "Planned"
                },
                Some(time(heading.created)),
            ),
            ("Expires", heading.expires.map(time)),
        ];
        let mut facts: Vec<_> = facts
            .into_iter()
            .filter_map(|(name, value)| Some((name, clean(&value?))))
            .collect();
        let target = heading
            .target
            .clone()
            .map(|target| target.redacted(redactor));
        let after_folder = 1 + usize::from(heading.stack.is_some());
        let landing = target
            .iter()
            .flat_map(Target::facts)
            .map(|(name, value)| (name, Clean::published(&value)));
        facts.splice(after_folder..after_folder, landing);
        let rows = heading
            .left_out
            .map(|left_out| units::rows(plans, left_out, redactor))
            .unwrap_or_default();
        let lists_units = heading
            .left_out
            .is_some_and(|left_out| heading.is_tree || !left_out.is_empty());
        let counts = units::by_status(&rows)
            .into_iter()
            .map(|(status, rows)| format!("{} {}", rows.len(), status.words()));
        facts.extend(lists_units.then(|| {
            (
                "Units",
                Clean::published(&crate::base::text::list(counts, 7)),
            )
        }));
        let mut coverage = Coverage::default();
        let mut preflight = Vec::new();
        let mut moves = Vec::new();
        for unit in plans {
            coverage.add(unit.preflight.coverage);
            preflight.extend(PreflightEntry::of_unit(unit, redactor));
            moves.extend(MoveEntry::of_unit(unit, redactor));
        }
        preflight.sort_by_key(|entry| entry.verdict);
        facts.extend(
            coverage
                .in_words()
                .map(|words| ("Preflight", Clean::published(&words))),
        );
        facts.push(("Run", Clean::identifier(heading.run_id)));

        let actions = || {
            plans
                .iter()
                .flat_map(|unit| &unit.plan.changes)
                .map(|change| change.action)
        };
        let mut tally = BTreeMap::new();
        actions().for_each(|action| *tally.entry(action).or_default() += 1);
        let mut warnings: Vec<_> = warnings
            .iter()
            .map(|warning| (warning.code, clean(&warning.message)))
            .collect();
        warnings.sort_by_key(|(code, _)| *code);
        let mut numbers = 0..;

        let (mut access, mut risks, mut units) = (Vec::new(), Vec::new(), Vec::new());
        for unit in plans {
            access.extend(AccessRow::of_unit(unit, numbers.start, redactor));
            risks.extend(RiskRow::of_unit(unit, numbers.start, redactor));
            units.push(Unit::new(unit, &mut numbers, redactor));
        }
        access.sort_by_key(|row| (row.effect, row.rank));
        let units_to_destroy = heading
            .left_out
            .into_iter()
            .flatten()
            .filter(|unit| matches!(unit.why, LeftOut::ToDestroy))
            .count();
        let left_out = heading.left_out.filter(|_| heading.mode != PlanMode::Drift);
        let units_left = left_out
            .into_iter()
            .flatten()
            .filter(|unit| unit.has_just_left)
            .count();
        let is_deferred = plans.iter().any(|unit| unit.deferred.is_some());
        let has_changes = units_to_destroy + units_left > 0
            || is_deferred
            || plans.iter().any(|unit| unit.plan.has_changes());
        let next_step = match heading.refusal {
            Some(error) => Some(clean(&error.fix)),
            None if heading.mode.release().is_some()
                && preflight
                    .first()
                    .is_some_and(|it| it.verdict == CheckVerdict::WillFail) =>
            {
                Some(Clean::from(
                    "An approval stays valid while you remove the cause. Until then, the apply refuses to start, unless preflight only warns.",
                ))
            }
            None if heading.mode.release().is_some()
                && rows.iter().any(|row| row.status == UnitStatus::Failed) =>
            {
                Some(Clean::from(
                    "If you approve, the rest is applied, and the apply then fails as partly_applied.",
                ))
            }
            None if heading.mode == PlanMode::Drift && tally.is_empty() && !access.is_empty() => {
                Some(Clean::from(
                    "To undo this, remove it by hand. To keep it, declare it in the code, or plan with refresh_only and apply that.",
                ))
            }
            None => next_step(heading.mode, has_changes, is_deferred).map(Clean::from),
        };
        // One box for each of hundreds of places would show nothing.
        let is_drawn =
            heading.groups.is_empty() || plans.iter().any(|unit| !unit.depends_on.is_empty());
        let report = Self {
            mode: heading.mode,
            title: clean(
                heading
                    .stack
                    .map(StackName::as_str)
                    .or(Some(heading.dir).filter(|dir| *dir != "."))
                    .unwrap_or("the root module"),
            ),
            facts,
            target,
            refusal: heading.refusal.map(|error| clean(&error.cause)),
            next_step,
            failure: None,
            has_changes,
            units_to_destroy,
            units_left,
            counts: Counts::of(actions()),
            counts_in_words: String::new(),
            groups: heading
                .groups
                .iter()
                .map(|group| group.redacted(redactor))
                .collect(),
            state_only: StateCounts::of(plans.iter().map(|unit| unit.plan)),
            accepted_drift: plans.iter().map(|unit| unit.plan.accepted_drift()).sum(),
            tally,
            warnings,
            access,
            risks,
            preflight,
            coverage,
            moves,
            hooks: HookEntry::all_of(plans, redactor),
            units,
            unit_order: is_drawn
                .then(|| graph::of_units(plans, heading.left_out, redactor))
                .flatten(),
            is_tree: heading.is_tree,
            rows,
            lists_units,
        };
        Self {
            counts_in_words: line::counts(&report),
            ..report
        }
    }

    pub fn of_failure(
        heading: &Heading<'_>,
        failure: Redacted<Error>,
        redactor: &Redactor,
    ) -> Self {
        Self {
            failure: Some(failure),
            next_step: None,
            ..Self::new(heading, &[], &[], redactor)
        }
    }

    /// Apart from the heading, since the bundle is packed after the report is redacted.
    pub fn add_digest(&mut self, digest: &str) {
        self.facts.push(("Digest", Clean::identifier(digest)));
    }

    /// Takes over the warnings that cannot be worked out again from the bundle.
    pub fn add_external_warnings(&mut self, published: &summary::Summary) {
        let code = WarningCode::PolicyWarning;
        let notices = published
            .warnings
            .iter()
            .filter(|notice| notice.code == code.to_string());
        self.warnings
            .extend(notices.map(|notice| (code, Clean::published(&notice.message))));
        self.warnings.sort_by_key(|(code, _)| *code);
    }

    fn leads(&self) -> impl Iterator<Item = &Clean> {
        let leading = self.warnings.iter().filter(|(code, _)| code.leads());
        leading.map(|(_, message)| message)
    }

    fn other_warnings(&self) -> Vec<&(WarningCode, Clean)> {
        self.warnings
            .iter()
            .filter(|(code, _)| !code.leads())
            .collect()
    }

    fn is_drift(&self) -> bool {
        self.mode == PlanMode::Drift
    }

    fn is_lasting_drift(&self) -> bool {
        self.is_drift() && self.tally.is_empty() && !self.access.is_empty()
    }

    fn changes(&self) -> impl Iterator<Item = (&Unit, &Change)> {
        self.units
            .iter()
            .flat_map(|unit| unit.changes().map(move |change| (unit, change)))
    }

    fn destroyed(&self) -> impl Iterator<Item = (&Unit, &Change)> {
        self.changes()
            .filter(|(_, change)| change.action.destroys())
    }

    /// Those that widen or may widen, and those that narrow.
    fn access_by_effect(&self) -> (&[AccessRow], &[AccessRow]) {
        self.access.split_at(
            self.access
                .partition_point(|row| row.effect != Effect::Narrows),
        )
    }

    fn preflight_by_verdict(&self) -> (&[PreflightEntry], &[PreflightEntry]) {
        preflight::by_verdict(&self.preflight)
    }

    fn move_blocks(&self) -> Vec<String> {
        preflight::blocks(&self.moves, self.is_tree)
    }

    fn output_count(&self) -> usize {
        self.units.iter().map(|unit| unit.outputs.len()).sum()
    }

    fn has_drift(&self) -> bool {
        self.units.iter().any(|unit| !unit.drift.is_empty())
    }

    fn shown_units(&self) -> impl Iterator<Item = &Unit> {
        self.units
            .iter()
            .filter(|unit| !self.lists_units || !unit.modules.is_empty() || unit.deferred.is_some())
    }

    fn units_by_status(&self) -> Vec<(UnitStatus, Vec<&UnitRow>)> {
        if self.lists_units {
            units::by_status(&self.rows)
        } else {
            Vec::new()
        }
    }

    fn failed_units(&self) -> impl Iterator<Item = &str> {
        let failed = self
            .rows
            .iter()
            .filter(|row| row.status == UnitStatus::Failed);
        failed.map(|row| row.name.as_str())
    }

    fn full_name(&self, unit: &Unit, change: &Change) -> String {
        if self.is_tree {
            format!("{}: {}", unit.name, change.address)
        } else {
            change.address.to_string()
        }
    }

    fn replaces(&self) -> usize {
        self.tally.get(&Action::Replace).copied().unwrap_or(0)
    }

    fn can_be_applied(&self) -> bool {
        self.mode.release().is_some() && self.refusal.is_none()
    }

    fn has_destroys(&self) -> bool {
        self.counts.destroy > 0 || self.units_to_destroy > 0
    }

    fn kind(&self) -> &'static str {
        match self.mode {
            PlanMode::Release(_) => "Plan",
            PlanMode::Preview => "Preview",
            PlanMode::Drift => "Drift check",
        }
    }

    fn verdict(&self) -> Verdict {
        Verdict {
            has_failed: self.failure.is_some(),
            failed_units: self.failed_units().count(),
            is_refused: self.refusal.is_some(),
            is_drift: self.is_drift(),
            has_changes: self.has_changes,
            is_lasting: self.is_lasting_drift(),
            repairs_state: self
                .warnings
                .iter()
                .any(|(code, _)| *code == WarningCode::StateRepair),
            replaces: self.replaces(),
            preflight: self.preflight.first().map(|entry| entry.verdict),
            access: self.access.first().map(|row| row.effect),
            destroys: self.has_destroys().then_some(self.counts.destroy),
        }
    }
}

fn next_step(mode: PlanMode, has_changes: bool, is_deferred: bool) -> Option<&'static str> {
    Some(match (mode, has_changes, is_deferred) {
        (PlanMode::Release(_), false, _) => {
            "This needs no approval: its apply only records the run. If a pipeline asks all the same, approve it."
        }
        (PlanMode::Release(_), true, false) => "If you approve, exactly this is applied.",
        (PlanMode::Release(_), true, true) => {
            "If you approve, some of this is planned again before it is applied."
        }
        (PlanMode::Drift, true, _) => {
            "To undo this, plan and apply. To keep it, change the code to match, or if only the state is behind, plan with refresh_only and apply that."
        }
        (PlanMode::Drift | PlanMode::Preview, ..) => return None,
    })
}

#[cfg(test)]
mod tests;
