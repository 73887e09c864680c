//! Terraform reattaches here. Calls pass through to real providers, except that the schema calls
//! are answered from a cache, `Stop` can be held back, a plan gets its own roles and help with its refresh, and a
//! configured AWS provider is kept for preflight.

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    ffi::OsString,
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tfrelay_core::unit::plan_roles::PlanRoles;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::{OnceCell, watch},
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub use super::schema_cache::SchemaCache;
use super::{
    Package,
    configured::Configured,
    dynamic_value,
    grpc::{self, Payload, UNAVAILABLE, UNIMPLEMENTED, refusal, reply},
    hash,
    plan_roles::replace_roles,
    process::{Launch, Process, WINDOW},
    protobuf::{message, value_of},
    refresh::{Reader, Refresh},
    schema::{self, SchemaCall},
    schema_cache::Schemas,
};
use crate::{
    change::is_aws_provider,
    digest,
    error::{Error, Result},
};

type Starting = AbortOnDropHandle<Result<Process>>;
type Configuring = Arc<OnceCell<Arc<Configured>>>;
type CurrentRefresh = Arc<Mutex<Option<Arc<Refresh>>>>;

/// The providers of one root module. Dropping it ends them all.
pub struct Relay {
    /// Where providers run, and with what environment.
    launch: Launch,
    sockets: tempfile::TempDir,
    cache: SchemaCache,
    /// What else, besides its binary, a provider's schema may depend on.
    variant: String,
    plan_roles: PlanRoles,
    types: watch::Sender<Option<Arc<HashSet<String>>>>,
    release_stop: CancellationToken,
    refresh: CurrentRefresh,
    providers: Vec<Arc<Provider>>,
    listeners: JoinSet<()>,
    attachments: Map<String, Value>,
}

struct Provider {
    launch: Launch,
    h1: String,
    refresh: CurrentRefresh,
    schemas: Schemas,
    plan_roles: PlanRoles,
    types: watch::Receiver<Option<Arc<HashSet<String>>>>,
    release_stop: CancellationToken,
    /// Serves validation and functions, for any number of connections.
    unconfigured: tokio::sync::Mutex<Option<Arc<Process>>>,
    /// Started ahead of need, and not yet used by anyone.
    spare: Mutex<Option<Starting>>,
    /// Only of the AWS provider: one for each configuration, kept for as long as the relay.
    kept: Mutex<Vec<(Value, Configuring)>>,
}

/// One of Terraform's provider instances.
struct Connection {
    provider: Arc<Provider>,
    configured: OnceCell<Reader>,
    kept: OnceCell<Arc<Configured>>,
    stop_asked: CancellationToken,
}

impl Relay {
    /// `Stop` reaches no provider until `release_stop` is cancelled.
    pub fn new(
        dir: &Path,
        env: BTreeMap<OsString, OsString>,
        tmp: &Path,
        cache: SchemaCache,
        variant: &str,
        plan_roles: PlanRoles,
        release_stop: CancellationToken,
    ) -> Result<Self> {
        let launch = Launch {
            address: String::new(),
            program: "".into(),
            dir: dir.to_owned(),
            env,
            stderr_texts: Arc::default(),
        };
        Ok(Self {
            launch,
            sockets: tempfile::Builder::new().prefix("r").tempdir_in(tmp)?,
            cache,
            variant: digest::short(variant),
            plan_roles,
            types: watch::Sender::new(None),
            release_stop,
            refresh: Arc::default(),
            providers: Vec::new(),
            listeners: JoinSet::new(),
            attachments: Map::new(),
        })
    }

