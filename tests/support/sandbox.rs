//! The stand-in for a Lambda sandbox: the Runtime API, the deadline and the kill.

use std::{
    path::PathBuf,
    process::{Child, Command},
    sync::{Mutex, mpsc},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use nix::sys::signal::Signal;
use serde_json::Value;

use super::{
    guards::{processes_with, signal},
    http::{Server, json_of, respond},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Returned(Value),
    /// `errorType` and `errorMessage`.
    Failed(String, String),
    Killed,
}

impl Ending {
    #[track_caller]
    pub fn ok(self) -> Value {
        let Self::Returned(value) = self else {
            panic!("{self:#?}")
        };
        value
    }

    /// The message of a failure with that code.
    #[track_caller]
    pub fn failure(self, code: &str) -> String {
        match self {
            Self::Failed(found, message) if found == code => message,
            other => panic!("expected {code}, got {other:#?}"),
        }
    }
}

pub struct Sandbox {
    pub timeout: Duration,
    pub last_request_id: Mutex<String>,
    process: Mutex<Child>,
    events: mpsc::Sender<(String, String, SystemTime)>,
    endings: Mutex<mpsc::Receiver<Ending>>,
    pub(super) mark: String,
    log: PathBuf,
    _api: Server,
}

impl Sandbox {
    pub fn start(mut command: Command, log: PathBuf) -> Self {
        let ((events, next), (ended, endings)) = (
            mpsc::channel::<(String, String, SystemTime)>(),
            mpsc::channel(),
        );
        let next = Mutex::new(next);
        let api = Server::start(move |request| {
            let body = json_of(request.body());
            match request.uri().path().rsplit('/').next().unwrap() {
                "next" => {
                    let Ok((id, event, deadline)) = next.lock().unwrap().recv() else {
                        return respond(500, "");
                    };
                    return hyper::Response::builder()
                        .header("lambda-runtime-aws-request-id", id)
                        .header(
                            "lambda-runtime-deadline-ms",
                            deadline
                                .duration_since(UNIX_EPOCH)
                                .unwrap()
                                .as_millis()
                                .to_string(),
                        )
                        .header(
                            "lambda-runtime-invoked-function-arn",
                            "arn:aws:lambda:us-east-1:123456789012:function:tfrelay",
                        )
                        .body(event.into())
                        .unwrap();
                }
                _ if request.body().len() > 6 << 20 => return respond(413, ""),
                "response" => drop(ended.send(Ending::Returned(body))),
                _ => drop(ended.send(Ending::Failed(
                    super::text(&body["errorType"]).into(),
                    super::text(&body["errorMessage"]).into(),
                ))),
            }
            respond(202, "")
        });
        let (mark, output) = (
            uuid::Uuid::new_v4().to_string(),
            std::fs::File::options()
                .create(true)
                .append(true)
                .open(&log)
                .unwrap(),
        );
        command
            .env("AWS_LAMBDA_RUNTIME_API", format!("127.0.0.1:{}", api.port))
            .env("SANDBOX_MARK", &mark);
        for (name, default) in [
            ("AWS_LAMBDA_FUNCTION_NAME", "tfrelay"),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "4096"),
            ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
        ] {
            if command.get_envs().all(|(given, _)| given != name) {
                command.env(name, default);
            }
        }
        let process = command
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap()
            .into();
        Self {
            timeout: Duration::from_secs(900),
            last_request_id: Mutex::default(),
            process,
            events,
            endings: endings.into(),
            mark,
            log,
            _api: api,
        }
    }

    pub fn with_timeout(mut self, seconds: f64) -> Self {
        self.timeout = Duration::from_secs_f64(seconds);
        self
    }

    pub fn invoke(&self, event: &Value) -> Ending {
        self.invoke_until(event, || false)
    }

    /// Repeats the request for as long as it is `in_progress`, as a caller does.
    pub fn finish(&self, request: &Value) -> Ending {
        let is_final = |ending: &Ending| !matches!(ending, Ending::Returned(result) if result["status"] == "in_progress");
        std::iter::repeat_with(|| self.invoke(request))
            .take(60)
            .find(is_final)
            .unwrap()
    }

    /// Has the function's time run short as soon as `is_late`, so that no test waits for a real deadline.
    pub fn invoke_draining(&self, event: &Value, mut is_late: impl FnMut() -> bool) -> Ending {
        let mut is_sent = false;
        self.invoke_until(event, || {
            if !is_sent && is_late() {
                signal(self.id().cast_signed(), Signal::SIGINT);
                is_sent = true;
            }
            false
        })
    }

    /// The same, with too little time left for Terraform to finish what it has begun.
    pub fn invoke_stopping(&self, event: &Value, mut is_late: impl FnMut() -> bool) -> Ending {
        self.invoke_until(event, || {
            // Two signals that arrive together count as one, so it is sent until the function answers.
            if is_late() {
                signal(self.id().cast_signed(), Signal::SIGINT);
            }
            false
        })
    }

    /// Kills the sandbox at its deadline, or as soon as `kill_now`.
    pub fn invoke_until(&self, event: &Value, mut kill_now: impl FnMut() -> bool) -> Ending {
        let (id, started) = (uuid::Uuid::new_v4().to_string(), Instant::now());
        self.last_request_id.lock().unwrap().clone_from(&id);
        self.events
            .send((id, event.to_string(), SystemTime::now() + self.timeout))
            .unwrap();
        loop {
            if let Ok(ending) = self
                .endings
                .lock()
                .unwrap()
                .recv_timeout(Duration::from_millis(20))
            {
                return ending;
            }
            if started.elapsed() > self.timeout || kill_now() || !self.is_alive() {
                self.kill();
                return Ending::Killed;
            }
        }
    }

    pub fn is_alive(&self) -> bool {
        self.process.lock().unwrap().try_wait().unwrap().is_none()
    }

    pub fn id(&self) -> u32 {
        self.process.lock().unwrap().id()
    }

    /// Every process in the sandbox but the function's own.
    pub fn children(&self) -> Vec<i32> {
        processes_with(&self.mark)
            .into_iter()
            .filter(|id| id.cast_unsigned() != self.id())
            .collect()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }

    fn kill(&self) {
        let mut process = self.process.lock().unwrap();
        let _ = process.kill();
        processes_with(&self.mark)
            .into_iter()
            .for_each(|id| signal(id, Signal::SIGKILL));
        process.wait().unwrap();
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the function's log ---\n{}", self.log());
        }
    }
}
