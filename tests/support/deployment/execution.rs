//! CodePipeline: takes executions through the deployed definition, one at a time in each stage.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use super::Deployment;
use crate::support::{Files, text};

/// Longer than any step takes, so that a test that is stuck says where.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Pipeline {
    pub(super) state: Mutex<State>,
    pub(super) changed: Condvar,
}

#[derive(Default)]
pub struct State {
    pub name: String,
    /// The branch, oldest first. A commit's id is its position.
    pub commits: Vec<Vec<u8>>,
    pub executions: Vec<Execution>,
}

#[derive(Debug, Clone, Default)]
pub struct Execution {
    pub number: usize,
    pub commit: usize,
    /// The stage that it is in, or waits to enter.
    pub stage: usize,
    pub is_queued: bool,
    /// `STAGE/ACTION` for each action that succeeded, and `STAGE skipped`.
    pub steps: Vec<String>,
    /// By `namespace.key`.
    pub variables: BTreeMap<String, String>,
    /// As a job is given them, by name.
    pub artifacts: BTreeMap<String, Value>,
    /// How many continuations its actions took.
    pub continuations: usize,
    pub approval: Option<Approval>,
    /// A failure is `STAGE/ACTION: MESSAGE`.
    pub ending: Option<Result<(), String>>,
}

#[derive(Debug, Clone)]
pub struct Approval {
    pub stage: String,
    pub action: String,
    pub token: String,
    pub is_approved: Option<bool>,
}

impl Execution {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.ending, Some(Ok(())), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn failure(&self) -> String {
        self.ending.clone().unwrap().expect_err("the execution succeeded")
    }
}

impl Deployment {
    /// Puts a commit on the branch, and starts nothing.
    pub fn commit(&self, files: &Files) -> usize {
        let mut state = self.pipeline.state.lock();
        state.commits.push(files.zip());
        state.commits.len() - 1
    }

    /// Commits, and returns the number of the execution that this starts.
    pub fn release(&self, files: &Files) -> usize {
        self.start(self.commit(files))
    }

    pub(super) fn pipeline_created(&self, definition: &Value) {
        self.pipeline.state.lock().name = text(&definition["name"]).to_owned();
        self.start(self.head());
    }

    pub(super) fn head(&self) -> usize {
        self.pipeline.state.lock().commits.len().saturating_sub(1)
    }

    pub fn executions(&self) -> Vec<Execution> {
        self.pipeline.state.lock().executions.clone()
    }

    pub(super) fn start(&self, commit: usize) -> usize {
        self.run(Execution { commit, ..Execution::default() }, usize::MAX)
    }

    /// Runs one stage again, with the artifacts and the variables of an earlier execution.
    pub fn roll_back(&self, stage: &str, to: usize) -> usize {
        let stages = self.definition()["stages"].take();
        let stage = stages.as_array().unwrap().iter().position(|other| other["name"] == stage).unwrap();
        let Execution { commit, variables, artifacts, .. } = self.executions().remove(to).succeeded();
        self.run(Execution { commit, stage, variables, artifacts, ..Execution::default() }, 1)
    }

    /// Waits until the execution is as `wanted`, or has ended.
    #[track_caller]
    pub fn wait_for(&self, number: usize, wanted: impl Fn(&Execution) -> bool) -> Execution {
        let mut state = self.pipeline.state.lock();
        let is_busy = |state: &mut State| {
            state.executions.get(number).is_none_or(|found| !wanted(found) && found.ending.is_none())
        };
        let waited = self.pipeline.changed.wait_while_for(&mut state, is_busy, PATIENCE);
        assert!(!waited.timed_out(), "execution {number} is stuck: {:#?}", state.executions);
        state.executions[number].clone()
    }

    /// For an execution that should need nobody.
    #[track_caller]
    pub fn wait_for_end(&self, number: usize) -> Execution {
        let execution = self.wait_for(number, |execution| execution.approval.is_some());
        assert!(execution.ending.is_some(), "it asks for approval: {execution:#?}");
        execution
    }

    pub fn definition(&self) -> Value {
        let name = self.pipeline.state.lock().name.clone();
        self.world.aws.json("codepipeline", "CodePipeline_20150709.GetPipeline", json!({"name": name}))["pipeline"]
            .take()
    }

