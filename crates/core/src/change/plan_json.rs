//! The shape of `show -json`, for both engines.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

// Values stay as text until they are needed: most belong to resources that do not change.
pub type Raw<'a> = Option<&'a RawValue>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Document<'a> {
    pub format_version: String,
    #[serde(borrow)]
    pub resource_changes: Vec<Resource<'a>>,
    pub resource_drift: Vec<Resource<'a>>,
    pub output_changes: BTreeMap<String, Change<'a>>,
    pub variables: BTreeMap<String, Variable<'a>>,
    pub prior_state: PriorState<'a>,
    pub configuration: Configuration,
    pub checks: Vec<Check>,
}

#[derive(Deserialize)]
pub struct Resource<'a> {
    pub address: String,
    pub mode: Option<String>,
    pub module_address: Option<String>,
    pub previous_address: Option<String>,
    #[serde(rename = "type")]
    pub kind: String,
    pub deposed: Option<String>,
    pub action_reason: Option<String>,
    #[serde(borrow)]
    pub change: Change<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Change<'a> {
    pub actions: Vec<String>,
    #[serde(borrow)]
    pub before: Raw<'a>,
    pub after: Raw<'a>,
    pub after_unknown: Raw<'a>,
    pub before_sensitive: Raw<'a>,
    pub after_sensitive: Raw<'a>,
    pub importing: Raw<'a>,
    pub replace_paths: Vec<Vec<Value>>,
}

#[derive(Deserialize)]
pub struct Variable<'a> {
    #[serde(borrow)]
    pub value: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PriorState<'a> {
    #[serde(borrow)]
    pub values: StateValues<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StateValues<'a> {
    #[serde(borrow)]
    pub root_module: StateModule<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StateModule<'a> {
    #[serde(borrow)]
    pub resources: Vec<StateResource<'a>>,
    pub child_modules: Vec<StateModule<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StateResource<'a> {
    pub address: String,
    #[serde(borrow)]
    pub values: Raw<'a>,
    pub sensitive_values: Raw<'a>,
    pub depends_on: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Configuration {
    pub root_module: ConfigModule,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ConfigModule {
    pub resources: Vec<ConfigResource>,
    pub module_calls: BTreeMap<String, ModuleCall>,
    pub variables: BTreeMap<String, Declared>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ConfigResource {
    pub address: String,
    pub provisioners: Vec<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ModuleCall {
    pub module: ConfigModule,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Declared {
    pub sensitive: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Check {
    pub address: CheckAddress,
    pub status: String,
    pub instances: Vec<Check>,
    pub problems: Vec<Problem>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CheckAddress {
    pub to_display: String,
}

#[derive(Deserialize)]
pub struct Problem {
    pub message: String,
}
