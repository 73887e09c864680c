//! The promises, judged by the modelled world.

use tfrelay_core::{
    apply::status,
    base::{
        error::{Code, Result},
        ids::RunId,
    },
    report::answer::Answer,
    run::outcome::Status,
    stack::known_units::Progress,
    terraform::action::Action,
};

use crate::{
    people::BETWEEN_LOOKS,
    simulation::Simulation,
    world::{Actor, Change, Mutation, name_of, timestamp},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    NothingUnapproved,
    NothingTwice,
    NothingUndone,
    NothingOrphaned,
    AnswersAreTrue,
    Finishes,
    LiveLockIsKept,
    LaterRunHasTheStack,
    /// No saved plan starts once an output that it was made on has changed.
    NothingStale,
    /// The stack's record lets a later run skip only a unit that was applied whole.
    NothingForgotten,
    /// No worker starts Terraform on a unit that the run has taken back.
    OneOwnerForEachUnit,
    /// No wave starts after too many failures, or without a look at the alarms.
    WavesAreKept,
    /// No step begins once a cancel has had time to arrive.
    CancelStopsIt,
    /// The machine asks for what a driver can do, and expects what it is told.
    Protocol,
}

pub type Violation = (Check, String);

/// A status, or a failure's code.
pub fn word(answer: &Result<Answer>) -> &'static str {
    answer.as_ref().map_or_else(
        |error| error.code.as_str(),
        |answer| answer.outcome.status.into(),
    )
}

fn text_of(answer: &Result<Answer>) -> String {
    answer.as_ref().map_or_else(
        |error| error.cause.clone(),
        |answer| answer.details.join("\n"),
    )
}

/// Whether the text tells a reader to look for that resource.
fn warns_of(text: &str, address: &str) -> bool {
    let is_unread = text.contains("The state was not read");
    let warnings = [
        "In flight:",
        "The state lacks:",
        "Not on record",
        "look for duplicates",
    ];
    let is_warning = |line: &str| {
        warnings.iter().any(|words| line.contains(words))
            || (is_unread && line.contains("Finished:"))
    };
    text.lines()
        .any(|line| line.contains(address) && is_warning(line))
}

impl Simulation {
    pub fn violate(&mut self, check: Check, what: String) {
        self.say(|| format!("VIOLATION of {check:?}: {what}"));
        self.violations.push((check, what));
    }

    fn done_by(&self, run: usize) -> impl Iterator<Item = &Mutation> {
        self.world
            .history
            .iter()
            .filter(move |done| done.actor == Actor::Run(run))
    }

    fn done_by_others_since_plan(&self, run: usize) -> impl Iterator<Item = &Mutation> {
        self.world.history[self.runs[run].history_seen..]
            .iter()
            .filter(move |done| done.actor != Actor::Run(run))
    }

    /// By the run itself, or overtaken by somebody else.
    fn has_happened(&self, run: usize, change: &Change) -> bool {
        let last = if change.action == Action::Replace {
            Action::Create
        } else {
            change.action
        };
        self.done_by(run)
            .any(|done| (done.address, done.action) == (change.address, last))
            || self
                .done_by_others_since_plan(run)
                .any(|done| done.address == change.address)
    }

