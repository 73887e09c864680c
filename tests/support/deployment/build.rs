//! CodeBuild: runs the deployed project's buildspec on its source, as its role.

use serde_json::json;

use super::Deployment;
use crate::support::text;

impl Deployment {
    /// Makes `name` the project that the next `StartBuild` runs.
    pub(super) fn load_project(&self, name: &str) {
        let asked = self.world.aws.json(
            "codebuild",
            "CodeBuild_20161006.BatchGetProjects",
            json!({"names": [name]}),
        );
        let (project, this) = (asked["projects"][0].clone(), self.this.clone());
        *self.world.cloud.project.lock().unwrap() = Some(Box::new(move || {
            let (this, source, role) = (
                this.upgrade().unwrap(),
                &project["source"],
                text(&project["serviceRole"]),
            );
            let object = format!("arn:aws:s3:::{}", text(&source["location"]));
            assert!(
                this.allows(role, "s3:GetObject", &object, json!({})),
                "the build cannot fetch its source"
            );
            let buildspec =
                &yaml_rust2::YamlLoader::load_from_str(text(&source["buildspec"])).unwrap()[0];
            let lines = buildspec["phases"]["build"]["commands"]
                .as_vec()
                .unwrap()
                .iter()
                .map(|line| line.as_str().unwrap());
            let variables = project["environment"]["environmentVariables"]
                .as_array()
                .unwrap();
            let log = std::fs::File::create(this.world.path("build.log")).unwrap();
            let mut command = this.compute("/bin/sh".into(), "codebuild", role);
            command
                .current_dir(this.unpacked(text(&source["location"])))
                .args(["-ec", &lines.collect::<Vec<_>>().join("\n")])
                .envs(
                    variables
                        .iter()
                        .map(|variable| (text(&variable["name"]), text(&variable["value"]))),
                )
                .stdout(log.try_clone().unwrap())
                .stderr(log);
            command
        }));
    }
}
