//! Someone who follows a page of the manual: takes its blocks in their order, and leaves none out.

use std::collections::VecDeque;

use super::*;
use crate::support::{
    deployment::Reviewer,
    guards::{repository, search_path, succeed, tool},
    manual::{Page, override_of},
};

/// Keeps variables from one block to the next, as one shell does, and answers each question.
const SHELL: &str = r#"set -eao pipefail; touch variables; source variables; trap 'export -p > variables' EXIT
terraform() { command terraform "$@" <<< yes; }
tfrelay() { command tfrelay "$@" <<< yes; }"#;

pub struct Reader<'a> {
    deployment: &'a Deployment,
    blocks: VecDeque<(String, String)>,
}

impl<'a> Reader<'a> {
    /// Goes on with the repository as it is.
    pub fn open(deployment: &'a Deployment, page: &str) -> Self {
        let page = Page::read(page);
        let blocks = page
            .blocks()
            .map(|(language, text)| (language.to_owned(), text))
            .collect();
        Self { deployment, blocks }
    }

    /// With a new, empty repository cloned as `infra`.
    pub fn with_new_repository(deployment: &'a Deployment, page: &str) -> Self {
        // The examples have links, which must stay links.
        let mut copy = deployment.command("cp");
        copy.current_dir(repository())
            .args(["-R", "examples", ".terraformignore"]);
        succeed(copy.arg(deployment.world.path("deployer/tfrelay")));
        let identity = "[user]\nname = tests\nemail = tests@example.invalid\n";
        Files::default()
            .with(".gitconfig", identity)
            .write_to(&deployment.world.path("home"));
        let reader = Self::open(deployment, page);
        reader.shell("rm -rf origin infra; git init --bare origin; git clone origin infra");
        reader
    }

    /// Puts the reader's own value in the place of the page's.
    #[track_caller]
    pub fn fill_in(&mut self, placeholder: &str, value: &str) {
        let mut is_there = false;
        for (_, text) in &mut self.blocks {
            is_there |= text.contains(placeholder);
            *text = text.replace(placeholder, value);
        }
        assert!(is_there, "{placeholder}");
    }

    #[track_caller]
    pub fn take(&mut self, language: &str) -> String {
        let (found, text) = self.blocks.pop_front().expect("the page has ended");
        assert_eq!(found, language, "{text}");
        text
    }

    #[track_caller]
    pub fn finish(&self) {
        assert_eq!(self.blocks, []);
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let world = &self.deployment.world;
        let path = [
            world.path_with(&["tfrelay"]),
            tool("venv/bin").display().to_string(),
            search_path(),
        ]
        .join(":");
        let mut shell = self.deployment.command("bash");
        succeed(
            shell
                .current_dir(world.path("deployer"))
                .env("PATH", path)
                .args(["-c", &format!("{SHELL}\n{script}")]),
        )
    }

    #[track_caller]
    pub fn run(&mut self) -> String {
        let script = self.take("sh");
        self.shell(&script)
    }

    #[track_caller]
    pub fn save(&mut self, language: &str, name: &str) {
        self.deployment
            .write(Files::default().with(name, self.take(language)));
    }

    #[track_caller]
    pub fn set_inputs(&mut self) {
        self.deployment
            .write(Files::default().with("override.tf", override_of(&self.take("hcl"))));
    }

    /// What `main` holds on the forge, with its links flattened.
    pub fn pushed(&self) -> Files {
        self.shell("git -C origin archive --output ../pushed.zip main");
        let mut files = Files::of_zip(
            &std::fs::read(self.deployment.world.path("deployer/pushed.zip")).unwrap(),
        );
        files.0.retain(|name, _| !name.ends_with('/'));
        files
    }

    /// Runs a block that ends with a push, and returns the execution that this starts.
    #[track_caller]
    pub fn release(&mut self) -> usize {
        self.run();
        self.deployment.release(&self.pushed())
    }

    /// Runs a block that starts an execution and follows it, while the reviewer approves.
    #[track_caller]
    pub fn run_with_approvals(&mut self, reviewer: &Reviewer<'_>) {
        let number = self.deployment.executions().len();
        std::thread::scope(|scope| {
            let following = scope.spawn(|| self.run());
            reviewer.approve_all(number).succeeded();
            following.join().unwrap();
        });
    }

    /// Approves everything, and compares what was asked with the page's next block.
    #[track_caller]
    pub fn approve(&mut self, reviewer: &Reviewer<'_>, number: usize) {
        while !reviewer.mail().is_empty() {}
        reviewer.approve_all(number).succeeded();
        let asked = |mail: &String| {
            format!(
                "{}\n",
                text(&http::json_of(mail.as_bytes())["approval"]["customData"])
            )
        };
        assert_eq!(
            reviewer.mail().iter().map(asked).collect::<String>(),
            self.take("text")
        );
    }
}
