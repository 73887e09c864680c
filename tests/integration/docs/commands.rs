//! Every command in the manual. A `console` block is run, and the others are parsed by their program.

use std::collections::BTreeSet;

use super::*;
use crate::support::{
    guards::{guarded, succeed, tool},
    *,
};

/// With no `PATH`, this gets every command of a script, with its words as the shell has split them.
const RECORD: &str = r#"command_not_found_handle() { printf '%s\0' "$@" >> calls; printf '\1' >> calls; echo word; }; PATH=/none"#;

#[test]
fn the_commands_that_need_no_account_run() {
    let world = World::new();
    let main = "variable \"size\" {\n  default = 1\n}\n\nresource \"terraform_data\" \"a\" {\n  input = var.size\n}\n";
    let stack_file = Page::read("docs/request.md")
        .blocks_of("toml")
        .next()
        .unwrap();
    let project = Files::default()
        .with(".git/HEAD", "")
        .with("env/stg/main.tf", main)
        .with("env/stg/stg.tfvars", "size = 2\n");
    project
        .with("tfrelay.toml", stack_file)
        .write_to(&world.path("project"));
    let pages = Page::all();
    let blocks: String = pages
        .iter()
        .flat_map(|page| page.blocks_of("console"))
        .collect();
    let commands: Vec<_> = blocks
        .lines()
        .filter_map(|line| line.strip_prefix("$ "))
        .collect();
    assert!(commands.len() > 8);
    for command in commands {
        let mut shell = world.command("bash");
        shell
            .current_dir(world.path("project"))
            .env("HOME", world.path("home"))
            .env(
                "PATH",
                world.path_with(&[
                    "tfrelay",
                    "terraform",
                    "git",
                    "sed",
                    "basename",
                    "uname",
                    "jq",
                    "bash",
                ]),
            );
        succeed(shell.args(["-euc", &format!("exec <<< yes; {command}")]));
    }
}

#[test]
fn every_other_command_is_one_that_its_program_takes() {
    let world = World::new();
    Files::default()
        .with("infra/env/stg/main.tf", "")
        .with("infra/modules/service/main.tf", "")
        .write_to(&world.path(""));
    for page in Page::all() {
        let inline = captures(r"`((?:tfrelay|make|terraform) [^`]+)`", &page.prose());
        let lines: Vec<_> = page.blocks_of("sh").chain(inline).collect();
        succeed(
            world
                .command("bash")
                .args(["-ec", &format!("{RECORD}\n{}", lines.join("\n"))]),
        );
    }
    Files::default()
        .with("token.txt", "a")
        .with("versions.json", r#"{"Objects": []}"#)
        .write_to(&world.path(""));
    let calls = std::fs::read_to_string(world.path("calls")).unwrap();
    let calls: BTreeSet<Vec<_>> = calls
        .split_terminator('\u{1}')
        .map(|call| call.split_terminator('\0').collect())
        .collect();
    assert!(calls.len() > 60);
    for call in calls {
        match call[..] {
            // Flags are checked from the left, so help comes only if those before it are right.
            ["tfrelay", ref args @ ..] => _ = succeed(world.cli("", args).arg("--help")),
            ["make", "-C", "tfrelay", ref args @ ..] | ["make", ref args @ ..] => {
                succeed(
                    world
                        .command("make")
                        .current_dir(repository())
                        .arg("--dry-run")
                        .args(args),
                );
            }
            ["terraform", ref args @ ..] => {
                let command = args.iter().find(|arg| !arg.starts_with("-chdir")).unwrap();
                succeed(world.command("terraform").args([command, "-help"]));
            }
            ["aws", ref args @ ..] => {
                // Only version 2 has this flag, as the manual says.
                let args = args
                    .iter()
                    .filter(|arg| !["--cli-binary-format", "raw-in-base64-out"].contains(arg));
                let mut aws = guarded(tool("venv/bin/aws"), "http://127.0.0.1:1");
                let said = aws
                    .current_dir(world.path(""))
                    .env("AWS_MAX_ATTEMPTS", "1")
                    .args(args)
                    .output()
                    .unwrap();
                assert_has(
                    String::from_utf8_lossy(&said.stderr),
                    &["Could not connect to the endpoint"],
                );
            }
            _ => assert!(
                ["cargo", "cat", "cp", "docker", "git", "sed"].contains(&call[0]),
                "{call:?}"
            ),
        }
    }
}

#[test]
fn every_flag_in_a_sentence_exists_and_every_command_is_named() {
    let world = World::new();
    let help = |args: &[&str]| succeed(world.cli("", args).arg("--help"));
    let commands = captures(r"(?m)^  ([a-z]+)  ", &help(&[]));
    let commands: Vec<_> = commands.iter().filter(|name| *name != "help").collect();
    let flags = captures(
        r" (--[a-z-]+)",
        &commands
            .iter()
            .map(|name| help(&[name]))
            .collect::<String>(),
    );
    let pages = Page::all();
    for page in &pages {
        for flag in captures(r"`(--[a-z-]+)", &page.prose()) {
            let is_another_programs =
                ["--data", "--cli-binary-format", "--provider-type"].contains(&flag.as_str());
            assert!(
                flags.contains(&flag) || is_another_programs,
                "{}: {flag}",
                page.name
            );
        }
    }
    assert!(commands.len() > 10);
    let page = Page::read("docs/command-line.md").text;
    for name in commands {
        assert!(
            page.contains(&format!("`{name}`")) || page.contains(&format!("$ tfrelay {name}")),
            "{name}"
        );
    }
}
