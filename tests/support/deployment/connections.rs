//! CodeConnections, which moto lacks. An account has one connection here, and nobody needs to authorise it.

use serde_json::{Value, json};

use super::Deployment;
use crate::support::{
    cloud::Call,
    http::{Response, respond_json},
    jobs::refuse,
    text,
};

impl Deployment {
    pub(super) fn serve_connections(&self, call: &Call, body: &Value) -> Response {
        let arn = self.arn(
            "codeconnections",
            "connection/39e4c34d-e13a-4e94-a886-ea67651bf042",
        );
        let is_valid = || {
            (1..=32).contains(&text(&body["ConnectionName"]).len())
                && ["Bitbucket", "GitHub", "GitLab"].contains(&text(&body["ProviderType"]))
        };
        match call.operation.as_str() {
            "CreateConnection" if is_valid() => respond_json(200, &json!({"ConnectionArn": arn})),
            "DeleteConnection" if body["ConnectionArn"] == arn => respond_json(200, &json!({})),
            "DeleteConnection" => refuse("ResourceNotFoundException"),
            _ => refuse("ValidationException"),
        }
    }
}
