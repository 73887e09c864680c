//! The modules in `infra/`, deployed from the first guide's HCL and run as AWS would run them.
//!
//! A deployment takes over a minute, so each test takes one through several releases.

mod acceptance;
mod custom_action;
mod day_two;
mod default_inputs;
mod definition;
mod estate;
mod fan_out;
mod fleet;
mod guides;
mod how_tos;
mod monorepo;
mod pull_requests;
mod reader;
mod rights;
mod risky;
mod skipped_approvals;

use crate::support::*;

const ADMINISTRATOR: &str = "arn:aws:iam::aws:policy/AdministratorAccess";
const READ_ONLY: &str = "arn:aws:iam::aws:policy/ReadOnlyAccess";

/// A repository with the first guide's two environments, each of which holds `main`.
fn repository_of(deployment: &Deployment, main: &str) -> Files {
    ["stg", "prod"]
        .iter()
        .fold(Files::default(), |files, name| {
            let root = deployment.world.named_root(name, main);
            files.with_folder(&format!("env/{name}"), root)
        })
}

/// A commit whose only resource holds `word`.
fn saying(deployment: &Deployment, word: &str) -> Files {
    let main = format!(
        "resource \"terraform_data\" \"a\" {{ input = \"{word}\" }}\noutput \"word\" {{ value = terraform_data.a.input }}\n"
    );
    repository_of(deployment, &main)
}

/// What stg and prod say now.
fn words(deployment: &Deployment) -> [Value; 2] {
    ["stg", "prod"].map(|name| {
        deployment.world.state(&format!("{name}.tfstate"))["outputs"]["word"]["value"].take()
    })
}

/// Doctor's probes and the first seconds of a role are denied by design. Nothing later may be.
#[track_caller]
fn assert_nothing_denied(deployment: &Deployment) {
    let mut denials = deployment.take_denials();
    denials.retain(|denial| !denial.contains("doctor"));
    assert_eq!(denials, [""; 0]);
}

fn new_key(deployment: &Deployment) -> String {
    text(
        &deployment
            .world
            .aws
            .json("kms", "TrentService.CreateKey", json!({}))["KeyMetadata"]["Arn"],
    )
    .to_owned()
}
