//! Signing in as a GitHub App, whose key is exchanged for a token that lasts an hour.

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Forge, client::Call, kind::Permission};
use crate::error::{Code, Error, Result};

/// GitHub allows ten minutes, and its clock may differ from ours.
const SECONDS_BEFORE: i64 = 60;
const SECONDS_AFTER: i64 = 540;

#[derive(Deserialize)]
struct Installation {
    id: u64,
}

#[derive(Deserialize)]
struct InstallationToken {
    token: String,
}

/// A form in the console turns the key's line ends into spaces, or into `\n`.
fn private_key(pem: &str) -> Option<RsaKeyPair> {
    let encoded = pem
        .split("-----")
        .nth(2)?
        .replace("\\r", "")
        .replace("\\n", "");
    let der = STANDARD
        .decode(String::from_iter(encoded.split_whitespace()))
        .ok()?;
    RsaKeyPair::from_der(&der)
        .or_else(|_| RsaKeyPair::from_pkcs8(&der))
        .ok()
}

/// Returns the JSON Web Token with which the App asks for its installation's token.
pub fn signed_claim(app_id: &str, pem: &str) -> Result<String> {
    let key = private_key(pem).ok_or_else(|| {
        Code::InvalidSettings.error(
            "TFRELAY_FORGE_APP_ID is set, and the forge's secret holds no RSA private key",
            "Store the whole .pem file that GitHub has made for the App.",
        )
    })?;
    let now = Timestamp::now().as_second();
    // An App's id is a number, and its client id is text.
    let issuer = app_id.parse::<u64>().map_or(json!(app_id), Value::from);
    let header = json!({"alg": "RS256", "typ": "JWT"});
    let claims = json!({"iat": now - SECONDS_BEFORE, "exp": now + SECONDS_AFTER, "iss": issuer});
    let parts = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    let signed = parts.join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    let random = SystemRandom::new();
    key.sign(
        &RSA_PKCS1_SHA256,
        &random,
        signed.as_bytes(),
        &mut signature,
    )
    .map_err(Error::internal)?;
    Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

impl Forge<'_> {
    /// The token covers this repository alone, and only what tfrelay does there.
    pub(super) async fn installation_token(&self) -> Result<String> {
        let repository = &self.settings.repository;
        let find = Call::get(self.repository_path() + "/installation", Permission::Read);
        let name = repository.rsplit('/').next();
        let permissions = json!({"pull_requests": "write", "statuses": "write"});
        let sign_in = async || {
            let Installation { id } = self.send(&find).await?;
            let ask = Call {
                method: Method::POST,
                path: format!("/app/installations/{id}/access_tokens"),
                body: Some(json!({"repositories": [name], "permissions": permissions})),
                needs: Permission::Comment,
            };
            self.send::<InstallationToken>(&ask).await
        };
        let explained = |error: Error| Error {
            fix: format!(
                "Check that the key belongs to the App of TFRELAY_FORGE_APP_ID, and that the App is installed on {repository} and may write pull requests and commit statuses."
            ),
            ..error
        };
        Ok(self.repeating(sign_in).await.map_err(explained)?.token)
    }
}
