//! The modules and the variable files of a source. Each is read once, however many roots use it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use hcl::Value;
use parking_lot::Mutex;
use tfrelay_config::{Expr, module::Module, syntax::Body};

use super::functions::from_json;
use crate::{
    engine::{local_state_path, modules, variables::automatic_among},
    error::Result,
    files,
    request::{EngineKind, RunOptions, entries, items, relative_path},
};

/// `None` for a value that is no constant.
pub type Values = BTreeMap<String, Option<Value>>;

#[derive(Default)]
pub struct Source {
    pub tree: PathBuf,
    state_home: Option<PathBuf>,
    modules: Mutex<BTreeMap<(PathBuf, &'static str), Arc<Module>>>,
    value_files: Mutex<BTreeMap<PathBuf, Option<Values>>>,
}

impl Source {
    pub fn new(tree: PathBuf, state_home: Option<PathBuf>) -> Self {
        Self {
            tree,
            state_home,
            ..Self::default()
        }
    }

    pub fn module(&self, dir: &Path, engine: EngineKind) -> Result<Arc<Module>> {
        let key = (dir.to_owned(), engine.program());
        if let Some(known) = self.modules.lock().get(&key) {
            return Ok(known.clone());
        }
        let module = Arc::new(modules::read(dir, engine)?);
        Ok(self.modules.lock().entry(key).or_insert(module).clone())
    }

    pub fn local_state_path(&self, path: &Path) -> PathBuf {
        local_state_path(path, &self.tree, self.state_home.as_deref())
    }

    /// Of a variable file or a backend file. `None` if it cannot be read.
    pub fn values_in(&self, file: &Path) -> Option<Values> {
        let file = file.canonicalize().ok()?;
        let read = || {
            let body = Body::parse_values(&file, &files::read_text(&file).ok()?)?;
            Some(
                body.attributes
                    .iter()
                    .map(|it| (it.name.clone(), it.expr.value().as_ref().map(from_json)))
                    .collect(),
            )
        };
        self.value_files
            .lock()
            .entry(file.clone())
            .or_insert_with(read)
            .clone()
    }

    /// In Terraform's order, in which the later wins.
    pub fn given_variables(&self, options: &RunOptions, dir: &Path, module: &Module) -> Values {
        let of_text = |name: &str, text: &str| match module.variables.get(name) {
            Some(variable) if variable.is_structured() => {
                Expr::parse(text).value().as_ref().map(from_json)
            }
            _ => Some(text.into()),
        };
        let mut given = Values::new();
        for name in module.variables.keys() {
            let key = format!("TF_VAR_{name}");
            let text = options
                .env
                .as_ref()
                .and_then(|env| env.get(&key).cloned())
                .or_else(|| std::env::var(&key).ok());
            given.extend(text.map(|text| (name.clone(), of_text(name, &text))));
            given.extend(
                entries(&options.secrets)
                    .any(|(given, _)| *given == key)
                    .then(|| (name.clone(), None)),
            );
        }
        let named = items(&options.var_files)
            .iter()
            .filter_map(|file| Some(self.tree.join(relative_path(options.dir(), file)?)))
            .filter(|file| file.is_file() || options.may_lack_files());
        let folder = super::name_of(&self.tree, dir);
        let secret = options.secret_files_in(&folder).flatten();
        let secret: Vec<_> = secret.map(|file| self.tree.join(file.path)).collect();
        let mut present = files::entries(dir);
        present.extend(secret.iter().filter(|it| it.parent() == Some(dir)).cloned());
        for file in automatic_among(present).into_iter().chain(named) {
            let unknown = || {
                module
                    .variables
                    .keys()
                    .map(|name| (name.clone(), None))
                    .collect()
            };
            let values = self.values_in(&file).filter(|_| !secret.contains(&file));
            given.extend(values.unwrap_or_else(unknown));
        }
        for (name, value) in entries(&options.vars) {
            given.insert(
                name.clone(),
                value
                    .as_str()
                    .map_or_else(|| Some(from_json(value)), |text| of_text(name, text)),
            );
        }
        given.retain(|name, _| module.variables.contains_key(name));
        given
    }
}
