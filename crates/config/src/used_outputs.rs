//! Which outputs of each `terraform_remote_state` a module refers to.

use std::collections::BTreeMap;

use tfrelay_core::terraform::remote_state::{DATA_SOURCE, UsedOutputs};

use crate::{
    syntax::Body,
    uses::{Step, Uses},
};

#[derive(Default)]
pub struct OutputUses {
    /// The key is the data source's label.
    by_name: BTreeMap<String, UsedOutputs>,
    /// Some code could not be read, and may use anything.
    is_incomplete: bool,
}

impl OutputUses {
    pub(crate) fn add(&mut self, file: &Body) {
        for attribute in file
            .all_attributes()
            .into_iter()
            .filter(|it| it.name != "depends_on")
        {
            self.add_uses(&attribute.expr.uses());
        }
    }

    pub(crate) fn add_uses(&mut self, uses: &Uses) {
        self.is_incomplete |= uses
            .unparsed
            .as_ref()
            .is_some_and(|words| words.contains(DATA_SOURCE));
        for reference in uses
            .references
            .iter()
            .filter(|reference| reference.root == "data")
        {
            let [kind, name, rest @ ..] = &reference.steps[..] else {
                continue;
            };
            if kind.text() == Some(DATA_SOURCE) {
                let name = name.text().unwrap_or_default().to_owned();
                self.by_name
                    .entry(name)
                    .or_insert(UsedOutputs::NONE)
                    .add(&used_by(rest));
            }
        }
    }

    pub fn of(&self, name: &str) -> UsedOutputs {
        if self.is_incomplete {
            UsedOutputs::All
        } else {
            self.by_name.get(name).cloned().unwrap_or(UsedOutputs::NONE)
        }
    }
}

/// `steps` are those after the data source's label.
fn used_by(steps: &[Step]) -> UsedOutputs {
    let after_instance = match steps {
        [Step::Key(_), rest @ ..] => rest,
        _ => steps,
    };
    let output = match after_instance {
        [outputs, output, ..] if outputs.text() == Some("outputs") => output.text(),
        _ => None,
    };
    output.map_or(UsedOutputs::All, |output| {
        UsedOutputs::Only([output.to_owned()].into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_use_but_that_of_a_named_output_counts_as_all() {
        for (code, named) in [
            (
                r#"[D.outputs.a.b, "${D.outputs["c"]}"]"#,
                Some(&["a", "c"][..]),
            ),
            (
                "f(D[each.key].outputs.a, D[*].outputs.b, D.0.outputs.c)",
                Some(&["a", "b", "c"]),
            ),
            (
                r#""%{ for it in D.outputs.a }${it}%{ endfor }""#,
                Some(&["a"]),
            ),
            ("Dx.outputs", Some(&[])),
            ("[D.outputs.a, D.outputs[var.name]]", None),
            (r#"lookup(D.outputs, "a")"#, None),
            ("[for it in D : it.outputs.a]", None),
            (r#"D["outputs"].a"#, None),
        ] {
            let content = format!(
                "locals {{\n x = {}\n}}",
                code.replace('D', "data.terraform_remote_state.net")
            );
            let mut uses = OutputUses::default();
            uses.add(&Body::parse("main.tf".as_ref(), &content).unwrap());
            let only = |names: &[&str]| {
                UsedOutputs::Only(names.iter().map(|name| (*name).to_owned()).collect())
            };
            assert_eq!(
                uses.of("net"),
                named.map_or(UsedOutputs::All, only),
                "{code}"
            );
        }
    }
}
