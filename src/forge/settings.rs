//! Which forge, which repository and which token: from the settings, or else from the CI job.

use super::{Kind, app, ci::CiJob};
use crate::{
    aws::{self, Aws},
    error::{Code, Error, Result},
    request::SecretRef,
    settings::{parsed, variable},
};

pub struct ForgeSettings {
    pub kind: Kind,
    /// With no slash at its end.
    pub api: String,
    pub repository: String,
    pub token: String,
    /// The token is then only good for asking for the installation's.
    pub is_app: bool,
}

impl ForgeSettings {
    pub async fn from_env(aws: &Aws) -> Result<Self> {
        let (given, job) = (
            parsed::<Kind>("TFRELAY_FORGE", "github, gitlab or gitea")?,
            CiJob::find(),
        );
        let kind = given.or(job.as_ref().map(|job| job.kind)).ok_or_else(|| {
            invalid(
                "TFRELAY_FORGE is not set, and this is no job of GitHub Actions or GitLab CI",
                "github, gitlab or gitea",
            )
        })?;
        let (api, repository) = job
            .filter(|job| job.kind == kind)
            .map(|job| (job.api, job.repository))
            .unwrap_or_default();
        let api = variable("TFRELAY_FORGE_URL")
            .or(api)
            .or(kind.public_api().map(str::to_owned))
            .unwrap_or_default();
        let repository = variable("TFRELAY_FORGE_REPOSITORY")
            .or(repository)
            .unwrap_or_default();
        let api = checked_api(kind, &api)?;
        let repository = checked_repository(kind, &repository)?;
        let app_id = variable("TFRELAY_FORGE_APP_ID");
        if app_id.is_some() && kind != Kind::Github {
            return Err(Code::InvalidSettings.error(
                format!("TFRELAY_FORGE_APP_ID is set, and {kind} has no Apps"),
                "Unset it, and give an access token.",
            ));
        }
        let secret = secret(kind, aws).await?;
        let token = match &app_id {
            Some(id) => app::signed_claim(id, &secret)?,
            None => checked_token(&secret)?,
        };
        Ok(Self {
            kind,
            api,
            repository,
            token,
            is_app: app_id.is_some(),
        })
    }
}

fn checked_api(kind: Kind, api: &str) -> Result<String> {
    let is_base = |uri: ureq::http::Uri| {
        matches!(uri.scheme_str(), Some("https" | "http")) && uri.query().is_none()
    };
    // The value is not repeated: it may hold a token.
    if api.contains('@') || !api.parse().is_ok_and(is_base) {
        return Err(invalid(
            "TFRELAY_FORGE_URL holds no API's base",
            &format!("a URL such as {}", kind.api_form()),
        ));
    }
    Ok(api.trim_end_matches('/').to_owned())
}

fn checked_repository(kind: Kind, given: &str) -> Result<String> {
    let repository = given.trim_matches('/').trim_end_matches(".git");
    let is_name = |part: &str| {
        !["", ".", ".."].contains(&part)
            && part
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
    };
    // GitLab also takes a project in a subgroup, or a project's number.
    if repository.split('/').all(is_name)
        && (kind == Kind::Gitlab || repository.split('/').count() == 2)
    {
        return Ok(repository.to_owned());
    }
    Err(invalid(
        "TFRELAY_FORGE_REPOSITORY names no repository",
        "OWNER/NAME",
    ))
}

/// Returns the token, or an App's private key.
async fn secret(kind: Kind, aws: &Aws) -> Result<String> {
    let (name, in_ci) = ("TFRELAY_FORGE_TOKEN", kind.token_variables());
    let form = format!(
        "ssm:NAME or secretsmanager:ID[#KEY], or put the token itself into {}",
        in_ci[0]
    );
    Ok(match variable(name) {
        Some(reference) if SecretRef::parse(name, &reference).is_err() => {
            return Err(invalid(
                &format!("{name} is not a reference to a secret"),
                &form,
            ));
        }
        Some(reference) => aws::secrets::fetch(aws, name, &reference).await?.value,
        None => in_ci
            .iter()
            .find_map(|name| variable(name))
            .ok_or_else(|| invalid(&format!("{name} is not set"), &form))?,
    })
}

fn checked_token(secret: &str) -> Result<String> {
    let token = secret.trim();
    if token.is_empty()
        || !token
            .chars()
            .all(|letter| letter.is_ascii_graphic() && letter != '"')
    {
        return Err(Code::InvalidSettings.error(
            "the forge's token is empty, or has a space, a quote or a character that no token has",
            "Store the token alone. If the secret is JSON, name its key as secretsmanager:ID#KEY. If it is an App's key, set TFRELAY_FORGE_APP_ID.",
        ));
    }
    Ok(token.to_owned())
}

fn invalid(cause: &str, expected: &str) -> Error {
    Code::InvalidSettings.error(cause, format!("Set it to {expected}."))
}
