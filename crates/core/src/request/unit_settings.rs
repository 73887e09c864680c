//! What one unit has of its own: its `[units."GLOB"]` tables, and its role.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    EngineKind, Hooks, RunOptions, entries,
    globs::{self, GlobTarget},
    lenient,
    options::{combined, merged},
};
use crate::base::error::{Code, Result};

/// Settings for the units whose names a glob matches.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UnitSettings {
    /// Variable files, relative to the unit. They come after the run's.
    #[serde(deserialize_with = "lenient::list")]
    pub var_files: Option<Vec<String>>,
    /// Variables.
    pub vars: Option<BTreeMap<String, Value>>,
    /// Backend settings, without credentials.
    pub backend_config: Option<BTreeMap<String, Value>>,
    /// Files of backend settings, relative to the unit. They come after the run's.
    #[serde(deserialize_with = "lenient::list")]
    pub backend_config_files: Option<Vec<String>>,
    /// A workspace name.
    pub workspace: Option<String>,
    /// Which program plans and applies.
    pub engine: Option<EngineKind>,
    /// Environment variables for Terraform.
    #[serde(deserialize_with = "lenient::texts")]
    pub env: Option<BTreeMap<String, String>>,
    /// Environment variables from `ssm:NAME` or `secretsmanager:ID[#KEY]`.
    pub secrets: Option<BTreeMap<String, String>>,
    /// Files to make from such secrets, by their paths from the unit.
    pub secret_files: Option<BTreeMap<String, String>>,
    /// Programs that run in the unit's folder. They come after the run's.
    pub hooks: Option<Hooks>,
    /// The names of units that must apply first.
    #[serde(deserialize_with = "lenient::list")]
    pub depends_on: Option<Vec<String>>,
    /// Further files, folders or globs whose change plans the unit.
    #[serde(deserialize_with = "lenient::list")]
    pub watch: Option<Vec<String>>,
    /// The only one of a fleet's regions that the root runs in, as for global resources.
    pub fleet_region: Option<String>,
}

/// Each glob with its settings, weakest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UnitTables(pub(crate) Vec<(String, UnitSettings)>);

impl UnitSettings {
    /// Lays `over` over these settings. Lists add up, and maps merge by key.
    fn under(self, over: &Self) -> Self {
        let over = over.clone();
        Self {
            var_files: merged(self.var_files, over.var_files),
            vars: merged(self.vars, over.vars),
            backend_config: merged(self.backend_config, over.backend_config),
            backend_config_files: merged(self.backend_config_files, over.backend_config_files),
            workspace: over.workspace.or(self.workspace),
            engine: over.engine.or(self.engine),
            env: merged(self.env, over.env),
            secrets: merged(self.secrets, over.secrets),
            secret_files: merged(self.secret_files, over.secret_files),
            hooks: combined(self.hooks, over.hooks, Hooks::followed_by),
            depends_on: merged(self.depends_on, over.depends_on),
            watch: merged(self.watch, over.watch),
            fleet_region: over.fleet_region.or(self.fleet_region),
        }
    }

    /// Whether the order of the two matters, other than for lists.
    fn contradicts(&self, other: &Self) -> bool {
        let values = |it: Self| {
            (
                it.vars,
                it.backend_config,
                it.workspace,
                it.engine,
                it.env,
                it.secrets,
                it.secret_files,
                it.fleet_region,
            )
        };
        values(self.clone().under(other)) != values(other.clone().under(self))
    }
}

