//! Which errors of a failed plan may quote a sensitive value.
//!
//! An error can quote part of a value, or one that no plan or state has shown, and then masking cannot
//! help. So an error about code that such a value can reach is not published. Values are followed by
//! name alone, across all modules, which errs on the side of hiding.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::PathBuf,
};

use tfrelay_config::{
    module::Module,
    syntax::{Block, Body},
    uses::{Reference, Uses},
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
    fn are_used_in(&self, uses: &Uses) -> bool {
        let may_be_spelt = uses.unparsed.as_ref().is_some_and(|words| {
            self.0.iter().any(|name| {
                name.split('.')
                    .all(|part| part == "*" || words.contains(part))
            })
        });
        self.0.contains("*")
            || may_be_spelt
            || uses.possible_functions().any(|name| name == "sensitive")
            || uses.references.iter().any(|reference| self.has(reference))
    }

    fn has(&self, reference: &Reference) -> bool {
        let names = reference.names();
        match names[..] {
            ["module", _, output, ..] => self.0.contains(&format!("module.*.{output}")),
            // After an index, a name may be that of an output or of something in one.
            ["module", ..] => self.0.contains("module.*"),
            _ => (1..=names.len()).any(|count| self.0.contains(&names[..count].join("."))),
        }
    }

    /// Adds whatever is defined from what it has, until there is no more.
    fn follow(&mut self, definitions: &[(String, Uses)]) {
        loop {
            let reached = definitions
                .iter()
                .filter(|(name, uses)| !self.0.contains(name) && self.are_used_in(uses));
            let reached: Vec<_> = reached.map(|(name, _)| name.clone()).collect();
            if reached.is_empty() {
                return;
            }
            self.0.extend(reached);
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
                module
                    .variables
                    .iter()
                    .filter(|(_, it)| it.is_secret())
                    .map(|(name, _)| format!("var.{name}")),
            )
        };
        let from_secrets =
            entries(&root.cx.options.secrets).filter_map(|(name, _)| name.strip_prefix("TF_VAR_"));
        let mut seen = secret_variables(&root.module);
        seen.extend(from_secrets.map(|name| format!("var.{name}")));
        let has_secret_variables = !seen.is_empty() || !root.module.is_understood();
        let mut unseen: Vec<_> = root.children.iter().flat_map(secret_variables).collect();
        match plan {
            Some(plan) => {
                let changed = plan
                    .changes
                    .iter()
                    .filter(|it| it.after.has_sensitive())
                    .map(|it| config_address(&it.address));
                seen.extend(
                    changed
                        .chain(plan.marked.clone())
                        .map(|address| split_module(&address).1.to_owned()),
                );
            }
            None => unseen.push("data".into()),
        }
        Self {
            dir: root.dir.clone(),
            has_secret_variables,
            ..Self::following(files, seen, unseen)
        }
    }

    fn following(
        files: BTreeMap<PathBuf, (String, Option<Body>)>,
        seen: Vec<String>,
        unseen: Vec<String>,
    ) -> Self {
        let mut unseen = Names(unseen.into_iter().chain(["ephemeral".into()]).collect());
        let mut definitions = Vec::new();
        for (content, body) in files.values() {
            let Some(body) = body else {
                // A file with a slip in it: anything may be defined from anything.
                unseen.0.extend(
                    ["sensitive", "ephemeral"]
                        .iter()
                        .any(|word| content.contains(word))
                        .then(|| "*".into()),
                );
                definitions.push(("*".into(), Uses::of_unparsed(content)));
                continue;
            };
            for block in &body.blocks {
                let label = block.label();
                match block.kind.as_str() {
                    "locals" => {
                        for local in &block.body.attributes {
                            definitions.push((format!("local.{}", local.name), local.expr.uses()));
                        }
                    }
                    "module" => {
                        for argument in &block.body.attributes {
                            definitions.push((
                                format!("var.{}", argument.name),
                                with_loops(argument.expr.uses(), &[block]),
                            ));
                        }
                    }
                    "output" => {
                        let names = [format!("module.*.{label}"), "module.*".into()];
                        let is_marked = ["sensitive", "ephemeral"]
                            .iter()
                            .any(|mark| block.body.attribute(mark).is_some());
                        unseen.0.extend(names.iter().filter(|_| is_marked).cloned());
                        definitions.extend(names.map(|name| (name, block.body.uses())));
                    }
                    _ => {}
                }
            }
        }
        let mut sensitive = Names(unseen.0.iter().cloned().chain(seen).collect());
        sensitive.follow(&definitions);
        unseen.follow(&definitions);
        Self {
            files,
            sensitive,
            unseen,
            ..Self::default()
        }
    }

    pub fn publishable(&self, diagnostic: &Diagnostic) -> Diagnostic {
        let whole = diagnostic.clone();
        let Some(range) = &diagnostic.range else {
            return whole;
        };
        let file = self.dir.join(&range.filename);
        // Terraform's own summaries are fixed words, and a provider's may hold anything.
        let (may_quote, is_terraforms) = match self.files.get(&file.canonicalize().unwrap_or(file))
        {
            // A variable file, or `TF_VAR_`.
            None => (self.has_secret_variables, true),
            // Its author wrote the message, and Terraform lets no sensitive value into it by accident.
            Some(_)
                if diagnostic.summary.ends_with("condition failed")
                    || diagnostic.summary == "Invalid value for variable" =>
            {
                (self.has_unseen_value_in_a_message(), true)
            }
            Some((content, body)) => match body
                .as_ref()
                .and_then(|body| code_at(content, body, range.start.line))
            {
                Some(Place::Attribute(uses)) => (
                    self.sensitive.are_used_in(&uses),
                    diagnostic.address.is_none(),
                ),
                Some(Place::Block(uses)) => (self.unseen.are_used_in(&uses), false),
                None => {
                    let uses = body
                        .as_ref()
                        .map_or_else(|| Uses::of_unparsed(content), Body::uses);
                    (
                        self.sensitive.are_used_in(&uses),
                        diagnostic.address.is_none(),
                    )
                }
            },
        };
        match (may_quote, is_terraforms) {
            (false, _) => whole,
            (true, true) => Diagnostic {
                detail: NOT_SHOWN.into(),
                ..whole
            },
            (true, false) => Diagnostic {
                summary: NOT_SHOWN.into(),
                detail: String::new(),
                ..whole
            },
        }
    }

    fn has_unseen_value_in_a_message(&self) -> bool {
        fn uses(body: &Body, names: &Names) -> bool {
            // In JSON, a condition's block is an attribute here.
            let mut messages = body.attributes.iter().filter(|it| {
                it.name == "error_message" || it.expr.text().contains("error_message")
            });
            messages.any(|it| names.are_used_in(&it.expr.uses()))
                || body.blocks.iter().any(|block| uses(&block.body, names))
        }
        self.files.values().any(|(content, body)| match body {
            Some(body) => uses(body, &self.unseen),
            None => {
                content.contains("error_message")
                    && self.unseen.are_used_in(&Uses::of_unparsed(content))
            }
        })
    }
}

