//! Who holds a state's lock: in an S3 lock file, in DynamoDB, or in both.

use futures_util::future::OptionFuture;

use super::{Root, backend::Backend, environment, lock::Lock};
use crate::{
    aws::{Aws, dynamodb, roles, s3::Bucket},
    error::Result,
};

/// Reads a lock as the backend would. It borrows nothing, so that a session can close meanwhile.
pub struct LockReader {
    backend: Backend,
    aws: Aws,
    /// The role that the deployer has given the backend's `profile`.
    profile_role: Option<String>,
}

impl Root<'_> {
    pub async fn lock_reader(&self) -> LockReader {
        let backend = self.backend();
        let profile_role = backend
            .setting("profile")
            .and_then(|name| self.cx.settings.profiles.get(name))
            .cloned();
        // Terragrunt's `iam_role` gives Terraform other keys.
        let has_own_keys = environment::keys(&self.env) != environment::keys(&self.cx.env);
        let aws = match environment::keys(&self.env).filter(|_| has_own_keys) {
            Some((id, secret, token)) => self.cx.aws.with_keys(id, secret, token).await,
            None => self.cx.aws.clone(),
        };
        let aws = aws
            .aimed_at(
                environment::get(&self.env, "AWS_REGION").filter(|it| !it.is_empty()),
                None,
            )
            .await;
        LockReader {
            backend,
            aws,
            profile_role,
        }
    }
}

impl LockReader {
    pub async fn read(&self) -> Lock {
        match self
            .backend
            .setting("bucket")
            .zip(self.backend.s3_key())
            .filter(|_| self.backend.is_s3())
        {
            Some((bucket, key)) => self
                .read_s3(bucket, &key)
                .await
                .unwrap_or_else(|error| Lock::Unreadable(error.cause)),
            // A local lock dies with its holder.
            None if self.backend.is_local() => Lock::Free,
            None => Lock::Unreadable("tfrelay reads only the locks of the S3 backend".into()),
        }
    }

    async fn read_s3(&self, bucket: &str, key: &str) -> Result<Lock> {
        let backend = &self.backend;
        let (has_file, table) = (
            backend.config["use_lockfile"] == true,
            backend.setting("dynamodb_table"),
        );
        if !has_file && table.is_none() {
            return Ok(Lock::Free);
        }
        let aws = self.identity().await?;
        let file = async {
            let aws = self.aimed(&aws, "s3", "endpoint").await;
            Ok(Bucket::new(&aws, bucket)
                .get(&format!("{key}.tflock"))
                .await?
                .map(|(bytes, _)| bytes.to_vec()))
        };
        let item = async |table| {
            let aws = self.aimed(&aws, "dynamodb", "dynamodb_endpoint").await;
            Ok(dynamodb::lock_info(&aws, table, &format!("{bucket}/{key}"))
                .await?
                .map(String::into_bytes))
        };
        let found = tokio::join!(
            OptionFuture::from(has_file.then_some(file)),
            OptionFuture::from(table.map(item))
        );
        let lock = |read: Result<Option<Vec<u8>>>| match read {
            Ok(info) => info.map_or(Lock::Free, |info| Lock::of_info(&info)),
            Err(error) => Lock::Unreadable(error.cause),
        };
        Ok(<[_; 2]>::from(found)
            .into_iter()
            .flatten()
            .map(lock)
            .fold(Lock::Free, Lock::with))
    }

    async fn aimed(&self, aws: &Aws, service: &str, older_setting: &str) -> Aws {
        let endpoint = self.backend.config["endpoints"][service]
            .as_str()
            .or(self.backend.setting(older_setting));
        aws.aimed_at(self.backend.setting("region"), endpoint).await
    }

    async fn identity(&self) -> Result<Aws> {
        let Self {
            backend,
            aws,
            profile_role,
        } = self;
        let mut aws = match (
            backend
                .setting("access_key")
                .zip(backend.setting("secret_key")),
            profile_role,
            backend.setting("profile"),
        ) {
            (Some((id, secret)), ..) => aws.with_keys(id, secret, backend.setting("token")).await,
            (None, Some(role), _) => {
                aws.acting_as(role, roles::assume(aws, role, "lock").await?)
                    .await
            }
            (None, None, Some(profile)) => aws.with_profile(profile).await,
            (None, None, None) => aws.clone(),
        };
        for role in backend.roles() {
            let (arn, session) = (
                role["role_arn"].as_str().unwrap_or_default(),
                role["session_name"].as_str(),
            );
            let sts = self.aimed(&aws, "sts", "sts_endpoint").await;
            let keys = roles::assume_as(
                &sts,
                arn,
                session.unwrap_or("tfrelay-lock"),
                role["external_id"].as_str(),
            )
            .await?;
            aws = aws.acting_as(arn, keys).await;
        }
        Ok(aws)
    }
}
