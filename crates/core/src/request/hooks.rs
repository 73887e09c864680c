//! The user's own programs, which run around a unit's plan and its apply.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{lenient, options::merged};
use crate::base::text;

/// A program and its arguments. No shell reads them.
pub type Argv = Vec<String>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    /// They run before Terraform first looks at the unit. What they build travels in the bundle.
    #[serde(deserialize_with = "lenient::commands")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_init: Option<Vec<Argv>>,
    /// They get the plan's JSON. What they print goes into the report, and a failure fails the plan.
    #[serde(deserialize_with = "lenient::commands")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_plan: Option<Vec<Argv>>,
    /// They run once, after the unit's changes are applied. A failure fails the apply.
    #[serde(deserialize_with = "lenient::commands")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_apply: Option<Vec<Argv>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum HookStage {
    BeforeInit,
    AfterPlan,
    AfterApply,
}

impl Hooks {
    pub fn of(&self, stage: HookStage) -> &[Argv] {
        let commands = match stage {
            HookStage::BeforeInit => &self.before_init,
            HookStage::AfterPlan => &self.after_plan,
            HookStage::AfterApply => &self.after_apply,
        };
        commands.as_deref().unwrap_or_default()
    }

    /// Takes the stages that are not set here from `weaker`.
    pub(super) fn over(self, weaker: Self) -> Self {
        Self {
            before_init: self.before_init.or(weaker.before_init),
            after_plan: self.after_plan.or(weaker.after_plan),
            after_apply: self.after_apply.or(weaker.after_apply),
        }
    }

    pub(super) fn followed_by(self, more: Self) -> Self {
        Self {
            before_init: merged(self.before_init, more.before_init),
            after_plan: merged(self.after_plan, more.after_plan),
            after_apply: merged(self.after_apply, more.after_apply),
        }
    }
}

/// As somebody would type it into a shell.
pub fn command_line(argv: &[String]) -> String {
    let words: Vec<_> = argv.iter().map(|word| text::quoted(word)).collect();
    text::shorten(&words.join(" "), 300)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::request::{HookStage, RawRequest, StackFile};

    #[test]
    fn a_request_replaces_a_stage_and_a_units_table_adds_to_it() {
        let file = "[hooks]\nbefore_init = [['make']]\nafter_plan = [['file']]\n[units.a.hooks]\nafter_plan = [['sleep', 1]]";
        let request = json!({"command": "plan", "hooks": {"after_plan": [["request"]]}});
        let request = RawRequest::parse(&request.to_string()).unwrap();
        let file = StackFile::parse(file.as_bytes()).unwrap();
        let (options, tables) = file.complete(&request.options).unwrap();
        let options = options.with(&tables.of("a".into()).unwrap());
        assert_eq!(options.hooks_of(HookStage::BeforeInit), [["make"]]);
        assert_eq!(
            options.hooks_of(HookStage::AfterPlan),
            [vec!["request"], vec!["sleep", "1"]]
        );
    }

    #[test]
    fn whatever_is_no_list_of_argv_lists_is_refused() {
        for (hooks, words) in [
            (json!({"before_init": "make build"}), "a list of commands"),
            (
                json!({"before_init": ["make", "build"]}),
                "a list of commands",
            ),
            (json!({"after_plan": [[]]}), "a list of commands"),
            (json!({"after_plan": [[""]]}), "a list of commands"),
            (json!({"after_plan": [["a", "\0"]]}), "a list of commands"),
            (json!({"before_plan": [["a"]]}), "`before_init`"),
        ] {
            let request = json!({"command": "plan", "hooks": hooks});
            let error = RawRequest::parse(&request.to_string()).err().unwrap();
            assert!(error.cause.contains(words), "{error}");
        }
    }
}