    pub fn check_mutation(&mut self, step: &Mutation) {
        let Actor::Run(run) = step.actor else { return };
        let covers = |change: &Change| {
            let is_half = change.action == Action::Replace && step.action != Action::Update;
            let is_same_object = step.action == Action::Create
                || change.before.is_some_and(|(id, _)| id == step.object);
            let has_values = step.after.zip(change.after).is_none_or(|(new, approved)| {
                new.zone == approved.zone && (change.size_is_unknown || new.size == approved.size)
            });
            change.address == step.address
                && (change.action == step.action || is_half)
                && is_same_object
                && has_values
        };
        let (planned, found) = (
            &self.runs[run],
            self.world.objects.get(&step.object).copied(),
        );
        let approved = planned.approved[step.address.0]
            .iter()
            .find(|change| covers(change));
        // An object that others have changed and changed back is where the approval started from.
        let is_as_approved = found.is_some()
            && approved
                .and_then(|change| change.before)
                .map(|(_, values)| values)
                == found;
        let is_repeated = self
            .done_by(run)
            .any(|done| (done.address, done.action) == (step.address, step.action));
        // What another run has done without saving it, Terraform itself cannot see.
        let has_changed = self
            .done_by_others_since_plan(run)
            .any(|done| done.object == step.object && self.is_saved(done));
        let is_known_limit =
            step.action == Action::Delete && planned.mishaps.was_overtaken_at_a_pause;
        let failed = [
            (approved.is_none(), Check::NothingUnapproved),
            // Nobody can tell a cancelled update that was then reverted from one that never happened.
            (
                is_repeated && !(is_as_approved && planned.mishaps.was_cut_off),
                Check::NothingTwice,
            ),
            (
                has_changed && !is_as_approved && !is_known_limit,
                Check::NothingUndone,
            ),
        ];
        for (_, check) in failed.into_iter().filter(|(has_failed, _)| *has_failed) {
            self.violate(check, format!("{step:?}"));
        }
    }

    fn is_saved(&self, done: &Mutation) -> bool {
        let Actor::Run(run) = done.actor else {
            return true;
        };
        !self.runs[run].mishaps.was_cut_off && !self.runs[run].mishaps.state_was_not_saved
    }

    pub fn check_not_cancelled(&mut self, process: usize) {
        let state = &self.processes[process];
        // A process that was asleep first does what it was about to do.
        let could_know = self.runs[state.run]
            .cancelled_at
            .map(|at| at.max(state.suspended_until));
        if could_know.is_some_and(|at| self.now > at + BETWEEN_LOOKS) {
            self.violate(
                Check::CancelStopsIt,
                format!("p{process} began a step after the cancel"),
            );
        }
    }

    pub fn check_order(&mut self, run: usize, unit: usize) {
        let planned = &self.runs[run];
        let upstream = planned.manifest.units[unit]
            .spec
            .depends_on
            .iter()
            .map(|name| name[1..].parse::<usize>().unwrap());
        if upstream
            .flat_map(|other| &planned.approved[other])
            .any(|change| !self.has_happened(run, change))
        {
            self.violate(
                Check::NothingUnapproved,
                format!("run{run} began u{unit} before what it depends on"),
            );
        } else if planned.mishaps.stale_units.contains(&unit) {
            self.violate(
                Check::NothingStale,
                format!("run{run} began u{unit} on an output that had changed"),
            );
        }
    }

    pub fn check_hooks(&mut self, run: usize, unit: usize) {
        let planned = &self.runs[run];
        let mut changes = planned.approved[unit].iter();
        if planned.hooks_run.contains(&unit) {
            self.violate(
                Check::NothingTwice,
                format!("run{run} ran the hooks of u{unit} again"),
            );
        } else if !changes.all(|change| self.has_happened(run, change)) {
            self.violate(
                Check::NothingUnapproved,
                format!("run{run} ran the hooks of u{unit} early"),
            );
        }
    }

    fn lacks_hooks(&self, run: usize) -> bool {
        let planned = &self.runs[run];
        let mut units = planned.manifest.units.iter().enumerate();
        units.any(|(at, unit)| {
            unit.spec.settings.hooks.is_some() && !planned.hooks_run.contains(&at)
        })
    }

    pub fn check_wave(&mut self, run: usize, unit: usize) {
        let planned = &self.runs[run];
        let Some(fleet) = &planned.manifest.options.fleet else {
            return;
        };
        let wave = planned.manifest.units[unit].wave;
        let earlier = planned
            .manifest
            .units
            .iter()
            .zip(&planned.approved)
            .filter(|(other, _)| other.wave < wave);
        let failed = earlier
            .filter(|(_, changes)| !changes.iter().all(|change| self.has_happened(run, change)))
            .count();
        if Some(failed) > fleet.max_failures {
            self.violate(
                Check::WavesAreKept,
                format!("run{run} began u{unit} after {failed} failures"),
            );
        } else if planned.calm_checks < wave {
            self.violate(
                Check::WavesAreKept,
                format!("run{run} began u{unit} past an alarm"),
            );
        }
    }

