//! The state lock that a dead Terraform leaves.

use super::Applying;
use crate::{error::Error, terraform::Root};

impl Applying<'_> {
    pub(super) fn lock_unknown(&self, unit: &str, why: &Error) -> String {
        let which = self.keeper.unit(unit).lock_id.map_or("A state lock".into(), |id| format!("The state lock {id}"));
        format!("{which} may be left; it could not be read: {}", why.cause)
    }

    /// Frees the lock if it is provably this run's and its holder is dead. Says what is left otherwise.
    pub(super) async fn release_lock(&self, root: &Root<'_>, unit: &str, holder_is_dead: bool) -> Option<String> {
        let budget = &self.job.budget;
        let lock = match budget.with_cleanup_timeout(root.backend().lock(&self.approved.checkout.cx.aws)).await {
            Ok(lock) => lock?,
            Err(error) => return Some(self.lock_unknown(unit, &error)),
        };
        if holder_is_dead
            && self.keeper.unit(unit).lock_id.as_ref() == Some(&lock.id)
            && budget.with_cleanup_timeout(root.force_unlock(&lock.id)).await.is_ok()
        {
            self.job.log.say(format!("released this run's state lock {}", lock.id));
            return None;
        }
        Some(format!(
            "The state is still locked: {lock}. Once its holder is dead, `tfrelay unlock {} --run-id {}` frees it.",
            lock.id, self.approved.manifest.run_id
        ))
    }
}

/// What to say after a kill, where tfrelay cannot see the lock.
pub fn unreadable_lock(root: &Root<'_>) -> Option<String> {
    let engine = root.engine.kind.program();
    root.backend().has_unreadable_lock().then(|| {
        format!("A state lock may be left, of a kind that tfrelay cannot read. `{engine} plan` names it, and `{engine} force-unlock ID` frees it.")
    })
}
