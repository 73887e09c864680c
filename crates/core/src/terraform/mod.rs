//! What Terraform prints and stores, besides plans.

pub mod action;
pub mod address;
pub mod denial;
pub mod diagnostics;
pub mod events;
pub mod fingerprints;
pub mod instances;
pub mod lock;
pub mod remote_state;
pub mod schema;
pub mod state;
pub mod state_file;
