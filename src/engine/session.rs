//! A unit made ready for one command, with Terragrunt around it if it is Terragrunt's.

use std::collections::BTreeMap;

use tfrelay_core::{
    base::{ids::UnitName, json::parse_bounded},
    unit::{PlannedUnit, Tool},
};

use super::{
    Context, Root,
    backend::Backend,
    init::Setup,
    state::Outputs,
    terragrunt::{EngineCall, Wrapper, joined},
    variables::Variables,
};
use crate::{
    error::{Code, Error, Result},
    request::RunOptions,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionKind {
    Plan,
    /// A plan on stand-ins, which is never applied.
    Provisional,
    Validate,
    /// Of a plan in a bundle.
    Apply,
    /// Reading or mending the state of a bundle's unit.
    Inspect,
    /// Reading the state of a source's unit.
    ReadOutputs,
    /// Finding where a unit's state is, even if Terraform cannot read that. No command can run in it.
    FindBackend,
}

pub struct Target<'a> {
    /// The unit's path from the top of the source.
    pub folder: &'a str,
    pub tool: Tool,
    /// The engine's exact version, once a plan has fixed it.
    pub version: Option<&'a str>,
    /// The outputs of the units that it depends on, by their folders.
    pub upstream: &'a BTreeMap<UnitName, Outputs>,
}

pub struct Session<'a> {
    pub root: Root<'a>,
    waiting: Option<(Wrapper<'a>, EngineCall)>,
    is_failure_ignored: bool,
}

#[derive(PartialEq, Eq)]
pub enum Closed {
    AsItEnded,
    /// By Terragrunt's `errors` block.
    FailureIgnored,
}

impl SessionKind {
    /// How the unit is set up, and whether it will need a process of each provider.
    fn needs(self) -> (Setup, bool) {
        match self {
            Self::Plan | Self::Provisional => (Setup::Source, true),
            Self::Validate => (Setup::WithoutBackend, true),
            Self::Apply => (Setup::Bundle, true),
            Self::Inspect => (Setup::Bundle, false),
            Self::ReadOutputs | Self::FindBackend => (Setup::Source, false),
        }
    }

    async fn prepare(self, root: &mut Root<'_>, setup: Setup, init_args: &[String]) -> Result<()> {
        let record = root.dir.join(Backend::RECORD);
        let is_found = || self == Self::FindBackend && record.exists();
        if is_found() {
            return Ok(());
        }
        match root.prepare(setup, init_args, self.needs().1).await {
            // Init records the backend before it reads the state.
            Err(error) if error.code == Code::DamagedState && is_found() => Ok(()),
            prepared => prepared,
        }
    }

    /// What Terragrunt is told, so that it picks the right hooks and arguments.
    fn terragrunt_args(self, destroys: bool) -> &'static [&'static str] {
        match (self, destroys) {
            (Self::Plan | Self::Provisional, false) => &["plan"],
            (Self::Plan | Self::Provisional, true) => &["plan", "-destroy"],
            (Self::Apply, false) => &["apply"],
            (Self::Apply, true) => &["apply", "-destroy"],
            (Self::Validate, _) => &["validate"],
            (Self::Inspect | Self::ReadOutputs | Self::FindBackend, _) => &["state", "pull"],
        }
    }
}

impl<'a> Session<'a> {
    /// With the engine's version that the unit was planned with.
    pub async fn of_unit(
        cx: &'a Context,
        unit: &PlannedUnit,
        upstream: &BTreeMap<UnitName, Outputs>,
        kind: SessionKind,
    ) -> Result<Self> {
        Self::open(
            cx,
            &Target {
                folder: unit.spec.folder(),
                tool: unit.spec.tool,
                version: unit.engine_version.as_deref(),
                upstream,
            },
            kind,
        )
        .await
    }

