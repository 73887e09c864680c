//! The rules of a plan. The [`Schedule`] says what is planned next, and the [`Review`] judges what it has planned.

mod baseline;
mod groups;
pub mod kept_reads;
mod outside;
mod pages;
mod preflight;
mod progress;
pub mod read_pace;
mod review;
mod schedule;
mod task;
mod waves;

pub use baseline::{Baseline, Settled, check_account_of_destroy};
pub use kept_reads::{KeptReads, PlanReads};
pub use pages::Pages;
pub use preflight::approved_takeovers;
pub use progress::Progress;
pub use review::{Review, UnitFiles, as_judged, denial, in_unit};
pub use schedule::{Capacity, Next, Schedule, Selection};
pub use task::{AwaitedOutputs, OutputForecast, PlannedOn, UnitFailure, UnitResult, UnitTask};
