//! The pages under `docs/how-to/`, word for word. `fleet.rs` follows the one about many accounts.

use super::{guides::deploy_and_release, reader::Reader, *};
use crate::support::{deployment::Reviewer, moto::Account};

const STG: &str = "environments/stg.tfstate";

/// The first guide's deployment, in which each page goes on from the one before.
struct Scene<'a> {
    deployment: &'a Deployment,
    reviewer: Reviewer<'a>,
    aws: &'a Account,
    states: String,
}

#[test]
#[ignore = "slow; `make test-long` runs it"]
fn an_operator_follows_each_how_to() {
    let deployment = Deployment::prepare();
    let mut first = Reader::with_new_repository(&deployment, "docs/first-pipeline.md");
    let scene = Scene {
        reviewer: deploy_and_release(&deployment, &mut first),
        deployment: &deployment,
        aws: &deployment.world.aws,
        states: first.shell("printf %s \"$STATE_BUCKET\""),
    };
    scene.follow("rename", Scene::rename);
    scene.follow("import", Scene::import);
    scene.follow("move-between-roots", Scene::move_between_roots);
    scene.follow("roll-back", Scene::roll_back);
    scene.follow("find-the-logs", Scene::find_the_logs);
    scene.follow("who-applied-what", Scene::who_applied_what);
    scene.follow("restore-a-state", Scene::restore_a_state);
    scene.follow("free-a-lock", Scene::free_a_lock);
    scene.follow("cancel", Scene::cancel);
    scene.follow("destroy-and-retire", Scene::destroy_and_retire);
    assert_nothing_denied(&deployment);
}

impl Scene<'_> {
    fn follow(&self, name: &str, steps: fn(&Self, &mut Reader<'_>)) {
        let mut reader = Reader::open(self.deployment, &format!("docs/how-to/{name}.md"));
        steps(self, &mut reader);
        reader.finish();
    }

    fn state(&self, key: &str) -> String {
        self.aws.read(&format!("{}/{key}", self.states))
    }

    fn last_apply(&self, reader: &Reader<'_>) -> Value {
        let history =
            reader.shell("tfrelay history --stack infra.stg --function infra-plan --json");
        http::json_of(history.as_bytes())["runs"][0].take()
    }

    fn log_days(&self) -> Value {
        let prefix = json!({"logGroupNamePrefix": "/services/shop-stg"});
        let found = self
            .aws
            .json("logs", "Logs_20140328.DescribeLogGroups", prefix);
        found["logGroups"][0]["retentionInDays"].clone()
    }

    /// Commits a change to stg, and returns the execution.
    fn push(&self, reader: &Reader<'_>, file: &str, content: &str) -> usize {
        let path = format!("infra/env/stg/{file}");
        self.deployment.write(Files::default().with(&path, content));
        reader.shell(
            "git -C infra add .; git -C infra commit -m Change; git -C infra push origin HEAD:main",
        );
        self.deployment.release(&reader.pushed())
    }

    fn rename(&self, reader: &mut Reader<'_>) {
        let block = "module.service.aws_cloudwatch_log_group.service";
        assert_has(reader.run(), &["1 to destroy", "moved {", block]);
        let number = reader.release();
        reader.approve(&self.reviewer, number);
    }

    fn import(&self, reader: &mut Reader<'_>) {
        reader.run();
        assert_has(reader.run(), &["import {", "to = aws_sns_topic.orders"]);
        let number = reader.release();
        reader.approve(&self.reviewer, number);
    }

    fn move_between_roots(&self, reader: &mut Reader<'_>) {
        let number = reader.release();
        reader.approve(&self.reviewer, number);
        let has_it =
            [STG, "environments/prod.tfstate"].map(|key| self.state(key).contains(":orders"));
        assert_eq!(has_it, [false, true]);
        assert!(self.aws.topics().iter().any(|arn| arn.ends_with(":orders")));
    }

    fn roll_back(&self, reader: &mut Reader<'_>) {
        let good = self.last_apply(reader)["commit"].take();
        let bad = self.push(reader, "variables.tfvars", "log_days = 1\n");
        self.reviewer.approve_all(bad).succeeded();
        assert_eq!(self.log_days(), 1);

        assert_has(reader.run(), &[&format!("--commit {}", text(&good))]);
        reader.fill_in("COMMIT", text(&good));
        reader.run_with_approvals(&self.reviewer);
        assert_eq!(self.log_days(), 7);
        self.reviewer.approve_all(reader.release()).succeeded();
        assert_eq!(self.log_days(), 7);
    }

    fn find_the_logs(&self, reader: &mut Reader<'_>) {
        let history = reader.run();
        let rollback = history.lines().find(|line| line.contains("+0 ~1 -0"));
        reader.fill_in("RUN", rollback.unwrap().rsplit(' ').next().unwrap());
        assert_has(reader.run(), &["planning", "update finished"]);
        assert_has(reader.run(), &["aws_cloudwatch_log_group.service"]);
    }

    fn who_applied_what(&self, reader: &mut Reader<'_>) {
        assert_has(reader.run(), &["infra.stg", "infra.prod", "Approved by"]);
        assert_has(reader.run(), &["assumed-role/reviewer/session"]);
    }

    fn restore_a_state(&self, reader: &mut Reader<'_>) {
        let good = self.state(STG);
        self.aws
            .put(&format!("{}/{STG}", self.states), good[..100].to_owned());
        let versions = reader.run();
        let mut rows = versions.lines().skip_while(|row| !row.contains("no state"));
        reader.fill_in("VERSION", rows.nth(1).unwrap().split(' ').next().unwrap());
        reader.run_with_approvals(&self.reviewer);
        let resources = |state: &str| http::json_of(state.as_bytes())["resources"].take();
        assert_eq!(resources(&self.state(STG)), resources(&good));
    }

    fn free_a_lock(&self, reader: &mut Reader<'_>) {
        let (id, key) = (
            uuid::Uuid::new_v4().to_string(),
            format!("{}/{STG}.tflock", self.states),
        );
        let lock = |created: jiff::Timestamp| {
            let info = json!({"ID": id, "Operation": "OperationTypeApply", "Who": "someone@laptop", "Created": created});
            self.aws.put(&key, info.to_string());
        };
        lock(jiff::Timestamp::now());
        let blocked = self.push(reader, "variables.tfvars", "log_days = 30\n");
        assert_has(
            self.reviewer.approve_all(blocked).failure(),
            &["state_locked", &id],
        );

        reader.fill_in("LOCK_ID", &id);
        reader.run_with_approvals(&self.reviewer);
        reader.run_with_approvals(&self.reviewer);
        assert_eq!(self.log_days(), 30);

        lock(jiff::Timestamp::UNIX_EPOCH);
        reader.run();
        assert_eq!(self.aws.get(&key), None);
    }

    fn cancel(&self, reader: &mut Reader<'_>) {
        let world = &self.deployment.world;
        let provider = format!(
            "provider \"restapi\" {{\n uri = \"{}\"\n write_returns_object = true\n}}\n",
            world.endpoint
        );
        let number = self.push(reader, "things.tf", &(provider + &chain(2, 0)));
        world.cloud.things.hold(true);
        self.reviewer.review(number).answer("Approved");
        wait_until(|| world.history() == created(1));

        let status = reader.take("sh");
        wait_until(|| reader.shell(&status).contains("restapi_object.t0"));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                wait_until(|| world.logs().contains("draining: "));
                world.cloud.things.hold(false);
            });
            assert_has(reader.run(), &["Never started: restapi_object.t1"]);
        });
        assert_has(
            self.deployment.wait_for_end(number).failure(),
            &["cancelled"],
        );
    }

    fn destroy_and_retire(&self, reader: &mut Reader<'_>) {
        reader.run_with_approvals(&self.reviewer);
        assert_eq!(self.log_days(), Value::Null);
        assert_has(reader.run(), &["Retired infra.stg"]);
        reader.set_inputs();
        reader.run();
        assert!(
            !self
                .deployment
                .definition()
                .to_string()
                .contains("Deploy-stg")
        );
    }
}

