//! The files and folders that a root's code names. What is only partly known counts as the folder that it must lie in.

use std::{collections::BTreeSet, path::PathBuf};

use hcl::{
    Value,
    edit::{
        expr::{Expression, FuncCall},
        template::{Element, ForTemplateExpr, Template},
        visit::{Visit, visit_expr},
    },
};
use tfrelay_config::{
    Expr,
    uses::{Uses, reads_file},
};

use super::{
    functions,
    scope::{Instance, RootScope, Scope},
};
use crate::{files, text};

/// In the place of what is not known, since a glob's wildcard means the same here.
pub const UNKNOWN: char = '*';

#[derive(Default, Clone)]
pub struct NamedPaths {
    pub paths: BTreeSet<PathBuf>,
    /// Why the unit may read other files of the source. A `watch` answers it.
    pub unknown_file: Option<String>,
    /// Why it may read anything at all.
    pub doubt: Option<String>,
}

impl NamedPaths {
    pub fn add_module(&mut self, scope: &Scope<'_>) {
        if let Some(file) = scope.module.unread_files.first() {
            self.doubt = Some(format!("tfrelay cannot parse {}", files::name(file)));
        }
        for code in &scope.module.declarations.path_uses {
            if let Some(expression) = self.parsed(code) {
                self.add_expression(scope, expression, Words::Count);
            }
        }
    }

    pub fn parsed<'e>(&mut self, code: &'e Expr) -> Option<&'e Expression> {
        let expression = code.tree();
        if expression.is_none() {
            self.doubt = Some(format!(
                "tfrelay cannot parse {}",
                text::shorten(code.text(), 80)
            ));
        }
        expression
    }

    pub fn add_expression(&mut self, scope: &Scope<'_>, expression: &Expression, words: Words) {
        Finder {
            scope,
            found: self,
            words,
        }
        .visit_expr(expression);
    }

    /// A variable may bring a path to a resource or to a module from a registry.
    pub fn add_variables(&mut self, root: &RootScope<'_>) {
        let mut to_visit: Vec<_> = root.given().values().flatten().collect();
        while let Some(value) = to_visit.pop() {
            match value {
                Value::String(text) => self.add_words(root, text),
                Value::Array(items) => to_visit.extend(items),
                Value::Object(map) => to_visit.extend(map.values()),
                _ => {}
            }
        }
    }

    /// A path that is certainly read, by `reader`. Returns where it may lead.
    pub fn add_read(&mut self, root: &RootScope<'_>, path: &str, reader: &str) -> Vec<PathBuf> {
        let reader = text::shorten(reader.trim(), 80);
        let Some(known) = known_part(path) else {
            self.unknown_file = Some(format!("only Terraform can tell which file {reader} reads"));
            return Vec::new();
        };
        let places = root.places_of(known);
        if places.is_empty() || known.starts_with('~') {
            self.doubt = Some(format!("{reader} reads outside the source"));
        }
        let existing: Vec<_> = places.into_iter().filter(|place| place.exists()).collect();
        self.paths.extend(existing.clone());
        existing
    }

    /// Each word that leads out of the root's folder, such as a script in a command.
    fn add_words(&mut self, root: &RootScope<'_>, text: &str) {
        let words =
            text.split(|letter: char| letter.is_whitespace() || "\"'=;,()".contains(letter));
        let leads_out =
            |word: &&str| word.starts_with('/') || word.split('/').any(|part| part == "..");
        // The whole too, since a path may have a space.
        for word in words
            .chain([text])
            .filter(leads_out)
            .filter(|word| !files::is_state(word))
        {
            let places = known_part(word)
                .map(|known| root.places_of(known))
                .unwrap_or_default();
            self.paths
                .extend(places.into_iter().filter(|place| place.exists()));
        }
    }
}

/// `None` if it may lead anywhere.
fn known_part(path: &str) -> Option<&str> {
    match path.split_once([UNKNOWN, '?', '[', '{']) {
        Some((start, rest)) => Some(start.rsplit_once('/').filter(|_| !rest.contains(".."))?.0),
        None => Some(path),
    }
}

/// With [`UNKNOWN`] for each part that cannot be told.
pub fn text_of(scope: &Scope<'_>, node: &Expression) -> String {
    let of_template = |template: &Template| {
        let part = |element: &Element| match element {
            Element::Literal(text) => text.to_string(),
            Element::Interpolation(it) => text_of(scope, &it.expr),
            Element::Directive(_) => UNKNOWN.into(),
        };
        template.iter().map(part).collect()
    };
    let whole = scope
        .evaluate(node.clone(), &Instance::new())
        .as_ref()
        .and_then(functions::text);
    whole.unwrap_or_else(|| match node {
        Expression::StringTemplate(template) => of_template(template),
        Expression::HeredocTemplate(heredoc) => of_template(&heredoc.template),
        _ => UNKNOWN.into(),
    })
}

/// Whether a text that looks like a path is taken for one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Words {
    Count,
    /// Within a longer text, which has what is known of its parts.
    CountIfUnknown,
    Ignore,
}

struct Finder<'f> {
    scope: &'f Scope<'f>,
    found: &'f mut NamedPaths,
    words: Words,
}

impl Finder<'_> {
    fn add_call(&mut self, call: &FuncCall, code: &str) {
        let name = call.name.name.as_str();
        let parts: Vec<_> = call
            .args
            .iter()
            .take(1 + usize::from(name == "fileset"))
            .map(|it| text_of(self.scope, it))
            .collect();
        let read = self.found.add_read(self.scope.root, &parts.join("/"), code);
        let templates = read
            .iter()
            .filter(|_| name == "templatefile")
            .flat_map(|path| files::walk(path).build().flatten());
        for template in templates {
            if files::read_text(template.path())
                .is_ok_and(|content| Uses::of_template(&content).may_read_file())
            {
                self.found.unknown_file = Some(format!(
                    "the template {} reads other files",
                    files::name(template.path())
                ));
            }
        }
    }
}

impl Visit for Finder<'_> {
    /// The parser's own walk leaves out the collection of a `%{ for }`.
    fn visit_for_template_expr(&mut self, node: &ForTemplateExpr) {
        self.visit_expr(&node.collection_expr);
        self.visit_template(&node.template);
    }

    fn visit_expr(&mut self, node: &Expression) {
        let around = self.words;
        match node {
            Expression::FuncCall(call) if call.name.name.as_str() == "templatestring" => {
                self.found.unknown_file =
                    Some("a template that templatestring() renders may read files".into());
            }
            Expression::FuncCall(call) if reads_file(&call.name.name) => {
                self.add_call(call, &node.to_string());
                // A template's variables may hold paths.
                if call.name.name.as_str() != "templatefile" {
                    self.words = Words::Ignore;
                }
            }
            Expression::String(_)
            | Expression::StringTemplate(_)
            | Expression::HeredocTemplate(_)
            | Expression::FuncCall(_)
                if around != Words::Ignore =>
            {
                let text = text_of(self.scope, node);
                if around == Words::Count {
                    self.found.add_words(self.scope.root, &text);
                }
                self.words = match text.as_str() {
                    "*" => Words::Count,
                    _ if text.contains(UNKNOWN) => Words::CountIfUnknown,
                    _ => Words::Ignore,
                };
            }
            _ if around == Words::CountIfUnknown && text_of(self.scope, node).contains(UNKNOWN) => {
                self.words = Words::Count
            }
            _ => {}
        }
        visit_expr(self, node);
        self.words = around;
    }
}
