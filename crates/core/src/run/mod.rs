//! A run: one plan and its apply.

pub mod journal;
pub mod manifest;
pub mod mode;
pub mod outcome;
pub mod rescue;
