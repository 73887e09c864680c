//! The little that tfrelay must know of a configuration before Terraform reads it.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    error::{Code, Result},
    files,
    request::EngineKind,
};

#[derive(Default)]
pub struct Variable {
    pub secret: bool,
    pub ephemeral: bool,
    /// A collection, so that Terraform reads a string given for it as an expression.
    pub structured: bool,
    pub default: Option<Value>,
}

#[derive(Default)]
pub struct Module {
    /// `false` if a file did not parse. Terraform then says why, and nothing is concluded from here.
    pub understood: bool,
    pub required_versions: Vec<String>,
    /// A provider's source as written, and a constraint on its version.
    pub provider_constraints: Vec<(String, String)>,
    pub variables: BTreeMap<String, Variable>,
    pub outputs: Vec<String>,
    /// The `from` of each `removed` block that has a provisioner.
    pub provisioned_on_removal: Vec<String>,
    pub files: Vec<PathBuf>,
    /// Every word in the files: a superset of the types in use, however they are mentioned.
    pub identifiers: HashSet<String>,
}

fn code_files(dir: &Path, engine: EngineKind) -> Vec<PathBuf> {
    let endings: &[&str] =
        if engine == EngineKind::Tofu { &[".tf", ".tf.json", ".tofu", ".tofu.json"] } else { &[".tf", ".tf.json"] };
    let is_read = |name: &str| !name.starts_with('.') && endings.iter().any(|ending| name.ends_with(ending));
    files::entries(dir).into_iter().filter(|file| is_read(&files::name(file)) && !file.is_dir()).collect()
}

pub fn has_terraform_files(dir: &Path, engine: EngineKind) -> bool {
    !code_files(dir, engine).is_empty()
}

/// An HCL or JSON file as JSON. Expressions come out as `${...}` strings.
pub fn parse(path: &Path, content: &str) -> Option<Value> {
    if path.extension().is_some_and(|extension| extension == "json") {
        return serde_json::from_str(content).ok();
    }
    on_large_stack(content, || hcl::from_str(content).ok())
}

/// With the place of everything in the file.
pub fn parse_body(content: &str) -> Option<hcl::edit::structure::Body> {
    on_large_stack(content, || content.parse().ok())
}

/// The parser recurses for each bracket, so it gets a large stack, and no very deep file.
fn on_large_stack<T: Send>(content: &str, parse: impl FnOnce() -> Option<T> + Send) -> Option<T> {
    let parser = std::thread::Builder::new().stack_size(256 << 20);
    let deepest = content.bytes().scan(0i64, |depth, byte| {
        *depth += i64::from(b"([{".contains(&byte)) - i64::from(b")]}".contains(&byte));
        Some(*depth)
    });
    if deepest.max() > Some(100) {
        return None;
    }
    std::thread::scope(|scope| parser.spawn_scoped(scope, parse).ok()?.join().ok()?)
}

/// A block that occurs once is an object, and one that repeats is a list of them.
fn blocks(value: &Value) -> impl Iterator<Item = &serde_json::Map<String, Value>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_object)
}