    /// Serves a package, with a process started at once if it `is_needed`. `false` if its schemas cannot be cached.
    pub async fn serve(&mut self, package: &Package, is_needed: bool) -> Result<bool> {
        let launch = Launch {
            address: package.address.clone(),
            program: package.program()?,
            ..self.launch.clone()
        };
        let name = format!("{}-{}", hash::name(&package.h1), self.variant);
        let cached = self
            .cache
            .get(&name)
            .await
            .filter(|schemas| schemas.are_fixed(&package.address));
        let (schemas, unconfigured) = match cached {
            Some(schemas) => (schemas, None),
            None => {
                let process = Process::start(&launch).await?;
                let Some(schemas) = Schemas::ask(&process).await? else {
                    return Ok(false);
                };
                if schemas.are_fixed(&package.address) {
                    self.cache.put(&name, &schemas).await?;
                }
                (schemas, Some(Arc::new(process)))
            }
        };
        let socket = self.sockets.path().join(self.providers.len().to_string());
        let listener = UnixListener::bind(&socket)?;
        let attachment = json!({"Protocol": "grpc", "ProtocolVersion": schemas.protocol, "Pid": std::process::id(),
            // Keeps Terraform from killing that process when it is done.
            "Test": true, "Addr": {"Network": "unix", "String": socket}});
        self.attachments.insert(package.address.clone(), attachment);

        let starts_ahead = is_needed && unconfigured.is_none();
        let provider = Arc::new(Provider {
            launch,
            h1: package.h1.clone(),
            refresh: self.refresh.clone(),
            schemas,
            plan_roles: self.plan_roles.clone(),
            types: self.types.subscribe(),
            release_stop: self.release_stop.clone(),
            unconfigured: unconfigured.into(),
            spare: Mutex::default(),
            kept: Mutex::default(),
        });
        *provider.spare.lock() = starts_ahead.then(|| provider.start_first());
        self.providers.push(provider.clone());
        self.listeners.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(Connection::serve(provider.clone(), stream));
            }
        });
        Ok(true)
    }

    /// The value of `TF_REATTACH_PROVIDERS`, if anything is served.
    pub fn attachments(&self) -> Option<String> {
        (!self.attachments.is_empty()).then(|| json!(self.attachments).to_string())
    }

    /// Names every type that Terraform may ask about. While that is `None`, schema calls wait.
    pub fn set_types(&self, types: Option<HashSet<String>>) {
        self.types.send_replace(types.map(Arc::new));
    }

    /// While there is one, it answers the calls that Terraform refreshes with.
    pub fn set_refresh(&self, refresh: Option<Arc<Refresh>>) {
        *self.refresh.lock() = refresh;
    }

    fn aws_provider(&self) -> Option<&Arc<Provider>> {
        self.providers
            .iter()
            .find(|it| is_aws_provider(&it.launch.address))
    }

    /// Returns the AWS provider in each way that it has been configured.
    pub fn configured_aws_providers(&self) -> Vec<Arc<Configured>> {
        self.aws_provider()
            .map(|provider| provider.all_kept())
            .unwrap_or_default()
    }

    /// Terraform gets the same process later, if it gives the same settings. `None` if the relay does not serve it.
    pub async fn configure_aws_provider(
        &self,
        config: &Value,
        engine_version: &str,
    ) -> Option<Result<Arc<Configured>>> {
        let request = message(&[
            (1, engine_version.as_bytes()),
            (2, &dynamic_value::encode(config)),
        ]);
        Some(self.aws_provider()?.configured_with(&request).await)
    }

    pub fn needs_types(&self) -> bool {
        self.providers
            .iter()
            .any(|provider| !provider.schemas.are_small())
    }

    /// The words of each provider that has ended by itself or said anything, and whether any has ended.
    pub fn stderr_and_crashed(&self) -> (String, bool) {
        let stderr_texts: Vec<_> = self
            .launch
            .stderr_texts
            .lock()
            .iter()
            .map(|stderr_text| stderr_text.lock().clone())
            .collect();
        let heard = stderr_texts
            .iter()
            .filter(|stderr_text| stderr_text.ending.is_some() || !stderr_text.said.is_empty())
            .map(|stderr_text| format!("\n{stderr_text}"));
        (
            heard
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect(),
            stderr_texts
                .iter()
                .any(|stderr_text| stderr_text.ending.is_some()),
        )
    }
}

impl Provider {
    /// The first AWS provider does most of a large plan's work. It saves a tenth of its time for about 60 MB.
    fn start_first(&self) -> Starting {
        let mut launch = self.launch.clone();
        if is_aws_provider(&launch.address) {
            launch.env.entry("GOGC".into()).or_insert("200".into());
        }
        self.start(launch)
    }

