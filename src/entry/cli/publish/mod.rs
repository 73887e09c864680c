//! `tfrelay publish`: a validated module under a version that never changes.

mod gitlab;

use std::path::Path;

use serde::Serialize;

use super::{args::PublishArgs, locate::existing};
use crate::{
    aws::s3::Bucket,
    digest,
    error::{Code, Result},
    job::{Delivery, Job},
    request::RawRequest,
    settings::variable,
    store::{
        Body, Condition,
        pack::{Contents, pack, write_tar},
        unpack::{Origin, unpack},
    },
    task::blocking,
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
        let done = if self.is_new {
            "Published"
        } else {
            "Already published, with the same content:"
        };
        write!(f, "{done} {}\n  source = \"{}\"", self.version, self.source)
    }
}

pub async fn publish(
    job: &std::sync::Arc<Job>,
    args: &PublishArgs,
    validate: RawRequest,
) -> Result<Published> {
    let version = semver::Version::parse(args.version.trim().trim_start_matches(['v', 'V']))
        .map_err(|_| {
            Code::InvalidRequest.error(
                format!("{:?} is not a semantic version", args.version),
                "Write it as 1.2.3 or v1.2.3.",
            )
        })?
        .to_string();
    if let Some(name) = [&args.name, &args.system].into_iter().find(|name| {
        name.is_empty()
            || !name
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
    }) {
        return Err(Code::InvalidRequest.error(
            format!("{name:?} cannot name a module"),
            "Use letters, digits, hyphens and underscores.",
        ));
    }
    let dir = existing(&args.dir, Code::DirNotFound)?;
    // What is validated is the archive, so a file that the module needs cannot be missing from it.
    let scratch = tempfile::tempdir()?;
    let (zip, tree) = (
        scratch.path().join("module.zip"),
        scratch.path().join("module"),
    );
    pack(&dir, Contents::Module, &super::git::ignored(&dir)?, &zip)?;
    unpack(&zip, &tree, Origin::Source)?;
    job.execute(validate, Delivery::from_folder(Some(tree.clone())))
        .await?;

    let archive = tar_gz(&tree)?;
    let sha256 = digest::of_bytes(&archive);
    let (source, existing) = match args.to.strip_prefix("s3://") {
        Some(place) => to_s3(job, place, &args.name, &version, &archive).await?,
        None if args.to.eq_ignore_ascii_case("gitlab") => {
            let (module, version) = (format!("{}/{}", args.name, args.system), version.clone());
            blocking(move || gitlab::upload(&module, &version, &archive)).await?
        }
        None => {
            return Err(Code::InvalidRequest.error(
                format!("--to {:?} is no known place", args.to),
                "Give s3://BUCKET/PREFIX or gitlab.",
            ));
        }
    };
    if existing
        .as_ref()
        .is_some_and(|existing| *existing != sha256)
    {
        return Err(Code::VersionExists.error(
            format!(
                "{} {version} is already published, with other content",
                args.name
            ),
            "Publish under a new version.",
        ));
    }
    Ok(Published {
        version,
        source,
        sha256,
        is_new: existing.is_none(),
    })
}

/// The same bytes for the same files. Links become copies, which every consumer can unpack.
fn tar_gz(tree: &Path) -> Result<Vec<u8>> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    write_tar(tree, &mut packed)?;
    Ok(packed.finish()?)
}

/// The module's source, and the hash of what that version held before.
async fn to_s3(
    job: &Job,
    place: &str,
    name: &str,
    version: &str,
    archive: &[u8],
) -> Result<(String, Option<String>)> {
    let (bucket_name, prefix) = place.split_once('/').unwrap_or((place, ""));
    let (bucket, key) = (
        Bucket::new(&job.aws, bucket_name),
        format!("{}/{name}/{version}.tar.gz", prefix.trim_matches('/')),
    );
    let key = key.trim_start_matches('/');
    let existing = match bucket
        .put(key, Body::Bytes(archive), Condition::Absent)
        .await?
    {
        Some(_) => None,
        None => bucket
            .get(key)
            .await?
            .map(|(bytes, _)| digest::of_bytes(bytes)),
    };
    let region = job.aws.region().await;
    let source = match variable("AWS_ENDPOINT_URL_S3").or(variable("AWS_ENDPOINT_URL")) {
        Some(endpoint) => format!(
            "s3::{}/{bucket_name}/{key}?region={region}",
            endpoint.trim_end_matches('/')
        ),
        None => format!("s3::https://{bucket_name}.s3.{region}.amazonaws.com/{key}"),
    };
    Ok((source, existing))
}
