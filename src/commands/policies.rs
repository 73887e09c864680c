//! Where policies come from: the source, and places that only the deployer can change.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use super::{Job, checkout::Checkout};
use crate::{
    change::warnings::{Warning, WarningCode},
    error::{Code, Error, Result},
    files,
    policy::{self, Policy},
    store::layout,
    task::blocking,
    text,
};

const TIME_LIMIT: Duration = Duration::from_secs(10);

pub struct Policies(Vec<Vec<Policy>>);

fn is_policy(name: &str) -> bool {
    name.ends_with(".rego") && !name.ends_with("_test.rego")
}

impl Policies {
    pub async fn load(job: &Job, checkout: &Checkout) -> Result<Self> {
        let mut stored = Vec::new();
        for key in job.store.list(layout::POLICIES).await?.into_iter().filter(|key| is_policy(key)) {
            stored.extend(job.store.get(&key).await?.map(|(bytes, _)| (key, text::decode(&bytes))));
        }
        let tree = &checkout.cx.tree;
        let mut in_source = vec![tree.join("policy"), tree.join(checkout.cx.request.dir()).join("policy")];
        in_source.dedup();
        let sets = [stored, read(job.settings.policy_dir.as_slice(), tree)?, read(&in_source, tree)?];
        Ok(Self(sets.into_iter().filter(|set| !set.is_empty()).collect()))
    }

    pub async fn evaluate(&self, plan_json: &Path) -> Result<Vec<Warning>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let (sets, json) = (self.0.clone(), fs_err::read_to_string(plan_json)?);
        let evaluate = blocking(move || {
            Ok(sets.iter().map(|set| policy::evaluate(set, &json, TIME_LIMIT)).collect::<Result<Vec<_>>>()?.concat())
        });
        // The evaluator looks at the clock between steps, and one step can be long.
        tokio::time::timeout(TIME_LIMIT * 4, evaluate)
            .await
            .map_err(|_| Code::PolicyFailed.error("the policies ran too long", "Simplify them."))?
    }
}

fn read(dirs: &[PathBuf], tree: &Path) -> Result<Vec<Policy>> {
    let mut policies = Vec::new();
    for dir in dirs.iter().filter(|dir| dir.is_dir()) {
        for file in files::under(dir)?.iter().filter(|file| is_policy(&file.to_string_lossy())) {
            let name = file.strip_prefix(tree).unwrap_or(file).display().to_string();
            policies.push((name, files::read_text(file)?));
        }
    }
    Ok(policies)
}

pub fn denial(findings: &[Warning]) -> Option<Error> {
    let denied: Vec<_> = findings
        .iter()
        .filter(|finding| finding.code == WarningCode::PolicyDenied)
        .map(|finding| &finding.message)
        .collect();
    (!denied.is_empty()).then(|| {
        Code::PolicyDenied.error(
            format!("a policy denies the plan: {}", text::list(denied, 20)),
            "Change the configuration to meet the policy.",
        )
    })
}