impl UnitTables {
    /// Of two tables with one glob, the later one wins.
    pub(super) fn new<'a>(
        tables: impl Iterator<Item = (&'a String, &'a UnitSettings)>,
    ) -> Result<Self> {
        let checked = |(glob, settings): (&String, &UnitSettings)| {
            let place = format!("[units.{glob:?}] of tfrelay.toml");
            let RunOptions { workspace, .. } = RunOptions::default()
                .with(settings)
                .normalised()
                .map_err(|error| {
                    error
                        .code
                        .error(format!("in {place}: {}", error.cause), error.fix)
                })?;
            Ok((
                globs::normalised("tfrelay.toml", glob)?,
                UnitSettings {
                    workspace,
                    ..settings.clone()
                },
            ))
        };
        let mut tables = tables.map(checked).collect::<Result<Vec<_>>>()?;
        tables.sort_by_key(|(glob, _)| globs::specificity(glob));
        Ok(Self(tables))
    }

    /// Without what `request` sets, which wins.
    pub fn yielding_to(mut self, options: &RunOptions) -> Self {
        fn leave<T>(map: &mut Option<BTreeMap<String, T>>, given: &Option<BTreeMap<String, T>>) {
            map.iter_mut()
                .for_each(|map| entries(given).for_each(|(key, _)| drop(map.remove(key))));
        }
        for (_, settings) in &mut self.0 {
            leave(&mut settings.vars, &options.vars);
            leave(&mut settings.backend_config, &options.backend_config);
            leave(&mut settings.env, &options.env);
            leave(&mut settings.secrets, &options.secrets);
            leave(&mut settings.secret_files, &options.secret_files);
            settings.workspace.take_if(|_| options.workspace.is_some());
            settings.engine.take_if(|_| options.engine.is_some());
        }
        self
    }

    pub fn settings_mut(&mut self) -> impl Iterator<Item = &mut UnitSettings> {
        self.0.iter_mut().map(|(_, settings)| settings)
    }

    pub fn has_secret_files(&self) -> bool {
        self.0.iter().any(|(_, it)| it.secret_files.is_some())
    }

    pub fn globs(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(glob, _)| glob)
    }

    pub fn of(&self, unit: GlobTarget<'_>) -> Result<UnitSettings> {
        let is_match = |(glob, _): &&(String, _)| unit.is_selected_by(std::slice::from_ref(glob));
        let found: Vec<_> = self.0.iter().filter(is_match).collect();
        for (at, (glob, settings)) in found.iter().enumerate() {
            let is_rival = |other: &String| {
                other != glob && globs::specificity(other) == globs::specificity(glob)
            };
            if let Some((other, _)) = found[..at]
                .iter()
                .find(|(other, its)| is_rival(other) && its.contradicts(settings))
            {
                return Err(Code::InvalidStackFile.error(
                    format!("[units.{other:?}] and [units.{glob:?}] of tfrelay.toml give {unit} different values"),
                    "The longer glob wins, and these are equally long. Make one longer, or set the value in only one.",
                ));
            }
        }
        Ok(found
            .iter()
            .fold(UnitSettings::default(), |all, (_, settings)| {
                all.under(settings)
            }))
    }
}

impl RunOptions {
    /// With a unit's settings laid over them, as one table is over another.
    pub fn with(self, settings: &UnitSettings) -> Self {
        let own = settings.clone();
        Self {
            var_files: merged(self.var_files, own.var_files),
            vars: merged(self.vars, own.vars),
            backend_config: merged(self.backend_config, own.backend_config),
            backend_config_files: merged(self.backend_config_files, own.backend_config_files),
            workspace: own.workspace.or(self.workspace),
            engine: own.engine.or(self.engine),
            env: merged(self.env, own.env),
            secrets: merged(self.secrets, own.secrets),
            secret_files: merged(self.secret_files, own.secret_files),
            hooks: combined(self.hooks, own.hooks, Hooks::followed_by),
            ..self
        }
    }

    /// The role that the longest matching glob of `role_arns` gives.
    pub fn role_by_glob(&self, unit: GlobTarget<'_>) -> Result<Option<&String>> {
        let is_match = |(glob, _): &(&String, _)| unit.is_selected_by(std::slice::from_ref(glob));
        let mut found: Vec<_> = entries(&self.role_arns).filter(is_match).collect();
        found.sort_by_key(|(glob, _)| globs::specificity(glob));
        let Some((glob, role)) = found.pop() else {
            return Ok(None);
        };
        match found.iter().find(|(other, its)| {
            *its != role && globs::specificity(other) == globs::specificity(glob)
        }) {
            Some((other, _)) => Err(Code::InvalidRequest.error(
                format!("{other} and {glob} of role_arns give {unit} different roles"),
                "The longer glob wins, and these are equally long. Make one longer.",
            )),
            None => Ok(Some(role)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_longest_glob_gives_the_role_and_a_tie_is_refused() {
        let role = |name: &str| format!("arn:aws:iam::111122223333:role/{name}");
        let roles = json!({"./prod/**": role("prod"), "prod/dns": role("dns"), "*/dns/a": role("a"), "prod/*/a": role("b"), "*/db/*": role("x"), "*/*/db": role("y")});
        let options = json!({"command": "apply", "role_arn": role("other"), "role_arns": roles});
        let options = crate::request::RawRequest::parse(&options.to_string())
            .unwrap()
            .options;
        for (unit, name) in [
            ("prod/app", "prod"),
            ("prod/dns", "dns"),
            ("prod/dns/a", "b"),
        ] {
            assert_eq!(options.role_by_glob(unit.into()), Ok(Some(&role(name))));
        }
        assert_eq!(options.role_by_glob("stg/app".into()), Ok(None));
        let unmatched = crate::unit::UnitSpec::at("stg/app", None);
        assert_eq!(unmatched.role_in(&options), Ok(Some(role("other"))));
        assert!(
            options
                .role_by_glob("stg/db/db".into())
                .unwrap_err()
                .cause
                .contains("different roles")
        );
    }
}