    pub async fn open(cx: &'a Context, target: &Target<'_>, kind: SessionKind) -> Result<Self> {
        cx.open_tree()?;
        let (setup, _) = kind.needs();
        if target.tool == Tool::Engine {
            let mut root = Root::at(
                cx,
                &cx.tree.join(target.folder),
                cx.env.clone(),
                target.version,
            )
            .await?;
            root.variables = Some(Variables::gather(&root, Vec::new())?);
            kind.prepare(&mut root, setup, &[]).await?;
            return Ok(Self {
                root,
                waiting: None,
                is_failure_ignored: false,
            });
        }

        let handed_on = target.upstream.values().flat_map(Outputs::values);
        for output in handed_on.filter(|output| output.sensitive) {
            cx.log
                .secrets()
                .learn_upstream(&parse_bounded(&output.value));
        }
        let args = [&["run", "--"], kind.terragrunt_args(cx.options.destroys())].concat();
        let may_use_mocks = !matches!(kind, SessionKind::Plan | SessionKind::Apply);
        let mut wrapper =
            Wrapper::start(cx, target.folder, &args, target.upstream, may_use_mocks).await?;
        let (mut prepared, mut init_failure): (Option<Root<'a>>, _) = (None, None);
        loop {
            let call = match wrapper
                .next(prepared.as_ref().and_then(Root::attachments))
                .await
            {
                Ok(Some(call)) => call,
                Ok(None) => return Err(init_failure.unwrap_or_else(|| skipped(target.folder))),
                Err(error) => return Err(init_failure.unwrap_or(error)),
            };
            let is_init = call.command == "init";
            let mut root = Root::at(cx, &call.dir, call.env.clone(), target.version).await?;
            root.wrapped = true;
            let (variable_args, args): (_, Vec<_>) = joined(&call.args)
                .into_iter()
                .partition(|arg| arg.starts_with("-var"));
            if !is_init {
                refuse_other_mode(&args, &cx.options)?;
                root.extra_args = args.iter().filter(|arg| !is_ours(arg)).cloned().collect();
            }
            root.variables = Some(Variables::gather(&root, variable_args)?);
            let made_ready = match prepared.take() {
                // Providers see the environment, so they are kept only if Terragrunt left it alone.
                Some(earlier) if earlier.env == root.env => {
                    root = Root {
                        extra_args: root.extra_args,
                        variables: root.variables,
                        ..earlier
                    };
                    Ok(())
                }
                Some(earlier) => {
                    root.new_workspace = earlier.new_workspace;
                    kind.prepare(&mut root, Setup::Bundle, &[]).await
                }
                None => {
                    kind.prepare(&mut root, setup, if is_init { &args } else { &[] })
                        .await
                }
            };
            match made_ready {
                Ok(()) if !is_init => {
                    return Ok(Self {
                        root,
                        waiting: Some((wrapper, call)),
                        is_failure_ignored: false,
                    });
                }
                Ok(()) => {
                    (prepared, init_failure) = (Some(root), None);
                    call.succeed().await;
                }
                // Terragrunt may run a hook for it, or try again.
                Err(error) if is_init && error.code == Code::InitFailed => {
                    init_failure = Some(error);
                    call.fail(root.printed_errors.into_inner()).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Tells Terragrunt that the command has failed, and says whether that asks for it again.
    pub async fn should_retry(&mut self) -> bool {
        let Some((mut wrapper, call)) = self.waiting.take() else {
            return false;
        };
        let errors = std::mem::take(self.root.printed_errors.get_mut());
        call.fail(errors).await;
        match wrapper.next(self.root.attachments()).await {
            Ok(Some(again)) => self.waiting = Some((wrapper, again)),
            ended => self.is_failure_ignored = ended.is_ok(),
        }
        self.waiting.is_some()
    }

    /// Lets Terragrunt run its hooks for the command's success or failure.
    pub async fn close(mut self, success: bool) -> Result<Closed> {
        while !success && self.should_retry().await {}
        if let Some((mut wrapper, call)) = self.waiting.take() {
            call.succeed().await;
            while let Some(again) = wrapper.next(self.root.attachments()).await? {
                again.fail(String::new()).await;
            }
        }
        Ok(if self.is_failure_ignored {
            Closed::FailureIgnored
        } else {
            Closed::AsItEnded
        })
    }
}

fn skipped(unit: &str) -> Error {
    Code::TerragruntFailed.error(
        format!("Terragrunt skipped {unit}"),
        "Exclude it for all actions, or leave it out of dir.",
    )
}

/// The report and the guards go by the request, so the kind of plan must come from there.
fn refuse_other_mode(args: &[String], options: &RunOptions) -> Result<()> {
    let modes = [
        ("-destroy", options.destroys()),
        ("-refresh-only", options.only_refreshes()),
    ];
    match modes
        .iter()
        .find(|(flag, is_asked)| !is_asked && args.iter().any(|arg| arg == flag))
    {
        Some((flag, _)) => Err(Code::TerragruntFailed.error(
            format!("extra_arguments has {flag}"),
            "Remove it, and give destroy or refresh_only in the request.",
        )),
        None => Ok(()),
    }
}

/// Flags that tfrelay sets for itself.
fn is_ours(arg: &str) -> bool {
    ["-no-color", "-destroy", "-json", "-auto-approve"].contains(&arg)
        || ["-input=", "-lock="]
            .iter()
            .any(|flag| arg.starts_with(flag))
}
