//! The machine's effects on one unit: Terraform, its state and its lock.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    rc::Rc,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use nix::sys::signal::Signal;
use tfrelay_core::{
    apply::{
        Exit, Input, OutputsFrom, Prepared, Replanned, StoredRescue, StoredStack, UnitEffect,
        UnitInput, UnsavedState, approval::altered,
    },
    base::{ids::UnitName, warning::Warning},
    plan::denial,
    run::rescue::OpenRescue,
    terraform::{
        diagnostics::{Diagnostic, Messages},
        events::Event,
        lock::Lock,
        remote_state::{UsedOutputs, values_of},
        schema::Schemas,
        state::{Outputs, State},
    },
    unit::{BaseState, PlannedUnit, identity::AwsIdentity},
};

use super::{effects::Driver, repair::Repair};
use crate::{
    change::Plan,
    checkout::{Checkout, policies::Policies, remote_states},
    digest,
    engine::{
        self, Context, Root,
        process::{Finished, ShutdownSignals},
        session::{Closed, Session, SessionKind},
        terragrunt::Rendered,
    },
    error::{Code, Error, Result},
    files,
    plan::{
        files::{PLAN_FILE, plan_into_files, run_after_plan},
        upstream::{self, UpstreamOutputs},
    },
    records::stack,
    request::RunOptions,
    store::{Body, Condition, layout},
    task::{blocking, catching},
};

const MOST_PRINTED: usize = 16 << 20;
const CUT: &str = "[output cut]\n";
const LOCK_POLL: Duration = Duration::from_secs(1);

struct UnitDriver<'d, 'a> {
    driver: &'d Driver<'a>,
    at: usize,
    unit: &'a PlannedUnit,
    checkout: &'a Checkout,
}

impl Driver<'_> {
    pub async fn carry_out_in_unit(&self, at: usize, effect: UnitEffect) -> Result<UnitInput> {
        let opened = self.opened()?;
        let unit = UnitDriver {
            driver: self,
            at,
            unit: &opened.manifest.units[at],
            checkout: &opened.checkout,
        };
        Ok(match effect {
            UnitEffect::Replan {
                options,
                upstream,
                schemas_of,
                with_policies,
            } => {
                let replanned =
                    catching(unit.replan(&options, &upstream, schemas_of, with_policies)).await;
                unit.close_tree();
                UnitInput::Replanned(replanned)
            }
            UnitEffect::Prepare {
                upstream,
                types,
                is_saved,
                read_stack,
                has_begun,
            } => UnitInput::Prepared(
                catching(unit.prepare(&upstream, types, is_saved, read_stack, has_begun)).await,
            ),
            UnitEffect::PrepareRepair {
                upstream,
                read_stack,
            } => UnitInput::RepairPrepared(
                catching(unit.prepare_repair(&upstream, read_stack)).await,
            ),
            UnitEffect::RepairState { only_finishes, .. } => {
                let session = unit.session()?;
                let repairing =
                    async { unit.repair(&session).await?.carry_out(only_finishes).await };
                UnitInput::Repaired(self.in_time(repairing).await)
            }
            UnitEffect::OpenToInspect { upstream } => {
                UnitInput::Finished(unit.open(&upstream, SessionKind::Inspect).await.map(drop))
            }
            UnitEffect::StartTerraform(_permit) => UnitInput::Exited(unit.run_terraform().await?),
            UnitEffect::ReadLock => UnitInput::LockRead(unit.read_lock().await),
            UnitEffect::Inspect => {
                // Reading the state also teaches the redactor the secrets that the apply has made.
                let state = self
                    .in_time(unit.session()?.root.pull_state(&ShutdownSignals::none()))
                    .await;
                UnitInput::Inspected {
                    state,
                    lock: unit.read_lock().await,
                }
            }
            UnitEffect::KeepUnsavedState => {
                UnitInput::UnsavedStateKept(unit.keep_unsaved_state().await)
            }
            UnitEffect::SetOpenRescue(marker) => {
                UnitInput::Finished(self.in_time(unit.set_open_rescue(marker)).await)
            }
            UnitEffect::PushUnsavedState { take_lock } => {
                UnitInput::Finished(self.in_time(unit.push_unsaved_state(take_lock)).await)
            }
            UnitEffect::ForceUnlock { lock_id } => UnitInput::Finished(
                self.in_time(unit.session()?.root.force_unlock(&lock_id))
                    .await,
            ),
            UnitEffect::SaveOutputs(outputs) => {
                let saved =
                    UpstreamOutputs::current(outputs).noting_secrets(self.job.log.secrets());
                UnitInput::Finished(
                    self.in_time(
                        self.job
                            .store
                            .write(&unit.outputs_key(&unit.unit.spec.name), &saved),
                    )
                    .await,
                )
            }
            UnitEffect::RunHooks(_permit, outputs) => {
                let root = &unit.session()?.root;
                let (printed, result) = root.after_apply(&unit.unit.spec, &outputs).await;
                UnitInput::HooksEnded { printed, result }
            }
            UnitEffect::SaveImports(text) => {
                let key = layout::journal_file(
                    self.run_id(),
                    &format!("imports-{}.tf", digest::short(unit.unit.spec.name.as_str())),
                );
                let saved = self
                    .in_time(self.job.store.put(&key, Body::Bytes(text.as_bytes())))
                    .await;
                UnitInput::ImportsSaved(saved.map(|()| self.job.store.location(&key)))
            }
            UnitEffect::CloseSession { success } => {
                let session = self
                    .sessions
                    .borrow_mut()
                    .remove(&at)
                    .and_then(Rc::into_inner);
                let closed = OptionFuture::from(session.map(|session| session.close(success)))
                    .await
                    .transpose();
                unit.close_tree();
                match closed {
                    Ok(Some(Closed::FailureIgnored)) => UnitInput::FailureIgnored,
                    closed => UnitInput::Finished(closed.map(drop)),
                }
            }
        })
    }
}

