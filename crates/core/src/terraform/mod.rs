//! What Terraform prints and stores, besides plans.

pub mod address;
pub mod diagnostics;
pub mod events;
pub mod lock;
pub mod schema;
pub mod state;
