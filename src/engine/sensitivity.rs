//! Which errors of a failed plan may quote a sensitive value.
//!
//! An error can quote part of a value, or one that no plan or state has shown, and then masking cannot
//! help. So an error about code that such a value can reach is not published. Values are followed by
//! name alone, across all modules, which errs on the side of hiding.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::PathBuf,
    sync::LazyLock,
};

use regex::Regex;
use tfrelay_config::{
    module::Module,
    syntax::{Block, Body},
};
use tfrelay_core::terraform::address::{config_address, split_module};

use super::{Root, diagnostics::Diagnostic};
use crate::{change::Plan, files, request::entries};

const NOT_SHOWN: &str = "(not shown, since it may quote a sensitive value)";

/// Names such as `var.password`, `local.url` and `data.vault_generic_secret.db`. `module.*.NAME` is
/// any module's output, and `*` is everything.
#[derive(Default)]
struct Names(BTreeSet<String>);

#[derive(Default)]
pub struct Sensitivity {
    dir: PathBuf,
    files: BTreeMap<PathBuf, (String, Option<Body>)>,
    /// What any sensitive value reaches.
    sensitive: Names,
    /// What one reaches that tfrelay has not seen, and so cannot mask.
    unseen: Names,
    has_secret_variables: bool,
}

impl Names {
    fn are_used_in(&self, code: &str) -> bool {
        static REFERENCE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[\w-]+(\.[\w-]+)+|\bsensitive\s*\(").expect("a valid pattern"));
        let is_output_used =
            || self.0.iter().filter_map(|name| name.strip_prefix("module.*.")).any(|output| code.contains(output));
        let is_named = |reference: &str| {
            let mut starts = reference.match_indices('.').map(|(end, _)| &reference[..end]).chain([reference]);
            let is_whole_module = reference.matches('.').count() == 1 && self.0.contains("module.*");
            reference.ends_with('(')
                || starts.any(|name| self.0.contains(name))
                || (reference.starts_with("module.") && (is_whole_module || is_output_used()))
        };
        self.0.contains("*") || REFERENCE.find_iter(code).any(|reference| is_named(reference.as_str()))
    }

    /// Adds whatever is defined from what it has, until there is no more.
    fn follow(&mut self, definitions: &[(String, &str)]) {
        let is_new = |names: &Self, (name, code): &&(String, &str)| !names.0.contains(name) && names.are_used_in(code);
        loop {
            let reached: Vec<_> = definitions.iter().filter(|it| is_new(self, it)).map(|(name, _)| name).collect();
            if reached.is_empty() {
                return;
            }
            self.0.extend(reached.into_iter().cloned());
        }
    }
}

impl Sensitivity {
    /// `plan` is the failed plan, if Terraform wrote one.
    pub fn of(root: &Root<'_>, plan: Option<&Plan>) -> Self {
        let mut files = BTreeMap::new();
        for file in root.modules().flat_map(|module| &module.files) {
            let content = files::read_text(file).unwrap_or_default();
            let body = Body::parse(file, &content);
            files.insert(file.canonicalize().unwrap_or(file.clone()), (content, body));
        }
        let secret_variables = |module: &Module| {
            Vec::from_iter(
                module.variables.iter().filter(|(_, it)| it.is_secret()).map(|(name, _)| format!("var.{name}")),
            )
        };
        let from_secrets = entries(&root.cx.options.secrets).filter_map(|(name, _)| name.strip_prefix("TF_VAR_"));
        let mut seen = secret_variables(&root.module);
        seen.extend(from_secrets.map(|name| format!("var.{name}")));
        let has_secret_variables = !seen.is_empty() || !root.module.is_understood();
        let mut unseen: Vec<_> = root.children.iter().flat_map(secret_variables).collect();
        match plan {
            Some(plan) => {
                let changed =
                    plan.changes.iter().filter(|it| it.after.has_sensitive()).map(|it| config_address(&it.address));
                seen.extend(changed.chain(plan.marked.clone()).map(|address| split_module(&address).1.to_owned()));
            }
            None => unseen.push("data".into()),
        }
        Self { dir: root.dir.clone(), has_secret_variables, ..Self::following(files, seen, unseen) }
    }

    fn following(files: BTreeMap<PathBuf, (String, Option<Body>)>, seen: Vec<String>, unseen: Vec<String>) -> Self {
        let mut unseen = Names(unseen.into_iter().chain(["ephemeral".into()]).collect());
        let mut definitions = Vec::new();
        for (content, body) in files.values() {
            let Some(body) = body else {
                // A file with a slip in it: anything may be defined from anything.
                unseen
                    .0
                    .extend(["sensitive", "ephemeral"].iter().any(|word| content.contains(word)).then(|| "*".into()));
                definitions.push(("*".into(), content.as_str()));
                continue;
            };
            for block in &body.blocks {
                let attributes = block.body.attributes.iter().map(|it| (it.name.as_str(), it.code.as_str()));
                let (label, whole) = (block.label(), &content[block.span.clone()]);
                match block.kind.as_str() {
                    "locals" => definitions.extend(attributes.map(|(key, code)| (format!("local.{key}"), code))),
                    "module" => {
                        let through = |code| if uses_iterator(code) { whole } else { code };
                        definitions.extend(attributes.map(|(key, code)| (format!("var.{key}"), through(code))));
                    }
                    "output" => {
                        let names = [format!("module.*.{label}"), "module.*".into()];
                        let is_marked =
                            ["sensitive", "ephemeral"].iter().any(|mark| block.body.attribute(mark).is_some());
                        unseen.0.extend(names.iter().filter(|_| is_marked).cloned());
                        definitions.extend(names.map(|name| (name, whole)));
                    }
                    _ => {}
                }
            }
        }
        let mut sensitive = Names(unseen.0.iter().cloned().chain(seen).collect());
        sensitive.follow(&definitions);
        unseen.follow(&definitions);
        Self { files, sensitive, unseen, ..Self::default() }
    }

