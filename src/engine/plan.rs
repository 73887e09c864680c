//! Planning a prepared root module.

use std::{
    collections::BTreeMap,
    path::Path,
    time::{Duration, Instant},
};

use futures_util::future::{Either, OptionFuture, select};
use serde_json::Value;
use tfrelay_config::programs::ProgramUse;
use tfrelay_core::{
    base::warning::{Warning, WarningCode},
    unit::{PlanNotes, versions::UsedVersions},
};

use super::{
    Root,
    backend::Backend,
    configured_aws::assumed_roles,
    diagnostics::{Diagnostic, Messages},
    events::Event,
    missing_programs,
    modules::{fetched_modules, provider_address},
    process::Finished,
    sensitivity::Sensitivity,
    state::State,
    terragrunt::unit_of,
};
use crate::{
    change::{Plan, reads},
    digest,
    error::{Code, Error, Result},
    files,
    provider::{
        lock_file::{LockFile, Pin},
        relay::Relay,
    },
    request::{RunOptions, items},
    store::{Body, unpack::read_entry},
    text,
};

pub struct Planned {
    pub text: String,
    pub json: Vec<u8>,
    /// The dependency graph, in DOT. Empty when nothing changes.
    pub graph: String,
    /// The state that the plan starts from.
    pub state: State,
    pub notes: PlanNotes,
}

fn plan_args(options: &RunOptions, parallelism: Option<usize>, out: &Path) -> Vec<String> {
    // No lock: the plan role cannot write state, and the stale-plan check protects apply.
    let mut args = ["-input=false", "-json", "-lock=false", "-detailed-exitcode"]
        .map(String::from)
        .to_vec();
    args.push(format!("-out={}", out.display()));
    args.extend(
        items(&options.targets)
            .iter()
            .map(|address| format!("-target={address}")),
    );
    args.extend(
        items(&options.replace)
            .iter()
            .map(|address| format!("-replace={address}")),
    );
    args.extend(options.destroys().then(|| "-destroy".into()));
    args.extend(options.only_refreshes().then(|| "-refresh-only".into()));
    args.extend((options.refresh == Some(false)).then(|| "-refresh=false".into()));
    args.extend(parallelism.map(|most| format!("-parallelism={most}")));
    args
}