/// Commits the files, once `commands` have applied them.
fn deployed_by_hand(reader: &Reader<'_>, deployment: &Deployment, files: Files, commands: &str) {
    deployment
        .write(Files::default().with_folder("infra", files.with(".gitignore", ".terraform/\n")));
    reader.shell(&format!(
        "(cd infra; {commands}; git add .; git commit -m 'As it is today')"
    ));
}

#[test]
fn a_user_comes_from_atlantis() {
    let deployment = Deployment::prepare();
    let mut reader = Reader::with_new_repository(&deployment, "docs/how-to/from-atlantis.md");
    let projects = "version: 3\nprojects:\n- {name: network, dir: network, workspace: prod}\n- {dir: app, workspace: prod, depends_on: [network]}\n";
    let mut files = Files::default().with("atlantis.yaml", projects);
    for name in ["network", "app"] {
        let root = deployment
            .world
            .named_root(name, "resource \"terraform_data\" \"a\" {}");
        files = files.with_folder(name, root);
    }
    let commands = "for root in network app; do (cd $root; terraform init; terraform workspace new prod; terraform apply); done";
    deployed_by_hand(&reader, &deployment, files, commands);

    assert_has(reader.run(), &["Wrote "]);
    assert_has(reader.run(), &["network\n└── app"]);
    assert_has(reader.run(), &["No changes."]);
    reader.finish();
}

#[test]
fn a_user_comes_from_codebuild() {
    let deployment = Deployment::prepare();
    let mut reader = Reader::with_new_repository(&deployment, "docs/how-to/from-codebuild.md");
    let main = "terraform {\n backend \"s3\" {}\n}\nvariable \"word\" {}\nresource \"terraform_data\" \"a\" { input = [var.word, file(\"built\")] }";
    let backend = format!(
        "bucket = \"{}\"\nkey = \"prod.tfstate\"\n",
        deployment.world.states
    );
    let files = Files::default()
        .with("main.tf", main)
        .with("prod.tfbackend", backend)
        .with("prod.tfvars", "word = \"prod\"\n")
        .with("build.sh", "#!/bin/sh\necho 1 > built\n");
    let commands = format!("chmod +x build.sh\n{}rm built", reader.take("text"));
    deployed_by_hand(&reader, &deployment, files, &commands);

    reader.save("toml", "infra/tfrelay.toml");
    assert_has(reader.run(), &["No changes."]);
    reader.finish();
}
