//! The rules of an apply, as a state machine that is told what happened and says what to do.
//!
//! [`ApplyMachine`] finds the journal and claims it. `owned` then runs the apply, with an `attempt` for each
//! unit. `docs/architecture.md` draws their states.

pub mod approval;
mod attempt;
pub mod cancel;
mod claim;
pub mod conditions;
mod ending;
mod handover;
mod hooks;
mod lease;
mod machine;
mod owned;
mod partial;
mod protocol;
mod publishing;
mod recovery;
mod running;
pub mod settling;
mod stack_claim;
pub mod status;
mod unit_context;
mod units;
pub mod unlock;
mod waves;
mod workers;

pub use claim::not_handed_over;
pub use hooks::RUN_BY_HAND;
pub use lease::StartPermit;
pub use machine::ApplyMachine;
pub use protocol::*;
pub use workers::not_given_to_workers;