/// What the code at an error's line uses.
enum Place {
    Attribute(Uses),
    Block(Uses),
}

/// Adds what the `for_each` of the blocks around it uses, if it may use an iterator.
fn with_loops(mut uses: Uses, around: &[&Block]) -> Uses {
    let may_be_iterator = |reference: &Reference| {
        reference
            .steps
            .first()
            .is_none_or(|step| matches!(step.text(), None | Some("value" | "key")))
    };
    if uses.unparsed.is_some() || uses.references.iter().any(may_be_iterator) {
        for each in around
            .iter()
            .filter_map(|block| block.body.expr("for_each"))
        {
            uses.add(each.uses());
        }
    }
    uses
}

fn code_at(content: &str, body: &Body, line: usize) -> Option<Place> {
    let start: usize = content
        .split_inclusive('\n')
        .take(line.saturating_sub(1))
        .map(str::len)
        .sum();
    let end = content[start..]
        .find('\n')
        .map_or(content.len(), |length| start + length);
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
    let attributes = around
        .last()?
        .body
        .attributes
        .iter()
        .filter(|attribute| is_on_line(&attribute.span));
    let attributes: Vec<_> = attributes.collect();
    if attributes.is_empty() {
        return Some(Place::Block(outermost.body.uses()));
    }
    let mut uses = Uses::default();
    for attribute in attributes {
        uses.add(attribute.expr.uses());
    }
    Some(Place::Attribute(with_loops(uses, &around)))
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
        let files = [(
            "main.tf".into(),
            (CODE.to_owned(), Body::parse("main.tf".as_ref(), CODE)),
        )]
        .into();
        let sensitivity = Sensitivity::following(files, vec!["var.password".into()], Vec::new());
        let is_withheld = |line: &usize| {
            let range = json!({"filename": "main.tf", "start": {"line": line}});
            let error = json!({"severity": "error", "summary": "Bad", "detail": "hunter22", "range": range});
            !sensitivity
                .publishable(&serde_json::from_value(error).unwrap())
                .to_string()
                .contains("hunter22")
        };
        let lines = [2, 3, 6, 10, 11, 13, 14, 16, 23, 24];
        assert_eq!(
            lines.into_iter().filter(is_withheld).collect::<Vec<_>>(),
            [2, 6, 10, 14, 16, 23]
        );
    }
}
