//! The first guide's modules, applied with Terraform, and stand-ins that run what they deployed.
//!
//! Everything here talks to an endpoint that judges each call by its role's policies and by the service's own rules.

mod actions;
mod build;
mod connections;
mod events;
mod execution;
mod lambda;
mod metrics;
mod pipeline_api;
mod reviewer;
mod step_functions;

use std::{
    collections::BTreeSet,
    process::Command,
    sync::{Arc, Mutex, Weak},
};

pub use execution::Execution;
pub use reviewer::Reviewer;
use serde_json::{Value, json};
pub use step_functions::Delivery;

use super::{
    Files, LOCK_FILE, World,
    cloud::Call,
    guards::{package, repository, succeed, tool},
    http::{self, Request, Response, Server, json_of},
    jobs::KEY_PREFIX,
    lock_file, manual,
    moto::{Account, between, encoded},
    text,
};

pub struct Deployment {
    /// Each as `ROLE is not authorized to perform ACTION on RESOURCE`.
    denials: Mutex<Vec<String>>,
    functions: lambda::Functions,
    logged_metrics: Mutex<BTreeSet<String>>,
    pipeline: execution::Pipeline,
    server: Server,
    this: Weak<Self>,
    /// Last, since the sandboxes use its folder until they are dropped.
    pub world: World,
}

/// A test's hold on a deployment. Dropping it abandons the executions, whose threads hold it too.
pub struct Handle(Arc<Deployment>);

impl std::ops::Deref for Handle {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.0
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        for number in 0..self.executions().len() {
            self.edit(number, |execution| {
                _ = execution.ending.get_or_insert(Err("abandoned".into()))
            });
        }
    }
}

impl Deployment {
    /// A folder with the first guide's HCL, beside a clone with its package built. Nothing is applied yet.
    pub fn prepare() -> Handle {
        let deployment = Arc::new_cyclic(|this: &Weak<Self>| {
            let serving = this.clone();
            let server = Server::start(move |request| match serving.upgrade() {
                Some(deployment) => deployment.handle(request),
                None => http::respond(503, ""),
            });
            let (denials, functions, logged_metrics, pipeline) = Default::default();
            Self {
                world: World::sharing_cache(),
                denials,
                functions,
                logged_metrics,
                pipeline,
                server,
                this: this.clone(),
            }
        });
        let files = Files::default().with("main.tf", manual::deployment_hcl());
        deployment.write(files.with_folder(
            "tfrelay/infra",
            Files::of_folder(&repository().join("infra")),
        ));
        std::fs::create_dir(deployment.world.path("deployer/tfrelay/dist")).unwrap();
        std::os::unix::fs::symlink(
            package(),
            deployment.world.path("deployer/tfrelay/dist/tfrelay.zip"),
        )
        .unwrap();
        Handle(deployment)
    }

    /// `examples/environments`, laid out as the first guide's pipeline expects.
    pub fn example_repository(&self) -> Files {
        let settings = format!(
            "var_files = ['variables.tfvars']\nbackend_config = {{ bucket = '{}' }}\n",
            self.world.states
        );
        let files = Files::example("environments/terraform").with("tfrelay.toml", settings);
        let lock = lock_file(&["aws"], "terraform");
        ["stg", "prod"].iter().fold(files, |files, name| {
            files.with(&format!("env/{name}/{LOCK_FILE}"), &lock)
        })
    }

    /// Adds to the deployer's folder.
    pub fn write(&self, files: Files) {
        files.write_to(&self.world.path("deployer"));
    }

    /// Replaces inputs of the first guide's modules.
    pub fn set_inputs(&self, runner: Value, pipeline: Value) {
        let overrides = json!({"module": {"runner": runner, "pipeline": pipeline}});
        for (module, inputs) in overrides["module"].as_object().unwrap() {
            inputs
                .as_object()
                .unwrap()
                .keys()
                .for_each(|name| assert!(manual::has_input(module, name), "{name}"));
        }
        self.write(Files::default().with("override.tf.json", overrides.to_string()));
    }

