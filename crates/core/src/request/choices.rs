//! The fields that take one of a few words.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use strum::{EnumString, IntoStaticStr, VariantNames};

/// Declares enums that are written in snake case, and read in any letter case.
macro_rules! choices {
    ($($(#[$meta:meta])* pub enum $name:ident { $($variants:tt)* })*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema, EnumString, IntoStaticStr, VariantNames)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case", ascii_case_insensitive)]
        pub enum $name { $($variants)* }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let word = String::deserialize(input)?;
                let unknown = |_| D::Error::custom(format!("{word:?} is not one of {}", <Self as VariantNames>::VARIANTS.join(", ")));
                word.trim().replace('-', "_").parse().map_err(unknown)
            }
        }
    )*};
}

choices! {
    #[derive(strum::VariantArray)]
    pub enum Command { Plan, Apply, Drift, Validate, Status, Outputs, Unlock, Doctor, Preview, Comment, PreviewPullRequest, History, Warm, Logs, Cancel, Retire, Versions }

    #[derive(Default)]
    pub enum EngineKind { #[default] Terraform, #[strum(to_string = "tofu", serialize = "opentofu")] Tofu }

    pub enum LogLevel { Trace, Debug, Info, Warn, Error, Json, Off }

    #[derive(Default)]
    pub enum Approval { #[default] Always, Changes, Risky, Never }

    #[derive(Default)]
    pub enum Preflight { #[default] Enforce, Warn, Off }

    pub enum Lockfile { Auto, Readonly }

    #[derive(Default)]
    pub enum Runner { #[default] Auto, Lambda, Codebuild }

    #[derive(Default)]
    pub enum Only { #[default] All, Changed }

    #[derive(Default)]
    pub enum OnUnitError { #[default] Stop, Continue }

    #[derive(Default)]
    pub enum Deferred { #[default] WithinPreview, NonDestructive }
}

impl Command {
    pub fn runs_terraform(self) -> bool {
        matches!(
            self,
            Self::Plan
                | Self::Preview
                | Self::Apply
                | Self::Drift
                | Self::Validate
                | Self::Unlock
                | Self::Versions
        )
    }

    /// Whether the store keeps who has asked for it.
    pub fn is_recorded(self) -> bool {
        matches!(self, Self::Apply | Self::Cancel | Self::Retire)
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl EngineKind {
    pub fn program(self) -> &'static str {
        self.into()
    }

    pub fn registry(self) -> &'static str {
        match self {
            Self::Terraform => "registry.terraform.io",
            Self::Tofu => "registry.opentofu.org",
        }
    }
}
