//! What an apply that did not finish has left behind: its steps, set against the state.

use crate::{
    commands::journal::{Step, UnitLog},
    terraform::state::State,
    text,
};

pub struct Damage<'a> {
    pub finished: Vec<&'a Step>,
    pub in_flight: Vec<&'a Step>,
    /// Created, and not in the state. `None` if the state could not be read.
    pub lacking: Option<Vec<&'a Step>>,
}

impl<'a> Damage<'a> {
    pub fn of(log: &'a UnitLog, state: Option<&State>) -> Self {
        let latest = || log.steps.iter().filter(|step| Some(step.started) >= log.started);
        let is_recorded = |state: &State, step: &Step| {
            state.ids.get(&step.address).is_some_and(|id| id.is_none() || step.id.is_none() || *id == step.id)
        };
        let created = || latest().filter(|step| step.action == "create" && step.finished.is_some());
        Self {
            finished: log.finished().collect(),
            in_flight: latest().filter(|step| step.finished.is_none()).collect(),
            lacking: state.map(|state| created().filter(|step| !is_recorded(state, step)).collect()),
        }
    }

    pub fn describe(&self, most: usize) -> String {
        let names =
            |steps: &[&Step]| text::list(steps.iter().map(|step| format!("{} ({})", step.address, step.action)), most);
        let lacking =
            self.lacking.as_ref().map_or("The state was not read, and may lack any of these.".into(), |steps| {
                format!("The state lacks: {}.", names(steps))
            });
        format!("Finished: {}.\nIn flight: {}.\n{lacking}", names(&self.finished), names(&self.in_flight))
    }

    /// For each created resource that the state may lack, and whose id `may_show` allows.
    pub fn imports(&self, may_show: impl Fn(&Step) -> bool) -> Vec<String> {
        let steps = self
            .lacking
            .as_ref()
            .unwrap_or(&self.finished)
            .iter()
            .filter(|step| step.action == "create" && may_show(step));
        let quoted = |id: &String| serde_json::json!(id).to_string().replace("${", "$${").replace("%{", "%%{");
        steps
            .filter_map(|step| {
                Some(format!("import {{\n  to = {}\n  id = {}\n}}\n", step.address, quoted(step.id.as_ref()?)))
            })
            .collect()
    }
}
