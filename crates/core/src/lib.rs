//! Everything that tfrelay decides, with no files, network, clock or randomness.
//!
//! Only the `tfrelay` binary is meant to use this crate, and any release may change it.

// The order of a hash table is random.
#![deny(clippy::iter_over_hash_type, clippy::print_stdout, clippy::print_stderr)]

pub mod apply;
pub mod change;
pub mod digest;
pub mod error;
pub mod fan_out;
pub mod format;
pub mod graph;
pub mod identity;
pub mod outcome;
pub mod outputs;
pub mod redact;
pub mod report;
pub mod request;
pub mod selection;
pub mod since_last_apply;
pub mod terraform;
pub mod text;
