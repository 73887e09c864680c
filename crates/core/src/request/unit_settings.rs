//! What one unit has of its own: its `[units."GLOB"]` tables, and its role.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{EngineKind, Request, entries, globs, lenient};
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
    /// The names of units that must apply first.
    #[serde(deserialize_with = "lenient::list")]
    pub depends_on: Option<Vec<String>>,
    /// Further files, folders or globs whose change plans the unit.
    #[serde(deserialize_with = "lenient::list")]
    pub watch: Option<Vec<String>>,
}

/// Each glob with its settings, weakest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UnitTables(pub(crate) Vec<(String, UnitSettings)>);

/// Lays `$over` over `$base`. Lists add up, and maps merge by key.
macro_rules! overlay {
    ($base:ident, $over:ident, $($list:ident)*) => {
        overlay!(@extend $base, $over, vars backend_config env secrets var_files backend_config_files $($list)*);
        $base.workspace = $over.workspace.clone().or($base.workspace.take());
        $base.engine = $over.engine.or($base.engine);
    };
    (@extend $base:ident, $over:ident, $($field:ident)*) => {
        $(if let Some(more) = $over.$field.clone() {
            $base.$field.get_or_insert_default().extend(more);
        })*
    };
}

impl UnitSettings {
    fn under(mut self, over: &Self) -> Self {
        overlay!(self, over, depends_on watch);
        self
    }

    /// Whether the order of the two matters, other than for lists.
    fn contradicts(&self, other: &Self) -> bool {
        let values = |it: Self| (it.vars, it.backend_config, it.workspace, it.engine, it.env, it.secrets);
        values(self.clone().under(other)) != values(other.clone().under(self))
    }
}

impl UnitTables {
    /// Of two tables with one glob, the later one wins.
    pub(super) fn new<'a>(tables: impl Iterator<Item = (&'a String, &'a UnitSettings)>) -> Result<Self> {
        let checked = |(glob, settings): (&String, &UnitSettings)| {
            let place = format!("[units.{glob:?}] of tfrelay.toml");
            let Request { workspace, .. } = Request::default()
                .with(settings)
                .normalised()
                .map_err(|error| error.code.error(format!("in {place}: {}", error.cause), error.fix))?;
            Ok((globs::normalised("tfrelay.toml", glob)?, UnitSettings { workspace, ..settings.clone() }))
        };
        let mut tables = tables.map(checked).collect::<Result<Vec<_>>>()?;
        tables.sort_by_key(|(glob, _)| globs::specificity(glob));
        Ok(Self(tables))
    }

    /// Without what `request` sets, which wins.
    pub fn yielding_to(mut self, request: &Request) -> Self {
        fn leave<T>(map: &mut Option<BTreeMap<String, T>>, given: &Option<BTreeMap<String, T>>) {
            map.iter_mut().for_each(|map| entries(given).for_each(|(key, _)| drop(map.remove(key))));
        }
        for (_, settings) in &mut self.0 {
            leave(&mut settings.vars, &request.vars);
            leave(&mut settings.backend_config, &request.backend_config);
            leave(&mut settings.env, &request.env);
            leave(&mut settings.secrets, &request.secrets);
            settings.workspace.take_if(|_| request.workspace.is_some());
            settings.engine.take_if(|_| request.engine.is_some());
        }
        self
    }

    pub fn globs(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(glob, _)| glob)
    }

    pub fn of(&self, unit: &str) -> Result<UnitSettings> {
        let is_match = |(glob, _): &&(String, _)| globs::selects(std::slice::from_ref(glob), unit);
        let found: Vec<_> = self.0.iter().filter(is_match).collect();
        for (at, (glob, settings)) in found.iter().enumerate() {
            let is_rival = |other: &String| other != glob && globs::specificity(other) == globs::specificity(glob);
            if let Some((other, _)) =
                found[..at].iter().find(|(other, its)| is_rival(other) && its.contradicts(settings))
            {
                return Err(Code::InvalidStackFile.error(
                    format!("[units.{other:?}] and [units.{glob:?}] of tfrelay.toml give {unit} different values"),
                    "The longer glob wins, and these are equally long. Make one longer, or set the value in only one.",
                ));
            }
        }
        Ok(found.iter().fold(UnitSettings::default(), |all, (_, settings)| all.under(settings)))
    }
}

impl Request {
    pub fn with(mut self, settings: &UnitSettings) -> Self {
        overlay!(self, settings,);
        self
    }

    /// The role that the longest matching glob of `role_arns` gives, or else `role_arn`.
    pub fn role_of(&self, unit: &str) -> Result<Option<&String>> {
        let is_match = |(glob, _): &(&String, _)| globs::selects(std::slice::from_ref(glob), unit);
        let mut found: Vec<_> = entries(&self.role_arns).filter(is_match).collect();
        found.sort_by_key(|(glob, _)| globs::specificity(glob));
        let Some((glob, role)) = found.pop() else { return Ok(self.role_arn.as_ref()) };
        match found.iter().find(|(other, its)| *its != role && globs::specificity(other) == globs::specificity(glob)) {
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

    use super::*;

    #[test]
    fn the_longest_glob_gives_the_role_and_a_tie_is_refused() {
        let role = |name: &str| format!("arn:aws:iam::111122223333:role/{name}");
        let roles = json!({"./prod/**": role("prod"), "prod/dns": role("dns"), "*/dns/a": role("a"), "prod/*/a": role("b"), "*/db/*": role("x"), "*/*/db": role("y")});
        let request = json!({"command": "apply", "role_arn": role("other"), "role_arns": roles});
        let request = Request::parse(&request.to_string()).unwrap();
        for (unit, name) in [("prod/app", "prod"), ("prod/dns", "dns"), ("prod/dns/a", "b"), ("stg/app", "other")] {
            assert_eq!(request.role_of(unit), Ok(Some(&role(name))));
        }
        assert!(request.role_of("stg/db/db").unwrap_err().cause.contains("different roles"));
    }
}
