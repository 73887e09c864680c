//! Everything that tfrelay decides, with no files, network, clock or randomness.
//!
//! Only the `tfrelay` binary is meant to use this crate, and any release may change it.

// The order of a hash table is random.
#![deny(
    clippy::iter_over_hash_type,
    clippy::print_stdout,
    clippy::print_stderr
)]

pub mod apply;
pub mod base;
pub mod change;
pub mod plan;
pub mod redact;
pub mod report;
pub mod request;
pub mod run;
pub mod stack;
pub mod stored;
pub mod terraform;
pub mod unit;