impl<'a> UnitDriver<'_, 'a> {
    fn session(&self) -> Result<Rc<Session<'a>>> {
        self.driver
            .sessions
            .borrow()
            .get(&self.at)
            .cloned()
            .ok_or_else(|| Error::internal("the unit has no session"))
    }

    async fn context(&self) -> Result<&'a Context> {
        let contexts = &self.driver.opened()?.contexts;
        let cx = contexts[self.at]
            .get_or_try_init(|| self.checkout.context_of(&self.unit.spec))
            .await?;
        cx.open_tree()?;
        Ok(cx)
    }

    /// This frees the disk. If it fails, the unit's next step finds its files missing and says so.
    fn close_tree(&self) {
        let cx = self
            .driver
            .opened
            .get()
            .and_then(|opened| opened.contexts[self.at].get());
        if let Some(Err(error)) = cx.map(Context::close_tree) {
            self.driver.job.log.say(format!(
                "{}its files were not kept: {}",
                self.unit.spec.label(),
                error.cause
            ));
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.checkout.unit_file(&self.unit.spec.name, name)
    }

    fn outputs_key(&self, unit: &str) -> String {
        layout::journal_file(
            self.driver.run_id(),
            &format!("outputs-{}.json", digest::short(unit)),
        )
    }

    async fn upstream(&self, sources: &[OutputsFrom]) -> Result<BTreeMap<UnitName, Outputs>> {
        let mut all = Vec::new();
        for (other, source) in self.unit.spec.terragrunt_dependencies().iter().zip(sources) {
            all.push((other, self.outputs_of(other, *source).await?));
        }
        Ok(self.unit.spec.by_folder(all))
    }

    async fn outputs_of(&self, other: &str, source: OutputsFrom) -> Result<Outputs> {
        let job = self.driver.job;
        let saved: Option<UpstreamOutputs> = match source {
            OutputsFrom::ThisApply => {
                job.store
                    .read_unless_damaged(&self.outputs_key(other))
                    .await?
                    .0
            }
            OutputsFrom::State => None,
            OutputsFrom::Bundle => return Ok(UpstreamOutputs::load(self.checkout, other)?.outputs),
        };
        match saved {
            Some(saved) => Ok(saved.restoring_secrets(job.log.secrets()).outputs),
            None => match upstream::read_from_state(self.checkout, other).await {
                // It may only give order. Otherwise Terragrunt fails, or the outputs are seen to have changed.
                Err(error) if error.code == Code::DependencyNotApplied => Ok(Outputs::new()),
                outputs => outputs,
            },
        }
    }

    async fn open(&self, sources: &[OutputsFrom], kind: SessionKind) -> Result<Rc<Session<'a>>> {
        let upstream = self.upstream(sources).await?;
        let session =
            Rc::new(Session::of_unit(self.context().await?, self.unit, &upstream, kind).await?);
        self.driver
            .sessions
            .borrow_mut()
            .insert(self.at, session.clone());
        Ok(session)
    }

    /// Off this thread, which other units' journal entries wait for.
    async fn parse_plan(&self, json: Vec<u8>) -> Result<Plan> {
        let secrets = self.checkout.cx.log.secrets().clone();
        Ok(blocking(move || Plan::parse(&json, &secrets))
            .await?
            .made_for(&self.checkout.cx.options)
            .with_vanished(self.unit.vanished()))
    }

    async fn replan(
        &self,
        options: &RunOptions,
        sources: &[OutputsFrom],
        schemas_of: BTreeSet<String>,
        with_policies: bool,
    ) -> Result<Box<Replanned>> {
        let Self {
            driver,
            unit,
            checkout,
            ..
        } = *self;
        let (upstream, cx) = (self.upstream(sources).await?, self.context().await?);
        let used = checkout.used_features(cx, unit.spec.tool)?;
        if unit.is_deferred() && (used.mocks || used.for_reviewers) {
            let rendered = Rendered::of(cx, unit.spec.folder(), &upstream).await?;
            rendered.mocks.refuse_use(unit.spec.folder(), &upstream)?;
            if let Some(error) = rendered.refusal {
                return Err(error);
            }
        }
        let session = Session::of_unit(cx, unit, &upstream, SessionKind::Plan).await?;
        let planned = async {
            let (state, _, plan) = plan_into_files(
                checkout,
                &session.root,
                &unit.spec,
                &RunOptions {
                    preflight: options.preflight,
                    ..unit.spec.options(options)?
                },
                &[],
            )
            .await?;
            if schemas_of.is_empty() {
                return Ok((state, plan, Schemas::default()));
            }
            let json = session.root.provider_schemas().await?;
            Ok((
                state,
                plan,
                blocking(move || Schemas::parse(&json, |kind| schemas_of.contains(kind))).await?,
            ))
        };
        let planned: Result<_> = planned.await;
        let runs_hooks = with_policies && planned.is_ok();
        let hooks = runs_hooks.then(|| run_after_plan(checkout, &session.root, &unit.spec));
        let hooks_ran = OptionFuture::from(hooks).await.transpose();
        session.close(planned.is_ok()).await?;
        let (state, plan, schemas) = planned?;
        let mut refusal = match hooks_ran {
            Err(error) if error.code != Code::HookFailed => return Err(error),
            ran => ran.err(),
        };
        if with_policies && refusal.is_none() {
            let policies = driver
                .policies
                .get_or_try_init(|| Policies::load(driver.job, checkout))
                .await?;
            refusal = denial(&policies.evaluate(checkout, &self.file("plan.json")).await?);
        }
        Ok(Box::new(Replanned {
            plan,
            base: BaseState::from(&state),
            schemas,
            refusal,
        }))
    }

    async fn prepare(
        &self,
        sources: &[OutputsFrom],
        types: Vec<String>,
        is_saved: bool,
        read_stack: bool,
        has_begun: bool,
    ) -> Result<Box<Prepared>> {
        self.check_iam_role(sources).await?;
        let (driver, cx) = (self.driver, &self.checkout.cx);
        let stack = self.stack_if(read_stack);
        let (session, stack) = tokio::join!(self.open(sources, SessionKind::Apply), stack);
        let (session, stack) = (session?, stack?);
        let root = &session.root;
        if root.backend().is_local() && cx.state_home.is_none() {
            return Err(engine::local_state_refused());
        }
        root.set_types(types);
        self.wait_for_lock().await;
        let saved = async {
            if !is_saved {
                let refusal = driver.check_unit(root, self.unit, None, has_begun).await?;
                return Ok((None, Vec::new(), refusal));
            }
            let plan = self
                .parse_plan(root.show(&self.file(PLAN_FILE)).await?)
                .await?;
            let changed = self.changed_upstream(root, &plan, sources).await?;
            let refusal = driver
                .check_unit(root, self.unit, Some(&plan), has_begun)
                .await?;
            Ok((Some(plan), changed, refusal))
        };
        let lock = async { Ok(self.read_lock().await) };
        let (state, (plan_file, changed_upstream, preflight_refusal), lock, open_rescue) = tokio::try_join!(
            root.pull_state(&cx.shutdown),
            saved,
            lock,
            self.read_open_rescue()
        )?;
        Ok(Box::new(Prepared {
            stack,
            state,
            lock,
            plan_file,
            changed_upstream,
            open_rescue,
            preflight_refusal,
        }))
    }

    async fn stack_if(&self, is_needed: bool) -> Result<Option<StoredStack>> {
        let driver = self.driver;
        let read = || stack::read_to_replace(driver.job, driver.stack(), driver.run_id());
        OptionFuture::from(is_needed.then(read)).await.transpose()
    }

    async fn prepare_repair(
        &self,
        sources: &[OutputsFrom],
        read_stack: bool,
    ) -> Result<Option<StoredStack>> {
        self.check_iam_role(sources).await?;
        let stack = self.stack_if(read_stack).await?;
        let session = self.open(sources, SessionKind::FindBackend).await?;
        self.repair(&session).await?.check().await?;
        Ok(stack)
    }

    async fn repair<'s>(&'s self, session: &'s Session<'s>) -> Result<Repair<'s>> {
        let reported = self.unit.notes.as_ref().map(|notes| &notes.state);
        let repair = self
            .unit
            .repair()
            .filter(|_| reported == Some(&session.root.backend().location()));
        let repair = repair.ok_or_else(|| altered("the state is not the one that was reported"))?;
        let manifest = &self.driver.opened()?.manifest;
        Repair::new(self.driver.job, &session.root, repair, manifest).await
    }

    /// A saved plan does not hold the role that Terragrunt assumes for it.
    async fn check_iam_role(&self, sources: &[OutputsFrom]) -> Result<()> {
        let Some(planned) = self
            .unit
            .notes
            .as_ref()
            .and_then(|notes| notes.iam_role.clone())
        else {
            return Ok(());
        };
        let rendered = Rendered::of(
            self.context().await?,
            self.unit.spec.folder(),
            &self.upstream(sources).await?,
        )
        .await?;
        let [planned, applying] = [Some(planned), rendered.iam_role].map(|principal| AwsIdentity {
            principal,
            region: None,
        });
        planned.check_applied_by(&applying, self.driver.request).map_err(|error| Error {
            fix: "Let iam_role name the same account at plan and at apply, or give the apply allow_other_account."
                .into(),
            ..error
        })
    }

    /// Terraform would apply the values that a saved plan has read, whatever has become of them.
    async fn changed_upstream(
        &self,
        root: &Root<'_>,
        plan: &Plan,
        sources: &[OutputsFrom],
    ) -> Result<Vec<(String, Vec<String>)>> {
        if !plan.has_changes() {
            return Ok(Vec::new());
        }
        let mut changed =
            remote_states::changed_since(root, plan, &self.unit.notes.clone().unwrap_or_default())
                .await?;
        for (other, source) in self.unit.spec.terragrunt_dependencies().iter().zip(sources) {
            let source = if matches!(source, OutputsFrom::Bundle) {
                OutputsFrom::State
            } else {
                *source
            };
            let now = self.outputs_of(other, source).await?;
            let planned = self.outputs_of(other, OutputsFrom::Bundle).await?;
            let names = UsedOutputs::All.differing(&values_of(&planned), &values_of(&now));
            changed.extend((!names.is_empty()).then(|| (other.to_string(), names)));
        }
        Ok(changed)
    }

    /// The report has only a provisional plan. The first plan stays, since a later invocation's holds only what is left.
    async fn keep_deferred_plan(&self) {
        if !self.unit.is_deferred() {
            return;
        }
        let (job, spec) = (self.driver.job, &self.unit.spec);
        let key = layout::applied_plans(self.driver.run_id())
            + &digest::short(spec.name.as_str())
            + ".txt";
        let keep = async {
            let plan = files::read_text(&self.file("plan.txt"))?;
            let named = job.log.secrets().mask(&format!("{}\n{plan}", spec.name));
            job.store
                .try_put(&key, Body::Bytes(named.as_bytes()), Condition::Absent)
                .await
        };
        if let Err(error) = self.driver.in_time(keep).await {
            job.log.say(format!(
                "{}its plan was not kept: {}",
                spec.label(),
                error.cause
            ));
        }
    }

    async fn run_terraform(&self) -> Result<Exit> {
        let (session, job, label) = (self.session()?, self.driver.job, self.unit.spec.label());
        let mut printed = String::new();
        let unstarted = Cell::new(0_usize);
        let on_event = |event: &Event| {
            match event {
                Event::PlannedChange => unstarted.update(|count| count + 1),
                Event::ApplyStart { .. } => unstarted.update(|count| count.saturating_sub(1)),
                _ => {}
            }
            // Whole lines only, since half of a secret cannot be masked.
            match event.printed() {
                Some(line) if printed.len() + line.len() < MOST_PRINTED => printed += &line,
                Some(_) if !printed.ends_with(CUT) => printed += CUT,
                _ => {}
            }
            event
                .describe()
                .into_iter()
                .for_each(|line| job.log.say(label.clone() + &line));
            event.for_apply().into_iter().for_each(|event| {
                self.driver
                    .send(Input::Unit(self.at, UnitInput::Event(event)))
            });
        };
        let root = &session.root;
        let plan_file = self.file(PLAN_FILE);
        let apply = async {
            tokio::select! {
                applied = root.apply(&plan_file, on_event) => applied,
                never = job.budget.drain_in_time_for(&unstarted) => match never {},
            }
        };
        let (applied, ()) = tokio::join!(apply, self.keep_deferred_plan());
        let (finished, messages) = match applied {
            Ok((finished, messages)) => (Ok(finished), messages),
            Err(error) => (Err(error), Messages::default()),
        };
        let errors: String = messages.errors().map(Diagnostic::with_severity).collect();
        let is_new = |warning: &Warning| {
            self.unit
                .notes
                .iter()
                .all(|notes| !notes.warnings.contains(warning))
        };
        let was_interrupted = finished.as_ref().is_ok_and(|finished| finished.interrupted);
        Ok(Exit {
            // Terraform dies of SIGINT only before it has set its handler, and so before it has begun.
            was_killed: finished.as_ref().is_ok_and(|it| {
                it.status
                    .signal()
                    .is_some_and(|signal| signal != Signal::SIGINT as i32)
            }),
            was_interrupted,
            calls_were_cancelled: was_interrupted
                && (root.has_direct_providers || job.budget.shutdown.stop.is_cancelled()),
            blames_configuration: messages.errors().any(|error| error.place().is_some()),
            warnings: messages
                .warnings()
                .into_iter()
                .filter(is_new)
                .map(|it| label.clone() + &it.message)
                .collect(),
            printed,
            has_unsaved_state: root.unsaved_state().exists(),
            result: finished.and_then(|finished| match finished.status.success() {
                true => Ok(()),
                false => Err(root.failure(
                    Code::ApplyFailed,
                    "apply",
                    &Finished {
                        interrupted: false,
                        ..finished
                    },
                    &errors,
                )),
            }),
        })
    }

    /// Before the state is read, since the lock's holder may change that.
    async fn wait_for_lock(&self) {
        let (job, since) = (self.driver.job, Instant::now());
        let Some(timeout) = self.checkout.cx.options.lock_timeout() else {
            return;
        };
        while let Lock::Held(lock) = self.read_lock().await {
            if since.elapsed() < LOCK_POLL {
                job.log.say(format!("waiting for {lock}"));
            }
            if since.elapsed() >= timeout || !job.budget.pause(LOCK_POLL).await {
                return;
            }
        }
    }

    async fn read_lock(&self) -> Lock {
        let read = async {
            let reader = self.session()?.root.lock_reader().await;
            Ok(reader.read().await)
        };
        self.driver
            .in_time(read)
            .await
            .unwrap_or_else(|error| Lock::Unreadable(error.cause))
    }

    /// The one to write comes first.
    fn marker_keys(&self) -> Result<[String; 2]> {
        let ids = self.session()?.root.backend().state_ids();
        Ok(ids.map(|id| layout::open_rescue(&id)))
    }

    async fn read_open_rescue(&self) -> Result<Option<StoredRescue>> {
        let [key, former] = self.marker_keys()?;
        let (found, former) = tokio::try_join!(self.read_marker(key), self.read_marker(former))?;
        Ok(found.or(former))
    }

    async fn read_marker(&self, key: String) -> Result<Option<StoredRescue>> {
        let store = &self.driver.job.store;
        let marker = store.read::<OpenRescue>(&key).await.map_err(|error| match error.code {
            Code::UnsupportedFormat => Code::RescuePending.error(
                format!("an earlier apply's state was rescued, and {}", error.cause),
                "Check that the state holds what the copy under private/rescue/ does, then delete that file.",
            ),
            _ => error,
        })?;
        Ok(marker.map(|marker| StoredRescue {
            marker_location: store.location(&key),
            state_location: store.location(&marker.key),
            marker,
        }))
    }

    async fn set_open_rescue(&self, marker: Option<OpenRescue>) -> Result<()> {
        let (store, [key, former]) = (&self.driver.job.store, self.marker_keys()?);
        match marker {
            Some(marker) => store.write(&key, &marker).await,
            None => tokio::try_join!(store.delete(&key), store.delete(&former)).map(drop),
        }
    }

    async fn keep_unsaved_state(&self) -> Result<UnsavedState> {
        let (job, session) = (self.driver.job, self.session()?);
        let bytes = fs_err::read(session.root.unsaved_state())?;
        let key = layout::rescued_state(self.driver.run_id(), &session.root.backend().state_id());
        let mut location = job.store.location(&key);
        if self
            .driver
            .in_time(job.store.put(&key, Body::Bytes(&bytes)))
            .await
            .is_err()
        {
            // The last resort: outside the folders that are cleaned.
            let kept = job.settings.work_dir.join(&key);
            files::write_atomic(&kept, &bytes)?;
            location = kept.display().to_string();
        }
        let addresses = State::parse(&bytes, job.log.secrets())?
            .ids
            .into_keys()
            .collect();
        Ok(UnsavedState {
            is_in_store: location == job.store.location(&key),
            key,
            location,
            addresses,
        })
    }

    async fn push_unsaved_state(&self, take_lock: bool) -> Result<()> {
        let session = self.session()?;
        session
            .root
            .push_state(&session.root.unsaved_state(), take_lock)
            .await?;
        Ok(fs_err::remove_file(session.root.unsaved_state())?)
    }
}
