//! Copying an apply's ending from its journal to `apply.txt`, the pages and the stack's record.
//!
//! The record comes last. While it has no ending, a repeat makes the copies again.

use super::{Caller, Effect, EndedApply, Input, StoredStack, ending, machine::Context};
use crate::{
    base::{
        error::{Code, Error, Result},
        ids::{RunId, StackName},
    },
    report::answer::Answer,
    run::journal::Journal,
    stack::record::StackRecord,
};

pub struct Publishing {
    answer: Result<Answer>,
    journal: Journal,
    is_repeat: bool,
    /// The write of the stack's record, which waits until the pages are stored.
    record: Option<Box<Effect>>,
    /// How many effects have not given their result.
    awaited: usize,
}

impl Publishing {
    pub fn of_ending(answer: Result<Answer>, journal: Journal, cx: &mut Context<'_>) -> Self {
        let transcript = cx.invocation.secrets.redact(transcript(&journal, &answer));
        let transcript =
            transcript.followed_by(&journal.public_outputs().unwrap_or_default().lines());
        cx.effects.extend([
            Effect::AnswerAtDeadline(answer.clone()),
            Effect::WriteTranscript(transcript),
        ]);
        let publishing = Self {
            answer,
            journal,
            is_repeat: false,
            record: None,
            awaited: 2,
        };
        cx.effects.push(if cx.invocation.stack.is_some() {
            Effect::ReadStack
        } else {
            publishing.publish(None)
        });
        publishing
    }

    fn publish(&self, record: Option<StackRecord>) -> Effect {
        let (journal, details) = (self.journal.clone(), ending::details(&self.journal));
        Effect::PublishEnding(
            EndedApply {
                journal,
                details,
                record,
            }
            .into(),
        )
    }

    /// For a run that has a stack.
    pub fn of_repeat(answer: Result<Answer>, journal: Journal, cx: &mut Context<'_>) -> Self {
        cx.effects.push(Effect::ReadStack);
        Self {
            answer,
            journal,
            is_repeat: true,
            record: None,
            awaited: 1,
        }
    }

    pub fn step(&mut self, input: Input, cx: &mut Context<'_>) -> Option<Result<Answer>> {
        let next = match input {
            Input::StackRead(stored) => self.after_reading(stored, cx),
            Input::EndingPublished(updated) => {
                updated.map(|()| self.record.take().map(|write| *write))
            }
            // If a later apply has begun since, the record is that one's.
            Input::StackWritten(written) => written.map(|_| None),
            Input::TranscriptWritten(written) => written.map(|()| None),
            _ => return None,
        };
        match next {
            Ok(Some(effect)) => cx.effects.push(effect),
            Ok(None) => self.awaited -= 1,
            Err(error) => {
                cx.log(format!(
                    "the end of the apply is in its journal, but a copy of it failed: {}",
                    error.cause
                ));
                self.awaited -= 1;
            }
        }
        (self.awaited == 0).then(|| self.answer.clone())
    }

    fn after_reading(
        &mut self,
        stored: Result<StoredStack>,
        cx: &Context<'_>,
    ) -> Result<Option<Effect>> {
        // A stage rollback repeats an earlier execution's apply. Its old answer would pass for a rollback that happened.
        let may_be_rollback =
            self.is_repeat && self.answer.is_ok() && cx.invocation.caller == Caller::Pipeline;
        let run_id = &self.journal.run_id;
        let StoredStack { record, version, .. } = stored.inspect_err(|error| {
            if may_be_rollback {
                let note =
                    format!("Run {run_id} has been applied already. Whether a later run has replaced it is not known.");
                self.answer = Err(error.clone().noting(note));
            }
        })?;
        match record.zip(version) {
            Some((record, _)) if record.run_id != *run_id && may_be_rollback => {
                self.answer = Err(superseded(
                    run_id,
                    &cx.invocation.stack.clone().unwrap_or_default(),
                    &record.run_id,
                ));
            }
            Some((record, version)) if record.run_id == *run_id && record.ending.is_none() => {
                let ended = record.clone().completed_from(&self.journal);
                let unused_bundles = record.bundles_left_by(&ended);
                self.record = Some(
                    Effect::EndStackRecord {
                        record: ended.clone(),
                        version,
                        unused_bundles,
                    }
                    .into(),
                );
                return Ok(Some(self.publish(Some(ended))));
            }
            _ if !self.is_repeat => return Ok(Some(self.publish(None))),
            _ => {}
        }
        Ok(None)
    }
}

fn superseded(run_id: &RunId, stack: &StackName, later: &str) -> Error {
    Code::Superseded.error(
        format!(
            "run {run_id} has been applied already, and {stack} has applied run {later} since. A plan applies once, so nothing was rolled back"
        ),
        "Release the earlier commit, so that it is planned and approved: revert to it, or run `tfrelay release` with --commit. The stack's history has that command for each run.",
    )
}

/// `apply.txt`.
fn transcript(journal: &Journal, answer: &Result<Answer>) -> String {
    let mut steps: Vec<_> = journal
        .units
        .iter()
        .flat_map(|(name, unit)| unit.steps.iter().map(move |step| (name, step)))
        .collect();
    steps.sort_by_key(|(_, step)| step.started);
    let lines = steps.iter().map(|(unit, step)| {
        let ending = step.finished.map_or("did not finish".into(), |at| {
            format!(
                "finished after {} s",
                at.duration_since(step.started).as_secs()
            )
        });
        let unit = if journal.is_of_tree {
            format!("{unit}: ")
        } else {
            String::new()
        };
        format!(
            "{:.0} {unit}{}: {} {ending}",
            step.started,
            step.address,
            step.action.as_str()
        )
    });
    let last = answer
        .as_ref()
        .map_or_else(ToString::to_string, |answer| answer.outcome.summary.clone());
    let printed = journal.units.iter().filter_map(|(name, log)| {
        Some(format!(
            "\nWhat provisioners, actions and hooks printed in {name}:\n{}",
            log.printed.as_deref()?
        ))
    });
    lines
        .chain(printed)
        .chain(ending::details(journal))
        .chain([last])
        .map(|line| line + "\n")
        .collect()
}
