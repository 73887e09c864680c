//! tfrelay runs Terraform as a CodePipeline action, a Lambda function or a plain command.
//!
//! The product is the `tfrelay` binary. Its interface is the request, the result and the stored
//! formats, all described in `docs/`. The library exists to hold the binary's code.

mod aws;
mod child;
mod cli;
mod commands;
mod digest;
mod discover;
mod files;
mod forge;
mod http;
mod lambda;
mod log;
mod policy;
mod provider;
mod settings;
mod store;
mod task;
mod terraform;

use std::process::ExitCode;

use tfrelay_core::{
    base::{error, text},
    change, redact, report, request,
    run::outcome,
};

/// Runs whichever entry point the arguments and the environment call for.
pub fn main() -> ExitCode {
    if let Some(code) = terraform::terragrunt::shim::run_if_called() {
        return code;
    }
    if std::env::args_os().len() <= 1 && std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_some() {
        lambda::serve()
    } else {
        cli::main()
    }
}