    fn start(&self, launch: Launch) -> Starting {
        let must_be_asked = !schema::is_optional(&self.schemas.provider);
        AbortOnDropHandle::new(tokio::spawn(async move {
            let process = Process::start(&launch).await?;
            if must_be_asked {
                process
                    .call(SchemaCall::Provider.method(process.protocol), &[])
                    .await?;
            }
            Ok(process)
        }))
    }

    async fn fresh_process(&self) -> Result<Arc<Process>> {
        let spare = self.spare.lock().take();
        spare
            .unwrap_or_else(|| self.start(self.launch.clone()))
            .await
            .map_err(Error::internal)?
            .map(Arc::new)
    }

    async fn shared_process(&self) -> Result<Arc<Process>> {
        let mut shared = self.unconfigured.lock().await;
        if let Some(process) = &*shared {
            return Ok(process.clone());
        }
        // Validation and functions do not depend on the settings, and a start takes a second.
        if let Some(kept) = self
            .all_kept()
            .pop()
            .filter(|_| self.spare.lock().is_none())
        {
            return Ok(kept.process.clone());
        }
        Ok(shared.insert(self.fresh_process().await?).clone())
    }

    /// Starting a large provider is most of a small plan. So the shared process is given away, if no call is using it.
    async fn process_to_configure(&self) -> Result<Arc<Process>> {
        let unused = self
            .unconfigured
            .lock()
            .await
            .take_if(|process| Arc::strong_count(process) == 1);
        match unused {
            Some(process) => Ok(process),
            None => self.fresh_process().await,
        }
    }

    /// Returns those that have taken their settings.
    fn all_kept(&self) -> Vec<Arc<Configured>> {
        let kept = self.kept.lock();
        kept.iter()
            .filter_map(|(_, cell)| cell.get().cloned())
            .collect()
    }

    /// `request` is that of `ConfigureProvider`.
    async fn configured_with(&self, request: &[u8]) -> Result<Arc<Configured>> {
        let config = dynamic_value::decode(value_of(request, 2).unwrap_or_default());
        let cell = {
            let mut kept = self.kept.lock();
            let known = kept.iter().find(|(known, _)| *known == config);
            let cell = known.map(|(_, cell)| cell.clone());
            cell.unwrap_or_else(|| kept.push_mut((config.clone(), Arc::default())).1.clone())
        };
        let configure = async || {
            let process = self.process_to_configure().await?;
            let method = if process.protocol == 5 {
                "Configure"
            } else {
                "ConfigureProvider"
            };
            let request = replace_roles(request, &self.plan_roles);
            let reply = process.call(method, &request).await?.unwrap_or_default();
            let schema = self.schemas.provider.clone();
            Ok::<_, Error>(Arc::new(Configured::new(
                config.clone(),
                process,
                reply,
                schema,
            )))
        };
        let configured = cell.get_or_try_init(configure).await?.clone();
        if configured.refusal().is_some() {
            // The cause may pass, so the next to ask tries again.
            self.kept.lock().retain(|(known, _)| *known != config);
        }
        Ok(configured)
    }

    /// `request` is the `ConfigureProvider` that `process` gets.
    fn reader(&self, process: Arc<Process>, request: &[u8]) -> Reader {
        let config = dynamic_value::canonical(value_of(request, 2).unwrap_or_default());
        Reader {
            address: self.launch.address.clone(),
            settings: digest::of_bytes([self.h1.as_bytes(), &config].concat()),
            process,
        }
    }

    async fn schema(&self, call: SchemaCall) -> Result<Response<Payload>> {
        let Some(whole) = self.schemas.reply(call) else {
            return Ok(refusal(UNIMPLEMENTED, "unknown method"));
        };
        if self.schemas.are_small() {
            return Ok(reply(whole));
        }
        let types = self
            .types
            .clone()
            .wait_for(Option::is_some)
            .await
            .map_err(Error::internal)?
            .clone()
            .unwrap_or_default();
        Ok(reply(call.cut(whole, &types).as_deref().unwrap_or(whole)))
    }
}

