//! The blocks of a module that tfrelay evaluates by itself, as code.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::Regex;
use tfrelay_core::terraform::remote_state::DATA_SOURCE;

use crate::syntax::{Block, Body};

/// The code of each argument, by its name.
pub type Arguments = BTreeMap<String, String>;

#[derive(Default)]
pub struct Declarations {
    pub backend: Arguments,
    pub locals: Arguments,
    /// These three by the block's label.
    pub outputs: BTreeMap<String, Arguments>,
    pub calls: BTreeMap<String, Arguments>,
    pub remote_states: BTreeMap<String, Arguments>,
    /// Of resources and data sources, by their address in the module: `for_each`, and those that may hold a policy.
    pub resources: BTreeMap<String, Arguments>,
    /// The `for_each` of each dynamic block, by `TYPE.NAME.BLOCK`.
    pub dynamic_blocks: BTreeMap<String, Vec<String>>,
    pub configures_provider: bool,
    /// The code of every argument that may name a file.
    pub path_uses: Vec<String>,
}

pub fn may_name_file(code: &str) -> bool {
    static SIGN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\.\.["/]|\bpath\.(module|root|cwd)"#).expect("a valid pattern"));
    SIGN.is_match(code) || may_read_file(code)
}

pub fn may_read_file(code: &str) -> bool {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b((template)?file\w*|templatestring)\s*\(").expect("a valid pattern"));
    CALL.is_match(code)
}

impl Declarations {
    /// An override file comes later, and replaces the arguments that it sets.
    pub fn add(&mut self, file: &Body) {
        for block in &file.blocks {
            let is_module_source = |name: &str| block.kind == "module" && name == "source";
            let uses = block
                .body
                .all_attributes()
                .into_iter()
                .filter(|it| !is_module_source(&it.name) && may_name_file(&it.code));
            self.path_uses.extend(uses.map(|it| it.code.clone()));
            self.add_resource(block);
            let (blocks, label) = match (block.kind.as_str(), &block.labels[..]) {
                ("output", [name]) => (&mut self.outputs, name),
                ("module", [name]) => (&mut self.calls, name),
                ("data", [kind, name]) if kind == DATA_SOURCE => (&mut self.remote_states, name),
                _ => continue,
            };
            blocks.entry(label.clone()).or_default().extend(arguments(&block.body));
        }
        self.locals.extend(file.blocks("locals").flat_map(|block| arguments(&block.body)));
        self.configures_provider |= file.blocks("provider").next().is_some();
        let settings = file.blocks("terraform").flat_map(|block| &block.body.blocks);
        for backend in settings.filter(|block| ["backend", "cloud"].contains(&block.kind.as_str())) {
            self.backend = arguments(&backend.body);
            for nested in &backend.body.blocks {
                let members: String =
                    arguments(&nested.body).iter().map(|(name, code)| format!("{name} = {code}\n")).collect();
                self.backend.insert(nested.kind.clone(), format!("{{\n{members}}}"));
            }
        }
    }

    fn add_resource(&mut self, block: &Block) {
        let address = match block.kind.as_str() {
            "resource" => block.labels.join("."),
            "data" => format!("data.{}", block.labels.join(".")),
            _ => return,
        };
        for dynamic in block.body.blocks("dynamic") {
            let code = dynamic.body.attribute("for_each").map(|it| it.code.clone());
            self.dynamic_blocks.entry(format!("{address}.{}", dynamic.label())).or_default().extend(code);
        }
        let mut wanted = arguments(&block.body);
        wanted.retain(|name, _| name == "for_each" || name.contains("polic"));
        self.resources.entry(address).or_default().extend(wanted);
    }
}

fn arguments(body: &Body) -> Arguments {
    body.attributes.iter().map(|attribute| (attribute.name.clone(), attribute.code.clone())).collect()
}
