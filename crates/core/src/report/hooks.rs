//! What the `after_plan` hooks have printed.

use serde::{Deserialize, Serialize};

use super::UnitPlan;
use crate::{base::text, redact::Redactor, unit::HookOutput};

/// Units whose hook has printed the same share one entry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HookEntry {
    pub units: Vec<String>,
    pub command: String,
    pub output: String,
}

impl HookEntry {
    pub(super) fn all_of(plans: &[UnitPlan<'_>], redactor: &Redactor) -> Vec<Self> {
        let clean = |text: &str| redactor.text(text).printable().to_string();
        let mut entries: Vec<Self> = Vec::new();
        for unit in plans {
            for HookOutput { command, output } in unit.hook_outputs {
                let (command, output) = (clean(command), clean(output));
                let same = entries
                    .iter_mut()
                    .find(|entry| entry.command == command && entry.output == output);
                match same {
                    Some(entry) => entry.units.push(unit.name.to_owned()),
                    None => entries.push(Self {
                        units: vec![unit.name.to_owned()],
                        command,
                        output,
                    }),
                }
            }
        }
        entries
    }

    pub fn heading(&self, is_tree: bool) -> String {
        let units = is_tree.then(|| text::list(&self.units, 5) + ": ");
        format!("{}$ {}", units.unwrap_or_default(), self.command)
    }
}

pub(super) fn lines(entries: &[HookEntry], is_tree: bool) -> impl Iterator<Item = String> {
    entries.iter().flat_map(move |entry| {
        let output = entry.output.lines().map(|line| format!("  {line}"));
        std::iter::once(entry.heading(is_tree)).chain(output)
    })
}
