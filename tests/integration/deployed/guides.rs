//! The three guides, word for word, on one deployment.

use std::collections::VecDeque;

use super::*;
use crate::support::{
    deployment::Reviewer,
    guards::{search_path, succeed, tool},
    manual::{Page, override_of},
};

/// Keeps variables from one block to the next, as one shell does, and answers Terraform's question.
const SHELL: &str = r#"set -eao pipefail; source variables; trap 'export -p > variables' EXIT
terraform() { command terraform "$@" <<< yes; }"#;

/// Someone who takes a guide's blocks in their order, and leaves none out.
struct Reader<'a> {
    deployment: &'a Deployment,
    blocks: VecDeque<(String, String)>,
}

impl<'a> Reader<'a> {
    /// With a new, empty repository cloned as `infra`.
    fn open(deployment: &'a Deployment, page: &str) -> Self {
        let blocks = Page::read(page)
            .blocks()
            .map(|(language, text)| (language.to_owned(), text.to_owned()))
            .collect();
        let reader = Self { deployment, blocks };
        reader.shell("rm -rf origin infra; git init --bare origin; git clone origin infra");
        reader
    }

    #[track_caller]
    fn take(&mut self, language: &str) -> String {
        let (found, text) = self.blocks.pop_front().expect("the guide has ended");
        assert_eq!(found, language, "{text}");
        text
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let world = &self.deployment.world;
        let path = [
            world.path_with(&["tfrelay"]),
            tool("venv/bin").display().to_string(),
            search_path(),
        ]
        .join(":");
        let terraform = self.deployment.terraform(&[]);
        let mut shell = self.deployment.command("bash");
        shell
            .envs(
                terraform
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            )
            .env_remove("TF_CLI_ARGS");
        succeed(
            shell
                .current_dir(world.path("deployer"))
                .env("PATH", path)
                .args(["-c", &format!("{SHELL}\n{script}")]),
        )
    }

    #[track_caller]
    fn run(&mut self) -> String {
        let script = self.take("sh");
        self.shell(&script)
    }

    #[track_caller]
    fn save(&mut self, language: &str, name: &str) {
        self.deployment
            .write(Files::default().with(name, self.take(language)));
    }

    #[track_caller]
    fn set_inputs(&mut self) {
        self.deployment
            .write(Files::default().with("override.tf", override_of(&self.take("hcl"))));
    }

    /// What `main` holds on the forge, with its links flattened.
    fn pushed(&self) -> Files {
        self.shell("git -C origin archive --output ../pushed.zip main");
        let mut files = Files::of_zip(
            &std::fs::read(self.deployment.world.path("deployer/pushed.zip")).unwrap(),
        );
        files.0.retain(|name, _| !name.ends_with('/'));
        files
    }

    /// Runs a block that ends with a push, and returns the execution that this starts.
    #[track_caller]
    fn release(&mut self) -> usize {
        self.run();
        self.deployment.release(&self.pushed())
    }

    /// Approves everything, and compares what was asked with the guide's next block.
    #[track_caller]
    fn approve(&mut self, reviewer: &Reviewer<'_>, number: usize) {
        reviewer.mail();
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

#[test]
#[ignore = "slow; `make test-long` runs it"]
fn a_new_user_follows_each_guide() {
    let deployment = Deployment::prepare();
    let world = &deployment.world;
    deployment.write(Files::default().with("variables", ""));
    std::os::unix::fs::symlink(
        guards::repository().join("examples"),
        world.path("deployer/tfrelay/examples"),
    )
    .unwrap();
    let identity = "[user]\nname = tests\nemail = tests@example.invalid\n";
    Files::default()
        .with(".gitconfig", identity)
        .write_to(&world.path("home"));

    let mut first = Reader::open(&deployment, "docs/first-pipeline.md");
    assert_eq!(
        first.take("sh"),
        "make -C tfrelay package\n",
        "the test is given its package"
    );
    first.run();
    first.run();
    deployment.commit(&first.pushed());
    let connection = first.run();
    let main = first.take("hcl").replace(
        "arn:aws:codeconnections:us-east-1:111122223333:connection/ID",
        connection.trim(),
    );
    deployment.write(Files::default().with("main.tf", main));
    first.run();
    let reviewer = Reviewer::new(&deployment);
    deployment.take_denials();
    reviewer.approve_all(0).succeeded();
    let topics = || {
        world
            .aws
            .topics()
            .iter()
            .filter(|arn| arn.contains("shop-"))
            .count()
    };
    assert_eq!(topics(), 2);
    assert_has(first.run(), &["SubscriptionArn"]);
    let number = first.release();
    first.approve(&reviewer, number);
    reviewer.approve_all(first.release()).succeeded();
    assert_eq!(topics(), 0);

    let bucket = first.shell("printf %s \"$STATE_BUCKET\"");
    move_in(&deployment, &reviewer, &bucket);
    release_the_monorepo(&deployment, &reviewer, &bucket);
    assert_nothing_denied(&deployment);

    let policy = deployment.output("reviewer_policy_arn");
    first.shell(&format!(
        "aws iam detach-role-policy --role-name reviewer --policy-arn {policy}"
    ));
    first.set_inputs();
    first.run();
    assert_eq!(first.blocks, []);
    let left = first.shell(
        "aws s3 ls; aws lambda list-functions; aws iam list-roles; aws logs describe-log-groups",
    );
    assert!(
        !left.contains("infra") && !left.contains("terraform-state"),
        "{left}"
    );
}

fn move_in(deployment: &Deployment, reviewer: &Reviewer<'_>, bucket: &str) {
    let mut reader = Reader::open(deployment, "docs/moving-in.md");
    let main = "terraform {\n backend \"s3\" {}\n}\nvariable \"size\" {}\nresource \"random_pet\" \"a\" { length = var.size }";
    let root = Files::default()
        .with("main.tf", main)
        .with("prod.tfvars", "size = 3\n")
        .with(
            "prod.tfbackend",
            format!("bucket = \"{bucket}\"\nkey = \"network.tfstate\"\n"),
        )
        .with(".gitignore", ".terraform/\n");
    deployment.write(Files::default().with_folder("infra/network", root));
    assert_has(reader.run(), &["1 added"]);
    reader.shell("git -C infra add .; git -C infra commit -m 'As it is today'");

    assert_has(reader.take("sh"), &["cargo install"]);
    assert_has(reader.run(), &["Wrote ", "module \"pipeline\""]);
    reader.save("toml", "infra/tfrelay.toml");
    let planned = reader.run();
    assert_has(planned, &[reader.take("text").trim()]);
    reader.run();
    deployment.commit(&reader.pushed());
    reader.set_inputs();
    reader.run();
    reader.approve(reviewer, deployment.executions().len() - 1);
    assert_has(reader.run(), &["applied", "tfrelay release --pipeline"]);
    assert_eq!(reader.blocks, []);
}

fn release_the_monorepo(deployment: &Deployment, reviewer: &Reviewer<'_>, bucket: &str) {
    let mut reader = Reader::open(deployment, "docs/first-monorepo.md");
    let topics = || {
        deployment
            .world
            .aws
            .topics()
            .iter()
            .filter(|arn| !arn.contains("infra"))
            .count()
    };
    reader.run();
    assert_eq!(reader.run().replace(bucket, "BUCKET"), reader.take("text"));
    reader.set_inputs();
    for topics_after in [2, 2, 1] {
        let number = reader.release();
        reader.approve(reviewer, number);
        assert_eq!(topics(), topics_after);
    }
    reviewer.approve_all(reader.release()).succeeded();
    assert_eq!((topics(), reader.blocks), (0, [].into()));
}
