//! Getting a source as a zip on local disk.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use tfrelay_core::terraform::denial;

use crate::{
    aws::s3::Bucket,
    digest,
    error::{Code, Error, Result},
    job::{Caller, Delivery, Job},
    request::{SourceRequest, s3_location},
    store::{
        Body,
        layout::FunctionKind,
        pack::{Contents, pack},
        unpack::{MOST_ZIP_BYTES, too_large},
    },
    task::blocking,
};

#[derive(Clone)]
pub enum Source {
    Object {
        bucket: Bucket,
        key: String,
    },
    Folder(PathBuf),
    /// This job has fetched it already.
    Zip(PathBuf),
}

impl Source {
    pub fn of(job: &Job, request: &SourceRequest, delivery: &Delivery) -> Result<Option<Self>> {
        let named = request.location.as_deref().map(s3_location).transpose()?;
        Ok(delivery
            .source
            .clone()
            .or(named.map(|(bucket, key)| Self::Object {
                bucket: Bucket::new(&job.aws, bucket),
                key: key.to_owned(),
            })))
    }

    pub fn required(job: &Job, request: &SourceRequest, delivery: &Delivery) -> Result<Self> {
        Self::of(job, request, delivery)?.ok_or_else(|| {
            Code::InvalidRequest.error(
                "the request has no source",
                r#"Add "source": "s3://bucket/key.zip", or give the action an input artifact."#,
            )
        })
    }

    /// Copies it to where a function of that kind can read it, and returns a request's `source`.
    pub async fn upload(&self, job: &Job, reader: FunctionKind) -> Result<String> {
        let zip = tempfile::NamedTempFile::new()?;
        self.fetch(job, zip.path()).await?;
        let key = reader.uploaded_source(&digest::of_file_off_thread(zip.path()).await?);
        job.store.put(&key, Body::File(zip.path())).await?;
        Ok(job.store.location(&key))
    }

    /// A folder goes through a zip too, so that one set of checks holds for every source.
    pub async fn fetch(&self, job: &Job, to: &Path) -> Result<()> {
        match self {
            Self::Object { bucket, key } => {
                let admit = |size| {
                    if size > MOST_ZIP_BYTES {
                        Err(too_large(&format!("the zip has {} MiB", size >> 20)))
                    } else {
                        Ok(())
                    }
                };
                let with_hint = |error: Error| {
                    let hint = denial::hint(&error.cause).filter(|_| job.caller == Caller::Invoke);
                    Error {
                        fix: hint.unwrap_or(error.fix),
                        ..error
                    }
                };
                if bucket.download(key, to, admit).await.map_err(with_hint)? {
                    return Ok(());
                }
                Err(Code::SourceNotFound.error(
                    format!("there is no {}", bucket.url(key)),
                    "Upload the zip, or correct the source.",
                ))
            }
            Self::Zip(zip) => Ok(fs_err::hard_link(zip, to)?),
            Self::Folder(folder) => {
                let ours = [job.settings.work_dir.clone(), job.store.location("").into()];
                let left_out: BTreeSet<_> = ours
                    .into_iter()
                    .chain(job.settings.provider_mirror.clone())
                    .filter_map(|path| path.canonicalize().ok())
                    .collect();
                let (folder, to) = (folder.clone(), to.to_owned());
                blocking(move || pack(&folder, Contents::Source, &left_out, &to)).await
            }
        }
    }
}
