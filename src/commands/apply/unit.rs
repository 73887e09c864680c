//! Applying one unit: its saved plan, or a new plan that is within the approved one.

use jiff::Timestamp;

use super::{Applying, approved::altered};
use crate::{
    change::{Plan, guards, within},
    commands::{
        journal::{Journal, UnitState},
        manifest::{BaseState, PlanKind, Unit},
        plan::units::{PLAN_FILE, plan_into_files},
        policies::{self, Policies},
        stack,
    },
    error::{Code, Result},
    request::{Deferred, Request},
    terraform::{
        self, Root,
        process::ShutdownSignals,
        session::{Purpose, Session, Target},
        terragrunt::Rendered,
    },
};

impl Applying<'_> {
    /// `true` once the unit is applied.
    pub(super) async fn apply_unit(&self, name: &str) -> bool {
        let Some((unit, approved)) = self.approved.unit(name) else { return false };
        let mut attempts = 0;
        // A pause with time left follows a state that had to be rescued.
        while matches!(self.keeper.unit(name).state, UnitState::Pending | UnitState::Paused)
            && !self.job.budget.is_draining()
        {
            attempts += 1;
            let before = self.keeper.unit(name).state;
            let state = match self.attempt(unit, approved).await {
                Ok(UnitState::Paused) if attempts >= 3 && !self.job.budget.is_draining() => {
                    UnitState::Failed(Code::ApplyFailed.error(
                        "the state backend keeps failing",
                        "What finished is in the state. Plan again once it works.",
                    ))
                }
                Ok(state) => state,
                Err(_) if self.job.budget.is_draining() && self.keeper.unit(name).state == before => before,
                Err(error) => UnitState::Failed(self.job.masked(self.approved.checkout.in_unit(name, error))),
            };
            self.keeper.edit_unit(name, |log| log.state = state);
        }
        self.keeper.unit(name).state == UnitState::Applied
    }

    async fn attempt(&self, unit: &Unit, approved: &Plan) -> Result<UnitState> {
        let checkout = &self.approved.checkout;
        let upstream = self.upstream(unit).await?;
        let target = checkout.target(&unit.name, unit.engine_version.as_deref(), &upstream);
        let (base, saved) = match &unit.plan_kind {
            PlanKind::Saved(base) if self.keeper.unit(&unit.name).started.is_none() => (base.clone(), Some(approved)),
            _ => {
                let (base, objections) = self.plan_again(unit, approved, &target).await?;
                if !objections.is_empty() {
                    return Ok(UnitState::Unapproved(
                        objections.iter().map(|line| self.job.log.secrets().mask(line)).collect(),
                    ));
                }
                (base, None)
            }
        };
        let session = Session::open(&checkout.cx, &target, Purpose::Apply).await?;
        let result = self.check_and_apply(&session.root, unit, &base, saved).await;
        session.close(matches!(result, Ok(UnitState::Applied))).await?;
        result
    }

    /// Plans what is left, and says what of it is outside the approval.
    async fn plan_again(&self, unit: &Unit, approved: &Plan, target: &Target<'_>) -> Result<(BaseState, Vec<String>)> {
        let checkout = &self.approved.checkout;
        self.job.log.say(format!("planning what is left of {}", unit.name));
        if unit.is_deferred() && checkout.used_features.mocks {
            Rendered::of(&checkout.cx, &unit.name, target.upstream)
                .await?
                .mocks
                .refuse_use(&unit.name, target.upstream)?;
        }
        let request = self.keeper.read(|journal| what_is_left(&checkout.cx.request, journal, Some(&unit.name)));
        let state = plan_into_files(checkout, target, &request, |_| {}).await?;
        let json = checkout.unit_file(&unit.name, "plan.json");
        let later = Plan::parse(&fs_err::read(&json)?, self.job.log.secrets())?;

        let non_destructive = unit.is_deferred() && request.deferred == Some(Deferred::NonDestructive);
        let mut objections = within::outside(approved, &self.keeper.unit(&unit.name).done(), &later, non_destructive);
        objections.extend(guards::check(&request, [(unit.name.as_str(), &later)]).err().map(|error| error.cause));
        if unit.is_deferred() {
            let policies = self.policies.get_or_try_init(|| Policies::load(self.job, checkout)).await?;
            objections.extend(policies::denial(&policies.evaluate(&json).await?).map(|error| error.cause));
        }
        Ok((BaseState::of(&state), objections))
    }

    /// `saved` is what the plan file must show, if it came in the bundle.
    async fn check_and_apply(
        &self,
        root: &Root<'_>,
        unit: &Unit,
        base: &BaseState,
        saved: Option<&Plan>,
    ) -> Result<UnitState> {
        let cx = &self.approved.checkout.cx;
        let (file, backend) = (self.approved.checkout.unit_file(&unit.name, PLAN_FILE), root.backend());
        if backend.is_local() && cx.state_home.is_none() {
            return Err(terraform::local_state_refused());
        }
        root.set_types(base.types.iter().cloned());
        let read_again = async {
            let Some(saved) = saved else { return Ok(()) };
            let shown = Plan::parse(&root.show(&file).await?, cx.log.secrets())?;
            if shown == *saved { Ok(()) } else { Err(altered("the plan file differs from the plan that was reported")) }
        };
        let (state, (), lock) = tokio::try_join!(root.pull_state(&cx.shutdown), read_again, async {
            Ok(backend.lock(&cx.aws).await.ok().flatten())
        })?;
        self.refuse_open_rescue(&backend, &state).await?;
        if state.revision != base.revision {
            return Err(stack::stale_plan("the state has changed", self.approved.manifest.created));
        }
        if let Some(lock) = lock {
            return Err(Code::StateLocked.error(
                format!("the state is locked: {lock}"),
                format!("Nothing was applied. Repeat the apply when that holder is done. If it is dead, use `tfrelay unlock {}`.", lock.id),
            ));
        }
        self.stack_recorded.get_or_try_init(|| self.record_stack()).await?;
        if self.job.budget.is_draining() {
            return Err(terraform::out_of_time("the apply"));
        }

        let earlier = self.keeper.unit(&unit.name);
        self.keeper.edit_unit(&unit.name, |log| {
            (log.state, log.started, log.lock_id) = (UnitState::Applying, Some(Timestamp::now()), None)
        });
        if let Err(error) = self.keeper.write().await {
            self.keeper.edit_unit(&unit.name, |log| *log = earlier);
            return Err(error);
        }
        let finished = self.run_terraform(root, &unit.name, &file).await?;
        if !finished.status.success() {
            return self.after_failure(root, unit, &finished, &state).await;
        }
        // Unless the outputs are on record, what is left is planned again, and that finds nothing to do.
        let recorded = self
            .job
            .budget
            .with_cleanup_timeout(async {
                self.record_outputs(&unit.name, root.pull_state(&ShutdownSignals::none()).await?.outputs).await
            })
            .await;
        Ok(recorded.map_or(UnitState::Paused, |()| UnitState::Applied))
    }

    async fn record_stack(&self) -> Result<()> {
        if self.keeper.read(Journal::has_started) {
            Ok(())
        } else {
            stack::record_start(self.job, &self.approved.manifest, &self.approved.bundle).await
        }
    }
}

/// The request without the replaces that have happened, in one unit or in any.
pub fn what_is_left(request: &Request, journal: &Journal, unit: Option<&str>) -> Request {
    let logs = journal.units.iter().filter(|(name, _)| unit.is_none_or(|unit| unit == *name));
    let touched: Vec<&String> = logs.flat_map(|(_, log)| log.finished()).map(|step| &step.address).collect();
    let mut request = request.clone();
    request.replace.iter_mut().for_each(|addresses| addresses.retain(|address| !touched.contains(&address)));
    request
}
