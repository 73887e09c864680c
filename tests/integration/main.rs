//! One binary, since linking the AWS SDK is slow.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod chaos;
mod cli;
mod docs;
mod drift;
mod examples;
mod infra;
mod long_apply;
mod other_ci;
mod package;
mod pipeline;
mod providers;
mod report;
mod saved_plan;
mod terragrunt;
