//! The entry points. Each turns an event or arguments into a request, and the answer back.

pub mod cli;
pub mod lambda;
