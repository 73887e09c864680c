//! What every other module uses.

pub mod digest;
pub mod error;
pub mod ids;
pub mod json;
pub mod text;
pub mod warning;

/// Two builds with this version must render a plan to the same bytes.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