impl Module {
    pub fn read(dir: &Path, engine: EngineKind) -> Result<Self> {
        let mut module = Self { understood: true, ..Self::default() };
        let (mut sources, mut constraints) = (BTreeMap::new(), Vec::new());
        for file in code_files(dir, engine) {
            let content = files::read_text(&file)?;
            module.files.push(file.clone());
            let identifiers: HashSet<&str> =
                content.split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter)).collect();
            let declares = ["terraform", "variable", "provider", "output", "removed"]
                .iter()
                .any(|word| identifiers.contains(word));
            module.identifiers.extend(identifiers.into_iter().filter(|word| word.len() < 200).map(str::to_owned));
            refuse_flattened_link(&file, &content)?;
            if !declares {
                continue;
            }
            let Some(body) = parse(&file, &content) else {
                module.understood = false;
                continue;
            };
            let text = |value: Option<&Value>| value?.as_str().map(str::to_owned);
            for settings in blocks(&body["terraform"]) {
                module.required_versions.extend(text(settings.get("required_version")));
                for (name, wanted) in settings.get("required_providers").into_iter().flat_map(blocks).flatten() {
                    sources.extend(text(wanted.get("source")).map(|source| (name.clone(), source)));
                    constraints
                        .extend(text(wanted.get("version").or(Some(wanted))).map(|version| (name.clone(), version)));
                }
            }
            for (name, configured) in blocks(&body["provider"]).flatten() {
                constraints
                    .extend(blocks(configured).filter_map(|block| Some((name.clone(), text(block.get("version"))?))));
            }
            let provisioned = blocks(&body["removed"]).filter(|block| block.contains_key("provisioner"));
            let address = |from: String| from.trim_start_matches("${").trim_end_matches('}').to_owned();
            module.provisioned_on_removal.extend(provisioned.filter_map(|block| text(block.get("from"))).map(address));
            module.outputs.extend(blocks(&body["output"]).flat_map(|outputs| outputs.keys().cloned()));
            for (name, declared) in blocks(&body["variable"]).flatten() {
                blocks(declared).for_each(|block| module.variables.entry(name.clone()).or_default().merge(block));
            }
        }
        let with_source = |(name, version): (String, String)| (sources.get(&name).cloned().unwrap_or(name), version);
        module.provider_constraints = constraints.into_iter().map(with_source).collect();
        Ok(module)
    }

    /// The modules that `init` has installed under the root module at `dir`.
    pub fn read_children(dir: &Path, engine: EngineKind) -> Result<Vec<Self>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Manifest {
            modules: Vec<Installed>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Installed {
            dir: String,
        }
        let Ok(manifest) = fs_err::read(dir.join(".terraform/modules/modules.json")) else { return Ok(Vec::new()) };
        let manifest: Manifest = serde_json::from_slice(&manifest).map_err(std::io::Error::from)?;
        let dirs: BTreeSet<_> =
            manifest.modules.into_iter().map(|module| module.dir).filter(|dir| dir != ".").collect();
        dirs.iter().map(|child| Self::read(&dir.join(child), engine)).collect()
    }
}

impl Variable {
    fn merge(&mut self, block: &serde_json::Map<String, Value>) {
        let is_set = |name| block.get(name).is_some_and(|value| *value == true || value == "true");
        self.ephemeral |= is_set("ephemeral");
        self.secret |= is_set("sensitive") || self.ephemeral;
        let is_primitive = |kind: &str| ["string", "number", "bool"].contains(&kind.trim_matches(['$', '{', '}', ' ']));
        self.structured |= block.get("type").and_then(Value::as_str).is_some_and(|kind| !is_primitive(kind));
        self.default = block.get("default").cloned().or(self.default.take());
    }
}

/// A source action's zip turns a link into a file that holds the link's target.
fn refuse_flattened_link(file: &Path, content: &str) -> Result<()> {
    let target = content.trim();
    if target.is_empty()
        || target.len() > 1000
        || target.contains(['\n', '{', '#'])
        || !file.with_file_name(target).is_file()
    {
        return Ok(());
    }
    let name = files::name(file);
    Err(Code::InvalidSource.error(
        format!("{name} holds only the path {target}: it was a symbolic link, and zipping flattened it"),
        "Replace the link with a copy or a module, or make the zip with `zip --symlinks`.",
    ))
}

/// `random`, `hashicorp/random` or a full address, as the lock file names it.
pub fn provider_address(source: &str, engine: EngineKind) -> String {
    let source = source.to_lowercase();
    match source.matches('/').count() {
        0 => format!("{}/hashicorp/{source}", engine.registry()),
        1 => format!("{}/{source}", engine.registry()),
        _ => source,
    }
}

/// The version that the nearest `.terraform-version` or `.opentofu-version` names, if it names one.
pub fn pinned_version(dir: &Path, tree: &Path, engine: EngineKind) -> Option<String> {
    let name = if engine == EngineKind::Tofu { ".opentofu-version" } else { ".terraform-version" };
    let content = dir
        .ancestors()
        .take_while(|dir| dir.starts_with(tree))
        .find_map(|dir| files::read_text(&dir.join(name)).ok())?;
    let line =
        content.lines().map(|line| line.split('#').next().unwrap_or(line).trim()).find(|line| !line.is_empty())?;
    // Words such as `latest` and `min-required` leave the choice to `required_version`.
    Some(line.trim_start_matches('v').to_owned())
        .filter(|version| version.starts_with(|letter: char| letter.is_ascii_digit()))
}
