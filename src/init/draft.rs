//! The `tfrelay.toml` that `init` writes.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

/// The name of a stack that nothing else names.
pub const ONLY_STACK: &str = "main";
/// They mean nothing for a stack of one root.
const ONLY_IN_TREES: [&str; 2] = ["depends_on", "watch"];
const HEAD: &str = "# Refuses any plan that would destroy something. Remove it once every plan shows no changes.\nmax_destroy = 0\n";

/// The keys of a unit's table.
pub type Settings = Map<String, Value>;

/// The stacks in the order of their deployment, each with its units' settings by their folders or globs.
#[derive(Default)]
pub struct Draft(pub Vec<(String, BTreeMap<String, Settings>)>);

impl Draft {
    pub fn of_root(folder: &str) -> Self {
        let units = [(folder.to_owned(), Settings::new())];
        Self(vec![(ONLY_STACK.into(), units.into())])
    }

    pub fn of_all_units() -> Self {
        Self::of_root("**")
    }

    pub fn stack_names(&self) -> Vec<String> {
        self.0.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn to_toml(&self) -> String {
        let mut text = HEAD.to_owned();
        for (stack, units) in &self.0 {
            text += &format!("\n[stacks.{stack}]\n");
            if let [(folder, settings)] = Vec::from_iter(units)[..]
                && !folder.contains('*')
            {
                let mut settings = settings.clone();
                settings.retain(|key, _| !ONLY_IN_TREES.contains(&key.as_str()));
                text += &format!("dir = {}\n{}", json!(folder), lines(&settings));
                continue;
            }
            text += "units = [\n";
            text.extend(units.keys().map(|folder| format!("  {},\n", json!(folder))));
            text += "]\nonly = \"changed\"\n";
            // Where it can be, the file stays TOML that any other program reads.
            let parent = match self.0.len() {
                1 => String::new(),
                _ => format!("stacks.{stack}."),
            };
            for (folder, settings) in units.iter().filter(|(_, it)| !it.is_empty()) {
                text += &format!("\n[{parent}units.{}]\n{}", json!(folder), lines(settings));
            }
        }
        text
    }
}

/// JSON's strings and lists are TOML's too.
fn lines(settings: &Settings) -> String {
    let line = |(key, value): (&String, &Value)| match value {
        Value::Object(map) => {
            let pairs = map.iter().map(|(key, it)| format!("{} = {it}", json!(key)));
            format!("{key} = {{ {} }}\n", Vec::from_iter(pairs).join(", "))
        }
        _ => format!("{key} = {value}\n"),
    };
    settings.iter().map(line).collect()
}
