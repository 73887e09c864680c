//! What code refers to and calls. This is the only place that looks for either.

use std::{collections::BTreeSet, ops::Range, path::Path};

use hcl::edit::{
    Span,
    expr::{Expression, FuncCall, TraversalOperator},
    template::{Element, ForTemplateExpr},
    visit::{Visit, visit_element, visit_expr},
};

use crate::{expression::tree_of_template, syntax::Body, words::Words};

/// A name and the steps that follow it, such as `module.db[0].url`.
pub struct Reference {
    pub root: String,
    pub steps: Vec<Step>,
    /// These are the places of the root and of each step, in the file or the template that has it.
    spans: Vec<Range<usize>>,
}

#[derive(PartialEq, Eq)]
pub enum Step {
    Name(String),
    /// This is an index or a splat. It has its text if it is a plain string.
    Key(Option<String>),
}

#[derive(Default)]
pub struct Uses {
    pub references: Vec<Reference>,
    /// A provider's function is named in full, as in `provider::aws::arn_parse`.
    pub functions: BTreeSet<String>,
    /// Some text has a path that leads up from a folder.
    has_parent_path: bool,
    /// These are the words of any code that does not parse. It may use whatever they can spell.
    pub unparsed: Option<Words>,
}

impl Step {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Name(text) | Self::Key(Some(text)) => Some(text),
            Self::Key(None) => None,
        }
    }
}

impl Reference {
    /// Returns the root and the names after it, up to the first index.
    pub fn names(&self) -> Vec<&str> {
        let names = self.steps.iter().map_while(|step| match step {
            Step::Name(name) => Some(name.as_str()),
            Step::Key(_) => None,
        });
        [self.root.as_str()].into_iter().chain(names).collect()
    }

    /// Returns the place of the first `count` of [`Self::names`].
    pub(crate) fn span_of(&self, count: usize) -> Range<usize> {
        self.spans[0].start..self.spans[count - 1].end
    }
}

impl Uses {
    pub fn of(expression: &Expression) -> Self {
        let mut uses = Self::default();
        Finder {
            uses: &mut uses,
            on_call: &mut |_| {},
        }
        .visit_expr(expression);
        uses
    }

    /// This is for the content of a file that `templatefile` renders.
    pub fn of_template(text: &str) -> Self {
        tree_of_template(text).map_or_else(|| Self::of_unparsed(text), |tree| Self::of(&tree))
    }

    /// This is for the content of a file of code.
    pub fn of_file(path: &Path, content: &str) -> Self {
        Body::parse(path, content).map_or_else(|| Self::of_unparsed(content), |body| body.uses())
    }

    pub fn of_unparsed(text: &str) -> Self {
        Self {
            unparsed: Some(Words::of(text)),
            has_parent_path: text.contains(".."),
            ..Self::default()
        }
    }

    pub fn add(&mut self, more: Self) {
        self.references.extend(more.references);
        self.functions.extend(more.functions);
        self.has_parent_path |= more.has_parent_path;
        if let Some(words) = more.unparsed {
            self.unparsed.get_or_insert_default().add(words);
        }
    }

    /// Returns the functions that it calls, and each word that may be one in code that does not parse.
    pub fn possible_functions(&self) -> impl Iterator<Item = &str> {
        self.functions
            .iter()
            .map(String::as_str)
            .chain(self.unparsed.iter().flat_map(Words::iter))
    }

    pub fn may_read_file(&self) -> bool {
        self.possible_functions().any(reads_file)
    }

    /// Whether it may read a file, or hand the path of one to something else.
    pub fn may_name_file(&self) -> bool {
        let has_path = self
            .references
            .iter()
            .any(|reference| reference.root == "path");
        let may_have_path = self
            .unparsed
            .as_ref()
            .is_some_and(|words| words.contains("path"));
        has_path || may_have_path || self.has_parent_path || self.may_read_file()
    }
}

/// Whether the function of that name reads a file, or renders a template that may.
pub fn reads_file(function: &str) -> bool {
    function == "templatestring" || function.trim_start_matches("template").starts_with("file")
}

