//! A repository's `atlantis.yaml`, as stacks. What has no equal here becomes a finding.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use yaml_rust2::{Yaml, YamlLoader};

use super::{
    Findings,
    draft::{Draft, ONLY_STACK, Settings},
};
use crate::{
    error::{Code, Error, Result},
    files,
    request::relative_path,
};

const FILE: &str = "atlantis.yaml";
const DEFAULT: &str = "default";
const LONGEST_STACK_NAME: usize = 30;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    projects: Option<Vec<Project>>,
    workflows: Option<BTreeMap<String, Value>>,
}

#[derive(Deserialize)]
struct Project {
    name: Option<String>,
    dir: String,
    workspace: Option<String>,
    workflow: Option<String>,
    terraform_version: Option<String>,
    terraform_distribution: Option<String>,
    execution_order_group: Option<String>,
    depends_on: Option<Vec<String>>,
    #[serde(default)]
    autoplan: Value,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// Every scalar becomes text, since a version or a workspace may look like a number.
fn as_json(yaml: &Yaml) -> Value {
    match yaml {
        Yaml::String(text) | Yaml::Real(text) => json!(text),
        Yaml::Integer(number) => json!(number.to_string()),
        Yaml::Boolean(flag) => json!(flag.to_string()),
        Yaml::Array(items) => items.iter().map(as_json).collect(),
        Yaml::Hash(entries) => {
            let entry = |(key, value)| Some((as_json(key).as_str()?.to_owned(), as_json(value)));
            let mut map: Map<_, _> = entries.iter().filter_map(entry).collect();
            let merged = match map.remove("<<") {
                Some(Value::Array(maps)) => maps,
                one => Vec::from_iter(one),
            };
            for (key, value) in merged.iter().filter_map(Value::as_object).flatten() {
                map.entry(key).or_insert(value.clone());
            }
            map.into()
        }
        _ => Value::Null,
    }
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Code::InvalidSource.error(
        format!("{FILE} cannot be read: {why}"),
        "Correct it, or move it away while init runs. Nothing was written.",
    )
}

/// This is `None` unless the folder has the file, and that lists projects.
pub fn draft(folder: &Path, findings: &mut Findings) -> Result<Option<Draft>> {
    if !folder.join(FILE).is_file() {
        return Ok(None);
    }
    let content = files::read_text(&folder.join(FILE))?;
    let documents = YamlLoader::load_from_str(&content).map_err(invalid)?;
    let document = documents.first().map_or(json!({}), as_json);
    let file: File = serde_json::from_value(document).map_err(invalid)?;
    let (mut projects, workflows) = (file.projects.unwrap_or_default(), file.workflows);

    // A stack runs each folder once, so a folder's further projects go into further stacks.
    let mut stacks: Vec<(String, Vec<&Project>)> = Vec::new();
    for project in &mut projects {
        let dir = relative_path(".", &project.dir);
        project.dir = dir.ok_or_else(|| invalid(format!("{} lies outside", project.dir)))?;
    }
    for project in &projects {
        let workspace = project.workspace().unwrap_or(ONLY_STACK);
        let shares_state_name =
            |other: &&Project| other.dir == project.dir && other.workspace() == project.workspace();
        let name = match projects.iter().filter(shares_state_name).count() {
            1 => stack_name(workspace),
            _ => stack_name(project.name.as_deref().unwrap_or(workspace)),
        };
        match stacks.iter_mut().find(|(known, _)| *known == name) {
            Some((_, members)) if members.iter().any(|it| it.dir == project.dir) => {
                return Err(invalid(format!(
                    "two projects in {} are both {name}",
                    project.dir
                )));
            }
            Some((_, members)) => members.push(project),
            None => stacks.push((name, vec![project])),
        }
    }
    let mut draft = Draft::default();
    for (name, members) in stacks {
        let mut units = BTreeMap::new();
        for project in &members {
            let mut unit = Unit {
                project,
                settings: Settings::new(),
                findings,
            };
            unit.add_own_keys(folder);
            unit.add_order(&members);
            unit.add_workflow(workflows.as_ref());
            units.insert(project.dir.clone(), unit.settings);
        }
        draft.0.push((name, units));
    }
    Ok(Some(draft).filter(|draft| !draft.0.is_empty()))
}

/// It must do as the name of a pipeline's environment.
fn stack_name(wanted: &str) -> String {
    let letters = wanted.chars().take(LONGEST_STACK_NAME);
    let plain = letters.map(|it| {
        if it.is_ascii_alphanumeric() || it == '_' {
            it
        } else {
            '-'
        }
    });
    String::from_iter(plain)
        .trim_start_matches(['-', '_'])
        .into()
}

impl Project {
    fn workspace(&self) -> Option<&str> {
        self.workspace.as_deref().filter(|name| *name != DEFAULT)
    }

    fn group(&self) -> i64 {
        let group = self.execution_order_group.as_ref();
        group.and_then(|it| it.parse().ok()).unwrap_or(0)
    }
}

struct Unit<'a> {
    project: &'a Project,
    settings: Settings,
    findings: &'a mut Findings,
}