    /// A program whose calls are judged.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.world.command(program);
        command
            .env("AWS_ENDPOINT_URL", self.server.url())
            // S3 Control puts the account before the endpoint's host, so it reaches loopback only by proxy.
            .env("HTTP_PROXY", self.server.url())
            .env("HOME", self.world.path("home"));
        command
    }

    pub fn terraform(&self, args: &[&str]) -> Command {
        let mut command = self.command(tool("conda/bin/terraform"));
        command.current_dir(self.world.path("deployer"));
        command.env("TF_CLI_ARGS", "-no-color").args(args);
        command
    }

    /// The new pipeline's first execution has started when this returns.
    #[track_caller]
    pub fn apply(&self) -> String {
        succeed(&mut self.terraform(&["init"]));
        succeed(&mut self.terraform(&["apply", "-auto-approve"]))
    }

    pub fn output(&self, name: &str) -> String {
        let state = json_of(&std::fs::read(self.world.path("deployer/terraform.tfstate")).unwrap());
        text(&state["outputs"][name]["value"]).to_owned()
    }

    pub fn store(&self) -> String {
        text(&self.function("infra-plan")["Environment"]["Variables"]["TFRELAY_BUCKET"]).to_owned()
    }

    pub fn arn(&self, service: &str, name: &str) -> String {
        format!(
            "arn:aws:{service}:{}:{}:{name}",
            if service == "iam" { "" } else { "us-east-1" },
            self.world.aws.id
        )
    }

    /// A role that was there before the deployment, and that anyone in the account with permission may assume.
    pub fn add_role(&self, name: &str, policy_arn: &str) -> String {
        let trust = json!({"Version": "2012-10-17", "Statement": [
            {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": self.arn("iam", "root")}}]});
        let create = format!(
            "Action=CreateRole&Path=/people/&RoleName={name}&AssumeRolePolicyDocument={}",
            encoded(trust)
        );
        let arn = between(&self.world.aws.query("iam", &create), "Arn").remove(0);
        self.attach(name, policy_arn);
        arn
    }

    #[track_caller]
    pub fn attach(&self, role_name: &str, policy_arn: &str) {
        let reply = self.world.aws.query(
            "iam",
            &format!("Action=AttachRolePolicy&RoleName={role_name}&PolicyArn={policy_arn}"),
        );
        assert!(!reply.contains("<Error>"), "{reply}");
    }

    pub fn acting_as(&self, role_arn: &str) -> Account {
        self.world.aws.acting_as(role_arn, self.server.port)
    }

    pub fn session_of(&self, role_arn: &str, person: &str) -> Account {
        self.world
            .aws
            .session_of(role_arn, person, self.server.port)
    }

    /// A session that `service` has of a role, which must trust it.
    fn service_session(&self, service: &str, role_arn: &str) -> Account {
        let role = self.world.aws.query(
            "iam",
            &format!(
                "Action=GetRole&RoleName={}",
                role_arn.rsplit('/').next().unwrap()
            ),
        );
        assert!(
            role.contains(&format!("{service}.amazonaws.com")),
            "{role_arn} does not trust {service}"
        );
        self.acting_as(role_arn)
    }

    /// `context` has the request's condition keys.
    pub fn allows(&self, role_arn: &str, action: &str, resource: &str, context: Value) -> bool {
        let question =
            json!({"role": role_arn, "action": action, "resource": resource, "context": context});
        json_of(
            self.world
                .aws
                .forward(http::request("POST", "/_allows", question.to_string()))
                .body(),
        )
        .as_bool()
        .unwrap()
    }

    /// What has been denied since the last look.
    pub fn take_denials(&self) -> Vec<String> {
        std::mem::take(&mut self.denials.lock().unwrap())
    }

    fn handle(&self, request: Request) -> Response {
        let call = Call::of(&request);
        if let Some(refusal) = self.judge(&call, &request) {
            return refusal;
        }
        let own = match call.service.as_str() {
            "lambda" => self.serve_lambda(&call, &request),
            "codepipeline" => self.serve_pipeline(&call, &json_of(request.body())),
            "codeconnections" => Some(self.serve_connections(&call, &json_of(request.body()))),
            _ => None,
        };
        if call.operation == "StartBuild" {
            self.load_project(text(&json_of(request.body())["projectName"]));
        }
        if call.operation == "CreateStateMachine" {
            self.state_machine_created(text(&json_of(request.body())["roleArn"]));
        }
        if call.operation == "GetMetricStatistics" {
            self.take_in_metrics();
        }
        if call.operation == "PutParameter" {
            let name = json_of(request.body())["Name"].take();
            let mut trail = self.world.cloud.trail.lock().unwrap();
            trail.record(text(&name), "ssm:PutParameter", "deployer", json!({}));
        }
        let reply = own.unwrap_or_else(|| self.world.cloud.handle(request));
        if call.operation == "CreatePipeline" && reply.status().is_success() {
            self.pipeline_created(&json_of(reply.body())["pipeline"]);
        }
        reply
    }

    fn judge(&self, call: &Call, request: &Request) -> Option<Response> {
        // A job's artifact credentials are a session of the pipeline's role.
        let role = if call.access_key.starts_with(KEY_PREFIX) {
            self.pipeline_role()
        } else {
            String::new()
        };
        let verdict = self.world.aws.judge(request, &role)?;
        let denial = verdict
            .headers()
            .get("x-denied")
            .map(|denial| denial.to_str().unwrap().to_owned());
        self.denials.lock().unwrap().extend(denial);
        Some(verdict)
    }
}