/// Returns each call in the expression, the outer ones first.
pub fn calls_in(expression: &Expression) -> Vec<FuncCall> {
    let mut calls = Vec::new();
    Finder {
        uses: &mut Uses::default(),
        on_call: &mut |call| calls.push(call.clone()),
    }
    .visit_expr(expression);
    calls
}

struct Finder<'a> {
    uses: &'a mut Uses,
    on_call: &'a mut dyn FnMut(&FuncCall),
}

impl Finder<'_> {
    fn add_text(&mut self, text: &str) {
        self.uses.has_parent_path |=
            text.contains("../") || text.ends_with("..") || text.contains("..\"");
    }
}

impl Visit for Finder<'_> {
    /// The parser's own walk leaves out the collection of a `%{ for }`.
    fn visit_for_template_expr(&mut self, node: &ForTemplateExpr) {
        self.visit_expr(&node.collection_expr);
        self.visit_template(&node.template);
    }

    fn visit_expr(&mut self, node: &Expression) {
        let (start, operators) = match node {
            Expression::Traversal(traversal) => (&traversal.expr, &traversal.operators[..]),
            _ => (node, &[][..]),
        };
        if let Some(root) = start.as_variable() {
            let spans = [start.span()]
                .into_iter()
                .chain(operators.iter().map(Span::span));
            self.uses.references.push(Reference {
                root: root.as_str().to_owned(),
                steps: operators.iter().map(|operator| step_of(operator)).collect(),
                spans: spans.map(Option::unwrap_or_default).collect(),
            });
            // An index may hold references of its own.
            operators
                .iter()
                .for_each(|operator| self.visit_traversal_operator(operator));
            return;
        }
        match node {
            Expression::String(text) => self.add_text(text),
            Expression::FuncCall(call) => {
                let parts = call.name.namespace.iter().chain([&call.name.name]);
                let parts: Vec<_> = parts.map(|part| part.as_str()).collect();
                self.uses.functions.insert(parts.join("::"));
                (self.on_call)(call);
            }
            _ => {}
        }
        visit_expr(self, node);
    }

    fn visit_element(&mut self, node: &Element) {
        if let Element::Literal(text) = node {
            self.add_text(text);
        }
        visit_element(self, node);
    }
}

fn step_of(operator: &TraversalOperator) -> Step {
    match operator {
        TraversalOperator::GetAttr(name) => Step::Name(name.as_str().to_owned()),
        TraversalOperator::Index(Expression::String(key)) => {
            Step::Key(Some(key.as_str().to_owned()))
        }
        _ => Step::Key(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_can_name_a_file_and_neither_a_comment_nor_plain_words_do() {
        for (file, code, names_file) in [
            ("a.tf", "a = file (\n\"x\")", true),
            ("a.tf", "a = <<-EOF\n  ${filemd5(var.x)}\n  EOF\n", true),
            ("a.tf", "a = \"%{ if fileexists(var.x) }y%{ endif }\"", true),
            (
                "a.tf",
                "a = \"%{ for it in fileset(var.x, var.y) }y%{ endfor }\"",
                true,
            ),
            ("a.tf", "a = var.all[path . module]", true),
            ("a.tf", r#"a = "\u002e./x""#, true),
            ("a.tf", "a = file(", true),
            ("a.tf.json", r#"{"a": "${\u0066ile(\"x\")}"}"#, true),
            ("a.tf.json", r#"{"a": {"${path.root}": 1}}"#, true),
            ("a.tf", "a = [1, # see file(\"../x\")\n 2]", false),
            ("a.tf", r#"a = "the file (below) is in path.module""#, false),
            ("a.tf", "a = var.path.module", false),
            ("a.tf.json", r#"{"a": "file(x) $${path.root}"}"#, false),
        ] {
            assert_eq!(
                Uses::of_file(Path::new(file), code).may_name_file(),
                names_file,
                "{code}"
            );
        }
    }
}
