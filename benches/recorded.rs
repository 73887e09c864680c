//! A large root, and a stand-in for its AWS services that answers from recorded replies, since moto would be the limit.
//!
//! Moto creates one resource of each type. The state and the replies of all others differ from those only in a number.

use std::{
    collections::HashMap,
    process::Command,
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, Instant},
};

use regex::bytes::Regex;

use crate::support::{
    cloud::Call,
    guards::{binary, succeed},
    http::{Request, Response, Server, header, respond_json},
    *,
};

const MODULES: usize = 10;
const TYPES: usize = 10;
const LATENCY: Duration = Duration::from_millis(80);
const RECORDED_NAME: &str = "zq00000";
static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"zq\d{5}").unwrap());

const MODULE: &str = r#"
variable "names" {}
resource "aws_iam_role" "it" {
  count = length(var.names)
  name = var.names[count.index]
  assume_role_policy = jsonencode({ Version = "2012-10-17", Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }] })
}
resource "aws_iam_policy" "it" {
  count = length(var.names)
  name = var.names[count.index]
  policy = jsonencode({ Version = "2012-10-17", Statement = [{ Effect = "Allow", Action = "sns:Publish", Resource = aws_sns_topic.it[count.index].arn }] })
}
resource "aws_iam_user" "it" {
  count = length(var.names)
  name = var.names[count.index]
}
resource "aws_iam_user_policy_attachment" "it" {
  count = length(var.names)
  user = aws_iam_user.it[count.index].name
  policy_arn = aws_iam_policy.it[count.index].arn
}
resource "aws_sns_topic" "it" {
  count = length(var.names)
  name = var.names[count.index]
}
resource "aws_ssm_parameter" "it" {
  count = length(var.names)
  name = "/${var.names[count.index]}"
  type = "String"
  insecure_value = aws_sns_topic.it[count.index].arn
}
resource "aws_cloudwatch_log_group" "it" {
  count = length(var.names)
  name = var.names[count.index]
}
resource "aws_cloudwatch_event_rule" "it" {
  count = length(var.names)
  name = var.names[count.index]
  schedule_expression = "rate(1 day)"
}
resource "aws_ecr_repository" "it" {
  count = length(var.names)
  name = var.names[count.index]
}
resource "aws_dynamodb_table" "it" {
  count = length(var.names)
  name = var.names[count.index]
  billing_mode = "PAY_PER_REQUEST"
  hash_key = "id"
  attribute {
    name = "id"
    type = "S"
  }
}
"#;

pub struct Recorded {
    pub world: World,
    replay: Arc<Mutex<Replay>>,
    server: Server,
    state: Value,
}

#[derive(Default)]
struct Replay {
    replies: HashMap<Vec<u8>, Response>,
    is_complete: bool,
    counts: Counts,
    limit: Option<Limit>,
}

#[derive(Default, Clone, Copy)]
pub struct Counts {
    pub served: usize,
    pub throttled: usize,
}

/// A token bucket that holds one second's calls.
struct Limit {
    service: &'static str,
    calls_a_second: f64,
    tokens: f64,
    filled_at: Instant,
}

impl Recorded {
    pub fn new() -> Self {
        let (world, replay) = (World::sharing_cache(), Arc::<Mutex<Replay>>::default());
        let (cloud, shared) = (world.cloud.clone(), replay.clone());
        let server =
            Server::start(move |request| answer(&shared, request, |request| cloud.handle(request)));
        let mut this = Self {
            world,
            replay,
            server,
            state: Value::Null,
        };
        this.init(&this.files(1, 1));
        succeed(&mut this.terraform(&["apply", "-auto-approve"]));
        succeed(&mut this.terraform(&["apply", "-auto-approve", "-refresh-only"]));
        this.state = this.world.state("main.tfstate");
        this.replay.lock().unwrap().is_complete = true;
        this
    }