impl Root<'_> {
    /// `request` may differ from the job's in `replace`, when part of it has been applied.
    pub async fn plan(&self, options: &RunOptions, out: &Path) -> Result<Planned> {
        let ours = plan_args(options, self.parallelism_of_plan(options.parallelism), out);
        let args = [
            &["plan".to_owned()],
            &self.extra_args[..],
            self.variable_args(),
            &ours,
        ]
        .concat();
        let _ = fs_err::remove_file(out);
        // A lone root has cores to spare, so it starts early whatever it may need. In a tree, each command that is
        // left out is time for another unit.
        let is_one_of_many = options.picks_units();
        let pulled = tokio::sync::OnceCell::new();
        let pull = || {
            pulled.get_or_init(async || {
                let state = self.pull_state(&self.cx.shutdown).await;
                self.set_types(state.iter().flat_map(|state| state.types.clone()));
                state
            })
        };
        // Types that only the state holds are learnt while the plan starts up.
        let pulls_early = !is_one_of_many
            || !self.backend().is_s3()
            || self.relay.as_ref().is_some_and(Relay::needs_types);
        self.relay
            .iter()
            .filter(|_| pulls_early)
            .for_each(|relay| relay.set_types(None));
        let pull_early = || OptionFuture::from(pulls_early.then(pull));
        // The first reader of a new workspace creates it, under a lock.
        if options.workspace.is_some() && (self.cx.may_write_state || self.backend().is_local()) {
            pull().await;
        }
        let plan = async {
            let mut command = self.command(&args);
            if !is_one_of_many && !self.has_direct_providers {
                self.collect_less_garbage_while_small(&mut command);
            }
            let run = Box::pin(self.run_with_events(command, self.progress()));
            let run = self.refreshing(options, Box::pin(pull()), pulls_early, run);
            tokio::join!(pull_early(), run).1
        };
        // Not `-plan=`: that graph takes minutes for thousands of instances.
        let graph = Box::pin(async {
            pull_early().await;
            self.output(
                &self.with_static_variables(&["graph", "-type=plan"], None),
                Code::PlanFailed,
            )
            .await
        });
        let (planned, graph) = if is_one_of_many {
            (plan.await, Either::Left(graph))
        } else {
            match select(Box::pin(plan), graph).await {
                Either::Left((planned, graph)) => (planned, Either::Left(graph)),
                Either::Right((graph, plan)) => {
                    (plan.await, Either::Right(std::future::ready(graph)))
                }
            }
        };
        let (finished, messages) = planned?;
        // A failed plan still writes a plan file. A crash exits with 2, as changes do, and writes none.
        if !matches!(finished.status.code(), Some(0 | 2)) || !out.exists() {
            let state = pull().await.as_ref().ok();
            let error = self.plan_failure(&finished, &messages, out, state).await;
            return Err(self.with_generated_config(error, &args, out).await);
        }
        // Terraform writes only the last `-out`, and a hook may read the one that `extra_arguments` names.
        if let Some(wanted) = self
            .extra_args
            .iter()
            .rev()
            .find_map(|arg| arg.strip_prefix("-out="))
        {
            fs_err::copy(out, self.dir.join(wanted))?;
        }
        let json_and_graph = async {
            let json = self.show(out).await?;
            let has_edges = || {
                Plan::parse(&json, self.cx.log.secrets()).map(|plan| plan.declared_resources > 1)
            };
            let is_needed = finished.status.code() == Some(2) && (!is_one_of_many || has_edges()?);
            Ok((
                OptionFuture::from(is_needed.then_some(graph))
                    .await
                    .transpose()?
                    .unwrap_or_default(),
                json,
            ))
        };
        let ((graph, json), text) =
            tokio::try_join!(json_and_graph, self.show_as("-no-color", out))?;
        let [text, graph] = [text, graph].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let state = match (!pulled.initialized())
            .then(|| self.state_in_plan(out))
            .flatten()
        {
            Some(state) => state,
            None => pull().await.clone()?,
        };
        Ok(Planned {
            text,
            json,
            graph,
            state,
            notes: self.notes(&messages)?,
        })
    }

    /// A plan file is a zip with the state as it was read, and the refreshed one, which has the serial. `None` if
    /// OpenTofu has encrypted it.
    fn state_in_plan(&self, plan: &Path) -> Option<State> {
        let parsed =
            |name| State::parse(&read_entry(plan, name).ok()??, self.cx.log.secrets()).ok();
        let (read, refreshed) = (parsed("tfstate-prev")?, parsed("tfstate")?);
        let was_written = refreshed.revision.serial > 0 || !read.types.is_empty();
        let state = State {
            revision: if was_written {
                refreshed.revision
            } else {
                Default::default()
            },
            ..read
        };
        self.cx
            .fingerprints
            .learn_from(&state, self.cx.log.secrets());
        Some(state)
    }

    /// Counts alone: an address may hold a secret that only the finished plan marks.
    fn progress(&self) -> impl FnMut(&Event) {
        const EVERY: Duration = Duration::from_secs(2);
        let (mut count, mut said) = (0, Instant::now());
        let name = unit_of(&self.dir)
            .strip_prefix(&self.cx.tree)
            .unwrap_or(&self.dir)
            .display()
            .to_string();
        move |event| {
            count += usize::from(matches!(
                event,
                Event::RefreshComplete | Event::ApplyComplete { .. }
            ));
            if count > 0 && said.elapsed() >= EVERY {
                said = Instant::now();
                let place = if name.is_empty() { "." } else { &name };
                self.cx.log.say(format!(
                    "planning {place}: {} read",
                    text::count(count, "resource")
                ));
            }
        }
    }

    fn used_versions(&self, providers: &BTreeMap<String, Pin>) -> Result<UsedVersions> {
        let own_registry = format!("{}/", self.engine.kind.registry());
        let shown = |words: &str| {
            self.cx
                .log
                .secrets()
                .mask(words.trim_start_matches(&own_registry))
        };
        let providers = providers
            .iter()
            .map(|(address, pin)| format!("{address} {}", pin.version));
        Ok(UsedVersions {
            engines: [format!(
                "{} {}",
                self.engine.kind.program(),
                self.engine.version
            )]
            .into(),
            providers: providers.map(|it| shown(&it)).collect(),
            modules: fetched_modules(&self.dir)?
                .iter()
                .map(|it| shown(it))
                .collect(),
        })
    }

    pub(super) fn narrowing_args(&self) -> Vec<&String> {
        let narrows = |arg: &&String| {
            ["target", "exclude"]
                .iter()
                .any(|flag| arg.trim_start_matches('-').starts_with(flag))
        };
        let flags = self.extra_args.iter().filter(|arg| arg.starts_with('-'));
        flags.filter(narrows).collect()
    }

    fn notes(&self, messages: &Messages) -> Result<PlanNotes> {
        let flags = self.narrowing_args();
        let partial = (!flags.is_empty()).then(|| {
            WarningCode::PartialPlan.says(format!(
                "extra_arguments narrows the plan, with {}.",
                text::list(flags, 10)
            ))
        });
        let unread: Vec<_> = self
            .modules()
            .flat_map(|module| &module.unread_files)
            .map(|file| files::name(file))
            .collect();
        let unread = (!unread.is_empty()).then(|| {
            WarningCode::UnreadFile.says(format!(
                "Terraform reads {}, and tfrelay cannot. A sensitive variable that is declared there is masked only by its marks.",
                text::list(unread, 10)
            ))
        });
        let missing = |it: &ProgramUse| {
            Some((
                it.owner.clone(),
                missing_programs::missing(&it.program, &self.dir, &self.env)?,
            ))
        };
        let (backend, providers) = (self.backend(), LockFile::read(&self.dir)?.pins);
        let exact = self
            .modules()
            .flat_map(|module| &module.provider_constraints)
            .filter(|(_, it)| reads::is_exact(it));
        let fixed: Vec<_> = exact
            .map(|(source, _)| provider_address(source, self.engine.kind))
            .collect();
        let varying = self.modules().flat_map(|module| &module.varying_calls);
        Ok(PlanNotes {
            versions: self.used_versions(&providers)?,
            doubts: Some(
                varying
                    .map(|name| format!("it calls {name}(), whose result changes by itself"))
                    .collect(),
            ),
            open_providers: providers
                .keys()
                .filter(|address| !fixed.contains(address))
                .cloned()
                .collect(),
            state: backend.location(),
            is_in_new_workspace: self.is_in_new_workspace(),
            uses_aws: backend.is_s3()
                || providers
                    .keys()
                    .any(|name| name.ends_with("/aws") || name.ends_with("/awscc")),
            warnings: messages
                .warnings()
                .into_iter()
                .chain(partial)
                .chain(unread)
                .chain(self.shared_role(&backend))
                .chain(self.cx.reads.as_ref().and_then(|reads| reads.warning()))
                .collect(),
            missing_programs: self
                .modules()
                .flat_map(|module| &module.programs)
                .filter_map(missing)
                .collect(),
            provisioned_on_removal: self
                .modules()
                .flat_map(|module| module.provisioned_on_removal.clone())
                .collect(),
            dynamic_blocks: self
                .modules()
                .flat_map(|module| module.declarations.dynamic_blocks.keys().cloned())
                .collect(),
            undeclared_vars: self.undeclared_vars(),
            ..PlanNotes::default()
        })
    }

    pub(super) fn may_tell_plan_from_apply(&self) -> bool {
        self.modules().any(|module| {
            module.identifiers.contains("applying")
                || module.variables.values().any(|variable| variable.ephemeral)
        })
    }

    /// A saved plan keeps the backend's settings and the variables' values, and so the roles that they name.
    fn shared_role(&self, backend: &Backend) -> Option<Warning> {
        let is_mapped = |role: &Value| {
            let arn = role["role_arn"].as_str().unwrap_or_default();
            self.cx.plan_roles.in_place_of(arn).is_some()
        };
        let providers = self.relay.iter().flat_map(Relay::configured_aws_providers);
        let providers = Vec::from_iter(providers);
        let of_providers = providers.iter().flat_map(|it| assumed_roles(&it.config));
        let of_providers = Vec::from_iter(of_providers);
        let all_are_mapped = !of_providers.is_empty() && of_providers.into_iter().all(is_mapped);
        let in_provider = !self.may_tell_plan_from_apply()
            && !all_are_mapped
            && self.modules().any(|module| module.provider_assumes_role);
        let places = [
            (!backend.roles().into_iter().all(is_mapped), "the backend"),
            (in_provider, "a provider"),
        ];
        let places: Vec<_> = places
            .iter()
            .filter_map(|(assumes, place)| assumes.then_some(*place))
            .collect();
        (self.cx.is_deployed && !places.is_empty()).then(|| {
            WarningCode::SharedRole.says(format!(
                "The assume_role of {} names one role for plan and apply. Either unapproved code can use a role that writes, or the apply will fail. Map it in the runner's plan_roles.",
                places.join(" and ")
            ))
        })
    }

    async fn plan_failure(
        &self,
        finished: &Finished,
        messages: &Messages,
        out: &Path,
        state: Option<&State>,
    ) -> Error {
        if finished.interrupted {
            return self.failure(Code::PlanFailed, "plan", finished, "");
        }
        if let Some(missing) = self
            .variables
            .as_ref()
            .and_then(|variables| variables.missing_error())
        {
            return missing;
        }
        // As far as the plan got, its file marks what the data sources have read.
        let json = if out.exists() {
            self.show(out).await.ok()
        } else {
            None
        };
        let plan = json.and_then(|json| Plan::parse(&json, self.cx.log.secrets()).ok());
        let read_now = plan.iter().flat_map(|plan| &plan.remote_states);
        let read_before = state.iter().flat_map(|state| &state.remote_states);
        self.learn_secrets_of(read_now.chain(read_before)).await;
        let sensitivity = Sensitivity::of(self, plan.as_ref());
        let all = || {
            messages
                .errors()
                .chain(messages.diagnostics.iter().filter(|it| !it.is_error()))
        };
        let whole: String = all().map(Diagnostic::with_severity).collect();
        let shown: String = all()
            .map(|diagnostic| sensitivity.publishable(diagnostic).with_severity())
            .collect();
        let mut error = self.failure(Code::PlanFailed, "plan", finished, &shown);
        if shown != whole {
            let name = format!(
                "diagnostics-{}.txt",
                digest::short(self.dir.as_os_str().as_encoded_bytes())
            );
            let kept = self
                .cx
                .private_files
                .put(&name, Body::Bytes(whole.as_bytes()))
                .await;
            error
                .fix
                .extend(kept.map(|place| format!(" What is not shown here is at {place}.")));
        }
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_is_one_argument() {
        let request = crate::request::RawRequest::parse(
            r#"{"command":"plan","targets":"a.b[\"x; rm y\"]","replace":["c.d"],"destroy":true}"#,
        )
        .unwrap();
        let expected = [
            "-input=false",
            "-json",
            "-lock=false",
            "-detailed-exitcode",
            "-out=/p",
            r#"-target=a.b["x; rm y"]"#,
            "-replace=c.d",
            "-destroy",
        ];
        assert_eq!(plan_args(&request.options, None, Path::new("/p")), expected);
    }
}
