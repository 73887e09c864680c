//! The request that a command's flags spell.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tfrelay_config::syntax::Body;

use super::{
    args::{
        Action, ControlArgs, FleetArgs, GuardArgs, InputArgs, PlanArgs, PlanKindArgs, ReleaseArgs,
        RoleArgs, SourceArgs,
    },
    locate,
};
use crate::{
    commands::new_preview_id,
    error::{Code, Result},
    files,
    forge::ci::CiJob,
    request::{LogLevel, RawRequest, ReleaseOptions},
    settings::variable,
};

/// The request, and the folder that is its source.
pub fn request_of(
    action: &Action,
    settings: Option<&str>,
) -> Result<(RawRequest, Option<PathBuf>)> {
    let (mut fields, mut folder) = (action.fields()?, None);
    fields.insert("settings".into(), json!(settings));
    let uses_last_applied = |args: &SourceArgs| {
        let may_have_stack = args.stack.is_some() || settings.is_some();
        matches!(action, Action::Drift { .. })
            && may_have_stack
            && args.dir().is_none()
            && args.source.is_none()
    };
    let of_pull_request = || {
        if matches!(action, Action::Preview { .. }) {
            CiJob::find()?.commit
        } else {
            None
        }
    };
    if let Some(args) = action.source().filter(|args| !uses_last_applied(args)) {
        let located = locate::locate(args)?;
        fields.extend([
            ("dir".to_owned(), json!(located.dir)),
            (
                "source".to_owned(),
                json!(args.source.as_ref().filter(|_| located.folder.is_none())),
            ),
        ]);
        folder = located.folder;
        if !matches!(action, Action::Validate { .. } | Action::Units { .. }) {
            fields.entry("commit").or_insert_with(|| {
                json!(of_pull_request().or_else(|| super::git::commit(folder.as_ref()?)))
            });
        }
    }
    Ok((
        RawRequest::parse(&Value::Object(fields).to_string())?,
        folder,
    ))
}

impl Action {
    fn source(&self) -> Option<&SourceArgs> {
        match self {
            Self::Plan(PlanArgs { source, .. })
            | Self::Preview {
                plan: PlanArgs { source, .. },
                ..
            }
            | Self::Drift { source, .. }
            | Self::Validate { source }
            | Self::Units { source, .. } => Some(source),
            _ => None,
        }
    }

    /// The request's fields, but for where the source is. Flags that were not given are left out.
    fn fields(&self) -> Result<Map<String, Value>> {
        let parts = match self {
            Self::Plan(plan) => plan.fields(json!({"command": "plan"}))?,
            Self::Preview { plan, run_id } => plan.fields(
                json!({"command": "preview", "run_id": run_id.clone().unwrap_or_else(|| new_preview_id().to_string())}),
            )?,
            Self::Comment { run, run_id, pull_request, commit, stack } => {
                let of_ci = CiJob::find().map(|job| json!({"pull_request": job.pull_request, "commit": job.commit}));
                let number = pull_request.as_ref().map(|number| number.trim_start_matches(['#', '!']));
                let given = json!({"command": "comment", "run_id": run.as_ref().or(run_id.as_ref()), "pull_request": number, "commit": commit, "stack": stack});
                vec![of_ci.unwrap_or_default(), given]
            }
            Self::Apply {
                run,
                digest,
                has_changes,
                risky,
                pipeline,
                roles,
                runner,
                allow_other_account,
                allow_other_region,
                output_variable,
                conditions,
                guards,
                controls,
            } => {
                vec![
                    json!({"command": "apply", "run_id": run.id(), "digest": digest, "has_changes": has_changes, "risky": risky, "runner": runner}),
                    roles.fields()?,
                    json!({"pipeline": pipeline, "output_variables": output_variable, "allow_other_account": allow_other_account.then_some(true),
                        "allow_other_region": allow_other_region.then_some(true)}),
                    json!({"approvers": conditions.approvers, "deploy_hours": conditions.deploy_hours, "time_zone": conditions.time_zone}),
                    guards.fields(),
                    controls.fields(),
                ]
            }
            Self::Drift { source, inputs, ignore, scheduled_time, controls } => {
                vec![
                    json!({"command": "drift", "ignore": ignore, "scheduled_time": scheduled_time}),
                    source.fields()?,
                    inputs.fields(source)?,
                    controls.fields(),
                ]
            }
            Self::Validate { source } => vec![json!({"command": "validate"}), source.fields()?],
            Self::Units { source, inputs, .. } => {
                vec![json!({"command": "plan"}), source.fields()?, inputs.fields(source)?]
            }
            Self::Status { run, stack } => vec![json!({"command": "status", "run_id": run.id(), "stack": stack})],
            Self::Logs { run, .. } => vec![json!({"command": "logs", "run_id": run.id()})],
            Self::Cancel { run, stack } => vec![json!({"command": "cancel", "run_id": run.id(), "stack": stack})],
            Self::Versions { stack, units, roles } => vec![json!({"command": "versions", "stack": stack, "units": units}), roles.fields()?],
            Self::Retire { stack } => vec![json!({"command": "retire", "stack": stack})],
            Self::Outputs { stack } => vec![json!({"command": "outputs", "stack": stack})],
            Self::History { stack, since } => vec![json!({"command": "history", "stack": stack, "since": since})],
            Self::Warm { pipeline } => vec![json!({"command": "warm", "pipeline": pipeline})],
            Self::Show { run, .. } => vec![json!({"command": "status", "run_id": run.id()})],
            Self::Unlock { lock_id, run_id, stack, roles } => {
                vec![
                    json!({"command": "unlock", "lock_id": lock_id, "run_id": run_id, "stack": stack}),
                    roles.fields()?,
                ]
            }
            Self::Doctor { engine, role_arn, fleet, secret, wait_seconds } => vec![
                json!({"command": "doctor", "engine": engine, "role_arn": role_arn, "fleet": fleet.value()?, "secrets": pairs("secret", secret)?, "wait_seconds": wait_seconds}),
            ],
            Self::Publish(publish) => vec![json!({"command": "validate", "engine": publish.engine})],
            Self::Resume { run_id } => vec![json!({"command": "apply", "run_id": run_id})],
            Self::Init | Self::ResumePlan { .. } | Self::Browse(_) | Self::Release(_) | Self::Approve(_) | Self::Reject(_) | Self::Schema { .. } | Self::Completions { .. } | Self::Render { .. } => Vec::new(),
        };
        Ok(given_fields(&parts))
    }
}

