//! The root module's variables: what is given, what is missing, and what is secret.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tempfile::NamedTempFile;
use tfrelay_config::{Expr, syntax::Body};

use super::{Root, environment};
use crate::{
    error::{Code, Error, Result},
    files,
    request::{RunOptions, entries, items, relative_path},
    text,
};

#[derive(Default)]
pub struct Variables {
    /// `-var-file` and `-var` flags, weakest first.
    pub args: Vec<String>,
    missing: Vec<String>,
    /// The request's `vars`, in files because a command line can be read by others.
    _files: Vec<NamedTempFile>,
}

/// A value as somebody gave it.
enum Given<'a> {
    Json(&'a Value),
    /// As `-var` and `TF_VAR_` take it.
    Text(&'a str),
    Expr(&'a Expr),
}

impl Variables {
    /// `wrapper_args` are Terragrunt's `-var` and `-var-file`.
    /// Also teaches the redactor every value given for a secret variable, before anything can print it.
    pub fn gather(root: &Root<'_>, wrapper_args: Vec<String>) -> Result<Self> {
        let (options, declared) = (&root.cx.options, &root.module.variables);
        if root.cx.only_validates && !root.has_const_variables() {
            return Ok(Self::default());
        }
        let named_files = items(&options.var_files)
            .iter()
            .map(|file| var_file(&root.cx.tree, options, file))
            .collect::<Result<Vec<_>>>()?;
        let wrapper_files = wrapper_args
            .iter()
            .filter_map(|arg| arg.strip_prefix("-var-file="))
            .map(|file| root.dir.join(file));
        let all_files = automatic_among(files::entries(&root.dir))
            .into_iter()
            .chain(wrapper_files)
            .chain(named_files.iter().cloned());
        let bodies: Vec<_> = all_files
            .map(|file| Body::parse_values(&file, &files::read_text(&file).ok()?))
            .collect();
        let vars = request_vars(root)?;

        let in_files = bodies.iter().flatten().flat_map(|body| &body.attributes);
        let mut given: Vec<_> = in_files
            .map(|it| (it.name.as_str(), Given::Expr(&it.expr)))
            .collect();
        given.extend(vars.iter().map(|(name, value)| {
            (
                name.as_str(),
                value.as_str().map_or(Given::Json(value), Given::Text),
            )
        }));
        let flags = wrapper_args
            .iter()
            .filter_map(|arg| arg.strip_prefix("-var=")?.split_once('='));
        given.extend(flags.map(|(name, text)| (name, Given::Text(text))));
        for (name, variable) in declared {
            given.extend(
                environment::get(&root.env, &format!("TF_VAR_{name}"))
                    .map(|text| (name.as_str(), Given::Text(text))),
            );
            given.extend(
                variable
                    .default
                    .as_ref()
                    .map(|default| (name.as_str(), Given::Expr(default))),
            );
        }
        given
            .iter()
            .for_each(|(name, value)| learn_if_secret(root, name, value));
        let given: BTreeSet<_> = given.iter().map(|(name, _)| *name).collect();
        let all_read = root.module.is_understood() && bodies.iter().all(Option::is_some);
        let missing = declared
            .keys()
            .filter(|name| all_read && !given.contains(name.as_str()))
            .cloned()
            .collect();

        let mut variables = Self {
            args: wrapper_args.clone(),
            missing,
            _files: Vec::new(),
        };
        variables.args.extend(
            named_files
                .iter()
                .map(|file| format!("-var-file={}", file.display())),
        );
        variables.add_request_vars(root, vars)?;
        Ok(variables)
    }

    /// A string means what it would with `-var`: itself, or for a collection an expression that Terraform evaluates.
    fn add_request_vars(&mut self, root: &Root<'_>, vars: BTreeMap<String, Value>) -> Result<()> {
        let (mut values, mut expressions) = (BTreeMap::new(), String::new());
        for (name, value) in vars {
            match (root.module.variables.get(&name), value.as_str()) {
                (Some(variable), Some(code)) if variable.is_structured() => {
                    expressions += &format!("{name} = (\n{code}\n)\n")
                }
                // It may be declared in a file that tfrelay could not read.
                (None, Some(text)) => self.args.push(format!("-var={name}={text}")),
                _ => drop(values.insert(name, value)),
            }
        }
        for (ending, content) in [
            (".tfvars.json", serde_json::json!(values).to_string()),
            (".tfvars", expressions),
        ] {
            let mut file = tempfile::Builder::new()
                .prefix("vars")
                .suffix(ending)
                .tempfile_in(&root.cx.tmp)?;
            file.write_all(content.as_bytes())?;
            self.args
                .push(format!("-var-file={}", file.path().display()));
            self._files.push(file);
        }
        Ok(())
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

fn learn_if_secret(root: &Root<'_>, name: &str, given: &Given<'_>) {
    let (variable, secrets) = (root.module.variables.get(name), root.cx.log.secrets());
    let is_fetched = entries(&root.cx.options.secrets)
        .any(|(given, _)| given.strip_prefix("TF_VAR_") == Some(name));
    if !is_fetched && !variable.is_some_and(|variable| variable.is_secret()) {
        return;
    }
    let (value, code) = match *given {
        Given::Json(value) => return secrets.learn_json(value),
        Given::Text(text) if !variable.is_some_and(|variable| variable.is_structured()) => {
            return secrets.learn(text);
        }
        Given::Text(code) => (Expr::parse(code).value(), code),
        Given::Expr(expr) => (expr.value(), expr.text()),
    };
    match value {
        Some(value) => secrets.learn_json(&value),
        // Terraform may make more of it than tfrelay can.
        None => code
            .split('"')
            .skip(1)
            .step_by(2)
            .chain([code])
            .for_each(|text| secrets.learn(text)),
    }
}

pub fn var_file(tree: &Path, options: &RunOptions, file: &str) -> Result<PathBuf> {
    let dir = options.dir();
    let inside = relative_path(dir, file).ok_or_else(|| {
        Code::DirOutsideSource.error(
            format!("the variable file {file:?} lies outside the source"),
            "Give var_files relative to dir.",
        )
    })?;
    Some(tree.join(&inside))
        .filter(|path| path.is_file())
        .ok_or_else(|| {
            Code::MissingVariable.error(
                format!("the source has no variable file {inside}"),
                format!(
                    "Commit it, or correct var_files, which are relative to {dir}.{}",
                    per_unit_hint(options)
                ),
            )
        })
}

fn request_vars(root: &Root<'_>) -> Result<BTreeMap<String, Value>> {
    let mut vars = BTreeMap::new();
    for (name, value) in entries(&root.cx.options.vars) {
        let declared = root.module.variables.get(name);
        if declared.is_none() && root.module.is_understood() {
            // In a tree, a variable may be meant for other units.
            if root.wrapped || root.cx.options.units.is_some() {
                continue;
            }
            let nearest = text::nearest(name, root.module.variables.keys().map(String::as_str));
            let fix = nearest.map_or("Declare it, or remove it.".into(), |nearest| {
                format!("Did you mean `{nearest}`?")
            });
            return Err(Code::UnknownVariable.error(
                format!("vars sets `{name}`, which the root module does not declare"),
                fix,
            ));
        }
        vars.insert(name.clone(), value.clone());
    }
    Ok(vars)
}

impl Root<'_> {
    pub fn undeclared_vars(&self) -> BTreeSet<String> {
        let names = entries(&self.cx.options.vars).map(|(name, _)| name);
        names
            .filter(|name| self.module.lacks_variable(name))
            .cloned()
            .collect()
    }
}

pub(super) fn per_unit_hint(options: &RunOptions) -> &'static str {
    if options.units.is_some() {
        r#" For a file that each unit has, use [units."**"] of tfrelay.toml."#
    } else {
        ""
    }
}

/// Returns those of a folder's files that Terraform loads by itself, weakest first.
pub fn automatic_among(mut found: Vec<PathBuf>) -> Vec<PathBuf> {
    let is_plain =
        |file: &PathBuf| files::name(file).trim_end_matches(".json") == "terraform.tfvars";
    let is_auto = |file: &PathBuf| {
        files::name(file)
            .trim_end_matches(".json")
            .ends_with(".auto.tfvars")
    };
    found.retain(|file| is_plain(file) || is_auto(file));
    found.sort();
    found.sort_by_key(is_auto);
    found
}
