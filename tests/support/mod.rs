//! What the tests, the demo and the benchmark share: moto, the stand-in, and the guards.

// Each of the three uses a different part.
#![allow(dead_code, unused_imports)]

pub mod background;
pub mod cloud;
pub mod cloudtrail;
pub mod deployment;
pub mod fixtures;
pub mod forge;
pub mod gitea;
pub mod guards;
pub mod http;
pub mod jobs;
pub mod load;
pub mod manual;
pub mod moto;
pub mod organization;
pub mod pipeline;
pub mod sandbox;
pub mod things;
pub mod world;

pub use deployment::Deployment;
pub use fixtures::*;
pub use pipeline::Action;
pub use sandbox::{Ending, Sandbox};
pub use serde_json::{Value, json};
pub use world::World;

/// Polls until `ready`, and fails after a minute.
#[track_caller]
pub fn wait_until(mut ready: impl FnMut() -> bool) {
    for _ in 0..3000 {
        if ready() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    panic!("waited a minute in vain");
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, parts: &[&str]) {
    for part in parts {
        assert!(
            text.as_ref().contains(part),
            "{part:?} is missing from:\n{}",
            text.as_ref()
        );
    }
}

pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is no string"))
}
