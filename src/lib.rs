//! tfrelay runs Terraform as a CodePipeline action, a Lambda function or a plain command.
//!
//! The product is the `tfrelay` binary. Its interface is the request, the result and the stored
//! formats, all described in `docs/`. The library exists to hold the binary's code.

mod apply;
mod aws;
mod checkout;
mod child;
mod commands;
mod digest;
mod discover;
mod doctor;
mod drift;
mod engine;
mod entry;
mod fan_out;
mod files;
mod fleet;
mod forge;
mod http;
mod init;
mod job;
mod log;
mod plan;
mod policy;
mod provider;
mod records;
mod run_log;
mod settings;
mod store;
mod task;

use std::process::ExitCode;

use tfrelay_core::{
    base::{error, text},
    change, redact, report, request,
    run::outcome,
};

/// Runs whichever entry point the arguments and the environment call for.
pub fn main() -> ExitCode {
    if let Some(code) = engine::terragrunt::shim::run_if_called() {
        return code;
    }
    if std::env::args_os().len() <= 1 && std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_some() {
        entry::lambda::serve()
    } else {
        entry::cli::main()
    }
}
