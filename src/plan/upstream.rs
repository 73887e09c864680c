//! The outputs that a unit is given of the units it depends on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::to_raw_value};
use tfrelay_core::{
    base::{ids::UnitName, json::parse_bounded},
    plan::{OutputForecast, UnitTask},
    run::manifest::Manifest,
    stored,
    unit::{UnitSpec, outputs},
};

use crate::{
    change::{Plan, value::Val},
    checkout::Checkout,
    discover,
    engine::{
        provisional::STAND_IN,
        session::{Session, SessionKind, Target},
        state::{Output, Outputs, Revision, State},
        terragrunt::Mocks,
    },
    error::{Code, Error, Result},
    files,
    redact::{Masked, Secrets},
};

/// These are the outputs that the run's plans were made on. The bundle has them for each unit and each dependency.
pub const PLANNED_FILE: &str = "offer.json";
/// These are the outputs of a dependency that is not planned. They lie apart, since it may yet turn out to need a plan.
pub const STATE_FILE: &str = "state-outputs.json";

/// The outputs that a unit hands to those that depend on it. Bundles and journals store this as it is.
#[derive(Default, Serialize, Deserialize)]
pub struct UpstreamOutputs {
    pub outputs: Outputs,
    /// These outputs are not known at all.
    pub unknown: Vec<String>,
    /// These are the secrets in them, whether or not an output is marked as sensitive.
    #[serde(default)]
    masked: Masked,
    /// To ask for a unit's outputs, Terragrunt may read its configuration, and so needs these outputs of other folders.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    indirect: BTreeMap<UnitName, Outputs>,
    /// A destroy has emptied the state, which would otherwise have these outputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    destroyed: Vec<String>,
    /// The unit is outside the run, and its state cannot be read. That matters only to those that use its outputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_applied: Option<Error>,
}

impl UpstreamOutputs {
    pub fn current(outputs: Outputs) -> Self {
        Self {
            outputs,
            ..Self::default()
        }
    }

    /// Returns the outputs of `state`, with the forecast that they stay as they are.
    pub fn unchanged(state: State) -> (Self, OutputForecast) {
        let digests = outputs::digests(&state.outputs, &state.revision);
        (
            Self::current(state.outputs),
            OutputForecast {
                digests,
                ..OutputForecast::default()
            },
        )
    }

    /// Returns the outputs as `plan` will leave them.
    pub fn planned(
        plan: &Plan,
        state: State,
        is_provisional: bool,
    ) -> Result<(Self, OutputForecast)> {
        let mut all = Self::current(state.outputs);
        let mut changing = BTreeSet::new();
        for change in plan.outputs.iter().filter(|change| change.action.is_some()) {
            changing.insert(change.name.clone());
            all.outputs.remove(&change.name);
            if change.after != Val::Null {
                let mut planned = output(&change.after.to_json(&STAND_IN.into()))?;
                // JSON does not tell a set from a list.
                if !change.kind.is_null() && !change.after.any(&|part| *part == Val::Unknown) {
                    planned.kind = to_raw_value(&change.kind).map_err(Error::internal)?;
                }
                all.outputs.insert(change.name.clone(), planned);
            }
            if *change.after.unmarked() == Val::Unknown {
                all.unknown.push(change.name.clone());
            }
        }
        let forecast = OutputForecast {
            digests: outputs::digests(&all.outputs, &state.revision),
            changing,
            is_unsettled: is_provisional || plan.changes_outputs(),
            is_new: state.revision == Revision::default(),
        };
        Ok((all, forecast))
    }

    /// This is for a unit that could not be planned, so that only its outputs' names are known.
    pub fn names_only(names: &[String]) -> Result<(Self, OutputForecast)> {
        let mut all = Self {
            unknown: names.to_vec(),
            ..Self::default()
        };
        for name in names {
            all.outputs.insert(name.clone(), output(&STAND_IN.into())?);
        }
        let digests = outputs::digests(&all.outputs, &Revision::default());
        Ok((
            all,
            OutputForecast {
                digests,
                is_unsettled: true,
                is_new: true,
                ..OutputForecast::default()
            },
        ))
    }

    pub fn planned_on(self, indirect: BTreeMap<UnitName, Outputs>) -> Self {
        Self { indirect, ..self }
    }

    pub fn noting_destroyed(self, declared: &[String]) -> Self {
        let is_gone = |name: &&String| !self.outputs.contains_key(*name);
        Self {
            destroyed: declared.iter().filter(is_gone).cloned().collect(),
            ..self
        }
    }

