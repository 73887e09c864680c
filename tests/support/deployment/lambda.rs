//! Lambda: runs a deployed function from its own package, environment and role.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Command,
    sync::Mutex,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::libc;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::{Value, json};

use super::{Delivery, Deployment};
use crate::support::{
    Ending, Sandbox, World,
    cloud::Call,
    http::{Request, Response, header, json_of, respond, respond_json},
    text,
};

/// All that the package may count on in `provided.al2023`, and what the tests' provisioners use.
const BASE_PROGRAMS: &[&str] = &[
    "sh", "sed", "basename", "uname", "chmod", "cat", "sleep", "touch",
];

/// No container runs here. An image is the package, with the programs of this machine that the image would have.
const IMAGE: &str = "image";
const IMAGE_PROGRAMS: &[&str] = &["python3", "jq"];

#[derive(Default)]
pub struct Functions {
    /// Each function's package, as `bucket/key`.
    packages: Mutex<BTreeMap<String, String>>,
    unpacking: Mutex<()>,
    /// The account's quota, if it is not the usual one.
    concurrency: Mutex<Option<usize>>,
    /// The functions that isolate their tenants.
    isolating: Mutex<BTreeSet<String>>,
    /// Every tenant that has been served.
    tenants: Mutex<BTreeSet<String>>,
    /// Each function that has answered a `warm`, with that answer's status.
    warmed: Mutex<Vec<String>>,
    pub(super) deliveries: Mutex<VecDeque<Delivery>>,
    /// Idle sandboxes, by the package and the configuration that they started with.
    idle: Mutex<BTreeMap<String, Vec<Sandbox>>>,
}

impl Deployment {
    pub fn function(&self, name: &str) -> Value {
        self.world.aws.describe(
            "lambda",
            &format!("/2015-03-31/functions/{name}/configuration"),
        )
    }

    /// Waits for that many answers to `warm` since the last look, and gives each as `FUNCTION STATUS`.
    #[track_caller]
    pub fn take_warmed(&self, count: usize) -> Vec<String> {
        crate::support::wait_until(|| self.functions.warmed.lock().unwrap().len() >= count);
        let mut warmed = std::mem::take(&mut *self.functions.warmed.lock().unwrap());
        warmed.sort();
        warmed
    }

    pub fn limit_concurrency(&self, limit: Option<usize>) {
        *self.functions.concurrency.lock().unwrap() = limit;
    }

    pub fn tenants(&self) -> Vec<String> {
        self.functions
            .tenants
            .lock()
            .unwrap()
            .iter()
            .cloned()
            .collect()
    }

    /// A shell command that has its own sandbox killed. Others may be busy too, as one that stores a provider after its answer.
    pub fn fatal_command(&self) -> String {
        format!(
            "touch {}$SANDBOX_MARK; sleep 600",
            self.world.path("kill-").display()
        )
    }

    pub(super) fn serve_lambda(&self, call: &Call, request: &Request) -> Option<Response> {
        let (body, path) = (
            json_of(request.body()),
            percent_encoding::percent_decode_str(&call.path).decode_utf8_lossy(),
        );
        let name = path
            .split('/')
            .nth(3)
            .or(body["FunctionName"].as_str())
            .unwrap_or_default()
            .rsplit(':')
            .next()
            .unwrap();
        if path.contains("/account-settings") {
            let limit = self.functions.concurrency.lock().unwrap().unwrap_or(1000);
            return Some(respond_json(
                200,
                &json!({"AccountLimit": {"UnreservedConcurrentExecutions": limit}}),
            ));
        }
        if let Some(layer) = body["Content"]["ZipFile"].as_str() {
            let zip = std::io::Cursor::new(BASE64_STANDARD.decode(layer).unwrap());
            let mut archive = zip::ZipArchive::new(zip).unwrap();
            archive.extract(self.world.path("opt")).unwrap();
        }
        let code = body.get("Code").unwrap_or(&body);
        if let Some((bucket, key)) = code["S3Bucket"].as_str().zip(code["S3Key"].as_str()) {
            self.functions
                .packages
                .lock()
                .unwrap()
                .insert(name.to_owned(), format!("{bucket}/{key}"));
        }
        if code["ImageUri"].is_string() {
            self.functions
                .packages
                .lock()
                .unwrap()
                .insert(name.to_owned(), IMAGE.into());
        }
        if body["TenancyConfig"]["TenantIsolationMode"] == "PER_TENANT" {
            self.functions
                .isolating
                .lock()
                .unwrap()
                .insert(name.to_owned());
        }
        if !path.ends_with("/invocations") {
            return None;
        }
        let tenant = header(request, "x-amz-tenant-id");
        if self.functions.isolating.lock().unwrap().contains(name) == tenant.is_empty() {
            return Some(refusal(400, "InvalidParameterValueException"));
        }
        if header(request, "x-amz-invocation-type") == "Event" {
            self.invoke_async(name, body.clone());
            return Some(respond(202, ""));
        }
        let delivery = body
            .get("tfrelay_batch")
            .and_then(|_| self.functions.deliveries.lock().unwrap().pop_front());
        let ending = match delivery.unwrap_or(Delivery::Once) {
            Delivery::Once => self.invoke_for(tenant, name, &body).0,
            Delivery::Twice => std::thread::scope(|scope| {
                scope.spawn(|| self.invoke(name, &body));
                self.invoke(name, &body).0
            }),
            Delivery::Killed => Ending::Killed,
            Delivery::Throttled => return Some(refusal(429, "TooManyRequestsException")),
        };
        let (kind, message) = match ending {
            Ending::Returned(result) => return Some(respond_json(200, &result)),
            Ending::Failed(kind, message) => (kind, message),
            Ending::Killed => ("Runtime.ExitError".into(), "Runtime exited".into()),
        };
        let mut reply = respond_json(200, &json!({"errorType": kind, "errorMessage": message}));
        reply
            .headers_mut()
            .insert("x-amz-function-error", "Unhandled".parse().unwrap());
        Some(reply)
    }

