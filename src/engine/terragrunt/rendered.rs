//! What tfrelay asks Terragrunt about a unit's configuration.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde::Deserialize;
use serde_json::Value;
use tfrelay_core::base::{
    ids::UnitName,
    warning::{Warning, WarningCode},
};

use super::{Mocks, Wrapper, joined, mocks::Dependency};
use crate::{
    engine::{Context, missing_programs, state::Outputs},
    error::{Code, Error, Result},
    files,
    request::EngineKind,
    text,
};

/// Asking costs half a second a unit, which a tree that mentions none of these is spared.
#[derive(Clone, Copy, Default)]
pub struct UsedFeatures {
    pub mocks: bool,
    pub run_cmd: bool,
    pub prevent_destroy: bool,
    /// A `dependency` block in a file that may not be a unit's own.
    pub shared_dependencies: bool,
    /// Hooks, or a setting that may not work as it does by hand.
    pub for_reviewers: bool,
}

impl UsedFeatures {
    pub fn under(tree: &Path) -> Result<Self> {
        let mut found = Self::default();
        let (mut reads_configuration, mut has_dependency) = (false, false);
        for file in files::under(tree)?.iter().filter(|file| {
            files::name(file)
                .trim_end_matches(".json")
                .ends_with(".hcl")
        }) {
            let content = files::read_text(file)?;
            let has = |words: &[&str]| words.iter().any(|word| content.contains(word));
            found.mocks |= has(&["mock_outputs"]);
            found.run_cmd |= has(&["run_cmd"]);
            found.prevent_destroy |= has(&["prevent_destroy"]);
            reads_configuration |= has(&["read_terragrunt_config"]);
            has_dependency |= has(&["dependency \""]) && !file.ends_with(super::CONFIG);
            found.for_reviewers |= has(&[
                "_hook",
                "iam_role",
                "retryable_errors",
                "terraform_binary",
                "engine {",
                "\"engine\"",
            ]) || (has(&["extra_arguments"])
                && has(&["\"plan\"", "\"apply\"", "\"destroy\""]));
        }
        Ok(Self {
            shared_dependencies: reads_configuration && has_dependency,
            ..found
        })
    }
}

#[derive(Default)]
pub struct Rendered {
    pub mocks: Mocks,
    /// The names of those that are switched on.
    pub hooks: Vec<String>,
    pub prevents_destroy: bool,
    pub iam_role: Option<String>,
    /// Each after the hook that starts it.
    pub missing_programs: BTreeSet<(String, String)>,
    pub warnings: Vec<Warning>,
    /// Why a plan of this unit would not hold what the user means.
    pub refusal: Option<Error>,
}

#[derive(Deserialize)]
struct Configuration {
    dependency: Option<BTreeMap<String, Dependency>>,
    terraform: Option<TerraformBlock>,
    prevent_destroy: Option<bool>,
    iam_role: Option<String>,
    terraform_binary: Option<String>,
    engine: Option<Value>,
    #[serde(default)]
    errors: Value,
}

#[derive(Default, Deserialize)]
struct TerraformBlock {
    before_hook: Option<BTreeMap<String, Hook>>,
    after_hook: Option<BTreeMap<String, Hook>>,
    error_hook: Option<BTreeMap<String, Hook>>,
    extra_arguments: Option<BTreeMap<String, ExtraArguments>>,
}

#[derive(Deserialize)]
struct Hook {
    #[serde(rename = "if")]
    condition: Option<bool>,
    commands: Vec<String>,
    execute: Vec<String>,
    working_dir: Option<String>,
}

#[derive(Deserialize)]
struct ExtraArguments {
    commands: Vec<String>,
    arguments: Option<Vec<String>>,
    required_var_files: Option<Vec<String>>,
    optional_var_files: Option<Vec<String>>,
    env_vars: Option<BTreeMap<String, Value>>,
}

impl ExtraArguments {
    /// Those that change what a plan holds, each as `NAME=VALUE`.
    fn inputs(&self) -> BTreeSet<String> {
        const FLAGS: &[&str] = &["-var", "-target", "-exclude", "-replace", "-refresh"];
        let args = joined(self.arguments.as_deref().unwrap_or_default());
        let flags = args
            .into_iter()
            .filter(|arg| FLAGS.iter().any(|flag| arg.starts_with(flag)));
        let files = self
            .required_var_files
            .iter()
            .chain(&self.optional_var_files)
            .flatten();
        let variables = self
            .env_vars
            .iter()
            .flatten()
            .filter(|(name, _)| name.starts_with("TF_VAR_"));
        let variables = variables.map(|(name, value)| format!("env_vars={name}={value}"));
        flags
            .chain(files.map(|file| format!("-var-file={file}")))
            .chain(variables)
            .collect()
    }
}

