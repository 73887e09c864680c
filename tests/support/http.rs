//! HTTP on loopback, with plain blocking handlers.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{net::TcpStream, runtime::Runtime};
use tokio_util::task::AbortOnDropHandle;

pub type Request = hyper::Request<Bytes>;
pub type Response = hyper::Response<Bytes>;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Server {
    pub port: u16,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    pub fn start(handle: impl Fn(Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, handle) = (listener.local_addr().unwrap().port(), Arc::new(handle));
        let service = service_fn(move |request: hyper::Request<Incoming>| {
            let handle = handle.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect().await?.to_bytes());
                Ok::<_, hyper::Error>(
                    tokio::task::spawn_blocking(move || handle(request)).await.unwrap().map(Full::new),
                )
            }
        });
        let task = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()),
                );
            }
        });
        Self { port, _task: AbortOnDropHandle::new(task) }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

pub fn send(port: u16, mut request: Request) -> Response {
    request.headers_mut().insert("host", format!("127.0.0.1:{port}").parse().unwrap());
    request.headers_mut().remove("expect");
    // A request that came as to a proxy has a whole URL.
    *request.uri_mut() = request.uri().path_and_query().unwrap().clone().into();
    RUNTIME.block_on(async {
        let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request.map(Full::new)).await.unwrap().into_parts();
        Response::from_parts(head, body.collect().await.unwrap().to_bytes())
    })
}

pub fn request(method: &str, path: &str, body: impl Into<Bytes>) -> Request {
    hyper::Request::builder().method(method).uri(path).body(body.into()).unwrap()
}

pub fn respond(status: u16, body: impl Into<Bytes>) -> Response {
    hyper::Response::builder().status(status).body(body.into()).unwrap()
}

pub fn respond_json(status: u16, body: &Value) -> Response {
    respond(status, body.to_string())
}

pub fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

pub fn json_of(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_default()
}
