//! State that Terraform could not save.

use serde::{Deserialize, Serialize};

use super::Applying;
use crate::{
    commands::manifest::Unit,
    error::{Code, Result},
    files,
    store::{Body, layout},
    terraform::{
        Root,
        backend::Backend,
        process::ShutdownSignals,
        state::{Revision, State},
    },
};

/// Bars applies to one state until the rescued copy is back in it.
#[derive(Serialize, Deserialize)]
struct OpenRescue {
    key: String,
    /// The backend's state as the failed apply left it.
    left_at: Revision,
    addresses: Vec<String>,
}

impl Applying<'_> {
    /// Keeps `errored.tfstate`, if there is one, and pushes it when that is safe. `true` if it was pushed.
    pub(super) async fn rescue(&self, root: &Root<'_>, unit: &Unit, start: &State) -> Result<bool> {
        let (file, job) = (root.dir.join("errored.tfstate"), self.job);
        let Ok(bytes) = fs_err::read(&file) else { return Ok(false) };
        let state_id = root.backend().state_id();
        let (key, marker) =
            (layout::rescued_state(&self.approved.manifest.run_id, &state_id), layout::open_rescue(&state_id));
        let mut place = job.store.location(&key);
        if job.budget.with_cleanup_timeout(job.store.put(&key, Body::Bytes(&bytes))).await.is_err() {
            // The last resort: outside the folders that are cleaned.
            let kept = job.settings.work_dir.join(&key);
            files::write_atomic(&kept, &bytes)?;
            place = format!("{} on the machine that applied, since the store failed too", kept.display());
        }
        let addresses = State::parse(&bytes, job.log.secrets())?.ids.into_keys().collect();
        let now = job
            .budget
            .with_cleanup_timeout(root.pull_state(&ShutdownSignals::none()))
            .await
            .map(|state| state.revision);
        let open = OpenRescue { key, left_at: now.unwrap_or_else(|_| start.revision.clone()), addresses };
        let barred = job.budget.with_cleanup_timeout(job.store.write(&marker, &open)).await;

        if job.budget.with_cleanup_timeout(self.push_if_safe(root, unit, start, &file)).await.is_ok() {
            job.log.say(format!("Terraform could not save its state; pushed the copy that is kept at {place}"));
            fs_err::remove_file(&file)?;
            // A marker that stays is settled by the next apply, which finds the state whole.
            let _ = job.budget.with_cleanup_timeout(job.store.delete(&marker)).await;
            return Ok(true);
        }
        let bar = if barred.is_ok() { " This state takes no apply until then." } else { "" };
        Err(Code::StateNotSaved.error(
            format!("Terraform could not save its state. The state is kept at {place}"),
            format!("{}{bar}", self.recovery(&open.key)),
        ))
    }

    /// Safe only if nobody else can have written since: the lock is still ours, or the state is as it was.
    async fn push_if_safe(&self, root: &Root<'_>, unit: &Unit, start: &State, file: &std::path::Path) -> Result<()> {
        let is_safe = match root.backend().lock(&self.approved.checkout.cx.aws).await? {
            Some(lock) => self.keeper.unit(&unit.name).lock_id == Some(lock.id),
            None => root.pull_state(&ShutdownSignals::none()).await?.revision == start.revision,
        };
        if is_safe {
            root.push_state(file).await
        } else {
            Err(Code::StateNotSaved.error("somebody else may have written the state", ""))
        }
    }

    fn recovery(&self, key: &str) -> String {
        let (place, engine) = (self.job.store.location(key), self.approved.manifest.request.engine().program());
        let (copy, who) = if place.starts_with("s3://") {
            ("aws s3 cp", " The runner module lets only its store_admin_arns read that copy.")
        } else {
            ("cp", "")
        };
        format!(
            "Once the backend works, run in the root module: `{copy} {place} errored.tfstate`, `{engine} force-unlock ID` if a lock is left, and `{engine} state push errored.tfstate`. Then plan again.{who}"
        )
    }

    pub(super) async fn refuse_open_rescue(&self, backend: &Backend, state: &State) -> Result<()> {
        let marker = layout::open_rescue(&backend.state_id());
        let Some(open) = self.job.store.read::<OpenRescue>(&marker).await? else { return Ok(()) };
        if state.revision != open.left_at && open.addresses.iter().all(|address| state.ids.contains_key(address)) {
            return self.job.store.delete(&marker).await;
        }
        Err(Code::RescuePending.error(
            format!(
                "an earlier apply's state was rescued to {} and is not back in the backend",
                self.job.store.location(&open.key)
            ),
            format!(
                "{} If you have mended the state in another way, delete {}.",
                self.recovery(&open.key),
                self.job.store.location(&marker)
            ),
        ))
    }
}
