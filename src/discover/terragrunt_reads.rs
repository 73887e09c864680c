//! What a Terragrunt unit's configuration reads.
//!
//! `terragrunt find --reading` leaves out `file()`, the `source`, and whatever `inputs` reads
//! (gruntwork-io/terragrunt#5956). So the files are followed here, and a call that is not understood is a doubt.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use hcl::edit::expr::{Expression, FuncCall};
use tfrelay_config::{
    Expr,
    module::Module,
    syntax::{Block, Body},
    uses::{Uses, calls_in, reads_file},
};

use super::{
    RootFacts, name_of,
    paths::{NamedPaths, UNKNOWN, Words, text_of},
    scope::{RootScope, Scope},
    source::Source,
    terragrunt_functions::{Place, is_self_contained},
};
use crate::{
    change::reads::is_pinned, engine::has_terraform_files, error::Result, files,
    request::RunOptions,
};

pub struct TerragruntReads {
    /// Of the module that it runs, with the paths that the configuration names too.
    pub facts: RootFacts,
    pub module_dir: PathBuf,
    /// The environment variables that it asks for.
    pub variables: BTreeSet<String>,
}

/// Follows a unit's files.
struct Reader<'a> {
    source: &'a Source,
    options: &'a RunOptions,
    unit_dir: &'a Path,
    env: &'a dyn Fn(&str) -> Option<String>,
    found: NamedPaths,
    variables: BTreeSet<String>,
    module_source: Option<String>,
    /// Each file with the folder that it was evaluated for.
    visited: BTreeSet<(PathBuf, PathBuf)>,
}

impl TerragruntReads {
    pub fn of(
        source: &Source,
        options: &RunOptions,
        dir: &Path,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let (found, variables, module_source, visited) = Default::default();
        let mut reader = Reader {
            source,
            options,
            unit_dir: dir,
            env,
            found,
            variables,
            module_source,
            visited,
        };
        reader.read(&dir.join("terragrunt.hcl"), dir, false);
        let module_dir = reader.module_dir();
        let module = source.module(&module_dir, options.engine())?;
        let mut facts = RootFacts::without_state(
            &RootScope::new(source, options, module_dir.clone(), module).without_variables(),
        );

        let NamedPaths {
            paths,
            unknown_file,
            doubt,
        } = reader.found;
        let named = &mut facts.named_paths;
        named.paths.extend(paths);
        named.unknown_file = unknown_file.or(named.unknown_file.take());
        named.doubt = doubt.or(named.doubt.take());
        Ok(Self {
            facts,
            module_dir,
            variables: reader.variables,
        })
    }
}

