//! The outputs that a unit is given of the units it depends on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::to_raw_value};
use tfrelay_core::{
    base::{ids::UnitName, json::parse_bounded},
    stack::{known_units::KnownUnits, selection},
    stored,
    unit::{Tool, Unit, outputs},
};

use crate::{
    change::{Plan, value::Val},
    checkout::Checkout,
    discover,
    engine::{
        preview::STAND_IN,
        session::{Purpose, Session, Target},
        state::{Output, Outputs, Revision, State},
        terragrunt::Mocks,
    },
    error::{Code, Error, Result},
    files,
    redact::{Masked, Secrets},
};

pub const FILE: &str = "offer.json";

/// What a planned unit offers to those that depend on it.
#[derive(Default, Serialize, Deserialize)]
pub struct UpstreamOutputs {
    pub outputs: Outputs,
    /// The outputs that are not known at all.
    pub unknown: Vec<String>,
    /// Whether they will differ once the unit is applied.
    pub unsettled: bool,
    /// The names of those that will.
    #[serde(default)]
    changing: BTreeSet<String>,
    /// The unit has no state yet, so that nothing can read it.
    #[serde(default)]
    is_new: bool,
    /// Of the state that the unit was planned from.
    #[serde(default)]
    revision: Revision,
    /// The secrets in them, whether or not an output is marked as sensitive.
    #[serde(default)]
    masked: Masked,
}

impl UpstreamOutputs {
    pub fn current(outputs: Outputs) -> Self {
        Self { outputs, ..Self::default() }
    }

    /// The outputs as `plan` will leave them.
    pub fn planned(plan: &Plan, state: State, is_preview: bool) -> Result<Self> {
        let unsettled = is_preview || plan.changes_outputs();
        let is_new = state.revision == Revision::default();
        let mut all = Self { unsettled, is_new, revision: state.revision, ..Self::current(state.outputs) };
        for change in plan.outputs.iter().filter(|change| change.action.is_some()) {
            all.changing.insert(change.name.clone());
            all.outputs.remove(&change.name);
            if change.after != Val::Null {
                let mut planned = output(&change.after.to_json(&STAND_IN.into()))?;
                // JSON does not tell a set from a list.
                if !change.kind.is_null() && !change.after.any(&|part| *part == Val::Unknown) {
                    planned.kind = to_raw_value(&change.kind).map_err(Error::internal)?;
                }
                all.outputs.insert(change.name.clone(), planned);
            }
            all.unknown.extend((*change.after.unmarked() == Val::Unknown).then(|| change.name.clone()));
        }
        Ok(all)
    }

    /// For a unit that could not be planned: only its outputs' names are known.
    pub fn names_only(names: &[String]) -> Result<Self> {
        let outputs = names.iter().map(|name| Ok((name.clone(), output(&STAND_IN.into())?))).collect::<Result<_>>()?;
        Ok(Self { unknown: names.to_vec(), unsettled: true, is_new: true, ..Self::current(outputs) })
    }

    /// Whether `reader` must wait until `name`, whose outputs these are, has applied.
    pub fn defers(&self, name: &str, reader: &Unit) -> bool {
        match reader.tool {
            Tool::Terragrunt => self.unsettled,
            Tool::Engine => self.is_new || self.changing.iter().any(|it| reader.outputs_used_of(name).includes(it)),
        }
    }

    /// Why `reader` must be planned, if it uses an output that will change or that differs from the applied one.
    pub fn reach(&self, name: &str, reader: &Unit, known: &KnownUnits) -> Option<String> {
        let now = outputs::digests(&self.outputs, &self.revision);
        let reason = selection::reached(reader, name, known, &now, &self.changing);
        reason.or_else(|| self.defers(name, reader).then(|| format!("it waits for {name}")))
    }

    /// Before they are stored for an invocation that has not seen where they came from.
    pub fn noting_secrets(self, secrets: &Secrets) -> Self {
        let values = || self.outputs.values().map(|output| parse_bounded(&output.value));
        let ((), masked) =
            secrets.redactor().recording(|redactor| values().for_each(|value| drop(redactor.json(&value))));
        Self { masked, ..self }
    }

    pub fn restoring_secrets(self, secrets: &Secrets) -> Self {
        let sensitive = self.outputs.values().filter(|output| output.sensitive);
        sensitive.for_each(|output| secrets.learn_marked(&parse_bounded(&output.value)));
        secrets.restore(&self.masked);
        self
    }

    pub fn save(self, checkout: &Checkout, unit: &str) -> Result<()> {
        let bytes = stored::encode(&self.noting_secrets(checkout.cx.log.secrets()))?;
        Ok(files::write_atomic(&checkout.unit_file(unit, FILE), &bytes)?)
    }

    pub fn load(checkout: &Checkout, unit: &str) -> Result<Self> {
        let loaded: Self = stored::decode(unit, &fs_err::read(checkout.unit_file(unit, FILE))?)?;
        Ok(loaded.restoring_secrets(checkout.cx.log.secrets()))
    }
}

pub fn outputs_of(upstream_outputs: &BTreeMap<UnitName, UpstreamOutputs>) -> BTreeMap<UnitName, Outputs> {
    upstream_outputs.iter().map(|(name, planned_outputs)| (name.clone(), planned_outputs.outputs.clone())).collect()
}

/// The outputs for a preview, and the texts that stand in for unknown ones. A user's mock stands
/// in where there is one, since it has the right type and passes validation.
pub fn with_stand_ins(
    upstream_outputs: &BTreeMap<UnitName, UpstreamOutputs>,
    mocks: &Mocks,
) -> Result<(BTreeMap<UnitName, Outputs>, Vec<String>)> {
    let (mut upstream, mut stand_ins) = (outputs_of(upstream_outputs), vec![STAND_IN.to_owned()]);
    for (unit, outputs) in &mut upstream {
        for (name, mock) in
            upstream_outputs[unit].unknown.iter().filter_map(|name| Some((name, mocks.value(unit, name)?)))
        {
            outputs.insert(name.clone(), output(mock)?);
            texts_in(mock, &mut stand_ins);
        }
    }
    Ok((upstream, stand_ins))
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
                json!(["object", map.iter().map(|(key, item)| (key.clone(), type_of(item))).collect::<Value>()])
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
    if !checkout.cx.tree.join(unit).is_dir() {
        return Err(not_applied("is not in the source"));
    }
    let _alone = checkout.reading_outputs.lock().await;
    let tool = discover::tool_in(&checkout.cx.tree.join(unit));
    let cx = checkout.context_of(&discover::unit_at(&checkout.cx, &checkout.tables, unit, tool)?).await?;
    let target = Target { name: unit, tool, version: None, upstream: &BTreeMap::new() };
    let session = Session::open(&cx, &target, Purpose::ReadOutputs).await?;
    let state = session.root.pull_state(&checkout.cx.shutdown).await?;
    session.close(true).await?;
    if state.revision == Default::default() { Err(not_applied("has no state")) } else { Ok(state.outputs) }
}
