//! Making a root module read the outputs that its upstream units will have, for a provisional plan.
//!
//! An override points each `terraform_remote_state` that names such a unit's state at a local one with the planned
//! outputs. No state can hold an unknown value, so the references to the data source go through a local value that adds those.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tfrelay_config::{Expr, declarations::Arguments, module::Module, rewrite::replace_references};
use tfrelay_core::{base::json::parse_bounded, terraform::remote_state::DATA_SOURCE};

use super::{Root, backend::LOCATING, state::Outputs};
use crate::{
    error::{Error, Result},
    files,
};

/// Stands for an output that is not known yet. Terragrunt hands it on as it is, so it is short and plain, to pass
/// providers' checks of names.
pub const STAND_IN: &str = "tfrelayunknown";
/// A plan knows neither the value nor the type of this, and it needs no resource.
const UNKNOWN: &str = "jsondecode(uuid())";
/// Terraform reads override files in the order of their names, and this one must win.
const OVERRIDE_FILE: &str = "zz_tfrelay_provisional_override.tf";

/// Puts the code back as it was when it is dropped.
pub struct ProvisionalCode {
    added: Vec<PathBuf>,
    /// Each with the hidden name that it has meanwhile.
    replaced: Vec<(PathBuf, PathBuf)>,
    states: tempfile::TempDir,
}

impl Root<'_> {
    /// `planned` has each state's location with its outputs. Only modules below `within` are rewritten.
    pub fn plan_provisionally_on(
        &self,
        planned: &[(&str, &Outputs)],
        within: &Path,
    ) -> Result<ProvisionalCode> {
        let mut code = ProvisionalCode {
            added: Vec::new(),
            replaced: Vec::new(),
            states: tempfile::tempdir_in(&self.cx.tmp)?,
        };
        let (mut redirects, mut unknowns) = (String::new(), String::new());
        for (number, (location, outputs)) in planned.iter().enumerate() {
            let path = code.states.path().join(format!("{number}.tfstate"));
            let (open, known): (BTreeMap<_, _>, BTreeMap<_, _>) = outputs
                .iter()
                .partition(|(_, output)| output.value.get().contains(STAND_IN));
            let known = serde_json::to_string(&known).map_err(Error::internal)?;
            fs_err::write(
                &path,
                format!(
                    r#"{{"version": 4, "serial": 1, "lineage": "provisional", "outputs": {known}}}"#
                ),
            )?;
            let open = open
                .into_iter()
                .map(|(name, output)| (name.clone(), parse_bounded(&output.value)))
                .collect();
            unknowns += &format!("{} = {}\n", literal(&json!(path)), literal(&open));
            let redirect =
                literal(&json!({"backend": "local", "config": {"path": path}, "workspace": null}));
            // The code knows a local state by its path in the copy.
            let home = self
                .cx
                .state_home
                .as_ref()
                .map(|home| format!("local {}/", home.display()));
            let in_copy = home.and_then(|home| {
                Some(format!(
                    "local {}/{}",
                    self.cx.tree.display(),
                    location.strip_prefix(&home)?
                ))
            });
            for location in in_copy.as_deref().into_iter().chain([*location]) {
                redirects += &format!("{} = {redirect}\n", literal(&json!(location)));
            }
        }
        let locals =
            format!("tfrelay_states = {{\n{redirects}}}\ntfrelay_unknowns = {{\n{unknowns}}}\n");
        let dir_of = |module: &Module| {
            module
                .files
                .first()?
                .parent()?
                .canonicalize()
                .ok()
                .filter(|dir| dir.starts_with(within))
        };
        let reading = self
            .modules()
            .filter(|module| !module.declarations.remote_states.is_empty());
        for (dir, module) in reading
            .filter_map(|module| Some((dir_of(module)?, module)))
            .collect::<BTreeMap<_, _>>()
        {
            code.rewrite(&dir, module, &locals)?;
        }
        Ok(code)
    }
}