    /// An invocation that fails goes to the function's destination, if its role may invoke that.
    pub(super) fn invoke_async(&self, name: &str, event: Value) {
        let (this, name) = (self.this.upgrade().unwrap(), name.to_owned());
        std::thread::spawn(move || {
            let (ending, failure_record) = this.invoke(&name, &event);
            if matches!(ending, Ending::Returned(_)) {
                return;
            }
            let config = this.world.aws.describe(
                "lambda",
                &format!("/2019-09-25/functions/{name}/event-invoke-config"),
            );
            assert_eq!(
                config["MaximumRetryAttempts"], 0,
                "the stand-in does not retry"
            );
            if let Some(arn) = config["DestinationConfig"]["OnFailure"]["Destination"].as_str()
                && this.allows(
                    text(&this.function(&name)["Role"]),
                    "lambda:InvokeFunction",
                    arn,
                    json!({}),
                )
            {
                this.invoke_async(arn.rsplit(':').next().unwrap(), failure_record);
            }
        });
    }

    /// Repeats the request for as long as it is `in_progress`, as a caller does.
    pub fn finish(&self, name: &str, request: &Value) -> Ending {
        let is_final = |it: &Ending| !matches!(it, Ending::Returned(result) if result["status"] == "in_progress");
        std::iter::repeat_with(|| self.invoke(name, request).0)
            .take(300)
            .find(is_final)
            .unwrap()
    }

    /// Also returns what a failure destination would get.
    pub fn invoke(&self, name: &str, event: &Value) -> (Ending, Value) {
        self.invoke_for("", name, event)
    }

    fn invoke_for(&self, tenant: &str, name: &str, event: &Value) -> (Ending, Value) {
        assert_ne!(
            self.functions.isolating.lock().unwrap().contains(name),
            tenant.is_empty(),
            "{name}'s tenant"
        );
        self.functions
            .tenants
            .lock()
            .unwrap()
            .extend((!tenant.is_empty()).then(|| tenant.to_owned()));
        let (config, package) = (
            self.function(name),
            self.functions.packages.lock().unwrap()[name].clone(),
        );
        let version = json!([
            name,
            tenant,
            package,
            config["Environment"],
            config["MemorySize"],
            config["Timeout"],
            config["Layers"]
        ])
        .to_string();
        let warm = self
            .functions
            .idle
            .lock()
            .unwrap()
            .get_mut(&version)
            .and_then(Vec::pop);
        let sandbox = warm.unwrap_or_else(|| self.start_sandbox(&config, &package));
        let ending = sandbox.invoke_until(event, || {
            self.world.path(&format!("kill-{}", sandbox.mark)).exists()
        });
        if event["command"] == "warm" {
            let status = if let Ending::Returned(answer) = &ending {
                text(&answer["status"]).into()
            } else {
                format!("{ending:?}")
            };
            self.functions
                .warmed
                .lock()
                .unwrap()
                .push(format!("{name} {status}"));
        }
        let failure_record = World::failure_record(&sandbox, event);
        if ending != Ending::Killed {
            self.functions
                .idle
                .lock()
                .unwrap()
                .entry(version)
                .or_default()
                .push(sandbox);
        }
        (ending, failure_record)
    }