    pub fn publishable(&self, diagnostic: &Diagnostic) -> Diagnostic {
        let whole = diagnostic.clone();
        let Some(range) = &diagnostic.range else { return whole };
        let file = self.dir.join(&range.filename);
        // Terraform's own summaries are fixed words, and a provider's may hold anything.
        let (may_quote, is_terraforms) = match self.files.get(&file.canonicalize().unwrap_or(file)) {
            // A variable file, or `TF_VAR_`.
            None => (self.has_secret_variables, true),
            // Its author wrote the message, and Terraform lets no sensitive value into it by accident.
            Some(_)
                if diagnostic.summary.ends_with("condition failed")
                    || diagnostic.summary == "Invalid value for variable" =>
            {
                (self.has_unseen_value_in_a_message(), true)
            }
            Some((content, body)) => match body.as_ref().and_then(|body| code_at(content, body, range.start.line)) {
                Some(Place::Attribute(code)) => (self.sensitive.are_used_in(&code), diagnostic.address.is_none()),
                Some(Place::Block(code)) => (self.unseen.are_used_in(code), false),
                None => (self.sensitive.are_used_in(content), diagnostic.address.is_none()),
            },
        };
        match (may_quote, is_terraforms) {
            (false, _) => whole,
            (true, true) => Diagnostic { detail: NOT_SHOWN.into(), ..whole },
            (true, false) => Diagnostic { summary: NOT_SHOWN.into(), detail: String::new(), ..whole },
        }
    }

    fn has_unseen_value_in_a_message(&self) -> bool {
        fn uses(body: &Body, names: &Names) -> bool {
            // In JSON, a condition's block is an attribute here.
            let mut messages =
                body.attributes.iter().filter(|it| it.name == "error_message" || it.code.contains("error_message"));
            messages.any(|it| names.are_used_in(&it.code)) || body.blocks.iter().any(|block| uses(&block.body, names))
        }
        self.files.values().any(|(content, body)| match body {
            Some(body) => uses(body, &self.unseen),
            None => content.contains("error_message") && self.unseen.are_used_in(content),
        })
    }
}

enum Place<'a> {
    /// With the `for_each` of the blocks around it, if it may use one.
    Attribute(String),
    Block(&'a str),
}

fn uses_iterator(code: &str) -> bool {
    code.contains(".value") || code.contains(".key")
}

fn code_at<'a>(content: &'a str, body: &Body, line: usize) -> Option<Place<'a>> {
    let start: usize = content.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
    let end = content[start..].find('\n').map_or(content.len(), |length| start + length);
    // JSON may have a whole file on one line.
    fn only<T>(mut found: impl Iterator<Item = T>) -> Option<T> {
        found.next().filter(|_| found.next().is_none())
    }
    let is_on_line = |span: &Range<usize>| span.start <= end && start < span.end;
    let outermost = only(body.blocks.iter().filter(|block| is_on_line(&block.span)))?;
    let around: Vec<&Block> = std::iter::successors(Some(outermost), |block| {
        only(block.body.blocks.iter().filter(|it| is_on_line(&it.span)))
    })
    .collect();
    let attributes = around.last()?.body.attributes.iter().filter(|attribute| is_on_line(&attribute.span));
    let code: Vec<_> = attributes.map(|attribute| attribute.code.as_str()).collect();
    if code.is_empty() {
        return Some(Place::Block(&content[outermost.span.clone()]));
    }
    let code = code.join("\n");
    let loops = around.iter().filter_map(|block| block.body.attribute("for_each")).filter(|_| uses_iterator(&code));
    Some(Place::Attribute(loops.fold(code.clone(), |code, each| code + "\n" + &each.code)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CODE: &str = r#"locals {
  url   = "https://${var.password}@host"
  plain = var.size
}
module "db" {
  login = local.url
}
resource "a" "b" {
  for_each = { one = var.login }
  name     = upper(each.value)
  size     = local.plain
}
provider "a" {
  token = var.password
}
data "a" "c" {
  token = ephemeral.a.token.value
}
output "key" {
  sensitive = true
}
resource "a" "d" {
  key  = module.db[0].key
  name = module.db.name
}
"#;

    #[test]
    fn an_error_is_withheld_only_where_a_sensitive_value_reaches() {
        let files = [("main.tf".into(), (CODE.to_owned(), Body::parse("main.tf".as_ref(), CODE)))].into();
        let sensitivity = Sensitivity::following(files, vec!["var.password".into()], Vec::new());
        let is_withheld = |line: &usize| {
            let range = json!({"filename": "main.tf", "start": {"line": line}});
            let error = json!({"severity": "error", "summary": "Bad", "detail": "hunter22", "range": range});
            !sensitivity.publishable(&serde_json::from_value(error).unwrap()).to_string().contains("hunter22")
        };
        let lines = [2, 3, 6, 10, 11, 13, 14, 16, 23, 24];
        assert_eq!(lines.into_iter().filter(is_withheld).collect::<Vec<_>>(), [2, 6, 10, 14, 16, 23]);
    }
}
