//! CodePipeline's part: artifacts, jobs, and following an action to its end.

use serde_json::{Value, json};

use super::{Files, Sandbox, World, jobs::Job, text, world::unique};

/// How a pipeline action ended.
#[derive(Debug)]
pub struct Action {
    pub answer: Value,
    /// The key of its output artifact.
    pub output: String,
    pub jobs: usize,
}

impl Action {
    #[track_caller]
    pub fn variables(&self) -> &Value {
        self.answer.get("outputVariables").unwrap_or_else(|| {
            panic!(
                "{}",
                self.answer["failureDetails"]["message"]
                    .as_str()
                    .unwrap_or("no answer")
            )
        })
    }

    #[track_caller]
    pub fn failure(&self, code: &str) -> &str {
        let message = self.answer["failureDetails"]["message"]
            .as_str()
            .unwrap_or_default();
        assert!(
            message.starts_with(&format!("{code}: ")),
            "expected {code}, got {:#}",
            self.answer
        );
        message
    }
}

impl World {
    /// What a source action leaves. Returns the artifact's key.
    pub fn artifact(&self, bytes: Vec<u8>) -> String {
        let key = format!("pipeline/source/{}", unique());
        self.aws.put(&format!("{}/{key}", self.artifacts), bytes);
        key
    }

    pub fn output_of(&self, action: &Action) -> Files {
        Files::of_zip(
            &self
                .aws
                .get(&format!("{}/{}", self.artifacts, action.output))
                .unwrap(),
        )
    }

    /// A job's data, with one input artifact and one output artifact.
    pub fn job_data(&self, configuration: Value, input: &str) -> Value {
        let artifact = |key: &str| json!([{"name": "a", "revision": "9f2c1ab", "location": {"type": "S3", "s3Location": {"bucketName": self.artifacts, "objectKey": key}}}]);
        json!({"actionConfiguration": {"configuration": configuration}, "inputArtifacts": artifact(input), "outputArtifacts": artifact(&format!("pipeline/out/{}", unique()))})
    }

    /// Makes a job, and returns the Lambda action's event for it.
    pub fn open_job(&self, data: &Value) -> Value {
        let (id, offered) = (
            uuid::Uuid::new_v4().to_string(),
            data["actionConfiguration"]["configuration"]
                .get("Command")
                .is_some(),
        );
        let mut job = Job {
            data: data.clone(),
            offered,
            ..Job::default()
        };
        let event = json!({"CodePipeline.job": {"id": id, "accountId": self.aws.id, "data": job.with_credentials(&id)}});
        self.cloud.jobs.lock().unwrap().all.insert(id, job);
        event
    }

    pub fn answer_to(&self, event: &Value) -> Action {
        let (job, jobs) = (&event["CodePipeline.job"], self.cloud.jobs.lock().unwrap());
        assert_eq!(jobs.invalid, [""; 0]);
        let output = job["data"]["outputArtifacts"][0]["location"]["s3Location"]["objectKey"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        Action {
            answer: jobs.all[text(&job["id"])]
                .answer
                .clone()
                .unwrap_or_default(),
            output,
            jobs: 1,
        }
    }

    /// Runs an action to its end, with a new job for each continuation. `deliver` gets each job's event.
    pub fn follow(&self, mut data: Value, mut deliver: impl FnMut(&Value)) -> Action {
        for jobs in 1..100 {
            let event = self.open_job(&data);
            deliver(&event);
            let action = self.answer_to(&event);
            match action.answer.get("continuationToken") {
                Some(token) => data["continuationToken"] = token.clone(),
                None => return Action { jobs, ..action },
            }
        }
        panic!("the action never ends");
    }

    pub fn lambda_action(&self, parameters: &Value, input: &str) -> Value {
        let parameters = parameters
            .as_str()
            .map_or_else(|| parameters.to_string(), str::to_owned);
        self.job_data(
            json!({"FunctionName": "tfrelay", "UserParameters": parameters}),
            input,
        )
    }

    pub fn action(&self, sandbox: &Sandbox, parameters: Value, input: &str) -> Action {
        self.follow(self.lambda_action(&parameters, input), |event| {
            drop(sandbox.invoke(event).ok())
        })
    }

    /// What Lambda sends to the on-failure destination after a kill.
    pub fn failure_record(killed: &Sandbox, event: &Value) -> Value {
        json!({"version": "1.0", "requestContext": {"requestId": *killed.last_request_id.lock().unwrap(), "condition": "RetriesExhausted"},
            "requestPayload": event, "responsePayload": {"errorType": "Runtime.ExitError", "errorMessage": "Runtime exited with error: signal: killed"}})
    }
}