impl Unit<'_> {
    fn left_out(&mut self, what: &str, fix: &str) {
        let what = format!("{FILE} has {what}, which was not carried over");
        self.findings.add(&self.project.dir, &what, fix);
    }

    fn push(&mut self, key: &str, item: &str) {
        let list = self.settings.entry(key).or_insert(json!([]));
        let list = list
            .as_array_mut()
            .filter(|list| !list.contains(&json!(item)));
        list.into_iter().for_each(|list| list.push(json!(item)));
    }

    fn insert(&mut self, key: &str, name: &str, value: &str) {
        self.settings.entry(key).or_insert(json!({}))[name] = json!(value);
    }

    fn add_own_keys(&mut self, folder: &Path) {
        let project = self.project;
        if let Some(workspace) = project.workspace() {
            self.settings.insert("workspace".into(), json!(workspace));
        }
        if project.terraform_distribution.as_deref() == Some("opentofu") {
            self.settings.insert("engine".into(), json!("tofu"));
        }
        // tfrelay finds what lies in the unit's folder by itself.
        let patterns = project.autoplan["when_modified"].as_array();
        let patterns = patterns.into_iter().flatten().filter_map(Value::as_str);
        for pattern in patterns.filter(|it| it.starts_with("../")) {
            self.push("watch", pattern);
        }
        // Atlantis adds this file to every plan.
        let of_workspace = format!("env/{}.tfvars", project.workspace().unwrap_or(DEFAULT));
        if folder.join(&project.dir).join(&of_workspace).is_file() {
            self.push("var_files", &of_workspace);
        }
        if let Some(version) = &project.terraform_version {
            let fix = "Pin it with required_version or .terraform-version, and add it to the runner's tools.";
            self.left_out(&format!("terraform_version {version}"), fix);
        }
        for key in project.others.keys() {
            let fix = "A pipeline applies one branch after an approval. Set that in the pipeline module, and the rest in your forge's branch protection.";
            self.left_out(key, fix);
        }
    }

    fn add_order(&mut self, stack: &[&Project]) {
        let project = self.project;
        let groups = stack.iter().map(|other| other.group());
        let previous = groups.filter(|group| *group < project.group()).max();
        for other in stack.iter().filter(|other| Some(other.group()) == previous) {
            self.push("depends_on", &other.dir);
        }
        for name in project.depends_on.iter().flatten() {
            match stack.iter().find(|it| it.name.as_ref() == Some(name)) {
                Some(other) => self.push("depends_on", &other.dir),
                None => self.left_out(
                    &format!("depends_on {name}"),
                    "That project is in another stack. Put its environment first in the pipeline module.",
                ),
            }
        }
    }

    fn add_workflow(&mut self, workflows: Option<&BTreeMap<String, Value>>) {
        let name = self.project.workflow.as_deref();
        let Some(workflow) = workflows.and_then(|all| all.get(name.unwrap_or(DEFAULT))) else {
            if let Some(name) = name {
                let fix = "It is defined on the Atlantis server. Write its arguments into tfrelay.toml, and its scripts as hooks.";
                self.left_out(&format!("the workflow {name}"), fix);
            }
            return;
        };
        for stage in ["plan", "apply", "policy_check"] {
            let steps = workflow[stage]["steps"].as_array().into_iter().flatten();
            for (kind, step) in steps.filter_map(Value::as_object).flatten() {
                self.add_step(stage, kind, step);
            }
        }
    }

    fn add_step(&mut self, stage: &str, kind: &str, step: &Value) {
        // Atlantis hands these to a shell, which fills in variables.
        let plain = |value: &Value| {
            value
                .as_str()
                .filter(|it| !it.contains(['$', '`']))
                .map(str::to_owned)
        };
        match (stage, kind) {
            ("plan", "init" | "plan") => {
                let given = step["extra_args"].as_array().into_iter().flatten();
                let words = given.filter_map(Value::as_str).flat_map(str::split_whitespace);
                self.add_arguments(words);
            }
            ("plan", "env") if let Some((name, value)) = plain(&step["name"]).zip(plain(&step["value"])) => {
                self.insert("env", &name, &value);
            }
            _ => self.left_out(
                &format!("a step `{kind}` in its workflow's {stage}"),
                "Write a script as one of the hooks before_init, after_plan and after_apply, and a variable in env or secrets.",
            ),
        }
    }

    fn add_arguments<'w>(&mut self, mut words: impl Iterator<Item = &'w str>) {
        const WITH_VALUE: [&str; 3] = ["var", "var-file", "backend-config"];
        const WITHOUT_EFFECT: [&str; 5] = ["input", "lock", "no-color", "reconfigure", "upgrade"];
        while let Some(word) = words.next() {
            let flag = word.trim_start_matches('-');
            let (flag, value) = match flag.split_once('=') {
                Some((flag, value)) => (flag, Some(value)),
                None if WITH_VALUE.contains(&flag) => (flag, words.next()),
                None => (flag, None),
            };
            let value = value.filter(|it| !it.contains(['$', '`', '"', '\'']));
            match (flag, value, value.and_then(|it| it.split_once('='))) {
                ("var-file", Some(file), _) => self.push("var_files", file),
                ("var", _, Some((name, value))) => self.insert("vars", name, value),
                ("backend-config", _, Some((name, value))) => self.insert("backend_config", name, value),
                ("backend-config", Some(file), None) => self.push("backend_config_files", file),
                _ if WITHOUT_EFFECT.contains(&flag) => {}
                // Only the flag is named, since a value may be a secret.
                _ if word.starts_with('-') => self.left_out(
                    &format!("-{flag} in extra_args"),
                    "Write its value into tfrelay.toml. No shell fills in variables or takes off quotes there.",
                ),
                _ => {}
            }
        }
    }
}
