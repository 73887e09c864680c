//! What a repository needs that a function in Lambda does not have by default.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde::Serialize;
use tfrelay_config::{
    module::Module,
    syntax::{Block, Body},
};
use tfrelay_core::unit::{Tool, UnitSpec};

use crate::{
    discover::{self, Found, RootFacts},
    engine::{missing_programs, modules, variables::automatic_among},
    error::Result,
    files,
    provider::lock_file,
    request::{EngineKind, RunOptions, entries, items},
    text,
};

/// Lambda's own system or the package has these.
const IN_LAMBDA: &[&str] = &[
    "sh",
    "bash",
    "git",
    "terraform",
    "cat",
    "cp",
    "date",
    "echo",
    "env",
    "false",
    "ls",
    "mkdir",
    "mv",
    "printf",
    "rm",
    "sleep",
    "test",
    "touch",
    "true",
];
/// Refreshing or reading one of these is denied to a plan, unless its ARN is listed.
const HOLD_DATA: &[&str] = &[
    "aws_s3_object",
    "aws_s3_bucket_object",
    "aws_dynamodb_table_item",
    "aws_secretsmanager_secret_version",
    "aws_kms_secrets",
];

#[derive(Serialize)]
pub struct Finding {
    pub places: BTreeSet<String>,
    pub what: String,
    pub fix: String,
}

/// The places, by what was found and its fix.
#[derive(Default)]
pub struct Findings(BTreeMap<(String, String), BTreeSet<String>>);

impl Findings {
    pub fn add(&mut self, place: &str, what: &str, fix: &str) {
        let places = self.0.entry((what.into(), fix.into())).or_default();
        places.insert(place.into());
    }

    pub fn into_list(self) -> Vec<Finding> {
        let finding = |((what, fix), places)| Finding { places, what, fix };
        self.0.into_iter().map(finding).collect()
    }

    /// Looks at every folder of code, whether it is a root or a module.
    pub fn check_code(&mut self, top: &Path) -> Result<()> {
        for folder in discover::folders(top, ".")? {
            let dir = top.join(folder.as_str());
            let module = modules::read(&dir, EngineKind::Tofu)?;
            self.check_programs(&folder, &dir, &module);
            for file in &module.files {
                let body = Body::parse(file, &files::read_text(file)?).unwrap_or_default();
                body.blocks
                    .iter()
                    .for_each(|it| self.check_block(&folder, &module, it));
            }
        }
        Ok(())
    }

    fn check_programs(&mut self, folder: &str, dir: &Path, module: &Module) {
        for used in &module.programs {
            let needed = missing_programs::needed(&used.program, dir);
            let name = needed.as_deref().and_then(|it| it.rsplit('/').next());
            if let Some(name) = name.filter(|name| !IN_LAMBDA.contains(name)) {
                let fix = "Deploy the container image, and add the program if the image lacks it. Or give the runner a layer.";
                self.add(
                    folder,
                    &format!("it starts {name}, which Lambda may not have"),
                    fix,
                );
            }
        }
    }

    fn check_block(&mut self, folder: &str, module: &Module, block: &Block) {
        let (kind, body) = (block.label(), &block.body);
        match block.kind.as_str() {
            "terraform" => {
                for backend in body.blocks("backend") {
                    self.check_role(folder, &backend.body);
                    self.check_profile(folder, &backend.body);
                }
            }
            "provider" if kind.starts_with("aws") => {
                // With `terraform.applying`, a provider has a role for each.
                if !module.identifiers.contains("applying") {
                    self.check_role(folder, body);
                }
                self.check_profile(folder, body);
            }
            "module" => {
                let source = body.text("source").unwrap_or_default();
                let is_git = ["git::", "git@", "github.com/", "bitbucket.org/"];
                if is_git.iter().any(|start| source.starts_with(start)) {
                    let fix = "If that repository is private, give its token as GIT_TOKEN_HOST in secrets, and list the secret in the runner's secret_arns.";
                    self.add(folder, "it fetches a module with git", fix);
                }
            }
            "resource" | "data" => {
                let is_secure = body.text("type").is_none_or(|it| it == "SecureString");
                if HOLD_DATA.contains(&kind) || (kind == "aws_ssm_parameter" && is_secure) {
                    let what = format!("it has {kind}, and a plan may not read data or secrets");
                    self.add(folder, &what, "List their ARNs in the runner's data_arns.");
                }
            }
            _ => {}
        }
    }

    fn check_role(&mut self, folder: &str, settings: &Body) {
        let has =
            |name| settings.attribute(name).is_some() || settings.blocks(name).next().is_some();
        if has("assume_role") || has("role_arn") {
            let fix = "Map that role to one that only reads, in the runner's plan_roles.";
            self.add(folder, "it names one role for plan and apply", fix);
        }
    }

