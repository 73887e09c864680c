//! CodePipeline's actions, each as the pipeline's role.

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Deployment, execution::Approval};
use crate::support::{
    http::{self, Response},
    moto::{Account, encoded},
    text,
    world::unique,
};

/// CodePipeline's own limit is 20 minutes.
const SILENCE: Duration = Duration::from_secs(300);
const LONGEST_CUSTOM_DATA: usize = 500;

/// One action of one execution.
struct Action<'a> {
    deployment: &'a Deployment,
    number: usize,
    pipeline: &'a Value,
    stage: &'a str,
    declaration: &'a Value,
    configuration: Value,
    role: Account,
    outputs: Vec<Value>,
}

impl Deployment {
    pub(super) fn run_action(
        &self,
        number: usize,
        pipeline: &Value,
        stage: &str,
        declaration: &Value,
    ) -> Result<(), String> {
        let artifact = |declared: &Value| {
            let place = json!({"bucketName": pipeline["artifactStore"]["location"], "objectKey": format!("artifact/{}", unique())});
            json!({"name": declared["name"], "revision": null, "location": {"type": "S3", "s3Location": place}})
        };
        let mut action = Action {
            deployment: self,
            number,
            pipeline,
            stage,
            declaration,
            configuration: self.substituted(number, &declaration["configuration"])?,
            role: self.service_session("codepipeline", text(&pipeline["roleArn"])),
            outputs: declaration["outputArtifacts"]
                .as_array()
                .unwrap()
                .iter()
                .map(artifact)
                .collect(),
        };
        action.begin_record();
        let result = match text(&declaration["actionTypeId"]["category"]) {
            "Source" => action.source(),
            "Approval" => action.approval(),
            "Test" => action.build(),
            _ => action.job(),
        };
        action.end_record(&result);
        let variables = result?;
        self.edit(number, |execution| {
            execution.artifacts.extend(
                action
                    .outputs
                    .into_iter()
                    .map(|made| (text(&made["name"]).to_owned(), made)),
            );
            if let Some((namespace, variables)) =
                declaration["namespace"].as_str().zip(variables.as_object())
            {
                execution.variables.extend(
                    variables
                        .iter()
                        .map(|(key, value)| (format!("{namespace}.{key}"), text(value).to_owned())),
                );
            }
        });
        Ok(())
    }
}

fn accepted(reply: Response) -> Result<Bytes, String> {
    if reply.status().is_success() {
        Ok(reply.into_body())
    } else {
        Err(String::from_utf8_lossy(reply.body()).into_owned())
    }
}