    pub fn has_lost_outputs(&self) -> bool {
        !self.destroyed.is_empty()
    }

    /// Before they are stored for an invocation that has not seen where they came from.
    pub fn noting_secrets(self, secrets: &Secrets) -> Self {
        let values = || {
            self.outputs
                .values()
                .chain(self.indirect.values().flat_map(Outputs::values))
                .map(|output| parse_bounded(&output.value))
        };
        let ((), masked) = secrets
            .redactor()
            .recording(|redactor| values().for_each(|value| drop(redactor.json(&value))));
        Self { masked, ..self }
    }

    pub fn restoring_secrets(self, secrets: &Secrets) -> Self {
        let sensitive = self.outputs.values().filter(|output| output.sensitive);
        sensitive.for_each(|output| secrets.learn_marked(&parse_bounded(&output.value)));
        secrets.restore(&self.masked);
        self
    }

    pub fn save(self, checkout: &Checkout, unit: &str) -> Result<()> {
        self.save_as(checkout, unit, PLANNED_FILE)
    }

    pub fn load(checkout: &Checkout, unit: &str) -> Result<Self> {
        Self::load_from(checkout, unit, PLANNED_FILE)
    }

    /// Reads the unit's state only once for a run, so that all its dependents see the same.
    async fn of_state(checkout: &Checkout, unit: &str) -> Result<Self> {
        let _turn = checkout.saving_outputs.lock().await;
        if !checkout.unit_file(unit, STATE_FILE).exists() {
            let read = match read_from_state(checkout, unit).await {
                Err(error) if error.code == Code::DependencyNotApplied => Self {
                    not_applied: Some(error),
                    ..Self::default()
                },
                outputs => Self::current(outputs?),
            };
            read.save_as(checkout, unit, STATE_FILE)?;
        }
        Self::load_from(checkout, unit, STATE_FILE)
    }

    fn save_as(self, checkout: &Checkout, unit: &str, file: &str) -> Result<()> {
        let bytes = stored::encode(&self.noting_secrets(checkout.cx.log.secrets()))?;
        Ok(files::write_atomic(
            &checkout.unit_file(unit, file),
            &bytes,
        )?)
    }

    fn load_from(checkout: &Checkout, unit: &str, file: &str) -> Result<Self> {
        let loaded: Self = stored::decode(unit, &fs_err::read(checkout.unit_file(unit, file))?)?;
        Ok(loaded.restoring_secrets(checkout.cx.log.secrets()))
    }
}

/// Returns the outputs that the task's unit is planned on.
pub async fn of_task(
    checkout: &Checkout,
    task: &UnitTask,
) -> Result<BTreeMap<UnitName, UpstreamOutputs>> {
    let mut all = BTreeMap::new();
    for name in &task.planned_upstream {
        all.insert(name.clone(), UpstreamOutputs::load(checkout, name)?);
    }
    for name in task.spec.terragrunt_dependencies() {
        if !task.planned_upstream.contains(name) {
            all.insert(
                name.clone(),
                UpstreamOutputs::of_state(checkout, name).await?,
            );
        }
    }
    Ok(all)
}

/// Puts the outputs of the dependencies that the run has not planned where an apply looks for them.
pub async fn keep_state_outputs(checkout: &Checkout, manifest: &Manifest) -> Result<()> {
    let planned: BTreeSet<_> = manifest.unit_names().collect();
    let dependencies: BTreeSet<_> = manifest
        .units
        .iter()
        .flat_map(|unit| unit.spec.terragrunt_dependencies())
        .collect();
    for name in dependencies.difference(&planned) {
        UpstreamOutputs::of_state(checkout, name)
            .await?
            .save(checkout, name)?;
    }
    Ok(())
}

/// Returns them by folder, as Terragrunt is given them.
pub fn outputs_of(
    unit: &UnitSpec,
    upstream: &BTreeMap<UnitName, UpstreamOutputs>,
) -> BTreeMap<UnitName, Outputs> {
    unit.by_folder(
        upstream
            .iter()
            .map(|(name, planned)| (name, planned.outputs.clone())),
    )
}

