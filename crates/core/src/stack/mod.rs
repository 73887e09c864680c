//! A stack: what its runs have applied, and what follows from that for the next plan.

pub mod changed_since;
pub mod known_units;
pub mod record;
pub mod selection;
pub mod since_last_apply;
pub mod versions;
