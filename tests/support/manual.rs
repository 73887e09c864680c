//! The README and the pages under `docs/`.

use super::{Files, guards::repository};

pub struct Page {
    pub name: String,
    pub text: String,
}

impl Page {
    pub fn read(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            text: std::fs::read_to_string(repository().join(name)).unwrap(),
        }
    }

    pub fn all() -> Vec<Self> {
        let names = Files::of_folder(&repository().join("docs"))
            .0
            .into_keys()
            .filter(|name| name.ends_with(".md"));
        std::iter::once(Self::read("README.md"))
            .chain(names.map(|name| Self::read(&format!("docs/{name}"))))
            .collect()
    }

    /// Each fenced block's language and text, without the indent of a list that it stands in.
    pub fn blocks(&self) -> impl Iterator<Item = (&str, String)> {
        self.text.split("```").skip(1).step_by(2).map(|block| {
            let (language, _) = block.split_once('\n').unwrap();
            let (_, indent) = block.rsplit_once('\n').unwrap();
            let plain = block.replace(&format!("\n{indent}"), "\n");
            (language, plain[language.len() + 1..].to_owned())
        })
    }

    pub fn blocks_of<'a>(&'a self, language: &'a str) -> impl Iterator<Item = String> {
        self.blocks()
            .filter(move |block| block.0 == language)
            .map(|block| block.1)
    }

    /// What stands outside the blocks.
    pub fn prose(&self) -> String {
        self.text.split("```").step_by(2).collect()
    }
}

/// The `main.tf` of the first guide.
pub fn deployment_hcl() -> String {
    Page::read("docs/first-pipeline.md")
        .blocks_of("hcl")
        .next()
        .unwrap()
}

/// Terraform ignores an argument in an override file that the module lacks, so tests ask this first.
pub fn has_input(module: &str, name: &str) -> bool {
    Page::read(&format!("infra/{module}/variables.tf"))
        .text
        .contains(&format!("variable \"{name}\""))
}

/// A file that puts a block of inputs, as the manual shows them, into whichever module of [`deployment_hcl`] takes them.
pub fn override_of(inputs: &str) -> String {
    let body = hcl::parse(inputs).unwrap();
    let takes_all = |module: &&str| {
        body.attributes()
            .all(|input| has_input(module, input.key.as_str()))
    };
    let module = ["runner", "pipeline"].into_iter().find(takes_all);
    format!(
        "module \"{}\" {{\n{inputs}\n}}\n",
        module.unwrap_or_else(|| panic!("no module takes {inputs}"))
    )
}