impl Reader<'_> {
    fn read(&mut self, file: &Path, dir: &Path, is_included: bool) {
        if !self.visited.insert((file.to_owned(), dir.to_owned())) {
            return;
        }
        let content = files::read_text(file)
            .ok()
            .filter(|_| !files::name(file).ends_with(".json"));
        let Some(body) = content.and_then(|content| Body::parse(file, &content)) else {
            self.found.doubt = Some(format!(
                "tfrelay cannot tell what {} reads",
                name_of(&self.source.tree, file)
            ));
            return;
        };
        let is_merged = dir == self.unit_dir && (is_included || file.ends_with("terragrunt.hcl"));
        let mut module = Module::default();
        module.declarations.add(&body);
        let module = Arc::new(module);
        let include_dir = file.parent().filter(|_| is_included).map(Path::to_owned);
        let (tree, unit_dir, env) = (&self.source.tree, self.unit_dir, self.env);
        let mut place = Place {
            tree,
            unit_dir,
            file: file.to_owned(),
            dir: dir.to_owned(),
            include_dir,
            env,
        };
        let (source, options) = (self.source, self.options);
        let root = || RootScope::new(source, options, dir.to_owned(), module.clone());

        let mut included = Vec::new();
        for path in body
            .blocks("include")
            .filter_map(|block| block.body.attribute("path"))
        {
            let root = root().of_terragrunt(&place);
            let text = self
                .found
                .parsed(&path.expr)
                .map(|code| text_of(&root.scope(), code));
            included.extend(self.configurations(
                &root,
                &text.unwrap_or_default(),
                path.expr.text(),
            ));
        }
        if let [only] = &included[..] {
            place.include_dir = only.parent().map(Path::to_owned);
        }
        let root = root().of_terragrunt(&place);
        self.add_body(&root.scope(), &body, is_merged);
        // The unit's own source wins, and then that of the last include.
        included
            .iter()
            .rev()
            .for_each(|file| self.read(file, dir, true));
    }

    /// The files that a path of a configuration may lead to.
    fn configurations(&mut self, root: &RootScope<'_>, path: &str, code: &str) -> Vec<PathBuf> {
        if path.contains(UNKNOWN) {
            self.found.doubt = Some(format!(
                "only Terragrunt can tell which file {} reads",
                code.trim()
            ));
            return Vec::new();
        }
        let file_of = |path: PathBuf| {
            if path.is_dir() {
                path.join("terragrunt.hcl")
            } else {
                path
            }
        };
        let found = self
            .found
            .add_read(root, path, code)
            .into_iter()
            .map(file_of);
        Vec::from_iter(found.collect::<BTreeSet<_>>())
    }

    fn add_body(&mut self, scope: &Scope<'_>, body: &Body, is_merged: bool) {
        for attribute in body.all_attributes() {
            let Some(code) = self.found.parsed(&attribute.expr) else {
                continue;
            };
            let has_paths = ["inputs", "execute", "arguments"].contains(&attribute.name.as_str());
            self.found.add_expression(
                scope,
                code,
                if has_paths {
                    Words::Count
                } else {
                    Words::Ignore
                },
            );
            calls_in(code)
                .iter()
                .for_each(|call| self.add_call(scope, call));
        }
        for contents in body
            .blocks("generate")
            .filter_map(|block| block.body.attribute("contents"))
        {
            let text = self
                .found
                .parsed(&contents.expr)
                .map(|code| text_of(scope, code))
                .unwrap_or_default();
            let from_files = self
                .found
                .paths
                .iter()
                .filter(|_| contents.expr.uses().may_read_file());
            let mut templates =
                from_files.filter(|file| file.extension().is_none_or(|ending| ending != "hcl"));
            let may_name_file =
                |code: &str| Uses::of_file(Path::new("generated.tf"), code).may_name_file();
            if may_name_file(&text)
                || templates.any(|file| files::read_text(file).is_ok_and(|it| may_name_file(&it)))
            {
                self.found.unknown_file =
                    Some("the code that it generates may read other files".into());
            }
        }
        for settings in body.blocks("terraform").map(|block| &block.body) {
            let source = settings
                .attribute("source")
                .and_then(|it| self.found.parsed(&it.expr));
            let source = source
                .filter(|_| is_merged)
                .map(|code| text_of(scope, code));
            self.module_source = self.module_source.take().or(source);
            settings
                .blocks("extra_arguments")
                .for_each(|block| self.add_var_files(scope, &block.body));
            if let Some(hook) = settings.blocks.iter().find(|block| runs_before_plan(block)) {
                self.found.unknown_file =
                    Some(format!("the hook {} may read other files", hook.label()));
            }
        }
    }

    fn add_call(&mut self, scope: &Scope<'_>, call: &FuncCall) {
        let whole = Expression::from(call.clone());
        let code = whole.to_string();
        let first = call
            .args
            .iter()
            .next()
            .map(|it| text_of(scope, it))
            .unwrap_or_default();
        match call.name.name.as_str() {
            "read_terragrunt_config" => {
                for file in self.configurations(scope.root, &first, &code) {
                    self.read(&file, file.parent().unwrap_or(&file), false);
                }
            }
            "read_tfvars_file" | "sops_decrypt_file" | "mark_as_read" => {
                self.found.add_read(scope.root, &first, &code);
            }
            // Which file it finds counts, and what is in a folder only if something reads that.
            "find_in_parent_folders" => {
                let found = scope.root.places_of(&text_of(scope, &whole));
                self.found
                    .paths
                    .extend(found.into_iter().filter(|path| path.is_file()));
            }
            "get_env" if !first.contains(UNKNOWN) => _ = self.variables.insert(first),
            name if reads_file(name) || is_self_contained(name) => {}
            name => {
                self.found.doubt = Some(format!(
                    "it calls {name}(), whose result may change by itself"
                ))
            }
        }
    }

    fn add_var_files(&mut self, scope: &Scope<'_>, extra: &Body) {
        for attribute in &extra.attributes {
            let is_list = attribute.name.ends_with("_var_files");
            if !is_list
                && (attribute.name != "arguments" || !attribute.expr.text().contains("var-file"))
            {
                continue;
            }
            let items: Vec<_> = match self.found.parsed(&attribute.expr) {
                Some(Expression::Array(items)) => {
                    items.iter().map(|item| text_of(scope, item)).collect()
                }
                _ => vec![UNKNOWN.into()],
            };
            for item in items {
                let file = item
                    .strip_prefix("-var-file=")
                    .or(Some(item.as_str()).filter(|it| !it.starts_with('-')));
                file.iter()
                    .for_each(|file| drop(self.found.add_read(scope.root, file, &attribute.name)));
            }
        }
    }

    /// The unit's own folder, unless its source lies in the tree.
    fn module_dir(&mut self) -> PathBuf {
        let own = self.unit_dir.to_owned();
        let root = RootScope::new(self.source, self.options, own.clone(), Arc::default());
        let Some(source) = &self.module_source else {
            return own;
        };
        let (copied, within) = source.split_once("//").unwrap_or((source, ""));
        let is_local = !source.contains([UNKNOWN, ':', '?']);
        let Some(copied) = root.resolve(copied).filter(|dir| is_local && dir.is_dir()) else {
            if !is_pinned(source) {
                self.found.doubt = Some(
                    "its source is not known to be pinned to a commit or an exact version".into(),
                );
            }
            return own;
        };
        // The unit's own code is copied over the module, and may then call whatever lies around that.
        if has_terraform_files(&own, self.options.engine()) {
            self.found.paths.insert(copied.clone());
        }
        root.resolve(&copied.join(within).to_string_lossy())
            .unwrap_or(copied)
    }
}

fn runs_before_plan(block: &Block) -> bool {
    let later: &[&str] = match block.kind.as_str() {
        "before_hook" => &["apply", "destroy"],
        "after_hook" => &["apply", "destroy", "plan"],
        _ => return false,
    };
    let commands = block.body.expr("commands").and_then(Expr::value);
    commands
        .as_ref()
        .and_then(|it| it.as_array())
        .is_none_or(|all| all.iter().any(|it| !later.iter().any(|name| it == name)))
}
