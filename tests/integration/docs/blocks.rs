//! Every request, `tfrelay.toml` and piece of HCL in the manual, read by what will read a user's.

use tfrelay_core::request::{RawRequest, StackFile};

use super::*;
use crate::support::{
    guards::succeed,
    manual::{deployment_hcl, override_of},
    *,
};

#[test]
fn every_request_and_stack_file_is_accepted() {
    let (mut requests, mut stack_files) = (0, 0);
    for page in Page::all() {
        for (language, _) in page.blocks() {
            assert!(
                ["console", "hcl", "json", "mermaid", "sh", "text", "toml"].contains(&language),
                "{language}"
            );
        }
        let inline = captures(r#"[`'](\{"command".*?\})[`']"#, &page.text);
        for request in page.blocks_of("json").chain(inline) {
            RawRequest::parse(&request).unwrap_or_else(|error| panic!("{}: {error}", page.name));
            requests += 1;
        }
        let written_by_shell = captures(r"(?s)tfrelay.toml <<EOF\n(.*?)EOF", &page.text);
        for file in page.blocks_of("toml").chain(written_by_shell) {
            StackFile::parse(file.as_bytes())
                .unwrap_or_else(|error| panic!("{}: {error}", page.name));
            stack_files += 1;
        }
    }
    assert!(requests >= 5 && stack_files >= 5);
}

#[test]
fn every_hcl_block_is_valid_in_the_first_guides_deployment() {
    let deployment = Deployment::prepare();
    let (pages, base) = (Page::all(), deployment_hcl());
    let mut files = Files::default()
        .with("bin/terraform-1.9.8", "")
        .with("bin/terragrunt", "");
    let mut calls = String::new();
    for (at, block) in pages
        .iter()
        .flat_map(|page| page.blocks_of("hcl"))
        .filter(|block| *block != base)
        .enumerate()
    {
        let module = Files::default().with(
            "main.tf",
            base.replace("./tfrelay/infra", "../tfrelay/infra"),
        );
        let module = match block.split_whitespace().nth(1) {
            Some("=") => module.with("override.tf", override_of(&block)),
            _ => module.with("block.tf", &block),
        };
        files = files.with_folder(&format!("block{at}"), module);
        calls += &format!("module \"block{at}\" {{ source = \"./block{at}\" }}\n");
    }
    assert!(calls.lines().count() >= 10);
    deployment.write(files.with("calls.tf", calls));
    succeed(&mut deployment.terraform(&["init"]));
    succeed(&mut deployment.terraform(&["validate"]));
}
