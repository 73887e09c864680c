//! What a plain root's code tells without Terraform: where its state is, and which states it reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use hcl::{Value, edit::expr::Expression};
use tfrelay_config::{declarations::Arguments, module::Module};
use tfrelay_core::{
    base::ids::StateId,
    terraform::remote_state::{DATA_SOURCE, UsedOutputs},
};

use super::{
    functions::{self, from_json},
    paths::NamedPaths,
    scope::{Instance, RootScope, Scope},
    source::{Source, Values},
};
use crate::{
    engine::{
        backend::{Backend, LOCATING},
        backend_config_file,
    },
    error::Result,
    request::{RunOptions, entries, items},
};

#[derive(Default)]
pub struct RootFacts {
    pub module: Arc<Module>,
    /// `None` if only Terraform can tell, here and in `reads`.
    pub state: Option<StateId>,
    /// By the data source's address without keys, and the state.
    pub reads: BTreeMap<(String, Option<StateId>), UsedOutputs>,
    /// Its own folder, and those of its local modules at any depth.
    pub module_dirs: BTreeSet<PathBuf>,
    /// Those of them that a provisional plan rewrites.
    pub dirs_with_reads: BTreeSet<PathBuf>,
    /// The folders that links among its code lead through.
    pub linked_dirs: BTreeSet<PathBuf>,
    pub named_paths: NamedPaths,
}

impl RootFacts {
    pub fn of(
        source: &Source,
        options: &RunOptions,
        dir: &Path,
        module: Arc<Module>,
    ) -> Result<Self> {
        let root = RootScope::new(source, options, dir.to_owned(), module);
        Ok(Self {
            state: own_state(&root.scope())?,
            ..Self::without_state(&root)
        })
    }

    pub(super) fn without_state(root: &RootScope<'_>) -> Self {
        let mut facts = Self {
            module: root.module.clone(),
            ..Self::default()
        };
        facts.add(&root.scope(), "", true);
        facts.named_paths.add_variables(root);
        if root.has_hit_limit() {
            facts.named_paths.doubt =
                Some("its modules or references go too deep for tfrelay".into());
        }
        facts
    }

    pub fn unresolved(&self) -> impl Iterator<Item = &String> {
        self.reads
            .keys()
            .filter(|(_, state)| state.is_none())
            .map(|(address, _)| address)
    }

    /// A module that has no instance reads nothing, and its files still count.
    fn add(&mut self, scope: &Scope<'_>, prefix: &str, has_instance: bool) {
        let declared = &scope.module.declarations;
        if self.module_dirs.insert(scope.dir()) {
            self.dirs_with_reads
                .extend((!declared.remote_states.is_empty()).then(|| scope.dir()));
            let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
            let targets = scope
                .module
                .files
                .iter()
                .flat_map(|file| std::iter::successors(next(file), next).take(40));
            self.linked_dirs
                .extend(targets.filter_map(|target| target.parent()?.canonicalize().ok()));
        }
        self.named_paths.add_module(scope);
        for (name, arguments) in declared.remote_states.iter().filter(|_| has_instance) {
            let states: Vec<_> = match scope.instances(arguments) {
                Some(instances) => instances
                    .iter()
                    .map(|instance| read_state(scope, arguments, instance))
                    .collect(),
                // However many there are, they may all read one state.
                None => vec![read_state(scope, arguments, &Instance::new())],
            };
            for state in states {
                self.reads.insert(
                    (format!("{prefix}data.{DATA_SOURCE}.{name}"), state),
                    scope.module.output_uses.of(name),
                );
            }
        }
        for (name, arguments) in &declared.calls {
            let instances = scope
                .instances(arguments)
                .unwrap_or_else(|| vec![Instance::new()]);
            if arguments
                .get("source")
                .is_some_and(|code| scope.value(code, &Instance::new()).is_none())
            {
                self.named_paths.doubt = Some(format!(
                    "only Terraform can tell the source of {prefix}module.{name}"
                ));
            }
            let has_instance = has_instance && !instances.is_empty();
            for instance in if instances.is_empty() {
                vec![Instance::new()]
            } else {
                instances
            } {
                scope.root.deeper(|| {
                    let child = scope.child(name, instance)?;
                    self.add(&child, &format!("{prefix}module.{name}."), has_instance);
                    Some(())
                });
            }
        }
    }
}

fn own_state(scope: &Scope<'_>) -> Result<Option<StateId>> {
    let RootScope {
        source, options, ..
    } = scope.root;
    let code = scope.module.declarations.backend.iter();
    let mut settings: Values = code
        .map(|(name, code)| (name.clone(), scope.value(code, &Instance::new())))
        .collect();
    for file in items(&options.backend_config_files) {
        let path = match backend_config_file(&source.tree, options, file) {
            Err(_) if options.may_lack_files() => return Ok(None),
            found => found?,
        };
        let Some(values) = source.values_in(&path) else {
            return Ok(None);
        };
        settings.extend(values);
    }
    settings.extend(
        entries(&options.backend_config)
            .map(|(name, value)| (name.clone(), Some(from_json(value)))),
    );
    let kind = scope
        .module
        .backend
        .as_deref()
        .filter(|_| scope.module.is_understood());
    Ok(kind.and_then(|kind| location(scope, kind, settings, options.workspace.as_deref())))
}

fn read_state(scope: &Scope<'_>, arguments: &Arguments, instance: &Instance) -> Option<StateId> {
    let argument = |name: &str| {
        arguments
            .get(name)
            .map_or(Some(Value::Null), |code| scope.value(code, instance))
    };
    let config = match arguments.get("config") {
        Some(config) => config.tree()?.clone(),
        None => Expression::Object(Default::default()),
    };
    let settings = match config {
        // Each apart, since a role or a region that is not known does not matter.
        Expression::Object(members) => {
            let member =
                |(key, value): (hcl::edit::expr::ObjectKey, hcl::edit::expr::ObjectValue)| {
                    let name = match key {
                        hcl::edit::expr::ObjectKey::Ident(name) => name.as_str().to_owned(),
                        hcl::edit::expr::ObjectKey::Expression(name) => {
                            functions::text(&scope.evaluate(name, instance)?)?
                        }
                    };
                    Some((name, scope.evaluate(value.into_expr(), instance)))
                };
            members.into_iter().map(member).collect::<Option<_>>()?
        }
        config => scope
            .evaluate(config, instance)?
            .as_object()?
            .iter()
            .map(|(key, it)| (key.clone(), Some(it.clone())))
            .collect(),
    };
    location(
        scope,
        argument("backend")?.as_str()?,
        settings,
        argument("workspace")?.as_str(),
    )
}

fn location(
    scope: &Scope<'_>,
    kind: &str,
    settings: Values,
    workspace: Option<&str>,
) -> Option<StateId> {
    let is_locating = |name: &str| {
        LOCATING.contains(&name)
            || ["workspace_key_prefix", "workspace_dir", "workspaces"].contains(&name)
    };
    let as_json = |value: Value| {
        functions::text(&value).map_or_else(
            || serde_json::to_value(value).ok(),
            |text| Some(text.into()),
        )
    };
    let locating = settings.into_iter().filter(|(name, _)| is_locating(name));
    let config: Option<_> = locating
        .map(|(name, value)| Some((name, as_json(value?)?)))
        .collect();
    let backend = Backend::new(kind, config?, workspace).placed(|path| {
        scope
            .root
            .source
            .local_state_path(&scope.root.dir.join(path))
    });
    backend.names_its_state().then(|| backend.location())
}
