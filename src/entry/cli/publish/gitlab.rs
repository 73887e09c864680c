//! GitLab's module registry: <https://docs.gitlab.com/api/packages/terraform-modules/>

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::utf8_percent_encode;

use crate::{
    digest,
    error::{Code, Result},
    settings::variable,
    text::URL_UNRESERVED,
};

/// The module's source, and the hash of what that version held before.
pub fn upload(module: &str, version: &str, archive: &[u8]) -> Result<(String, Option<String>)> {
    let needed = |name: &str| {
        variable(name).ok_or_else(|| {
            Code::InvalidSettings.error(
                format!("{name} is not set"),
                "Run this in a GitLab job, or set CI_API_V4_URL, CI_PROJECT_ID and GITLAB_TOKEN.",
            )
        })
    };
    let (api, project) = (needed("CI_API_V4_URL")?, needed("CI_PROJECT_ID")?);
    let (header, token) = variable("GITLAB_TOKEN").map_or_else(
        || needed("CI_JOB_TOKEN").map(|token| ("JOB-TOKEN", token)),
        |token| Ok(("PRIVATE-TOKEN", token)),
    )?;
    let encoded = |text| utf8_percent_encode(text, URL_UNRESERVED);
    let url = format!(
        "{}/projects/{}/packages/terraform/modules/{module}/{}",
        api.trim_end_matches('/'),
        encoded(&project),
        encoded(version)
    );

    let client = crate::http::config(std::time::Duration::from_secs(300))
        .build()
        .new_agent();
    let failed = |what: String| {
        Code::PublishFailed.error(
            format!("GitLab, at {url}: {what}"),
            "Check the project, and that the token may write its package registry.",
        )
    };

    // A group may allow duplicates, so GitLab's own refusal cannot be relied on.
    let login = STANDARD.encode(format!("gitlab-ci-token:{token}"));
    let mut found = client
        .get(&url)
        .header("Authorization", format!("Basic {login}"))
        .call()
        .map_err(|error| failed(error.to_string()))?;
    let existing = match found.status().as_u16() {
        200 => {
            let mut bytes = Vec::new();
            found.body_mut().as_reader().read_to_end(&mut bytes)?;
            Some(digest::of_bytes(bytes))
        }
        404 => {
            let mut sent = client
                .put(format!("{url}/file"))
                .header(header, &token)
                .send(archive)
                .map_err(|error| failed(error.to_string()))?;
            if !sent.status().is_success() {
                let words = sent.body_mut().read_to_string().unwrap_or_default();
                return Err(failed(format!(
                    "the upload got {}: {}",
                    sent.status(),
                    crate::text::shorten(&words, 500)
                )));
            }
            None
        }
        _ => {
            return Err(failed(format!(
                "looking for the version got {}",
                found.status()
            )));
        }
    };
    let [host, group] = [
        ("CI_SERVER_HOST", "HOST"),
        ("CI_PROJECT_ROOT_NAMESPACE", "GROUP"),
    ]
    .map(|(name, blank)| variable(name).unwrap_or(blank.into()));
    Ok((format!("{host}/{group}/{module}"), existing))
}