    fn check_profile(&mut self, folder: &str, settings: &Body) {
        if settings.attribute("profile").is_some() {
            let fix =
                "Give the profile a role for plan and one for apply, in the runner's profiles.";
            self.add(folder, "it names an AWS profile, and Lambda has none", fix);
        }
    }

    pub fn check_units(
        &mut self,
        top: &Path,
        stack: &str,
        found: &Found,
        options: &RunOptions,
    ) -> Result<()> {
        if let Some(error) = &found.refusal {
            self.add(&format!("the stack {stack}"), &error.cause, &error.fix);
        }
        for unit in &found.units {
            let (folder, options) = (unit.folder(), unit.options(options)?);
            if unit.tool == Tool::Terragrunt {
                let what = "it needs Terragrunt, which the package does not have";
                self.add(folder, what, "Add Terragrunt to the runner's tools.");
            }
            if options.engine() == EngineKind::Tofu {
                let fix = "Bundle OpenTofu in the package, or add it to the runner's tools.";
                self.add(folder, "it runs OpenTofu", fix);
            }
            if let Some(root) = found.roots.get(&unit.name) {
                self.check_state(folder, root);
                self.check_versions(top, unit, root, &options);
                self.check_variables(top, unit, root, &options);
            }
        }
        Ok(())
    }

    fn check_state(&mut self, folder: &str, root: &RootFacts) {
        let (what, fix) = match (root.module.backend.as_deref(), root.state.as_deref()) {
            (None | Some("local"), _) => (
                "it keeps its state in a local file, which would be lost",
                "Give it a backend, and run `terraform init -migrate-state`.",
            ),
            (_, None) => (
                "its backend block does not say where the state is",
                "Give the rest in backend_config or backend_config_files of tfrelay.toml.",
            ),
            (_, Some(state)) if state.starts_with("s3://") && !state.ends_with(".tfstate") => (
                "its state's key does not end in .tfstate, so a plan may not read it",
                "List the state in the runner's state_arns.",
            ),
            _ => return,
        };
        self.add(folder, what, fix);
    }

    fn check_versions(
        &mut self,
        top: &Path,
        unit: &UnitSpec,
        root: &RootFacts,
        options: &RunOptions,
    ) {
        let (folder, engine) = (unit.folder(), options.engine());
        let dir = top.join(folder);
        let has_providers = root.module.declarations.configures_provider
            || !root.module.provider_constraints.is_empty();
        if has_providers && !dir.join(lock_file::NAME).exists() {
            let fix = format!(
                "Run {}, and commit the file.",
                lock_file::lock_command(engine)
            );
            self.add(
                folder,
                "it has no lock file, so nothing checks its providers",
                &fix,
            );
        }
        for constraint in modules::engine_constraints(&root.module, &dir, top, engine) {
            if !constraint
                .split(',')
                .all(|part| part.trim().starts_with(['>', '!']))
            {
                let what = format!("it needs {} {constraint}", engine.program());
                self.add(
                    folder,
                    &what,
                    "If the package has another version, add this one to the runner's tools.",
                );
            }
        }
    }

    fn check_variables(
        &mut self,
        top: &Path,
        unit: &UnitSpec,
        root: &RootFacts,
        options: &RunOptions,
    ) {
        let dir = top.join(unit.folder());
        let loaded = automatic_among(files::entries(&dir)).into_iter();
        let named = items(&options.var_files).iter().map(|file| dir.join(file));
        let mut given = BTreeSet::from_iter(entries(&options.vars).map(|(name, _)| name.clone()));
        for file in loaded.chain(named) {
            // A hook or a secret may make the file.
            let Ok(content) = files::read_text(&file) else {
                return;
            };
            let values = Body::parse_values(&file, &content).unwrap_or_default();
            given.extend(values.attributes.into_iter().map(|it| it.name));
        }
        let of_env = entries(&options.env).chain(entries(&options.secrets));
        given.extend(of_env.filter_map(|(name, _)| Some(name.strip_prefix("TF_VAR_")?.to_owned())));
        let variables = root.module.variables.iter();
        let required =
            variables.filter(|(name, it)| it.default.is_none() && !given.contains(*name));
        let names = Vec::from_iter(required.map(|(name, _)| name));
        if !names.is_empty() {
            let what = format!("nothing gives a value to {}", text::list(names, 10));
            let fix = "Name its file in var_files of tfrelay.toml, or use vars. For a secret, use secrets or secret_files.";
            self.add(unit.folder(), &what, fix);
        }
    }
}
