//! Which outputs of each `terraform_remote_state` a module refers to.

use std::collections::BTreeMap;

use hcl::edit::{
    expr::{Expression, Traversal, TraversalOperator},
    visit::{Visit, visit_traversal},
};
use tfrelay_core::terraform::remote_state::{DATA_SOURCE, UsedOutputs};

use crate::syntax::{self, Body};

#[derive(Default)]
pub struct OutputUses {
    /// By the data source's label.
    by_name: BTreeMap<String, UsedOutputs>,
    /// Some code could not be read, and may use anything.
    pub is_incomplete: bool,
}

impl OutputUses {
    pub fn add(&mut self, file: &Body) {
        for attribute in
            file.all_attributes().into_iter().filter(|it| it.name != "depends_on" && it.code.contains(DATA_SOURCE))
        {
            match syntax::expression(&attribute.code) {
                Some(expression) => self.visit_expr(&expression),
                None => self.is_incomplete = true,
            }
        }
    }

    pub fn of(&self, name: &str) -> UsedOutputs {
        if self.is_incomplete { UsedOutputs::All } else { self.by_name.get(name).cloned().unwrap_or(UsedOutputs::NONE) }
    }
}

impl Visit for OutputUses {
    fn visit_traversal(&mut self, node: &Traversal) {
        let steps: Vec<_> = node.operators.iter().map(|step| step.value()).collect();
        if node.expr.as_variable().is_some_and(|root| root.as_str() == "data")
            && let [kind, name, rest @ ..] = &steps[..]
            && key_of(kind) == Some(DATA_SOURCE)
        {
            // An instance's key may come first.
            let is_instance = rest.first().is_some_and(|step| !matches!(step, TraversalOperator::GetAttr(_)));
            let used = match &rest[usize::from(is_instance)..] {
                [outputs, output, ..] if key_of(outputs) == Some("outputs") => key_of(output),
                _ => None,
            };
            let used = used.map_or(UsedOutputs::All, |output| UsedOutputs::Only([output.to_owned()].into()));
            let name = key_of(name).unwrap_or_default().to_owned();
            self.by_name.entry(name).or_insert(UsedOutputs::NONE).add(&used);
        }
        visit_traversal(self, node);
    }
}

fn key_of(step: &TraversalOperator) -> Option<&str> {
    match step {
        TraversalOperator::GetAttr(name) => Some(name.as_str()),
        TraversalOperator::Index(Expression::String(key)) => Some(key.as_str()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_use_but_that_of_a_named_output_counts_as_all() {
        for (code, named) in [
            (r#"[D.outputs.a.b, "${D.outputs["c"]}"]"#, Some(&["a", "c"][..])),
            ("f(D[each.key].outputs.a, D[*].outputs.b, D.0.outputs.c)", Some(&["a", "b", "c"])),
            ("Dx.outputs", Some(&[])),
            ("[D.outputs.a, D.outputs[var.name]]", None),
            (r#"lookup(D.outputs, "a")"#, None),
            ("[for it in D : it.outputs.a]", None),
            (r#"D["outputs"].a"#, None),
        ] {
            let content = format!("locals {{\n x = {}\n}}", code.replace('D', "data.terraform_remote_state.net"));
            let mut uses = OutputUses::default();
            uses.add(&Body::parse("main.tf".as_ref(), &content).unwrap());
            let only = |names: &[&str]| UsedOutputs::Only(names.iter().map(|name| (*name).to_owned()).collect());
            assert_eq!(uses.of("net"), named.map_or(UsedOutputs::All, only), "{code}");
        }
    }
}
