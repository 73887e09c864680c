//! One running provider, started as go-plugin starts it.

use std::{
    collections::BTreeMap, ffi::OsString, path::PathBuf, process::Stdio, sync::Arc, time::Duration,
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::UnixStream,
    process::{ChildStderr, Command},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    FAILURE_HINT,
    grpc::{self, Payload},
};
use crate::{
    child::Group,
    error::{Code, Error, Result},
};

/// Terraform's own limit.
const START_LIMIT: Duration = Duration::from_secs(60);
/// Schemas and states are large, and the peer is on the same machine.
pub const WINDOW: u32 = 16 << 20;

/// How to start a provider: as Terraform would have, in its folder and with its environment.
#[derive(Clone)]
pub struct Launch {
    pub address: String,
    pub program: PathBuf,
    pub dir: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
    pub stderr_texts: Arc<Mutex<Vec<Arc<Mutex<ProviderStderr>>>>>,
}

/// What one process has said outside its log, and how it ended if it did so by itself.
#[derive(Clone)]
pub struct ProviderStderr {
    address: String,
    pub said: String,
    pub ending: Option<String>,
}

impl std::fmt::Display for ProviderStderr {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ending = self
            .ending
            .as_ref()
            .map_or("is still running".into(), |status| {
                format!("ended with {status}")
            });
        write!(
            f,
            "The provider {} {ending}. It said:\n{}",
            self.address, self.said
        )
    }
}

type LogWatcher = Arc<Mutex<Option<Box<dyn Fn(&str) + Send>>>>;

pub struct Process {
    pub protocol: u8,
    address: String,
    sender: http2::SendRequest<Payload>,
    ended: CancellationToken,
    log_watcher: LogWatcher,
    /// Owns the child, which dies with it.
    _watcher: AbortOnDropHandle<()>,
}

impl Process {
    pub async fn start(launch: &Launch) -> Result<Self> {
        let mut command = Command::new(&launch.program);
        command
            .current_dir(&launch.dir)
            .env_clear()
            .envs(&launch.env);
        command.env(
            "TF_PLUGIN_MAGIC_COOKIE",
            "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
        );
        command.env("PLUGIN_PROTOCOL_VERSIONS", "5,6");
        // The SDKs log at TRACE unless told otherwise, and nobody reads it.
        command.envs(
            [
                "TF_LOG_SDK",
                "TF_LOG_SDK_PROTO",
                "TF_LOG_SDK_FRAMEWORK",
                "TF_LOG_SDK_MUX",
                "TF_LOG_SDK_HELPER_SCHEMA",
            ]
            .map(|name| (name, "off")),
        );
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut group = Group::spawn(&mut command)
            .await
            .map_err(|error| failed(&launch.address, &error.to_string()))?;
        let pipes = group.child.stdout.take().zip(group.child.stderr.take());
        let (stdout, stderr) = pipes.ok_or_else(|| Error::internal("a provider has no pipes"))?;

        let stderr_text = Arc::new(Mutex::new(ProviderStderr {
            address: launch.address.clone(),
            said: String::new(),
            ending: None,
        }));
        launch.stderr_texts.lock().push(stderr_text.clone());
        let (heard, ended) = (stderr_text.clone(), CancellationToken::new());
        // Terraform would have put the provider's log into its own.
        let log = launch.env.get(&OsString::from("TF_LOG_PATH"));
        let log = log.and_then(|path| {
            std::fs::File::options()
                .create(true)
                .append(true)
                .open(path)
                .ok()
        });
        let on_end = ended.clone().drop_guard();
        let log_watcher = LogWatcher::default();
        let watching = log_watcher.clone();
        let watcher = AbortOnDropHandle::new(tokio::spawn(async move {
            let (status, ()) = tokio::join!(group.wait(), listen(stderr, &heard, log, watching));
            heard.lock().ending =
                Some(status.map_or_else(|error| error.to_string(), |status| status.to_string()));
            drop(on_end);
        }));

        let (mut stdout, mut line) = (BufReader::new(stdout), Vec::new());
        let answered = timeout(
            START_LIMIT,
            (&mut stdout).take(4096).read_until(b'\n', &mut line),
        )
        .await
        .is_ok();
        let line = String::from_utf8_lossy(&line);
        let ["1", protocol @ ("5" | "6"), "unix", socket, "grpc", ..] =
            line.trim().split('|').collect::<Vec<_>>()[..]
        else {
            let _ = timeout(Duration::from_secs(1), ended.cancelled()).await;
            let how = if answered {
                "gave no usable handshake"
            } else {
                "did not start in time"
            };
            return Err(failed(
                &launch.address,
                &format!("it {how}. {}{line}", stderr_text.lock()),
            ));
        };
        tokio::spawn(async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await });

