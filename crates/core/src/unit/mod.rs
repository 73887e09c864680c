//! Units: the root modules of a run, their order, their outputs and their batches.

pub mod fan_out;
pub mod graph;
pub mod identity;
mod model;
pub mod outputs;
pub mod place;
pub mod placeholders;
pub mod plan_roles;
pub mod repair;
pub mod versions;

pub use model::*;
