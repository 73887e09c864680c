//! Making a stack's record name this run, before the run changes anything.
//!
//! The record is read before the state, and replaced only if it is still that version. So of two runs that
//! start from one state only one gets it, and the other looks at the state again.

use super::{Effect, StoredStack, approval::stale_plan, machine::Context};
use crate::{
    base::{
        error::{Code, Error, Result},
        text,
    },
    run::manifest::Manifest,
    stack::record::StackRecord,
};

#[derive(PartialEq, Eq)]
pub enum StackClaim {
    Needed,
    Writing,
    /// Also that of a run with no stack.
    Taken,
}

impl StackClaim {
    pub fn write(
        &mut self,
        stored: StoredStack,
        manifest: &Manifest,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        if let Some(other) = stored
            .other_journal
            .as_ref()
            .filter(|other| other.is_being_applied(cx.now))
        {
            return Err(Code::StateLocked.error(
                format!("run {} is applying {}", other.run_id, stack_of(manifest)),
                "Repeat the apply when that run has ended.",
            ));
        }
        self.replace(stored, manifest, false, cx);
        Ok(())
    }

    /// No Terraform reads the state for such a plan, so the stack's last apply tells whether it is stale.
    pub fn write_no_changes(
        &mut self,
        stored: StoredStack,
        manifest: &Manifest,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        let planned = manifest.started;
        if let Some(other) = &stored.other_journal
            && (other.updated > planned || other.is_under_way(cx.now))
        {
            return Err(stale_plan(
                &format!("run {} has changed {}", other.run_id, stack_of(manifest)),
                planned,
            ));
        }
        check_skipped_units(&stored, manifest)?;
        self.replace(stored, manifest, true, cx);
        Ok(())
    }

    fn replace(
        &mut self,
        stored: StoredStack,
        manifest: &Manifest,
        no_changes: bool,
        cx: &mut Context<'_>,
    ) {
        let (last, version) = (stored.current(), stored.version);
        if last.is_none() && version.is_some() {
            cx.log(format!(
                "the record of {} is damaged, and this apply replaces it",
                stack_of(manifest)
            ));
        }
        let record = StackRecord::starting(
            manifest,
            no_changes,
            &cx.invocation.id,
            last.as_ref(),
            cx.now,
        );
        let unused_bundles = stored
            .record
            .iter()
            .flat_map(|earlier| earlier.bundles_left_by(&record))
            .collect();
        cx.effects.push(Effect::StartStackRecord {
            record,
            version,
            unused_bundles,
        });
        *self = Self::Writing;
    }

    pub fn written(&mut self, written: Result<bool>, manifest: &Manifest) -> Result<()> {
        *self = if written == Ok(true) {
            Self::Taken
        } else {
            Self::Needed
        };
        written?
            .then_some(())
            .ok_or_else(|| overtaken(&format!("another run of {} has begun", stack_of(manifest))))
    }
}

/// A commit that reverts a waiting one would otherwise leave that one's change in place.
pub fn check_skipped_units(stored: &StoredStack, manifest: &Manifest) -> Result<()> {
    let known = stored
        .record
        .as_ref()
        .map(|record| record.known_units.clone())
        .unwrap_or_default();
    let applied = known.applied_since(manifest);
    if applied.is_empty() {
        return Ok(());
    }
    let what = format!(
        "the plan skips {}, which another run has applied",
        text::list(applied, 10)
    );
    Err(stale_plan(&what, manifest.started))
}

/// Something changed between two steps of this invocation, so it looks again.
pub fn overtaken(how: &str) -> Error {
    Code::StalePlan.error(how, "Repeat the apply.")
}

fn stack_of(manifest: &Manifest) -> &str {
    manifest.options.stack.as_deref().unwrap_or_default()
}