        let stream = TokioIo::new(
            UnixStream::connect(socket)
                .await
                .map_err(|error| failed(&launch.address, &error.to_string()))?,
        );
        let mut client = http2::Builder::new(TokioExecutor::new());
        client
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW);
        let (sender, connection) = client
            .handshake(stream)
            .await
            .map_err(|error| failed(&launch.address, &error.to_string()))?;
        tokio::spawn(connection);
        let protocol = if protocol == "5" { 5 } else { 6 };
        let process = Self {
            protocol,
            address: launch.address.clone(),
            sender,
            ended,
            log_watcher,
            _watcher: watcher,
        };
        process.discard_prints()?;
        Ok(process)
    }

    /// go-plugin sends what a provider prints through this call. With nobody reading, the provider would block.
    fn discard_prints(&self) -> Result<()> {
        let prints = self
            .sender
            .clone()
            .send_request(grpc::call("plugin.GRPCStdio/StreamStdio", &[])?);
        tokio::spawn(async move {
            if let Ok(mut body) = prints.await.map(Response::into_body) {
                while let Some(Ok(_)) = body.frame().await {}
            }
        });
        Ok(())
    }

    /// From now on, `watcher` alone sees each line of the provider's log.
    pub fn watch_log(&self, watcher: impl Fn(&str) + Send + 'static) {
        *self.log_watcher.lock() = Some(Box::new(watcher));
    }

    pub async fn send(&self, request: Request<Payload>) -> Result<Response<Incoming>> {
        match self.sender.clone().send_request(request).await {
            Ok(response) => Ok(response),
            Err(error) => {
                // A broken connection comes just before the exit that explains it.
                let _ = timeout(Duration::from_secs(2), self.ended.cancelled()).await;
                Err(failed(
                    &self.address,
                    &format!("stopped answering: {error}"),
                ))
            }
        }
    }

    /// `None` if the provider has no such method.
    pub async fn call(&self, method: &str, message: &[u8]) -> Result<Option<Bytes>> {
        let (head, body) = self
            .send(grpc::call(
                &format!("tfplugin{}.Provider/{method}", self.protocol),
                message,
            )?)
            .await?
            .into_parts();
        let body = body
            .collect()
            .await
            .map_err(|error| failed(&self.address, &error.to_string()))?;
        let ending = body.trailers().unwrap_or(&head.headers).clone();
        match grpc::status(&ending) {
            Some(grpc::OK) => Ok(grpc::unframe(&body.to_bytes())),
            Some(grpc::UNIMPLEMENTED) => Ok(None),
            _ => Err(failed(
                &self.address,
                &format!("refused {method}: {:?}", ending.get("grpc-message")),
            )),
        }
    }
}

/// Keeps what a provider says outside its log, such as a panic. Log records may hold secrets.
async fn listen(
    stderr: ChildStderr,
    stderr_text: &Mutex<ProviderStderr>,
    mut log: Option<std::fs::File>,
    watcher: LogWatcher,
) {
    const KEPT: usize = 32 << 10;
    let mut lines = BufReader::new(stderr).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        if let Some(log) = &mut log {
            let _ = std::io::Write::write_all(log, format!("{line}\n").as_bytes());
        }
        if let Some(watcher) = &*watcher.lock() {
            watcher(&line);
        }
        let is_log = line.starts_with("{\"")
            || ["[TRACE]", "[DEBUG]", "[INFO]", "[WARN]"]
                .iter()
                .any(|level| line.contains(level));
        let said = &mut stderr_text.lock().said;
        if !is_log && said.len() < KEPT {
            said.extend([&line, "\n"]);
        }
    }
}

fn failed(address: &str, words: &str) -> Error {
    Code::ProviderFailed.error(
        format!("the provider {address} failed: {}", words.trim()),
        FAILURE_HINT,
    )
}
