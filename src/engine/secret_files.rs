//! Putting secrets where the code expects files, and keeping those files out of whatever is packed.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use tfrelay_config::syntax::Body;
use tokio::sync::OnceCell;

use crate::{
    aws::{self, Aws, secrets::Secret},
    error::{Code, Result},
    files,
    redact::Secrets,
    request::SecretFile,
    text,
};

/// The secret files of one run's folder. Each secret is fetched once.
pub struct SecretFiles {
    /// This is `None` for a job that uses no credentials, and so places no file.
    aws: Option<Aws>,
    secrets: Secrets,
    /// By the reference.
    fetched: Mutex<BTreeMap<String, Arc<OnceCell<Arc<Secret>>>>>,
    /// Each path with the reference that has been written there, if one has.
    paths: Mutex<BTreeMap<PathBuf, Option<String>>>,
}

impl SecretFiles {
    pub fn new(aws: Option<Aws>, secrets: Secrets) -> Self {
        Self {
            aws,
            secrets,
            fetched: Mutex::default(),
            paths: Mutex::default(),
        }
    }

    /// A user's folder may have its own copy there, which must stay out of the bundle even if the unit is skipped.
    pub fn reserve(&self, path: PathBuf) {
        self.paths.lock().entry(path).or_default();
    }

    pub fn is_secret(&self, path: &Path) -> bool {
        self.paths.lock().contains_key(path)
    }

    /// Follows links. It is asked of every input file, so a run without secret files resolves none.
    pub fn leads_to_secret(&self, path: &Path) -> Result<bool> {
        let has_any = !self.paths.lock().is_empty();
        Ok(has_any && self.is_secret(&fs_err::canonicalize(path)?))
    }

    /// The redactor then knows its values.
    pub async fn fetch(&self, file: &SecretFile) -> Result<Option<Arc<Secret>>> {
        let Some(aws) = &self.aws else {
            return Ok(None);
        };
        let cell = Arc::clone(
            self.fetched
                .lock()
                .entry(file.reference.clone())
                .or_default(),
        );
        let fetch = async || {
            let field = format!("secret_files.{:?}", file.path);
            let secret = aws::secrets::fetch(aws, &field, &file.reference).await?;
            learn_values(&secret.value, &self.secrets);
            Ok(Arc::new(secret))
        };
        cell.get_or_try_init(fetch).await.cloned().map(Some)
    }

    pub async fn place(&self, tree: &Path, file: &SecretFile) -> Result<()> {
        let Some(secret) = self.fetch(file).await? else {
            return Ok(());
        };
        let path = tree.join(&file.path);
        let refusal = |why: &str, fix: &str| {
            Code::InvalidRequest.error(format!("secret_files names {}, {why}", file.path), fix)
        };
        let mut paths = self.paths.lock();
        match paths.get(&path).cloned().flatten() {
            Some(other) if other != file.reference => {
                let why = format!("both for {other} and for {}", file.reference);
                return Err(refusal(&why, "Give each secret a path of its own."));
            }
            Some(_) if path.is_file() => return Ok(()),
            _ => {}
        }
        let nearest = path
            .ancestors()
            .skip(1)
            .find_map(|it| it.canonicalize().ok());
        if path.is_dir() || !nearest.is_some_and(|it| it.starts_with(tree) && it.is_dir()) {
            let why = "which cannot be a file of the source";
            return Err(refusal(
                why,
                "Correct the path, which is relative to the unit.",
            ));
        }
        files::write_atomic(&path, secret.value.as_bytes())?;
        paths.insert(path, Some(file.reference.clone()));
        Ok(())
    }

    /// Returns the files below `folder` that hold one, with the copies that Terragrunt, a hook or a link has made.
    pub fn copies_under(&self, folder: &Path) -> Result<BTreeSet<PathBuf>> {
        let mut found: BTreeSet<_> = self.paths.lock().keys().cloned().collect();
        let fetched = self.fetched.lock().clone();
        let secrets: Vec<_> = fetched.values().filter_map(|cell| cell.get()).collect();
        if secrets.is_empty() {
            return Ok(found);
        }
        let names: BTreeSet<_> = found
            .iter()
            .map(|it| files::name(it).into_owned())
            .collect();
        for file in files::under(folder)? {
            let is_copy = || {
                let content = fs_err::read(&file).unwrap_or_default();
                secrets.iter().any(|it| it.value.as_bytes() == content)
            };
            if names.contains(&*files::name(&file)) && !file.is_symlink() && is_copy() {
                found.insert(file);
            }
        }
        Ok(found)
    }
}

/// The redactor finds JSON's values by itself. Any other file is taken both as HCL and as lines of settings.
fn learn_values(content: &str, secrets: &Secrets) {
    let content = text::decode(content.as_bytes());
    secrets.learn(&content);
    let body = Body::parse_values(Path::new("secret.tfvars"), &content).unwrap_or_default();
    for value in body.attributes.iter().filter_map(|it| it.expr.value()) {
        secrets.learn_json(&value);
    }
    for line in content.lines() {
        let setting = line.split_once(['=', ':']).map(|(_, value)| value);
        let Some(value) = setting.or(line.trim().strip_prefix("- ")) else {
            continue;
        };
        let without_comment = value.split(" #").next().unwrap_or_default();
        for value in [value, without_comment] {
            let value = value.trim().trim_end_matches(',').trim_matches(['"', '\'']);
            if value.contains(char::is_alphanumeric) && value.chars().count() >= 4 {
                secrets.learn(value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_masked_in_whatever_form_its_file_has() {
        for content in [
            "hunter-22\n",
            "\u{feff}db = { password = \"hunter-22\" }\r\n",
            "password = <<EOT\nhunter-22\nEOT\n",
            r#"{"db": {"passwords": ["hunter-22"]}}"#,
            "export PASSWORD='hunter-22'\nOTHER=1",
            "db:\n  password: hunter-22 # rotated\n",
            "passwords:\n  - \"hunter-22\"\n",
            "[default]\naws_secret_access_key = hunter-22\n",
        ] {
            let secrets = Secrets::default();
            learn_values(content, &secrets);
            assert_eq!(
                secrets.mask("a hunter-22 b"),
                "a (sensitive) b",
                "{content}"
            );
        }
    }
}
