//! One binary, since linking the AWS SDK is slow.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod drift;
mod examples;
mod long_apply;
mod pipeline;
mod providers;
mod report;
mod saved_plan;
mod terragrunt;
