//! The root module's variables: what is given, what is missing, and what is secret.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{Root, config, environment};
use crate::{
    error::{Code, Error, Result},
    files,
    request::{entries, items, relative_path},
    text,
};

pub struct Variables {
    /// `-var-file` flags, weakest first.
    pub args: Vec<String>,
    missing: Vec<String>,
    /// The request's `vars`, in a file because a command line can be read by others.
    _file: tempfile::NamedTempFile,
}

impl Variables {
    /// Also teaches the redactor every value given for a secret variable, before anything can print it.
    pub fn gather(root: &Root<'_>) -> Result<Self> {
        let cx = root.cx;
        let named_files =
            items(&cx.request.var_files).iter().map(|file| var_file(root, file)).collect::<Result<Vec<_>>>()?;
        let vars = request_vars(root)?;

        let mut given: Vec<(String, Value)> = vars.clone().into_iter().collect();
        let wrapper_files =
            root.extra_args.iter().filter_map(|arg| arg.strip_prefix("-var-file=")).map(|file| root.dir.join(file));
        let mut all_read =
            root.module.understood && root.extra_args.iter().all(|arg| arg != "-var" && !arg.starts_with("-var="));
        for file in automatic_files(&root.dir).into_iter().chain(wrapper_files).chain(named_files.iter().cloned()) {
            match files::read_text(&file).ok().and_then(|content| config::parse(&file, &content)) {
                Some(Value::Object(values)) => given.extend(values),
                _ => all_read = false,
            }
        }
        for (name, variable) in &root.module.variables {
            if let Some(text) = environment::get(&root.env, &format!("TF_VAR_{name}")) {
                given.push((
                    name.clone(),
                    variable.structured.then(|| expression(text)).flatten().unwrap_or_else(|| text.into()),
                ));
            }
            given.extend(variable.default.clone().map(|value| (name.clone(), value)));
        }

        let is_secret = |name: &String| {
            root.module.variables.get(name).is_some_and(|variable| variable.secret)
                || entries(&cx.request.secrets).any(|(given, _)| given.strip_prefix("TF_VAR_") == Some(name))
        };
        given.iter().filter(|(name, _)| is_secret(name)).for_each(|(_, value)| cx.log.secrets().learn_json(value));
        let given: BTreeSet<&String> = given.iter().map(|(name, _)| name).collect();
        let missing = root.module.variables.keys().filter(|name| all_read && !given.contains(name)).cloned().collect();

        let mut file = tempfile::Builder::new().suffix(".tfvars.json").tempfile_in(&cx.tmp)?;
        file.write_all(serde_json::json!(vars).to_string().as_bytes())?;
        let args = named_files
            .iter()
            .map(PathBuf::as_path)
            .chain([file.path()])
            .map(|path| format!("-var-file={}", path.display()))
            .collect();
        Ok(Self { args, missing, _file: file })
    }

    pub fn missing_error(&self) -> Option<Error> {
        (!self.missing.is_empty()).then(|| {
            Code::MissingVariable.error(
                format!("these variables have no default and no value: {}", text::list(&self.missing, 30)),
                "Give each in vars, in a file named in var_files, or as TF_VAR_name in env or secrets.",
            )
        })
    }
}

fn var_file(root: &Root<'_>, file: &str) -> Result<PathBuf> {
    let dir = root.cx.request.dir();
    let inside = relative_path(dir, file).ok_or_else(|| {
        Code::DirOutsideSource
            .error(format!("the variable file {file:?} lies outside the source"), "Give var_files relative to dir.")
    })?;
    Some(root.cx.tree.join(&inside)).filter(|path| path.is_file()).ok_or_else(|| {
        Code::MissingVariable.error(
            format!("the source has no variable file {inside}"),
            format!("Commit it, or correct var_files, which are relative to {dir}."),
        )
    })
}

fn request_vars(root: &Root<'_>) -> Result<BTreeMap<String, Value>> {
    let mut vars = BTreeMap::new();
    for (name, value) in entries(&root.cx.request.vars) {
        let declared = root.module.variables.get(name);
        if declared.is_none() && root.module.understood {
            // In a tree, a variable may be meant for other units.
            if root.wrapped {
                continue;
            }
            let nearest = text::nearest(name, root.module.variables.keys().map(String::as_str));
            let fix =
                nearest.map_or("Declare it, or remove it.".into(), |nearest| format!("Did you mean `{nearest}`?"));
            return Err(
                Code::UnknownVariable.error(format!("vars sets `{name}`, which the root module does not declare"), fix)
            );
        }
        // As `-var` does, so that a pipeline variable can give a list.
        let parsed =
            value.as_str().filter(|_| declared.is_some_and(|variable| variable.structured)).and_then(expression);
        vars.insert(name.clone(), parsed.unwrap_or_else(|| value.clone()));
    }
    Ok(vars)
}

fn expression(text: &str) -> Option<Value> {
    let body = config::parse(Path::new("value"), &format!("value = {text}\n"))?;
    body.get("value").filter(|value| value.is_array() || value.is_object()).cloned()
}

fn automatic_files(dir: &Path) -> Vec<PathBuf> {
    let is_automatic = |name: &str| {
        let name = name.trim_end_matches(".json");
        name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
    };
    files::entries(dir).into_iter().filter(|file| is_automatic(&files::name(file))).collect()
}
