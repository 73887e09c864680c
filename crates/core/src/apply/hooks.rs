//! A unit's `after_apply` hooks, which start at most once.

use super::{attempt::AttemptEnd, settling, unit_context::UnitContext};
use crate::{
    base::error::Code,
    run::journal::{HookProgress, UnitState},
};

pub const RUN_BY_HAND: &str = "The unit's changes are applied, and a hook is not started twice. Correct the cause, and run it by hand.";

/// How the attempt ends, for a unit whose changes are applied. `None` means that its hooks are to start.
pub fn end_without_hooks(unit: &UnitContext<'_, '_>) -> Option<AttemptEnd> {
    let (approved, log) = (unit.approved, unit.log());
    let has_changed = unit.plan().has_changes() || !log.steps.is_empty();
    let is_due = has_changed
        && !unit
            .manifest()
            .spec
            .after_apply(&approved.options)
            .is_empty();
    let failure = |cause: &str| AttemptEnd::Failed(Code::HookFailed.error(cause, RUN_BY_HAND));
    Some(match log.after_apply {
        _ if !is_due => AttemptEnd::Done(UnitState::Applied),
        Some(HookProgress::Finished) => AttemptEnd::Done(UnitState::Applied),
        Some(HookProgress::Started) => {
            failure("the after_apply hooks were cut off, and may not have finished")
        }
        None if settling::may_only_settle(&approved.manifest, unit.cx.invocation) => {
            failure("the apply was cut off before its after_apply hooks")
        }
        None if unit.cx.is_draining => AttemptEnd::Paused,
        None => return None,
    })
}