    fn start_sandbox(&self, config: &Value, package: &str) -> Sandbox {
        let processor = if config["Architectures"][0] == "arm64" {
            "aarch64"
        } else {
            "x86_64"
        };
        let runtime = (package != IMAGE).then_some("provided.al2023");
        assert_eq!(
            (config["Runtime"].as_str(), processor),
            (runtime, std::env::consts::ARCH)
        );
        let task = self.unpacked(package);
        let mut command = self.compute(task.join("bootstrap"), "lambda", text(&config["Role"]));
        let variables = config["Environment"]["Variables"].as_object().unwrap();
        // Other sandboxes share a disk, which spares them fetching the AWS provider each.
        let isolates = self
            .functions
            .isolating
            .lock()
            .unwrap()
            .contains(text(&config["FunctionName"]));
        if isolates || variables.contains_key("TFRELAY_STATE_MACHINE") {
            command = self.world.on_own_disk(&command);
        }
        command
            .current_dir(&task)
            .env("LAMBDA_TASK_ROOT", &task)
            .env("AWS_LAMBDA_FUNCTION_NAME", text(&config["FunctionName"]))
            .env(
                "AWS_LAMBDA_FUNCTION_MEMORY_SIZE",
                config["MemorySize"].to_string(),
            )
            .envs(variables.iter().map(|(name, value)| (name, text(value))));
        if package == IMAGE {
            command.env(
                "PATH",
                self.world
                    .path_with(&[BASE_PROGRAMS, IMAGE_PROGRAMS].concat()),
            );
        }
        if config["Layers"].get(0).is_some() {
            let (base, layers) = (
                self.world.path_with(BASE_PROGRAMS),
                self.world.path("opt/bin"),
            );
            command.env("PATH", format!("{base}:{}", layers.display()));
        }
        refuse_system_calls(&mut command);
        self.world
            .start(command)
            .with_timeout(config["Timeout"].as_f64().unwrap())
    }

    /// A program as `service` starts it: with the role's keys, no home, and none of this machine's tools.
    pub(super) fn compute(&self, program: PathBuf, service: &str, role_arn: &str) -> Command {
        let mut command = self.command(program);
        command
            .env_remove("HOME")
            .env("PATH", self.world.path_with(BASE_PROGRAMS))
            .env(
                "AWS_ACCESS_KEY_ID",
                self.service_session(service, role_arn).access_key(),
            );
        command
    }

    pub(super) fn unpacked(&self, package: &str) -> PathBuf {
        let (_turn, dir) = (
            self.functions.unpacking.lock().unwrap(),
            self.world.path(&package.replace(['/', '.'], "-")),
        );
        if !dir.exists() {
            let built = || {
                std::fs::read(crate::support::guards::package())
                    .unwrap()
                    .into()
            };
            let zip = std::io::Cursor::new(if package == IMAGE {
                built()
            } else {
                self.world.aws.get(package).unwrap()
            });
            zip::ZipArchive::new(zip).unwrap().extract(&dir).unwrap();
        }
        dir
    }
}

fn refusal(status: u16, kind: &str) -> Response {
    let mut reply = respond_json(status, &json!({"message": kind}));
    reply
        .headers_mut()
        .insert("x-amzn-errortype", kind.parse().unwrap());
    reply
        .headers_mut()
        .insert("x-amzn-requestid", "1".parse().unwrap());
    reply
}

/// Lambda's own filter is reported to refuse these.
fn refuse_system_calls(command: &mut Command) {
    let calls =
        [libc::SYS_prctl, libc::SYS_fallocate, libc::SYS_mincore].map(|call| (call, Vec::new()));
    let (refusal, processor) = (
        SeccompAction::Errno(libc::EPERM.cast_unsigned()),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let filter: BpfProgram =
        SeccompFilter::new(calls.into(), SeccompAction::Allow, refusal, processor)
            .unwrap()
            .try_into()
            .unwrap();
    // SAFETY: applying a compiled filter is two bare system calls.
    unsafe {
        command.pre_exec(move || {
            seccompiler::apply_filter(&filter).map_err(|_| std::io::Error::last_os_error())
        })
    };
}
