//! `tfrelay publish`: a validated module under a version that never changes.

use std::{io::Read, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::utf8_percent_encode;
use serde::Serialize;

use super::args::PublishArgs;
use crate::{
    aws::s3::Bucket,
    digest,
    error::{Code, Error, Result},
    files,
    request::Request,
    run::{Job, Order, source::Source},
    settings::variable,
    store::{
        Body, Condition,
        pack::{Contents, pack},
        unpack::{Origin, unpack},
    },
    task::blocking,
    text::URL_UNRESERVED,
};

#[derive(Serialize)]
pub struct Published {
    version: String,
    /// What a `module` block's `source` takes.
    source: String,
    sha256: String,
    /// `false` if the very same archive was there already.
    is_new: bool,
}

impl std::fmt::Display for Published {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let done = if self.is_new { "Published" } else { "Already published, with the same content:" };
        write!(f, "{done} {}\n  source = \"{}\"", self.version, self.source)
    }
}

pub async fn publish(job: &Job, args: &PublishArgs, validate: Request) -> Result<Published> {
    let version = semver::Version::parse(args.version.trim().trim_start_matches(['v', 'V']))
        .map_err(|_| {
            Code::InvalidRequest
                .error(format!("{:?} is not a semantic version", args.version), "Write it as 1.2.3 or v1.2.3.")
        })?
        .to_string();
    if let Some(name) = [&args.name, &args.system].into_iter().find(|name| {
        name.is_empty() || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
    }) {
        return Err(Code::InvalidRequest
            .error(format!("{name:?} cannot name a module"), "Use letters, digits, hyphens and underscores."));
    }
    if !args.dir.is_dir() {
        return Err(Code::DirNotFound.error(format!("there is no folder {}", args.dir.display()), "Correct the path."));
    }
    // What is validated is the archive, so a file that the module needs cannot be missing from it.
    let scratch = tempfile::tempdir()?;
    let (zip, tree) = (scratch.path().join("module.zip"), scratch.path().join("module"));
    pack(&args.dir, Contents::Module, &[], &zip)?;
    unpack(&zip, &tree, Origin::Source)?;
    job.execute(Order { source: Some(Source::Folder(tree.clone())), ..validate.into() }).await?;

    let archive = tar_gz(&tree)?;
    let sha256 = digest::of_bytes(&archive);
    let (source, existing) = match args.to.strip_prefix("s3://") {
        Some(place) => to_s3(job, place, &args.name, &version, &archive).await?,
        None if args.to.eq_ignore_ascii_case("gitlab") => {
            let (module, version) = (format!("{}/{}", args.name, args.system), version.clone());
            blocking(move || to_gitlab(&module, &version, &archive)).await?
        }
        None => {
            return Err(Code::InvalidRequest
                .error(format!("--to {:?} is no known place", args.to), "Give s3://BUCKET/PREFIX or gitlab."));
        }
    };
    if existing.as_ref().is_some_and(|existing| *existing != sha256) {
        return Err(Code::VersionExists.error(
            format!("{} {version} is already published, with other content", args.name),
            "Publish under a new version.",
        ));
    }
    Ok(Published { version, source, sha256, is_new: existing.is_none() })
}

/// The same bytes for the same files. Links become copies, which every consumer can unpack.
fn tar_gz(tree: &Path) -> Result<Vec<u8>> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default()));
    tar.mode(tar::HeaderMode::Deterministic);
    for file in files::under(tree)? {
        tar.append_path_with_name(&file, file.strip_prefix(tree).map_err(Error::internal)?)?;
    }
    Ok(tar.into_inner()?.finish()?)
}

/// The module's source, and the hash of what that version held before.
async fn to_s3(job: &Job, place: &str, name: &str, version: &str, archive: &[u8]) -> Result<(String, Option<String>)> {
    let (bucket_name, prefix) = place.split_once('/').unwrap_or((place, ""));
    let (bucket, key) =
        (Bucket::new(&job.aws, bucket_name), format!("{}/{name}/{version}.tar.gz", prefix.trim_matches('/')));
    let key = key.trim_start_matches('/');
    let existing = match bucket.put(key, Body::Bytes(archive), Condition::Absent).await? {
        Some(_) => None,
        None => bucket.get(key).await?.map(|(bytes, _)| digest::of_bytes(bytes)),
    };
    let region = job.aws.region().await;
    let source = match variable("AWS_ENDPOINT_URL_S3").or(variable("AWS_ENDPOINT_URL")) {
        Some(endpoint) => format!("s3::{}/{bucket_name}/{key}?region={region}", endpoint.trim_end_matches('/')),
        None => format!("s3::https://{bucket_name}.s3.{region}.amazonaws.com/{key}"),
    };
    Ok((source, existing))
}

/// <https://docs.gitlab.com/api/packages/terraform-modules/>
fn to_gitlab(module: &str, version: &str, archive: &[u8]) -> Result<(String, Option<String>)> {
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

    let trust = ureq::tls::TlsConfig::builder().root_certs(ureq::tls::RootCerts::PlatformVerifier).build();
    let config = ureq::Agent::config_builder()
        .tls_config(trust)
        .http_status_as_error(false)
        .timeout_global(Some(std::time::Duration::from_secs(300)));
    let client: ureq::Agent = config.build().into();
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
                return Err(failed(format!("the upload got {}: {}", sent.status(), crate::text::shorten(&words, 500))));
            }
            None
        }
        _ => return Err(failed(format!("looking for the version got {}", found.status()))),
    };
    let [host, group] = [("CI_SERVER_HOST", "HOST"), ("CI_PROJECT_ROOT_NAMESPACE", "GROUP")]
        .map(|(name, blank)| variable(name).unwrap_or(blank.into()));
    Ok((format!("{host}/{group}/{module}"), existing))
}