    /// Stores the state of a root with that many resources, initialises its folder, and returns its files.
    pub fn root(&self, resources: usize) -> Files {
        let each = resources / MODULES / TYPES;
        let mut all = Vec::new();
        for module in 0..MODULES {
            let resources = self.state["resources"].as_array().unwrap();
            // A state names all that an instance depends on, also through `depends_on` of its module.
            let ancestors = std::iter::successors(parent_of(module), |it| parent_of(*it));
            let inherited = ancestors.flat_map(|ancestor| {
                let address =
                    move |it: &Value| json!(format!("module.m{ancestor}.{}.it", text(&it["type"])));
                resources.iter().map(address)
            });
            let inherited = Vec::from_iter(inherited);
            for resource in resources {
                let instance = |index: usize| {
                    let name = format!("zq{:05}", module * 1000 + index);
                    let text = resource["instances"][0].to_string();
                    let text = text.replace(RECORDED_NAME, &name);
                    let text = text.replace("module.m0.", &format!("module.m{module}."));
                    let mut instance: Value = text.parse().unwrap();
                    instance["index_key"] = json!(index);
                    let own = instance["dependencies"].as_array().into_iter().flatten();
                    instance["dependencies"] = inherited.iter().chain(own).cloned().collect();
                    instance
                };
                let mut resource = resource.clone();
                resource["module"] = json!(format!("module.m{module}"));
                resource["instances"] = (0..each).map(instance).collect();
                all.push(resource);
            }
        }
        let mut state = self.state.clone();
        state["resources"] = all.into();
        let path = format!("{}/main.tfstate", self.world.states);
        self.world.aws.put(&path, state.to_string());
        let files = self.files(MODULES, each);
        self.init(&files);
        files
    }

    fn files(&self, modules: usize, each: usize) -> Files {
        let call = |number: usize| {
            let parent = parent_of(number).map(|it| format!("module.m{it}"));
            format!(
                "module \"m{number}\" {{\n source = \"./module\"\n names = [for n in range({each}) : format(\"zq%05d\", {number} * 1000 + n)]\n depends_on = [{}]\n}}\n",
                parent.unwrap_or_default()
            )
        };
        let main: String = (0..modules).map(call).collect();
        self.world
            .root(&main)
            .with("module/main.tf", MODULE)
            .with(LOCK_FILE, lock_file(&["aws"], "terraform"))
    }

    fn init(&self, files: &Files) {
        files.write_to(&self.world.path("hand"));
        succeed(&mut self.terraform(&["init"]));
    }

    pub fn terraform(&self, args: &[&str]) -> Command {
        let mut command = self.world.command("terraform");
        command.current_dir(self.world.path("hand")).args(args);
        command.env("AWS_ENDPOINT_URL", self.server.url());
        command
    }

    pub fn sandbox(&self) -> Sandbox {
        let settings = [("AWS_ENDPOINT_URL", &*self.server.url())];
        self.world.start(self.world.function(&binary(), &settings))
    }

    pub fn limit(&self, service: &'static str, calls_a_second: f64) {
        self.replay.lock().unwrap().limit = Some(Limit {
            service,
            calls_a_second,
            tokens: calls_a_second,
            filled_at: Instant::now(),
        });
    }

    pub fn counts(&self) -> Counts {
        self.replay.lock().unwrap().counts
    }

    pub fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.replay.lock().unwrap().counts)
    }
}

/// The modules form a binary tree, in which each depends on its parent.
fn parent_of(module: usize) -> Option<usize> {
    Some(module.checked_sub(1)? / 2)
}

/// A request that names no resource of the root, such as one for the state, goes to `moto`.
fn answer(
    replay: &Mutex<Replay>,
    request: Request,
    moto: impl Fn(Request) -> Response,
) -> Response {
    let service = Call::of(&request).service;
    let head = format!("{} {}", request.uri(), header(&request, "x-amz-target"));
    let asked = [head.as_bytes(), request.body()].concat();
    let Some(name) = (service != "s3").then(|| NAME.find(&asked)).flatten() else {
        return moto(request);
    };
    let key = NAME.replace_all(&asked, RECORDED_NAME.as_bytes()).to_vec();
    let mut replay = replay.lock().unwrap();
    if !replay.is_complete {
        let reply = moto(request);
        replay.replies.insert(key, reply.clone());
        return reply;
    }
    let limit = replay.limit.as_mut().filter(|it| it.service == service);
    let reply = if limit.is_none_or(Limit::take) {
        replay.counts.served += 1;
        let mut reply = replay.replies[&key].clone();
        reply.headers_mut().remove("x-amz-crc32");
        reply.map(|body| NAME.replace_all(&body, name.as_bytes()).to_vec().into())
    } else {
        replay.counts.throttled += 1;
        respond_json(400, &json!({"__type": "ThrottlingException"}))
    };
    drop(replay);
    std::thread::sleep(LATENCY);
    reply
}

impl Limit {
    fn take(&mut self) -> bool {
        let earned = self.filled_at.elapsed().as_secs_f64() * self.calls_a_second;
        self.tokens = self.calls_a_second.min(self.tokens + earned);
        self.filled_at = Instant::now();
        let has_one = self.tokens >= 1.0;
        self.tokens -= f64::from(has_one);
        has_one
    }
}