/// The outputs for a provisional plan, and the texts that stand in for unknown ones. A user's mock stands
/// in where there is one, since it has the right type and passes validation.
pub fn with_stand_ins(
    reader: &UnitSpec,
    upstream_outputs: &BTreeMap<UnitName, UpstreamOutputs>,
    mocks: &Mocks,
) -> Result<(BTreeMap<UnitName, Outputs>, Vec<String>)> {
    let (mut upstream, mut stand_ins) = (
        outputs_of(reader, upstream_outputs),
        vec![STAND_IN.to_owned()],
    );
    let by_folder = reader.by_folder(upstream_outputs);
    for (unit, outputs) in &mut upstream {
        for (name, mock) in by_folder[unit]
            .unknown
            .iter()
            .filter_map(|name| Some((name, mocks.value(unit, name)?)))
        {
            outputs.insert(name.clone(), output(mock)?);
            texts_in(mock, &mut stand_ins);
        }
    }
    Ok((upstream, stand_ins))
}

/// Adds what Terragrunt needs to read the configurations of the unit's dependencies. No saved plan is made on these.
pub fn with_indirect(
    given: &BTreeMap<UnitName, Outputs>,
    upstream: &BTreeMap<UnitName, UpstreamOutputs>,
) -> BTreeMap<UnitName, Outputs> {
    let indirect = upstream.values().flat_map(|it| &it.indirect);
    let all = indirect.chain(given);
    all.map(|(folder, outputs)| (folder.clone(), outputs.clone()))
        .collect()
}

/// Stands in for the outputs that a destroy has removed, so that Terragrunt can find the reader's state.
pub fn with_destroyed(
    reader: &UnitSpec,
    upstream: &BTreeMap<UnitName, UpstreamOutputs>,
) -> Result<BTreeMap<UnitName, Outputs>> {
    let mut given = BTreeMap::new();
    for (folder, of_unit) in reader.by_folder(upstream) {
        let mut outputs = of_unit.outputs.clone();
        for name in &of_unit.destroyed {
            outputs.insert(name.clone(), output(&STAND_IN.into())?);
        }
        given.insert(folder, outputs);
    }
    Ok(with_indirect(&given, upstream))
}

fn texts_in(value: &Value, texts: &mut Vec<String>) {
    match value {
        // A very short one would be found everywhere, and leave nothing to compare.
        Value::String(text) if text.len() >= 4 => texts.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| texts_in(item, texts)),
        Value::Object(map) => map.values().for_each(|item| texts_in(item, texts)),
        _ => {}
    }
}

fn output(value: &Value) -> Result<Output> {
    fn type_of(value: &Value) -> Value {
        match value {
            Value::Null | Value::String(_) => json!("string"),
            Value::Bool(_) => json!("bool"),
            Value::Number(_) => json!("number"),
            Value::Array(items) => json!(["tuple", items.iter().map(type_of).collect::<Value>()]),
            Value::Object(map) => {
                json!([
                    "object",
                    map.iter()
                        .map(|(key, item)| (key.clone(), type_of(item)))
                        .collect::<Value>()
                ])
            }
        }
    }
    Ok(Output {
        sensitive: false,
        kind: to_raw_value(&type_of(value)).map_err(Error::internal)?,
        value: to_raw_value(value).map_err(Error::internal)?,
    })
}

/// Reads a unit's outputs as they are now. It may lie outside the run.
pub async fn read_from_state(checkout: &Checkout, unit: &str) -> Result<Outputs> {
    let not_applied = |why: &str| {
        Code::DependencyNotApplied.error(
            format!("{unit} is a dependency outside the run, and {why}"),
            format!("Apply {unit} first, or widen dir or units to include it."),
        )
    };
    let folder = UnitSpec::named(unit, checkout.cx.options.fleet.is_some())
        .folder()
        .to_owned();
    if !checkout.cx.tree.join(&folder).is_dir() {
        return Err(not_applied("is not in the source"));
    }
    let _alone = checkout.reading_outputs.lock().await;
    let spec = discover::unit_named(&checkout.cx, &checkout.tables, unit)?;
    let cx = checkout.context_of(&spec).await?;
    let target = Target {
        folder: &folder,
        tool: spec.tool,
        version: None,
        upstream: &BTreeMap::new(),
    };
    let session = Session::open(&cx, &target, SessionKind::ReadOutputs).await?;
    let state = session.root.pull_state(&checkout.cx.shutdown).await?;
    session.close(true).await?;
    if state.revision == Default::default() {
        Err(not_applied("has no state"))
    } else {
        Ok(state.outputs)
    }
}