impl Connection {
    async fn serve(provider: Arc<Provider>, stream: UnixStream) {
        let this = Arc::new(Self {
            provider,
            configured: OnceCell::new(),
            kept: OnceCell::new(),
            stop_asked: CancellationToken::new(),
        });
        let service = service_fn(|request| {
            let this = this.clone();
            async move {
                Ok::<_, Infallible>(
                    this.answer(request)
                        .await
                        .unwrap_or_else(|error| refusal(UNAVAILABLE, &error.cause)),
                )
            }
        });
        let mut server = http2::Builder::new(TokioExecutor::new());
        server
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_concurrent_streams(None);
        tokio::select! {
            // However it ends, Terraform has already seen it.
            _ = server.serve_connection(TokioIo::new(stream), service) => {}
            () = this.pass_stop_when_released() => {}
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Payload>> {
        let (service, method) = request.uri().path().rsplit_once('/').unwrap_or_default();
        // go-plugin's own services carry nothing that Terraform needs, and one could end a shared process.
        if !service.starts_with("/tfplugin") {
            return Ok(refusal(UNIMPLEMENTED, "unknown service"));
        }
        if let Some(call) = SchemaCall::named(method) {
            return self.provider.schema(call).await;
        }
        let refresh = self.provider.refresh.lock().clone();
        let process = match (method, self.configured.get()) {
            ("Stop" | "StopProvider", _) => {
                self.stop_asked.cancel();
                return Ok(reply(&[]));
            }
            ("PlanResourceChange", Some(own)) if let Some(kept) = self.kept.get() => {
                let (head, body) = request.into_parts();
                let message = message_in(body).await?;
                kept.note_planned(&message);
                let request = Request::from_parts(head, grpc::whole(grpc::frame(&message)));
                return Ok(own.process.send(request).await?.map(BodyExt::boxed));
            }
            ("UpgradeResourceState" | "ReadResource", Some(own)) if let Some(refresh) = refresh => {
                let method = method.to_owned();
                let message = message_in(request.into_body()).await?;
                return Ok(match refresh.answer(own, &method, &message).await? {
                    Some(message) => reply(&message),
                    None => refusal(UNIMPLEMENTED, "unknown method"),
                });
            }
            (_, Some(own)) => own.process.clone(),
            ("Configure" | "ConfigureProvider", None)
                if is_aws_provider(&self.provider.launch.address) =>
            {
                return self.configure_kept(request).await;
            }
            // Any other configured process is never shared or reused, since it may keep what one instance has done.
            ("Configure" | "ConfigureProvider", None) => return self.configure_own(request).await,
            (_, None) => self.provider.shared_process().await?,
        };
        Ok(process
            .send(request.map(BodyExt::boxed))
            .await?
            .map(BodyExt::boxed))
    }

    async fn configure_own(&self, request: Request<Incoming>) -> Result<Response<Payload>> {
        let (head, body) = request.into_parts();
        let message = replace_roles(&message_in(body).await?, &self.provider.plan_roles);
        let request = Request::from_parts(head, grpc::whole(grpc::frame(&message)));
        let start = async || {
            let process = self.provider.process_to_configure().await?;
            Ok::<_, Error>(self.provider.reader(process, &message))
        };
        let own = self.configured.get_or_try_init(start).await?;
        Ok(own.process.send(request).await?.map(BodyExt::boxed))
    }

    async fn configure_kept(&self, request: Request<Incoming>) -> Result<Response<Payload>> {
        let request = message_in(request.into_body()).await?;
        let kept = self.provider.configured_with(&request).await?;
        // Terraform configures a connection once.
        let reader = self.provider.reader(kept.process.clone(), &request);
        let _ = self.configured.set(reader);
        let _ = self.kept.set(kept.clone());
        Ok(reply(&kept.reply))
    }

    async fn pass_stop_when_released(&self) {
        self.stop_asked.cancelled().await;
        self.provider.release_stop.cancelled().await;
        if let Some(Reader { process, .. }) = self.configured.get() {
            // If it does not stop, the kill that follows ends it.
            let _ = process
                .call(
                    if process.protocol == 5 {
                        "Stop"
                    } else {
                        "StopProvider"
                    },
                    &[],
                )
                .await;
        }
        std::future::pending().await
    }
}

async fn message_in(body: Incoming) -> Result<Bytes> {
    let framed = body.collect().await.map_err(Error::internal)?.to_bytes();
    grpc::unframe(&framed).ok_or_else(|| Error::internal("a call is not framed"))
}
