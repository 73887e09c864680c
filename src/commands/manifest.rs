//! What a bundle says about itself.
//!
//! A bundle is a zip of `manifest.json`, the tree as plan left it under `src/`, and each unit's
//! plan under `units/`.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Code, Result},
    redact::Masked,
    request::Request,
    store::{document, unpack::read_entry},
    terraform::state::Revision,
};

pub const NAME: &str = "manifest.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub run_id: String,
    pub from_pipeline: bool,
    /// Before any state was read. Release 0.1.0 did not record it.
    pub started: Option<Timestamp>,
    pub created: Timestamp,
    pub expires: Timestamp,
    pub revision: Option<String>,
    /// Where the bundle must be unpacked.
    pub path: PathBuf,
    /// The user's folder, if the plan was made from one.
    pub state_home: Option<PathBuf>,
    /// Completed from `tfrelay.toml`. Secrets are there by name only.
    pub request: Request,
    pub terragrunt: bool,
    /// In dependency order.
    pub units: Vec<Unit>,
    /// What the reports mask, so that apply can render them again. Release 0.1.0 did not record it.
    pub masked: Option<Masked>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unit {
    /// The path from the top of the source.
    pub name: String,
    /// Units of this run, and any outside it whose outputs are read.
    pub depends_on: Vec<String>,
    pub engine_version: Option<String>,
    /// The names of Terragrunt's hooks.
    pub hooks: Vec<String>,
    #[serde(rename = "readiness")]
    pub plan_kind: PlanKind,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanKind {
    /// The saved plan is what applies.
    Saved(BaseState),
    /// Planned again at apply. Texts that hold a stand-in came from upstream, and count as unknown.
    Previewed { stand_ins: Vec<String> },
    /// Planned at apply for the first time.
    Unseen { why: String },
}

/// The state that a plan starts from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BaseState {
    pub revision: Revision,
    pub types: Vec<String>,
}

impl Unit {
    pub fn is_deferred(&self) -> bool {
        !matches!(self.plan_kind, PlanKind::Saved(_))
    }
}

impl Manifest {
    pub fn unit_names(&self) -> impl Iterator<Item = &str> {
        self.units.iter().map(|unit| unit.name.as_str())
    }

    pub fn of_bundle(bundle: &Path) -> Result<Self> {
        let bytes = read_entry(bundle, NAME)?
            .ok_or_else(|| Code::PlanAltered.error("the bundle has no manifest", "Plan again."))?;
        document::decode("the bundle's manifest", &bytes)
    }
}