fn given_fields(parts: &[Value]) -> Map<String, Value> {
    let is_given = |value: &Value| ![Value::Null, json!([]), json!({})].contains(value);
    parts
        .iter()
        .filter_map(Value::as_object)
        .flatten()
        .filter(|(_, value)| is_given(value))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

impl ReleaseArgs {
    pub fn options(&self) -> Result<ReleaseOptions> {
        let own = json!({"commit": self.commit.as_deref().map(str::trim), "only": self.only, "targets": self.target});
        let fields = given_fields(&[own, self.kind.fields()?]);
        serde_json::from_value(fields.into()).map_err(|error| {
            Code::InvalidRequest.error(format!("an option is not valid: {error}"), "Correct it.")
        })
    }
}

impl PlanArgs {
    fn fields(&self, command: Value) -> Result<Vec<Value>> {
        let Self {
            source,
            inputs,
            kind,
            refresh,
            deferred,
            apply_role_arn,
            apply_role_arns,
            selection,
            guards,
            controls,
        } = self;
        Ok(vec![
            command,
            kind.fields()?,
            json!({"on_unit_error": selection.on_unit_error, "deferred": deferred, "refresh": refresh}),
            json!({"only": selection.only, "destroy_removed": selection.destroy_removed, "dismiss_removed": selection.dismiss_removed}),
            json!({"apply_role_arn": apply_role_arn, "apply_role_arns": pairs("apply-role-arns", apply_role_arns)?}),
            source.fields()?,
            inputs.fields(source)?,
            guards.fields(),
            controls.fields(),
        ])
    }
}

impl PlanKindArgs {
    fn fields(&self) -> Result<Value> {
        let by_unit = |flag, given: &[String]| match given {
            [only] if !only.contains('=') => Ok(json!(only)),
            _ => pairs(flag, given).map(Value::Object),
        };
        Ok(json!({
            "replace": self.replace,
            "destroy": self.destroy.then_some(true),
            "refresh_only": self.refresh_only.then_some(true),
            "restore_state": by_unit("restore-state", &self.restore_state)?,
            "force_unlock": by_unit("force-unlock", &self.force_unlock)?,
        }))
    }
}

impl SourceArgs {
    fn fields(&self) -> Result<Value> {
        Ok(
            json!({"stack": self.stack, "units": self.units, "engine": self.engine, "lockfile": self.lockfile, "git_url": self.git_url,
                "env": pairs("env", &self.env)?, "secrets": pairs("secret", &self.secret)?}),
        )
    }
}

impl InputArgs {
    fn fields(&self, source: &SourceArgs) -> Result<Value> {
        Ok(
            json!({"vars": pairs("var", &self.var)?, "var_files": self.var_file, "backend_config": backend_config(&self.backend_config, source)?,
            "backend_config_files": self.backend_config_file, "commit": self.commit, "workspace": self.workspace, "targets": self.target,
            "secret_files": pairs("secret-file", &self.secret_file)?, "hooks": hooks(&self.hook)?,
            "role_arn": self.roles.role_arn, "role_arns": pairs("role-arns", &self.roles.role_arns)?, "fleet": self.roles.fleet.value()?}),
        )
    }
}

impl RoleArgs {
    fn fields(&self) -> Result<Value> {
        Ok(
            json!({"role_arn": self.role_arn, "role_arns": pairs("role-arns", &self.role_arns)?, "fleet": self.fleet.value()?}),
        )
    }
}

impl FleetArgs {
    fn value(&self) -> Result<Map<String, Value>> {
        let invalid = |given: &str| {
            Code::InvalidRequest.error(
                format!("--fleet {given:?} is neither KEY=VALUE nor a JSON object"),
                "Write --fleet KEY=VALUE, once for each key, with commas between a list's items.",
            )
        };
        let mut fleet = Map::new();
        for given in &self.fleet {
            if given.trim_start().starts_with('{') {
                fleet.extend(serde_json::from_str::<Map<_, _>>(given).map_err(|_| invalid(given))?);
                continue;
            }
            let (key, value) = given.split_once('=').ok_or_else(|| invalid(given))?;
            let key = key.trim().replace('-', "_");
            if ["role_name", "max_failures", "pause"].contains(&key.as_str()) {
                fleet.insert(key, value.into());
            } else if let Value::Array(items) = fleet.entry(key).or_insert(json!([])) {
                items.extend(value.split(',').map(Value::from));
            } else {
                return Err(invalid(given));
            }
        }
        Ok(fleet)
    }
}

impl GuardArgs {
    fn fields(&self) -> Value {
        json!({"protect": self.protect, "max_destroy": self.max_destroy, "preflight": self.preflight})
    }
}

impl ControlArgs {
    fn fields(&self) -> Value {
        // Terraform takes any other value of TF_LOG for the most detailed level.
        let is_level = |level: &&str| {
            level.trim().parse::<LogLevel>().is_ok() || variable("TF_LOG").as_deref() != Some(level)
        };
        let level = self
            .log_level
            .as_deref()
            .filter(|level| !level.is_empty())
            .map(|it| Some(it).filter(is_level).unwrap_or("trace"));
        json!({"parallelism": self.parallelism, "lock_timeout": self.lock_timeout, "log_level": level})
    }
}

fn pairs(flag: &str, given: &[String]) -> Result<Map<String, Value>> {
    let pair = |text: &String| {
        text.split_once('=')
            .map(|(name, value)| (name.to_owned(), value.into()))
    };
    given
        .iter()
        .map(pair)
        .collect::<Option<_>>()
        .ok_or_else(|| {
            Code::InvalidRequest.error(
                format!("a value of --{flag} has no ="),
                format!("Write --{flag} NAME=VALUE, once for each name."),
            )
        })
}

/// Each is a stage with a program, a stage with a JSON list, or the whole field.
fn hooks(given: &[String]) -> Result<Map<String, Value>> {
    let mut hooks = Map::new();
    for item in given {
        let invalid = || {
            Code::InvalidRequest.error(
                format!("--hook {item:?} is neither STAGE=ARGV nor a JSON object"),
                r#"Write --hook 'before_init=["make", "zip"]', once for each command."#,
            )
        };
        if item.trim_start().starts_with('{') {
            hooks.extend(serde_json::from_str::<Map<_, _>>(item).map_err(|_| invalid())?);
            continue;
        }
        let (stage, command) = item.split_once('=').ok_or_else(invalid)?;
        let argv = match command.trim_start().starts_with('[') {
            true => serde_json::from_str(command).map_err(|_| invalid())?,
            false => json!([command]),
        };
        let commands = hooks
            .entry(stage.trim().replace('-', "_"))
            .or_insert(json!([]));
        commands.as_array_mut().ok_or_else(invalid)?.push(argv);
    }
    Ok(hooks)
}

/// As in Terraform, each is a setting or a file of them, and the later one wins.
fn backend_config(given: &[String], source: &SourceArgs) -> Result<Map<String, Value>> {
    let top = source
        .source
        .as_deref()
        .filter(|place| !place.starts_with("s3://"))
        .unwrap_or_default();
    let dir = Path::new(top).join(source.dir().cloned().unwrap_or_default());
    let mut settings = Map::new();
    for item in given {
        if let Some((name, value)) = item.split_once('=') {
            settings.insert(name.to_owned(), value.into());
            continue;
        }
        let file = dir.join(item);
        let invalid = |why: &str| {
            Code::InvalidRequest.error(
                format!(
                    "--backend-config names the file {}, which {why}",
                    file.display()
                ),
                "Give NAME=VALUE, or a file of `name = value` lines, relative to DIR.",
            )
        };
        let content = files::read_text(&file).map_err(|_| invalid("cannot be read"))?;
        let body = Body::parse_values(&file, &content).ok_or_else(|| invalid("does not parse"))?;
        for setting in body.attributes {
            settings.insert(
                setting.name.clone(),
                setting
                    .expr
                    .value()
                    .ok_or_else(|| invalid("has a value that is no constant"))?,
            );
        }
    }
    Ok(settings)
}