    pub(super) fn pipeline_role(&self) -> String {
        text(&self.definition()["roleArn"]).to_owned()
    }

    pub(super) fn edit<T>(&self, number: usize, edit: impl FnOnce(&mut Execution) -> T) -> T {
        let result = edit(&mut self.pipeline.state.lock().executions[number]);
        self.pipeline.changed.notify_all();
        result
    }

    fn run(&self, execution: Execution, most_stages: usize) -> usize {
        let (this, definition, first) = (self.this.upgrade().unwrap(), self.definition(), execution.stage);
        assert_eq!(definition["executionMode"], "QUEUED", "the stand-in has no other mode");
        let executions = &mut self.pipeline.state.lock().executions;
        let number = executions.len();
        executions.push(Execution { number, ..execution });
        std::thread::spawn(move || {
            let mut stages = definition["stages"].as_array().unwrap().iter().enumerate().skip(first).take(most_stages);
            let run_all = || stages.try_for_each(|(at, stage)| this.run_stage(number, &definition, at, stage));
            let ending = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run_all));
            this.edit(number, |execution| {
                execution.ending = Some(ending.unwrap_or_else(|_| Err("the stand-in panicked".into())))
            });
        });
        number
    }

    fn run_stage(&self, number: usize, definition: &Value, at: usize, stage: &Value) -> Result<(), String> {
        self.enter(number, at);
        let name = text(&stage["name"]);
        for condition in stage["beforeEntry"]["conditions"].as_array().into_iter().flatten() {
            for rule in condition["rules"].as_array().unwrap() {
                if !passes(rule, &self.substituted(number, &rule["configuration"])?) {
                    self.edit(number, |execution| execution.steps.push(format!("{name} skipped")));
                    return if condition["result"] == "SKIP" { Ok(()) } else { Err(format!("{name}: a rule failed")) };
                }
            }
        }
        let mut actions: Vec<_> = stage["actions"].as_array().unwrap().iter().collect();
        actions.sort_by_key(|action| action["runOrder"].as_u64());
        assert!(
            actions.is_sorted_by(|a, b| a["runOrder"] != b["runOrder"]),
            "the stand-in runs no actions side by side"
        );
        for action in actions {
            let step = format!("{name}/{}", text(&action["name"]));
            self.run_action(number, definition, name, action).map_err(|message| format!("{step}: {message}"))?;
            self.edit(number, |execution| execution.steps.push(step));
        }
        Ok(())
    }

    /// Waits until every earlier execution has left the stage.
    fn enter(&self, number: usize, stage: usize) {
        let mut state = self.pipeline.state.lock();
        loop {
            let is_locked =
                state.executions[..number].iter().any(|other| other.ending.is_none() && other.stage <= stage);
            let own = &mut state.executions[number];
            if (own.stage, own.is_queued) != (stage, is_locked) {
                (own.stage, own.is_queued) = (stage, is_locked);
                self.pipeline.changed.notify_all();
            }
            if !is_locked {
                return;
            }
            self.pipeline.changed.wait(&mut state);
        }
    }

    /// Pastes each variable in as it is, with no escaping.
    pub(super) fn substituted(&self, number: usize, configuration: &Value) -> Result<Value, String> {
        let (variables, reference) =
            (self.edit(number, |execution| execution.variables.clone()), regex::Regex::new(r"#\{([^}]*)\}").unwrap());
        let fill = |(key, value): (&String, &Value)| {
            if let Some(missing) = reference.captures_iter(text(value)).find(|found| !variables.contains_key(&found[1]))
            {
                return Err(format!("the variable {} has no value", &missing[1]));
            }
            Ok((
                key.clone(),
                json!(reference.replace_all(text(value), |found: &regex::Captures<'_>| variables[&found[1]].clone())),
            ))
        };
        configuration.as_object().unwrap().iter().map(fill).collect()
    }
}

fn passes(rule: &Value, configuration: &Value) -> bool {
    match (text(&rule["ruleTypeId"]["provider"]), text(&configuration["Operator"])) {
        ("VariableCheck", operator @ ("EQ" | "NE")) => {
            (configuration["Variable"] == configuration["Value"]) == (operator == "EQ")
        }
        other => panic!("the stand-in has no rule {other:?}"),
    }
}