impl Action<'_> {
    fn begin_record(&self) {
        let declared = self.declaration;
        let input = json!({"actionTypeId": declared["actionTypeId"], "resolvedConfiguration": self.configuration, "inputArtifacts": declared["inputArtifacts"]});
        let record = json!({"stageName": self.stage, "actionName": declared["name"], "status": "InProgress", "input": input,
            "startTime": jiff::Timestamp::now().as_second()});
        self.deployment
            .edit(self.number, |execution| execution.actions.push(record));
    }

    fn edit_record(&self, edit: impl FnOnce(&mut Value)) {
        let is_own = |record: &&mut Value| {
            record["stageName"] == self.stage && record["actionName"] == self.declaration["name"]
        };
        self.deployment.edit(self.number, |execution| {
            edit(execution.actions.iter_mut().rfind(is_own).unwrap())
        });
    }

    fn end_record(&self, result: &Result<Value, String>) {
        let is_abandoned = self.is_abandoned();
        self.edit_record(|record| match result {
            Ok(variables) => {
                record["status"] = json!("Succeeded");
                record["output"]["outputVariables"] = variables.clone();
                record["output"]["outputArtifacts"] = self.declaration["outputArtifacts"].clone();
            }
            Err(_) if is_abandoned => record["status"] = json!("Abandoned"),
            Err(message) => {
                record["status"] = json!("Failed");
                record["output"]["executionResult"]["errorDetails"] = json!({"message": message});
            }
        });
    }

    fn is_abandoned(&self) -> bool {
        self.deployment
            .edit(self.number, |execution| execution.is_abandoned)
    }

    /// For what CodePipeline does with no call that moto could take.
    fn require(&self, actions: &[&str], resource: &str) -> Result<(), String> {
        let is_denied = |action: &&&str| {
            !self
                .deployment
                .allows(text(&self.pipeline["roleArn"]), action, resource, json!({}))
        };
        actions.iter().find(is_denied).map_or(Ok(()), |action| {
            Err(format!("{action} on {resource} is denied"))
        })
    }

    fn source(&mut self) -> Result<Value, String> {
        let (deployment, setting) = (self.deployment, |key: &str| text(&self.configuration[key]));
        let commit = deployment.edit(self.number, |execution| execution.commit);
        let of_branch = || {
            deployment
                .pipeline
                .state
                .lock()
                .commits
                .get(commit)
                .cloned()
                .map(Bytes::from)
                .ok_or("the branch is empty")
        };
        let mut headers = vec![("x-amz-server-side-encryption", "aws:kms")];
        let zip = match text(&self.declaration["actionTypeId"]["provider"]) {
            "S3" => {
                let (bucket, path) = (
                    format!("arn:aws:s3:::{}", setting("S3Bucket")),
                    format!("/{}/{}", setting("S3Bucket"), setting("S3ObjectKey")),
                );
                self.require(
                    &[
                        "s3:GetBucketVersioning",
                        "s3:GetBucketAcl",
                        "s3:GetBucketLocation",
                    ],
                    &bucket,
                )?;
                let copying = [
                    "s3:GetObjectVersion",
                    "s3:GetObjectTagging",
                    "s3:GetObjectVersionTagging",
                ];
                self.require(&copying, &format!("{bucket}/{}", setting("S3ObjectKey")))?;
                headers.push(("x-amz-tagging", "copied=along"));
                accepted(self.role.call("s3", http::request("GET", &path, ""), &[]))?
            }
            "CodeCommit" => {
                let calls = [
                    "codecommit:GetBranch",
                    "codecommit:GetCommit",
                    "codecommit:UploadArchive",
                    "codecommit:GetUploadArchiveStatus",
                ];
                self.require(
                    &calls,
                    &deployment.arn("codecommit", setting("RepositoryName")),
                )?;
                of_branch()?
            }
            _ => {
                self.require(
                    &[
                        "codeconnections:UseConnection",
                        "codestar-connections:UseConnection",
                    ],
                    setting("ConnectionArn"),
                )?;
                of_branch()?
            }
        };
        let key = self.pipeline["artifactStore"]["encryptionKey"]["id"].as_str();
        headers.extend(key.map(|key| ("x-amz-server-side-encryption-aws-kms-key-id", key)));
        let place = &self.outputs[0]["location"]["s3Location"];
        let path = format!(
            "/{}/{}",
            text(&place["bucketName"]),
            text(&place["objectKey"])
        );
        accepted(
            self.role
                .call("s3", http::request("PUT", &path, zip), &headers),
        )?;
        let variables = match deployment.edit(self.number, |execution| execution.pull_request) {
            Some(number) => {
                json!({"CommitId": Deployment::hash_of(commit), "PullRequestId": number.to_string()})
            }
            None => json!({"CommitId": commit.to_string()}),
        };
        self.outputs[0]["revision"] = variables["CommitId"].clone();
        Ok(variables)
    }

    fn approval(&self) -> Result<Value, String> {
        let (name, token, settings) = (
            text(&self.declaration["name"]),
            uuid::Uuid::new_v4().to_string(),
            &self.configuration,
        );
        if settings["CustomData"]
            .as_str()
            .is_some_and(|data| data.chars().count() > LONGEST_CUSTOM_DATA)
        {
            return Err("CustomData is too long".into());
        }
        if let Some(topic) = settings["NotificationArn"].as_str() {
            let message = json!({"approval": {"pipelineName": self.pipeline["name"], "stageName": self.stage, "actionName": name,
                "token": token, "externalEntityLink": settings["ExternalEntityLink"], "customData": settings["CustomData"]}});
            let reply = self.role.query(
                "sns",
                &format!(
                    "Action=Publish&TopicArn={topic}&Message={}",
                    encoded(message)
                ),
            );
            if reply.contains("<Error>") {
                return Err(reply);
            }
        }
        let approval = Approval {
            stage: self.stage.to_owned(),
            action: name.to_owned(),
            token,
            is_approved: None,
            answered_by: None,
        };
        self.deployment
            .edit(self.number, |execution| execution.approval = Some(approval));
        self.deployment.wait_for(self.number, |execution| {
            execution
                .approval
                .as_ref()
                .is_some_and(|asked| asked.is_approved.is_some())
        });
        let asked = self
            .deployment
            .edit(self.number, |execution| execution.approval.take());
        self.edit_record(|record| {
            record["updatedBy"] = json!(asked.as_ref().and_then(|it| it.answered_by.as_ref()))
        });
        match asked.and_then(|asked| asked.is_approved) {
            Some(true) => Ok(json!({})),
            _ => Err("rejected".into()),
        }
    }

    /// No build runs. It fails if the pipeline may not start it, or if its variables hold the word `broken`.
    fn build(&self) -> Result<Value, String> {
        let project = format!("project/{}", text(&self.configuration["ProjectName"]));
        let calls = ["codebuild:StartBuild", "codebuild:BatchGetBuilds"];
        self.require(&calls, &self.deployment.arn("codebuild", &project))?;
        let variables = self.configuration["EnvironmentVariables"].to_string();
        if variables.contains("broken") {
            return Err("the build has failed".into());
        }
        Ok(json!({}))
    }

    /// A Lambda action or a custom one, with a new job for each continuation.
    fn job(&self) -> Result<Value, String> {
        let (deployment, world) = (self.deployment, &self.deployment.world);
        let artifacts = deployment.edit(self.number, |execution| execution.artifacts.clone());
        let inputs: Vec<_> = self.declaration["inputArtifacts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|input| &artifacts[text(&input["name"])])
            .collect();
        let mut data = json!({"actionConfiguration": {"configuration": self.configuration}, "inputArtifacts": inputs, "outputArtifacts": self.outputs});
        if let Some(key) = self.pipeline["artifactStore"].get("encryptionKey") {
            data["encryptionKey"] = key.clone();
        }
        loop {
            let (event, sent) = (world.open_job(&data), Instant::now());
            let id = text(&event["CodePipeline.job"]["id"]);
            world
                .cloud
                .jobs
                .lock()
                .unwrap()
                .all
                .get_mut(id)
                .unwrap()
                .pipeline = self.pipeline["name"].clone();
            self.deliver(&event, data.get("continuationToken").is_some())?;
            while world.answer_to(&event).answer.is_null() {
                if self.is_abandoned() {
                    // The function is not told, and its answer is refused.
                    world
                        .cloud
                        .jobs
                        .lock()
                        .unwrap()
                        .all
                        .get_mut(id)
                        .unwrap()
                        .answer = Some(json!({}));
                    return Err("abandoned".into());
                }
                if sent.elapsed() > SILENCE {
                    return Err("the job got no answer".into());
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            let mut answer = world.answer_to(&event).answer;
            self.edit_record(|record| {
                record["output"]["executionResult"]["externalExecutionSummary"] =
                    answer["executionDetails"]["summary"].clone()
            });
            if let Some(message) = answer["failureDetails"]["message"].as_str() {
                return Err(message.to_owned());
            }
            let Some(token) = answer.get("continuationToken") else {
                return Ok(answer["outputVariables"].take());
            };
            data["continuationToken"] = token.clone();
            deployment.edit(self.number, |execution| execution.continuations += 1);
        }
    }

    fn deliver(&self, job: &Value, is_continuation: bool) -> Result<(), String> {
        if let Some(function) = self.configuration["FunctionName"].as_str() {
            self.require(&["lambda:ListFunctions"], "*")?;
            let invoke = http::request(
                "POST",
                &format!("/2015-03-31/functions/{function}/invocations"),
                job.to_string(),
            );
            accepted(
                self.role
                    .call("lambda", invoke, &[("x-amz-invocation-type", "Event")]),
            )?;
        } else if is_continuation {
            // A continuation has no event.
            self.deployment.tick("rate(1 minute)");
        } else {
            self.deployment.put_event(&json!({"source": "aws.codepipeline", "detail-type": "CodePipeline Action Execution State Change",
                "detail": {"state": "STARTED", "pipeline": self.pipeline["name"], "stage": self.stage, "action": self.declaration["name"],
                    "type": self.declaration["actionTypeId"]}}));
        }
        Ok(())
    }
}
