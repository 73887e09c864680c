//! What a plan is made for.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanMode {
    /// The plan is to be approved and applied.
    Release(Release),
    /// The plan shows what a pull request would change.
    Preview,
    /// The plan shows what has changed outside Terraform.
    Drift,
}

/// Packing a bundle takes this value, and only a release has one. So no preview and no drift check can be applied.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// Only that pipeline's approval may then apply it.
    pub from_pipeline: bool,
}

impl PlanMode {
    pub fn release(self) -> Option<Release> {
        match self {
            Self::Release(release) => Some(release),
            Self::Preview | Self::Drift => None,
        }
    }
}