impl Rendered {
    pub async fn of(
        cx: &Context,
        unit: &str,
        upstream: &BTreeMap<UnitName, Outputs>,
    ) -> Result<Self> {
        // To a file, since a `run_cmd` prints too.
        let file = tempfile::NamedTempFile::new_in(&cx.tmp)?;
        let args = [
            "render",
            "--json",
            "--write",
            "--out",
            &file.path().to_string_lossy(),
        ];
        let mut wrapper = Wrapper::start(cx, unit, &args, upstream, true).await?;
        while let Some(call) = wrapper.next(None).await? {
            call.succeed().await;
        }
        let configuration: Configuration = serde_json::from_slice(&fs_err::read(file.path())?)
            .map_err(|_| Error::internal("terragrunt render wrote no configuration"))?;
        configuration.check_engine(cx.options.engine())?;
        let Configuration {
            dependency,
            terraform,
            prevent_destroy,
            iam_role,
            errors,
            ..
        } = configuration;
        let iam_role = iam_role.filter(|arn| !arn.is_empty());
        let is_shared = |arn: &&String| cx.is_deployed && cx.plan_roles.in_place_of(arn).is_none();
        let shared_role = iam_role.as_ref().filter(is_shared).map(|_| {
            WarningCode::SharedRole.says(
                "The iam_role names one role for plan and apply. Either unapproved code can use a role that writes, or the apply will fail. Map it in the runner's plan_roles.",
            )
        });
        let TerraformBlock {
            before_hook,
            after_hook,
            error_hook,
            extra_arguments,
        } = terraform.unwrap_or_default();
        let hooks = [before_hook, after_hook, error_hook]
            .into_iter()
            .flatten()
            .flatten();
        let hooks: Vec<_> = hooks
            .filter(|(_, hook)| hook.condition != Some(false))
            .collect();

        let apply = if cx.options.destroys() {
            "destroy"
        } else {
            "apply"
        };
        let missing = |(name, hook): &(String, Hook)| {
            let program = hook
                .execute
                .first()
                .filter(|_| hook.commands.iter().any(|command| command == apply))?;
            // The engine is on a hook's PATH, wherever it came from.
            let dir = cx
                .tree
                .join(unit)
                .join(hook.working_dir.as_deref().unwrap_or_default());
            let program = missing_programs::missing(program, &dir, &cx.env)
                .filter(|name| name != cx.options.engine().program())?;
            Some((format!("The hook {name}"), program))
        };
        let inputs_of = |command: &str| -> BTreeSet<_> {
            let all = extra_arguments.iter().flat_map(BTreeMap::values);
            all.filter(|extra| extra.commands.iter().any(|listed| listed == command))
                .flat_map(ExtraArguments::inputs)
                .collect()
        };
        let unplanned = &inputs_of(apply) - &inputs_of("plan");
        // A variable's value may be a secret.
        let names = unplanned
            .iter()
            .map(|input| input.splitn(3, '=').take(2).collect::<Vec<_>>().join("="));
        let refusal = (!unplanned.is_empty()).then(|| {
            Code::TerragruntFailed.error(
                format!(
                    "extra_arguments gives {} to {apply} alone, and a saved plan takes no more",
                    text::list(names, 10)
                ),
                "Add plan to its commands.",
            )
        });
        let retries = errors["retry"]
            .as_array()
            .is_some_and(|blocks| !blocks.is_empty());
        let retries = retries.then(|| {
            "errors.retry holds for init and plan only, since a saved plan is applied once."
                .to_owned()
        });
        let ignored = retries.map(|message| WarningCode::IgnoredSetting.says(message));
        Ok(Self {
            mocks: Mocks::of(
                &cx.tree,
                unit,
                dependency.into_iter().flat_map(BTreeMap::into_values),
            ),
            missing_programs: hooks.iter().filter_map(missing).collect(),
            warnings: ignored.into_iter().chain(shared_role).collect(),
            iam_role,
            hooks: hooks.into_iter().map(|(name, _)| name).collect(),
            prevents_destroy: prevent_destroy == Some(true),
            refusal,
        })
    }
}

impl Configuration {
    fn check_engine(&self, engine: EngineKind) -> Result<()> {
        let binary = self
            .terraform_binary
            .as_deref()
            .filter(|path| !path.is_empty() && !Path::new(path).ends_with(engine.program()));
        let setting = binary.map(|path| format!("terraform_binary = {path:?}"));
        match setting.or(self.engine.as_ref().map(|_| "an engine block".into())) {
            Some(setting) => Err(Code::TerragruntFailed.error(
                format!("the unit has {setting}, and tfrelay runs {}", engine.program()),
                r#"Choose the program with the request's "engine", terraform or tofu, and remove any other."#,
            )),
            None => Ok(()),
        }
    }
}
