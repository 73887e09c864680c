//! Where policies come from: the source, and places that only the deployer can change.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tfrelay_core::base::warning::Warning;

use super::Checkout;
use crate::{
    digest,
    error::{Error, Result},
    files,
    job::Job,
    policy::{Folder, PolicySet, is_policy, is_policy_or_data},
    request::{RunOptions, items},
    store::layout,
    text,
};

const FETCHED_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Policies {
    /// One for each place, so that one cannot redefine another's rules or data.
    sets: Vec<PolicySet>,
    /// Each of the source's folders, by its name and a digest.
    in_source: Vec<String>,
}

impl Policies {
    pub async fn load(job: &Job, checkout: &Checkout) -> Result<Self> {
        let tree = &checkout.cx.tree;
        let mut in_source = vec![
            tree.join("policy"),
            tree.join(checkout.cx.options.dir()).join("policy"),
        ];
        in_source.dedup();
        let committed = read(&in_source, tree)?;
        let digest_of =
            |folder: &Folder| digest::short(serde_json::json!(folder.files).to_string());
        let in_source = committed
            .iter()
            .map(|it| format!("the policies in {} ({})", it.name, digest_of(it)))
            .collect();
        let places = [
            vec![stored(job).await?],
            read(job.settings.policy_dir.as_slice(), tree)?,
            committed,
        ];
        let has_policy = |folders: &Vec<Folder>| {
            folders
                .iter()
                .flat_map(|it| &it.files)
                .any(|(name, _)| is_policy(name))
        };
        let sets = places
            .into_iter()
            .filter(has_policy)
            .map(|folders| PolicySet::new(&checkout.cx, folders));
        Ok(Self {
            sets: try_join_all(sets).await?,
            in_source,
        })
    }

    /// All that holds a plan back and that a commit can change, in words.
    pub fn with_guards(&self, options: &RunOptions) -> BTreeSet<String> {
        let protected = items(&options.protect)
            .iter()
            .map(|pattern| format!("protect {pattern}"));
        let ceiling = options
            .max_destroy
            .map(|most| format!("max_destroy {most}"));
        protected
            .chain(ceiling)
            .chain(self.in_source.iter().cloned())
            .collect()
    }

    pub async fn evaluate(&self, checkout: &Checkout, plan_json: &Path) -> Result<Vec<Warning>> {
        Ok(try_join_all(
            self.sets
                .iter()
                .map(|set| set.evaluate(&checkout.cx, plan_json)),
        )
        .await?
        .concat())
    }
}

async fn stored(job: &Job) -> Result<Folder> {
    let keys = job
        .store
        .list(layout::POLICIES)
        .await?
        .into_iter()
        .filter(|key| is_policy_or_data(key));
    let fetch = async |key: String| {
        let found = job.store.get(&key).await?;
        Ok::<_, Error>(found.map(|(bytes, _)| {
            (
                key[layout::POLICIES.len()..].to_owned(),
                text::decode(&bytes),
            )
        }))
    };
    let files: Vec<_> = stream::iter(keys.map(fetch))
        .buffered(FETCHED_AT_ONCE)
        .try_collect()
        .await?;
    Ok(Folder {
        name: layout::POLICIES.trim_end_matches('/').into(),
        files: files.into_iter().flatten().collect(),
    })
}

/// A folder with no policy in it is left out: many a root keeps its IAM documents under that name.
fn read(dirs: &[PathBuf], tree: &Path) -> Result<Vec<Folder>> {
    let relative = |path: &Path, base: &Path| {
        path.strip_prefix(base)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    let mut folders = Vec::new();
    for dir in dirs.iter().filter(|dir| dir.is_dir()) {
        let mut names: Vec<_> = files::under(dir)?
            .iter()
            .map(|file| relative(file, dir))
            .collect();
        names.retain(|name| is_policy_or_data(name));
        if names.iter().any(|name| is_policy(name)) {
            let files = names
                .into_iter()
                .map(|name| files::read_text(&dir.join(&name)).map(|text| (name, text)));
            folders.push(Folder {
                name: relative(dir, tree),
                files: files.collect::<Result<_>>()?,
            });
        }
    }
    Ok(folders)
}