impl ProvisionalCode {
    fn rewrite(&mut self, dir: &Path, module: &Module, locals: &str) -> Result<()> {
        let sources = &module.declarations.remote_states;
        let through_local = |names: &[&str]| match names {
            ["data", DATA_SOURCE, name, ..] if sources.contains_key(*name) => {
                Some((3, format!("local.tfrelay_read_{name}")))
            }
            _ => None,
        };
        for file in &module.files {
            let Some(content) = replace_references(file, &files::read_text(file)?, &through_local)
            else {
                continue;
            };
            // It is not written in place, since it may be a link to a file that other units use.
            let hidden = file.with_file_name(format!(".{}.tfrelay", files::name(file)));
            fs_err::rename(file, &hidden)?;
            self.replaced.push((file.clone(), hidden));
            fs_err::write(file, content)?;
        }
        let reads: String = sources
            .iter()
            .map(|(name, arguments)| with_unknowns(name, arguments))
            .collect();
        let overrides: String = sources
            .iter()
            .map(|(name, arguments)| redirected(name, arguments))
            .collect();
        let overrides = replace_references(Path::new(OVERRIDE_FILE), &overrides, &through_local)
            .unwrap_or(overrides);
        for (name, content) in [
            (
                "tfrelay_provisional.tf",
                format!("locals {{\n{locals}{reads}}}\n"),
            ),
            (OVERRIDE_FILE, overrides),
        ] {
            self.added.push(dir.join(name));
            fs_err::write(dir.join(name), content)?;
        }
        Ok(())
    }
}

impl Drop for ProvisionalCode {
    fn drop(&mut self) {
        // If this fails, a later plan of the code finds no states to read, and fails.
        self.replaced
            .iter()
            .for_each(|(file, hidden)| drop(fs_err::rename(hidden, file)));
        self.added
            .iter()
            .for_each(|file| drop(fs_err::remove_file(file)));
    }
}

/// Terraform works out which state is meant, so this holds for a key that tfrelay cannot evaluate. The location is
/// spelt as `Backend::location` does it.
fn redirected(name: &str, arguments: &Arguments) -> String {
    let [backend, config, workspace] = ["backend", "config", "workspace"]
        .map(|name| arguments.get(name).map_or("null", Expr::text));
    let settings = LOCATING
        .iter()
        .copied()
        .chain(["workspaces.name", "workspaces.prefix"]);
    let settings: String = settings
        .map(|setting| format!(r#"try(it.config.{setting}, ""), "#))
        .collect();
    let location = format!(
        r#"it.backend == "s3" ? "s3://${{try(it.config.bucket, "")}}/${{
          it.workspace == "default" ? try(it.config.key, "") : trimprefix("${{try(it.config.workspace_key_prefix, "env:")}}/${{it.workspace}}/${{try(it.config.key, "")}}", "/")
        }}" : it.backend == "local" ? "local ${{abspath(
          it.workspace == "default" ? try(it.config.path, "terraform.tfstate") : "${{try(it.config.workspace_dir, "terraform.tfstate.d")}}/${{it.workspace}}/terraform.tfstate"
        )}}" : join(" ", compact([it.backend, {settings}it.workspace == "default" ? "" : "in workspace ${{it.workspace}}"]))"#
    );
    let given = format!(
        "{{\nbackend = {backend}\nconfig = {config}\nworkspace = coalesce(\n{workspace}\n, \"default\")\n}}"
    );
    let chosen = format!(
        "[for it in [{given}] : [for at in [{location}] : merge({{ (at) = it }}, local.tfrelay_states)[at]][0]][0]"
    );
    let arguments: String = ["backend", "config", "workspace"]
        .map(|name| format!("{name} = {chosen}.{name}\n"))
        .concat();
    format!("data \"{DATA_SOURCE}\" \"{name}\" {{\n{arguments}}}\n")
}

/// With `merge` and an index, since `lookup` and `try` make all of a value unknown if any of it is.
fn with_unknowns(name: &str, arguments: &Arguments) -> String {
    let source = format!("data.{DATA_SOURCE}.{name}");
    let path = r#"try(it.config.path, "")"#;
    let whole = format!(
        "merge(it, {{ outputs = merge(it.outputs, merge({{ ({path}) = {{}} }}, local.tfrelay_unknowns)[{path}]) }})"
    );
    let all = match (
        arguments.contains_key("for_each"),
        arguments.contains_key("count"),
    ) {
        (true, _) => format!("{{ for key, it in {source} : key => {whole} }}"),
        (_, true) => format!("[for it in {source} : {whole}]"),
        _ => format!("[for it in [{source}] : {whole}][0]"),
    };
    format!("tfrelay_read_{name} = {all}\n")
}

fn literal(value: &Value) -> String {
    let text = |text: &str| hcl::Expression::from(text).to_string();
    match value {
        Value::String(it) if it.contains(STAND_IN) => UNKNOWN.into(),
        Value::String(it) => text(it),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(literal).collect::<Vec<_>>().join(", ")
        ),
        Value::Object(map) => {
            format!(
                "{{{}}}",
                map.iter()
                    .map(|(key, item)| format!("{} = {},", text(key), literal(item)))
                    .collect::<String>()
            )
        }
        other => other.to_string(),
    }
}
