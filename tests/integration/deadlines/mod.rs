//! Every test that races a deadline. They sort together, so the wait for their turn comes only once.

mod apply;
mod chaos;
mod plan;