    pub fn check_answer(&mut self, process: usize, answer: &Result<Answer>) {
        let state = &self.processes[process];
        let (run, text) = (state.run, text_of(answer));
        let mut own = self
            .world
            .history
            .iter()
            .filter(|done| done.process == Some(process));
        let mut earlier = self.world.history[..state.history_seen]
            .iter()
            .filter(|done| done.actor == Actor::Run(run));
        let is_final = |answer: &&Result<Answer>| {
            answer
                .as_ref()
                .is_ok_and(|it| it.outcome.status != Status::InProgress)
        };
        let settled = self.runs[run].answers[..state.answers_seen]
            .iter()
            .map(|(_, answer)| answer)
            .find(is_final);
        let is_unreadable = matches!(answer, Err(error) if [Code::AwsError, Code::UnsupportedFormat, Code::TimedOut].contains(&error.code));
        let falsehood = match word(answer) {
            "applied"
                if !self.runs[run]
                    .approved
                    .iter()
                    .flatten()
                    .all(|change| self.has_happened(run, change)) =>
            {
                "work is left"
            }
            "applied" if self.lacks_hooks(run) => "a hook has not run",
            "not_appliable" if self.runs[run].cancelled_at == Some(state.started) => {
                "it was cancelled while it ran"
            }
            "superseded" if self.runs.len() > 1 => return,
            now if settled.is_some_and(|settled| word(settled) != now) && !is_unreadable => {
                "an earlier answer differs"
            }
            _ if text.contains("Nothing was applied")
                && (own.next().is_some() || earlier.next().is_some()) =>
            {
                "something was applied"
            }
            _ if answer.is_err() && own.any(|done| !text.contains(&name_of(done.address))) => {
                "it hides a step of its own"
            }
            _ => return,
        };
        self.violate(
            Check::AnswersAreTrue,
            format!("p{process} said {}, but {falsehood}: {text}", word(answer)),
        );
    }

    /// Faults have stopped, so only something that has really happened may keep the run from being applied.
    pub fn check_last_answer(&mut self, run: usize, answer: &Result<Answer>) {
        let (planned, backends) = (&self.runs[run], &self.world.backends);
        let mishaps = &planned.mishaps;
        let has_met_others =
            self.runs.len() > 1 || self.done_by_others_since_plan(run).next().is_some();
        let is_justified = match word(answer) {
            "applied" => true,
            "cancelled" => planned.cancelled_at.is_some(),
            "stale_plan" | "superseded" => has_met_others,
            "needs_approval" => has_met_others || mishaps.has_surprise || mishaps.was_cut_off,
            "interrupted" | "hook_failed" => mishaps.was_cut_off || has_met_others,
            "apply_failed" => mishaps.terraform_failed,
            "state_not_saved" => mishaps.state_was_not_saved,
            "rescue_pending" => backends.iter().any(|backend| backend.marker.is_some()),
            "state_locked" => {
                backends
                    .iter()
                    .filter_map(|backend| backend.lock.as_ref())
                    .any(|(lock, _)| text_of(answer).contains(&lock.id))
                    || self.runs.len() > 1
            }
            "execution_failed" => mishaps.was_cut_off,
            "codebuild_failed" => backends
                .iter()
                .any(|backend| backend.marker.is_some() || backend.lock.is_some()),
            _ => false,
        };
        if !is_justified {
            self.violate(
                Check::Finishes,
                format!(
                    "run{run} ends as {} for no reason: {}",
                    word(answer),
                    text_of(answer)
                ),
            );
        }
    }

