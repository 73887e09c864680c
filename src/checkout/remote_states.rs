//! The states that a plan reads. Plan learns their secrets, and apply checks that their outputs still hold.

use std::{cell::RefCell, collections::BTreeMap, path::Path, rc::Rc};

use futures_util::{StreamExt, stream};
use tfrelay_core::{
    base::warning::WarningCode,
    unit::{PlanNotes, StateRead},
};
use tokio::sync::OnceCell;

use crate::{
    change::Plan,
    engine::{
        Context, Root,
        backend::Backend,
        state::{Outputs, State},
    },
    error::{Code, Error, Result},
    text,
};

const READ_AT_ONCE: usize = 4;

/// Each state is read once, however many data sources name it.
#[derive(Default)]
pub struct RemoteStates(RefCell<BTreeMap<String, Rc<OnceCell<Result<Outputs>>>>>);

impl RemoteStates {
    async fn outputs(&self, root: &Root<'_>, backend: &Backend, reader: &str) -> Result<Outputs> {
        let cell = self
            .0
            .borrow_mut()
            .entry(format!("{reader} {}", backend.location()))
            .or_default()
            .clone();
        cell.get_or_init(|| root.read_outputs(backend))
            .await
            .clone()
    }

    /// `base` is the state that the plan starts from.
    pub async fn note(
        &self,
        root: &Root<'_>,
        plan: &Plan,
        base: &State,
        notes: &mut PlanNotes,
    ) -> Result<()> {
        let Context {
            options, tmp, log, ..
        } = root.cx;
        // Any other plan shows no value and hands none on, so its states are left unread.
        let has_values = plan.has_changes() || !plan.drift.is_empty() || !base.outputs.is_empty();
        let reader = serde_json::json!([
            options.role_arn,
            options.env,
            options.secrets,
            options.engine
        ])
        .to_string();
        // Such a plan keeps data sources that it has not read as an earlier apply left them.
        let is_partial = options.targets.is_some()
            || notes
                .warnings
                .iter()
                .any(|warning| warning.code == WarningCode::PartialPlan);
        let is_provisional = |backend: &Backend| {
            backend.is_local() && Path::new(backend.local_paths()[0]).starts_with(tmp)
        };
        let real = plan
            .remote_states
            .iter()
            .map(|it| (it, root.backend_of(it)))
            .filter(|(_, it)| !is_provisional(it));
        let read = stream::iter(real).map(async |(remote, backend)| {
            let now = if has_values {
                Some(self.outputs(root, &backend, &reader).await)
            } else {
                None
            };
            if let Some(now) = &now {
                remote.learn_secrets(now.as_ref().ok(), log.secrets());
            }
            (remote, backend.location(), now)
        });
        for (remote, state, now) in read.buffered(READ_AT_ONCE).collect::<Vec<_>>().await {
            let used = root.outputs_used_of(remote);
            let is_checked = match now {
                None => false,
                Some(_) if !plan.has_changes() => false,
                Some(Ok(now)) => !is_partial || remote.changed_outputs(&now, &used).is_empty(),
                Some(Err(error)) if error.code != Code::InitFailed => return Err(error),
                Some(Err(error)) => {
                    notes.warnings.push(WarningCode::UncheckedUpstream.says(format!(
                        "Only this root can read {state}, so apply will not notice if its outputs change, and all of them are masked: {}",
                        text::shorten(&error.cause, 400)
                    )));
                    false
                }
            };
            notes.remote_states.insert(
                remote.address.clone(),
                StateRead {
                    state,
                    used,
                    is_checked,
                },
            );
        }
        // The old values in the plan came from these, though the code may no longer read them.
        for remote in base.remote_states.iter().filter(|_| has_values) {
            let now = self.outputs(root, &root.backend_of(remote), &reader).await;
            remote.learn_secrets(now.as_ref().ok(), log.secrets());
        }
        Ok(())
    }
}

/// Each state with those of its outputs that are no longer as `plan` read them.
pub async fn changed_since(
    root: &Root<'_>,
    plan: &Plan,
    notes: &PlanNotes,
) -> Result<Vec<(String, Vec<String>)>> {
    let states = RemoteStates::default();
    let checked = plan.remote_states.iter().filter_map(|remote| {
        notes
            .remote_states
            .get(&remote.address)
            .filter(|read| read.is_checked)
            .map(|read| (remote, read))
    });
    let compared = stream::iter(checked).map(async |(remote, StateRead { state, used, .. })| {
        let now = states
            .outputs(root, &root.backend_of(remote), "")
            .await
            .map_err(|error| Error {
                cause: format!(
                    "the plan was made on the outputs of {state}, which cannot be read now: {}",
                    error.cause
                ),
                fix: "Let the role that applies read that state, and repeat the apply.".into(),
                ..error
            })?;
        Ok((state.to_string(), remote.changed_outputs(&now, used)))
    });
    let compared: Vec<Result<_>> = compared.buffered(READ_AT_ONCE).collect().await;
    let mut changed = compared.into_iter().collect::<Result<Vec<_>>>()?;
    changed.retain(|(_, names)| !names.is_empty());
    changed.dedup();
    Ok(changed)
}
