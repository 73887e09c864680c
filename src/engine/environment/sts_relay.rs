//! STS on loopback, which asks AWS for the plan's role where a backend or Terragrunt asks for the code's.
//!
//! A saved plan keeps its backend's settings, so those must go on naming the role that applies.

use std::{collections::HashMap, net::Ipv4Addr, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tfrelay_core::unit::plan_roles::PlanRoles;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::variables::{Env, get, keys, set};
use crate::{
    aws::{Aws, roles},
    error::{Code, Error, Result},
    job::new_id,
    log::Log,
};

/// Providers and hooks keep the real endpoint, since a URL that they sign, such as an EKS token, must name it.
const OWN_ENDPOINT: &str = "TFRELAY_STS_ENDPOINT";
const ENDPOINT: &str = "AWS_ENDPOINT_URL_STS";

struct StsRelay {
    plan_roles: PlanRoles,
    /// Other users can reach loopback too, and cannot guess it.
    path: String,
    /// The identity that Terraform starts with, and the id of its key if the environment has one.
    identity: Aws,
    key_id: Option<String>,
    real_endpoint: Option<String>,
    /// The sessions that it has handed out, by the ids of their keys.
    sessions: Mutex<HashMap<String, Aws>>,
    log: Log,
}

/// Serves until the handle is dropped.
pub async fn start(
    env: &mut Env,
    plan_roles: &PlanRoles,
    identity: &Aws,
    log: &Log,
) -> Result<AbortOnDropHandle<()>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let real_endpoint = get(env, ENDPOINT).or(get(env, "AWS_ENDPOINT_URL"));
    let relay = Arc::new(StsRelay {
        plan_roles: plan_roles.clone(),
        path: format!("/{}", new_id()),
        identity: identity.clone(),
        key_id: keys(env).map(|(id, ..)| id.to_owned()),
        real_endpoint: real_endpoint.map(str::to_owned),
        sessions: Mutex::default(),
        log: log.clone(),
    });
    let endpoint = format!("http://{}{}", listener.local_addr()?, relay.path);
    set(env, OWN_ENDPOINT, endpoint);
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            let relay = relay.clone();
            let service = service_fn(move |request| relay.clone().answer(request));
            connections
                .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    })))
}

/// Returns the variable that sends a program to the relay, if there is one.
pub fn variable(env: &Env) -> Option<(&'static str, &str)> {
    Some((ENDPOINT, get(env, OWN_ENDPOINT)?))
}

/// Undoes [`variable`] in the environment that Terragrunt hands on.
pub fn restore_endpoint(env: &mut Env, original: &Env) {
    if get(env, ENDPOINT) != get(original, OWN_ENDPOINT) {
        return;
    }
    env.retain(|name, _| name != ENDPOINT);
    if let Some(endpoint) = get(original, ENDPOINT) {
        set(env, ENDPOINT, endpoint);
    }
}

impl StsRelay {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> hyper::http::Result<Response<Full<Bytes>>> {
        let (status, body) = if request.uri().path().trim_end_matches('/') == self.path {
            self.forward(request).await.unwrap_or_else(refusal)
        } else {
            (StatusCode::NOT_FOUND.as_u16(), Bytes::new())
        };
        Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, "text/xml")
            .body(Full::new(body))
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<(u16, Bytes)> {
        let signer = signer_of(&request);
        let (key_id, region) = signer
            .as_ref()
            .map(|(id, region)| (&**id, &**region))
            .unzip();
        let caller = self.caller(key_id)?;
        let sts = caller.aimed_at(region, self.real_endpoint.as_deref()).await;
        let form = request.into_body().collect().await;
        let form = form.map_err(Error::internal)?.to_bytes();
        let form = self.with_plan_role(&String::from_utf8_lossy(&form));
        let (status, reply) = roles::send_form(&sts, form).await?;
        self.note_session(&String::from_utf8_lossy(&reply)).await;
        Ok((status, reply))
    }

    /// A request must be signed anew, and its own signature does not hold the secret for that.
    fn caller(&self, key_id: Option<&str>) -> Result<Aws> {
        if let Some(session) = key_id.and_then(|id| self.sessions.lock().get(id).cloned()) {
            return Ok(session);
        }
        if key_id.is_none() || self.key_id.is_none() || self.key_id.as_deref() == key_id {
            return Ok(self.identity.clone());
        }
        Err(Code::InvalidSettings.error(
            "TFRELAY_PLAN_ROLES is set, and this call has access keys of its own",
            "Give those keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the request's secrets.",
        ))
    }

    fn with_plan_role(&self, form: &str) -> String {
        let mapped = |pair: &str| {
            let arn = pair.strip_prefix("RoleArn=")?;
            let arn = percent_decode_str(arn).decode_utf8_lossy();
            let at_plan = self.plan_roles.in_place_of(&arn)?;
            let at_plan = utf8_percent_encode(&at_plan, NON_ALPHANUMERIC);
            Some(format!("RoleArn={at_plan}"))
        };
        let pairs = form.split('&');
        let pairs = pairs.map(|pair| mapped(pair).unwrap_or_else(|| pair.to_owned()));
        Vec::from_iter(pairs).join("&")
    }

    async fn note_session(&self, reply: &str) {
        let element = |name: &str| {
            let (_, rest) = reply.split_once(&format!("<{name}>"))?;
            Some(rest.split_once('<')?.0.trim())
        };
        let keys = ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(element);
        if let [Some(id), Some(secret), Some(token)] = keys {
            self.log.secrets().learn(secret);
            self.log.secrets().learn(token);
            let session = self.identity.with_keys(id, secret, Some(token)).await;
            self.sessions.lock().insert(id.to_owned(), session);
        }
    }
}

/// Returns the key's id and the region from `Credential=ID/DATE/REGION/sts/aws4_request`.
fn signer_of(request: &Request<Incoming>) -> Option<(String, String)> {
    let authorization = request.headers().get(header::AUTHORIZATION)?;
    let (_, scope) = authorization.to_str().ok()?.split_once("Credential=")?;
    let mut parts = scope.split('/').map(str::to_owned);
    parts.next().zip(parts.nth(1))
}

/// Terraform prints the message of an error in STS's own form.
fn refusal(error: Error) -> (u16, Bytes) {
    let status = match error.code {
        Code::InvalidSettings => StatusCode::BAD_REQUEST,
        _ => StatusCode::BAD_GATEWAY,
    };
    let message = format!("{}. {}", error.cause, error.fix).replace(['<', '&'], " ");
    let body = format!(
        "<ErrorResponse><Error><Code>Tfrelay</Code><Message>{message}</Message></Error></ErrorResponse>"
    );
    (status.as_u16(), body.into())
}