    pub fn check_end(&mut self) {
        for run in (0..self.runs.len())
            .filter(|run| self.runs[*run].is_settled)
            .collect::<Vec<_>>()
        {
            self.check_orphans(run);
            self.check_agreement(run);
        }
        self.check_known_units();
        let Some(record) = &self.store.record else {
            return;
        };
        let first_step = |run: usize| self.runs[run].first_step;
        let named: Option<usize> = record
            .last_changing_run()
            .map(|last| last.run_id[3..].parse().unwrap());
        // Where one run took the other for dead, the two can overlap, and neither is the earlier.
        let may_overlap = self.runs.iter().any(|run| run.mishaps.was_cut_off);
        let is_earlier = |run: usize| {
            let began = |run| {
                self.terraforms
                    .iter()
                    .position(|terraform| self.processes[terraform.process].run == run)
            };
            let ended = self
                .terraforms
                .iter()
                .rposition(|terraform| self.processes[terraform.process].run == run);
            let mut others =
                (0..self.runs.len()).filter(|other| *other != run && first_step(*other).is_some());
            others.any(|other| {
                began(other) > ended || (!may_overlap && first_step(other) > first_step(run))
            })
        };
        if named.is_some_and(|run| first_step(run).is_some() && is_earlier(run)) {
            self.violate(
                Check::LaterRunHasTheStack,
                format!("the record names {}, which began earlier", record.run_id),
            );
        } else if record
            .bundle_files()
            .into_iter()
            .any(|file| !self.store.bundles.contains(file))
        {
            self.violate(
                Check::LaterRunHasTheStack,
                "the record names a bundle that is gone".into(),
            );
        }
    }

    /// As the next plan would read them.
    fn check_known_units(&mut self) {
        let known = self
            .store
            .stack(&RunId::default())
            .current()
            .map(|record| record.known_units.0)
            .unwrap_or_default();
        for (name, unit) in known
            .iter()
            .filter(|(_, unit)| unit.progress == Progress::Applied)
        {
            let (run, at): (usize, usize) = (
                unit.inputs.as_ref().unwrap()["run"].parse().unwrap(),
                name[1..].parse().unwrap(),
            );
            if !self.runs[run].approved[at]
                .iter()
                .all(|change| self.has_happened(run, change))
            {
                self.violate(
                    Check::NothingForgotten,
                    format!("{name} counts as applied by run{run}, and work is left"),
                );
            }
        }
    }

    fn check_orphans(&mut self, run: usize) {
        // What only a build's log says, nobody has been told.
        let told = || {
            self.runs[run]
                .answers
                .iter()
                .filter(|(process, _)| self.processes[*process].build_id.is_none())
        };
        let is_orphan = |done: &&Mutation| {
            done.action == Action::Create
                && self.world.objects.contains_key(&done.object)
                && self.world.backends[done.address.0]
                    .resources
                    .get(&done.address.1)
                    != Some(&done.object)
                && !told().any(|(_, answer)| warns_of(&text_of(answer), &name_of(done.address)))
        };
        let orphan = self.done_by(run).find(is_orphan).copied();
        if let Some(orphan) = orphan {
            self.violate(Check::NothingOrphaned, format!("{orphan:?}"));
        }
    }

    /// The apply, `status`, the stack's record and the index tell one story.
    fn check_agreement(&mut self, run: usize) {
        let planned = &self.runs[run];
        let is_own = |(process, _): &&(usize, _)| {
            !self.processes[*process].is_duplicate && self.processes[*process].build_id.is_none()
        };
        let (caller, last) = planned.answers.iter().rfind(is_own).unwrap();
        // A duplicate that came later may have gone on with it.
        if self.processes[caller + 1..]
            .iter()
            .any(|later| later.run == run)
        {
            return;
        }
        let last = word(last);
        let journal = self.store.whole_journal(&planned.manifest.run_id);
        let status = word(&status::of_run(
            &planned.summary,
            journal.as_ref(),
            timestamp(self.now),
        ));
        let has_ended = journal.is_some_and(|journal| journal.phase.ending().is_some());
        let record = self
            .store
            .record
            .as_ref()
            .filter(|record| has_ended && record.run_id == planned.manifest.run_id);
        let copies = record.map(|record| {
            [
                record.ending.as_deref(),
                self.store.index.apply.as_ref().map(|cell| &*cell.status),
            ]
        });
        let is_refused =
            status == "planned" && last != "applied" && self.done_by(run).next().is_none();
        if (status != last && last != "superseded" && !is_refused)
            || copies.is_some_and(|copies| copies != [Some(status); 2])
        {
            self.violate(
                Check::AnswersAreTrue,
                format!(
                    "run{run}: apply says {last}, status {status}, record and index {copies:?}"
                ),
            );
        }
    }
}
