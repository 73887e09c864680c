//! One test's account, buckets and disk.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use serde_json::{Value, json};

use super::{
    Files, Sandbox,
    cloud::{Call, Cloud, Fault, SHARED_CACHE},
    guards::{binary, guarded, search_path, tool},
    http::Server,
    load::{Load, Turn},
    moto::Account,
    text,
};

pub struct World {
    pub aws: Account,
    pub cloud: Arc<Cloud>,
    pub store: String,
    pub states: String,
    pub artifacts: String,
    pub endpoint: String,
    dir: tempfile::TempDir,
    _server: Server,
    _turn: Turn,
}

pub fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl World {
    pub fn new() -> Self {
        Self::build(false, Load::Busy, None)
    }

    /// For recorded plans, which apply only where they were made. Another test may have that account too.
    pub fn in_account(id: u64) -> Self {
        Self::build(false, Load::Busy, Some(id))
    }

    /// For the tests in `deadlines`, which run only beside each other.
    pub fn timed() -> Self {
        Self::build(false, Load::Timed, None)
    }

    /// For tests of the AWS provider, which is too large to store anew for each.
    pub fn sharing_cache() -> Self {
        let world = Self::build(true, Load::Busy, None);
        Account::new(100_000_000_000).put(SHARED_CACHE, "");
        world
    }

    fn build(shares_cache: bool, load: Load, account: Option<u64>) -> Self {
        let number = unique();
        let aws = Account::new(account.unwrap_or(100_000_000_000 + number));
        let [store, states, artifacts] =
            ["store", "states", "artifacts"].map(|name| format!("{name}-{number}"));
        [&store, &states, &artifacts]
            .into_iter()
            .for_each(|bucket| aws.put(bucket, ""));
        let cloud = Cloud::new(aws.clone(), shares_cache);
        let serving = cloud.clone();
        let server = Server::start(move |request| serving.handle(request));
        Self {
            aws,
            cloud,
            store,
            states,
            artifacts,
            endpoint: server.url(),
            dir: tempfile::tempdir().unwrap(),
            _server: server,
            _turn: load.turn(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = guarded(program, &self.endpoint);
        command
            .current_dir(self.dir.path())
            .env("TFRELAY_WORK_DIR", self.path("work"))
            .env("TFRELAY_PROVIDER_MIRROR", tool("mirror"));
        command
    }

    /// A `PATH` that holds only these programs.
    pub fn path_with(&self, programs: &[&str]) -> String {
        let dir = self.path(&format!("bin-{}", unique()));
        std::fs::create_dir(&dir).unwrap();
        for name in programs {
            // The first Python on a PATH may be a script that needs more programs.
            let path = if *name == "python3" {
                tool("venv/bin").display().to_string()
            } else {
                search_path()
            };
            let find = || which::which_in(name, Some(path), "/").unwrap();
            std::os::unix::fs::symlink(
                if *name == "tfrelay" { binary() } else { find() },
                dir.join(name),
            )
            .unwrap();
        }
        dir.display().to_string()
    }

    pub fn commit_and_tag(&self, dir: &str, tag: &str) {
        let author = [
            "-c",
            "user.name=tests",
            "-c",
            "user.email=tests@example.invalid",
        ];
        for args in [
            &["init", "--quiet"][..],
            &["add", "."],
            &["commit", "--quiet", "--message", tag],
            &["tag", tag],
        ] {
            super::guards::succeed(
                self.command("git")
                    .current_dir(self.path(dir))
                    .args(author)
                    .args(args),
            );
        }
    }

    /// `tfrelay` in a folder of this world, with a local store.
    pub fn cli(&self, dir: &str, args: &[&str]) -> Command {
        let mut command = self.command(binary());
        command
            .current_dir(self.path(dir))
            .env("HOME", self.path("home"))
            .args(args);
        command
    }

    pub fn function(&self, program: &Path, settings: &[(&str, &str)]) -> Command {
        let mut command = self.command(program);
        command
            .env("TFRELAY_BUCKET", &self.store)
            .env(
                "TFRELAY_ALLOW",
                "plan,apply,drift,validate,status,outputs,history,unlock,preview",
            )
            .envs(settings.iter().copied());
        command
    }

    pub fn sandbox(&self, settings: &[(&str, &str)]) -> Sandbox {
        self.start(self.function(&binary(), settings))
    }

    pub fn start(&self, function: Command) -> Sandbox {
        Sandbox::start(function, self.path(&format!("log-{}", unique())))
    }

    /// Of every sandbox so far.
    pub fn logs(&self) -> String {
        let files = std::fs::read_dir(self.dir.path())
            .unwrap()
            .map(Result::unwrap);
        let logs = files.filter(|file| file.file_name().to_string_lossy().starts_with("log-"));
        logs.map(|log| String::from_utf8_lossy(&std::fs::read(log.path()).unwrap()).into_owned())
            .collect()
    }

    /// A new sandbox with an empty disk.
    pub fn cold_sandbox(&self, settings: &[(&str, &str)]) -> Sandbox {
        let _ = std::fs::remove_dir_all(self.path("work"));
        self.sandbox(settings)
    }

    pub fn separate_sandbox(&self) -> Sandbox {
        self.start(self.on_own_disk(&self.function(&binary(), &[])))
    }

    /// The same program with a disk of its own, at the same path as every other's, as Lambda gives them.
    pub fn on_own_disk(&self, function: &Command) -> Command {
        let (disk, work) = (self.path(&format!("disk-{}", unique())), self.path("work"));
        [&disk, &work]
            .into_iter()
            .for_each(|dir| std::fs::create_dir_all(dir).unwrap());
        let [unshare, mount] = ["unshare", "mount"].map(|name| which::which(name).unwrap());
        let mut command = self.command(unshare);
        command.env_clear().envs(
            function
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command.args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            r#""$0" --bind "$1" "$2" && exec "$3""#,
        ]);
        command
            .args([mount, disk, work])
            .arg(function.get_program());
        command
    }

    pub fn inject(&self, faults: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        *self.cloud.faults.lock().unwrap() = Some(Box::new(faults));
    }

    pub fn heal(&self) {
        self.inject(|_| None);
    }

    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.cloud.calls.lock().unwrap())
    }

    /// A root module with its state in S3, at `main.tfstate`.
    pub fn root(&self, main: &str) -> Files {
        let mut settings = format!(
            "terraform {{\n  backend \"s3\" {{\n    bucket = \"{}\"\n    key = \"main.tfstate\"\n    use_lockfile = true\n    max_retries = 2\n    skip_credentials_validation = true\n    skip_requesting_account_id = true\n  }}\n}}\n",
            self.states
        );
        if main.contains("restapi_object") {
            settings += &format!(
                "provider \"restapi\" {{\n  uri = \"{}\"\n  write_returns_object = true\n}}\n",
                self.endpoint
            );
        }
        Files::default()
            .with("settings.tf", settings)
            .with("main.tf", main)
    }

    /// The same, with its state at `NAME.tfstate`.
    pub fn named_root(&self, name: &str, main: &str) -> Files {
        self.root(main)
            .replacing("settings.tf", "main.tfstate", &format!("{name}.tfstate"))
    }

    /// Uploads a source for a direct invoke, and returns its URL.
    pub fn source(&self, files: &Files) -> String {
        let path = format!("{}/sources/{}.zip", self.store, unique());
        self.aws.put(&path, files.zip());
        format!("s3://{path}")
    }

    /// `request` is completed with the command and the source.
    pub fn plan(&self, sandbox: &Sandbox, files: &Files, mut request: Value) -> super::Ending {
        (request["command"], request["source"]) = (json!("plan"), json!(self.source(files)));
        sandbox.invoke(&request)
    }

    #[track_caller]
    pub fn deploy(&self, sandbox: &Sandbox, files: &Files, request: Value) -> Value {
        let applied = sandbox
            .invoke(&Self::apply_of(&self.plan(sandbox, files, request).ok()))
            .ok();
        assert_eq!(applied["status"], "applied", "{applied:#}");
        applied
    }

    pub fn apply_of(plan: &Value) -> Value {
        json!({"command": "apply", "run_id": plan["run_id"], "digest": plan["digest"]})
    }

    #[track_caller]
    pub fn report(&self, result: &Value, file: &str) -> String {
        self.aws.read(&format!(
            "{}/reports/{}/{file}",
            self.store,
            text(&result["run_id"])
        ))
    }

    pub fn bundle(&self, result: &Value) -> Files {
        Files::of_zip(
            &self
                .aws
                .get(&format!(
                    "{}/private/bundles/{}.zip",
                    self.store,
                    text(&result["run_id"])
                ))
                .unwrap(),
        )
    }

    /// Null if the run has none.
    pub fn journal(&self, result: &Value) -> Value {
        let found = self.aws.get(&format!(
            "{}/private/journal/{}.json",
            self.store,
            text(&result["run_id"])
        ));
        found
            .map(|bytes| super::http::json_of(&bytes))
            .unwrap_or_default()
    }

    /// As if the owner of the run's journal had been silent for long.
    pub fn expire_lease(&self, result: &Value) {
        let journal = self.journal(result);
        let expired = journal.to_string().replace(
            text(&journal["phase"]["running"]["deadline"]),
            "2020-01-01T00:00:00Z",
        );
        self.aws.put(
            &format!(
                "{}/private/journal/{}.json",
                self.store,
                text(&result["run_id"])
            ),
            expired,
        );
    }

    pub fn summary(&self, result: &Value) -> Value {
        serde_json::from_str(&self.report(result, "summary.json")).unwrap()
    }

    pub fn warning_codes(&self, result: &Value) -> Vec<String> {
        self.summary(result)["warnings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|warning| text(&warning["code"]).to_owned())
            .collect()
    }

    pub fn state(&self, key: &str) -> Value {
        self.aws
            .get(&format!("{}/{key}", self.states))
            .map(|bytes| serde_json::from_slice(&bytes).unwrap())
            .unwrap_or_default()
    }

    /// Each instance in a state, with its resource's name.
    pub fn instances(state: &Value) -> Vec<(String, Value)> {
        let resources = state["resources"].as_array().into_iter().flatten();
        resources
            .flat_map(|resource| {
                resource["instances"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|instance| (text(&resource["name"]).to_owned(), instance.clone()))
            })
            .collect()
    }

    pub fn names_in_state(&self) -> Vec<String> {
        Self::instances(&self.state("main.tfstate"))
            .into_iter()
            .map(|(name, _)| name)
            .collect()
    }

    pub fn lock(&self) -> Value {
        self.state("main.tfstate.tflock")
    }

    /// Makes a table that an S3 backend can lock in.
    pub fn lock_table(&self, name: &str) {
        let table = json!({"TableName": name, "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [{"AttributeName": "LockID", "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": "LockID", "AttributeType": "S"}]});
        self.aws
            .json("dynamodb", "DynamoDB_20120810.CreateTable", table);
    }

    pub fn history(&self) -> Vec<String> {
        self.cloud.things.ledger().history
    }
}
