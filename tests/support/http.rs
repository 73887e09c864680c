//! HTTP on loopback, with plain blocking handlers.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use axum::{
    Router, body::Body, extract::DefaultBodyLimit, http::request::Parts, serve::ListenerExt,
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;

pub type Request = hyper::Request<Bytes>;
pub type Response = hyper::Response<Bytes>;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// As an extension of a response: the connection breaks half way through its body.
#[derive(Clone)]
pub struct CutShort;

/// As an extension of a response: its body shares this many bytes a second with all others that have it.
#[derive(Clone)]
pub struct Link {
    pub rate: f64,
    pub free_at: Arc<std::sync::Mutex<Instant>>,
}

pub struct Server {
    pub port: u16,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Server {
    pub fn start(handle: impl Fn(Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let (port, handle) = (listener.local_addr().unwrap().port(), Arc::new(handle));
        let answer = async move |head: Parts, body: Bytes| {
            let response =
                tokio::task::spawn_blocking(move || handle(Request::from_parts(head, body)))
                    .await
                    .unwrap();
            if response.extensions().get::<CutShort>().is_some() {
                response.map(half)
            } else if let Some(link) = response.extensions().get::<Link>().cloned() {
                response.map(|body| paced(body, link))
            } else {
                response.map(Body::from)
            }
        };
        let router = Router::new()
            .fallback(answer)
            .layer(DefaultBodyLimit::disable());
        let serve = axum::serve(
            listener.tap_io(|stream| stream.set_nodelay(true).unwrap()),
            router,
        );
        Self {
            port,
            _task: AbortOnDropHandle::new(RUNTIME.spawn(serve.into_future())),
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

fn paced(body: Bytes, link: Link) -> Body {
    const CHUNK: usize = 256 << 10;
    // A timer wakes late, and that must not count as time in which the link was idle.
    const SLACK: Duration = Duration::from_millis(3);
    let length = body.len();
    let send = move |start: usize| {
        let (chunk, mut free_at) = (
            body.slice(start..body.len().min(start + CHUNK)),
            link.free_at.lock().unwrap(),
        );
        *free_at = (*free_at).max(Instant::now() - SLACK)
            + Duration::from_secs_f64(chunk.len() as f64 / link.rate);
        tokio::time::sleep_until((*free_at).into()).map(|()| Ok::<_, std::io::Error>(chunk))
    };
    Body::from_stream(stream::iter((0..length).step_by(CHUNK)).then(send))
}

fn half(body: Bytes) -> Body {
    let break_off = async {
        // Lets the server send what it has.
        tokio::task::yield_now().await;
        Err(std::io::Error::other("cut short"))
    };
    Body::from_stream(
        stream::iter([Ok(body.slice(..body.len() / 2))]).chain(stream::once(break_off)),
    )
}

pub fn send(port: u16, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    head.uri = format!(
        "http://127.0.0.1:{port}{}",
        head.uri.path_and_query().unwrap()
    )
    .parse()
    .unwrap();
    for name in ["host", "expect", "content-length", "transfer-encoding"] {
        head.headers.remove(name);
    }
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .max_redirects(0);
    let agent = config.allow_non_standard_methods(true).build().new_agent();
    let (head, mut body) = agent
        .run(hyper::Request::from_parts(head, &body[..]))
        .unwrap()
        .into_parts();
    Response::from_parts(head, body.with_config().read_to_vec().unwrap().into())
}

pub fn request(method: &str, path: &str, body: impl Into<Bytes>) -> Request {
    hyper::Request::builder()
        .method(method)
        .uri(path)
        .body(body.into())
        .unwrap()
}

pub fn respond(status: u16, body: impl Into<Bytes>) -> Response {
    hyper::Response::builder()
        .status(status)
        .body(body.into())
        .unwrap()
}

pub fn respond_json(status: u16, body: &Value) -> Response {
    respond(status, body.to_string())
}

pub fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request
        .headers()
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}

pub fn json_of(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_default()
}
