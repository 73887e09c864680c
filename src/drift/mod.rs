//! The parts of a drift check that a plan does not have.

pub mod applied;
pub mod cloudtrail;
pub mod notify;
pub mod record;
