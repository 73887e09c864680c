//! Finding programs: in the package, in a layer, on `PATH`, then in the store.

use std::{
    collections::BTreeSet,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use semver::Version;
use serde::{Deserialize, Serialize};

use super::version::satisfies;
use crate::{
    digest,
    error::{Code, Result},
    request::EngineKind,
    store::{Store, layout},
    task::blocking,
    text,
};

#[derive(Clone)]
pub struct Engine {
    pub kind: EngineKind,
    pub program: PathBuf,
    pub version: Version,
}

/// A program that a new sandbox does not have on disk.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FetchedTool {
    Stored { name: String, version: String },
    PackagedConftest,
}

const CONFTEST: &str = "conftest";

pub struct Tools {
    store: Store,
    cache: PathBuf,
    install_lock: tokio::sync::Mutex<()>,
    /// Apart, so that Terraform need not wait for it.
    conftest_lock: tokio::sync::Mutex<()>,
    used: parking_lot::Mutex<BTreeSet<FetchedTool>>,
}

pub fn package_dir() -> Option<PathBuf> {
    let own_dir = || Some(std::env::current_exe().ok()?.parent()?.to_owned());
    std::env::var_os("LAMBDA_TASK_ROOT")
        .map(PathBuf::from)
        .or_else(own_dir)
}

pub fn bundled_dirs() -> Vec<PathBuf> {
    package_dir()
        .map(|package| package.join("bin"))
        .into_iter()
        .chain(["/opt/bin".into()])
        .filter(|dir| dir.is_dir())
        .collect()
}

fn installed(name: &str) -> impl Iterator<Item = PathBuf> {
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let dirs = bundled_dirs()
        .into_iter()
        .chain(std::env::split_paths(&inherited));
    let found = which::which_in_global(name, std::env::join_paths(dirs).ok());
    found
        .into_iter()
        .flatten()
        .filter_map(|file| std::path::absolute(file).ok())
}

impl Tools {
    pub fn new(store: &Store, cache: PathBuf) -> Self {
        let (install_lock, conftest_lock, used) = Default::default();
        Self {
            store: store.clone(),
            cache,
            install_lock,
            conftest_lock,
            used,
        }
    }

    pub fn used(&self) -> BTreeSet<FetchedTool> {
        self.used.lock().clone()
    }

    /// For a program that the job may turn out not to need.
    pub async fn fetch_ahead(&self, tool: &FetchedTool) -> Result<PathBuf> {
        let is_other = matches!(tool, FetchedTool::Stored { name, .. } if name != CONFTEST);
        let _guard = if is_other {
            &self.install_lock
        } else {
            &self.conftest_lock
        }
        .lock()
        .await;
        self.install(tool).await
    }

    async fn install(&self, tool: &FetchedTool) -> Result<PathBuf> {
        let packaged = || {
            package_dir()
                .map(|package| package.join("libexec/conftest.zst"))
                .filter(|file| file.is_file())
        };
        match (tool, packaged(), self.cache.clone()) {
            (FetchedTool::Stored { name, version }, ..) => self.download(name, version).await,
            (_, Some(packaged), cache) => {
                blocking(move || unpacked(&packaged, &cache, CONFTEST)).await
            }
            (_, None, _) => Err(self.not_found(
                CONFTEST,
                "there are policies, and no conftest to judge by them".into(),
            )),
        }
    }

    async fn fetch(&self, tool: FetchedTool) -> Result<PathBuf> {
        self.install(&tool)
            .await
            .inspect(|_| _ = self.used.lock().insert(tool))
    }

    /// The first engine that meets every constraint. One that cannot be read is left to the engine.
    pub async fn engine(&self, kind: EngineKind, constraints: &[String]) -> Result<Engine> {
        let _guard = self.install_lock.lock().await;
        let suits = |version: &Version| {
            constraints
                .iter()
                .all(|wanted| satisfies(version, wanted) != Some(false))
        };
        let (name, mut seen) = (kind.program(), Vec::new());
        for program in installed(name) {
            let (memory, asked) = (self.cache.join("versions"), program.clone());
            match blocking(move || Ok(version_of(&asked, &memory))).await? {
                Some(version) if suits(&version) => {
                    return Ok(Engine {
                        kind,
                        program,
                        version,
                    });
                }
                Some(version) => seen.push(format!("{version} ({})", program.display())),
                None => seen.push(format!(
                    "{} (which does not tell its version)",
                    program.display()
                )),
            }
        }
        for version in self.stored_versions(name).await? {
            if suits(&version) {
                return Ok(Engine {
                    kind,
                    program: self.fetch(stored(name, &version)).await?,
                    version,
                });
            }
            seen.push(format!("{version} (in the store)"));
        }
        let wanted = if constraints.is_empty() {
            String::new()
        } else {
            format!(" that matches {}", constraints.join(" and "))
        };
        Err(self.not_found(
            name,
            format!(
                "there is no {name}{wanted}; available: {}",
                text::list(seen, 20)
            ),
        ))
    }

    pub async fn terragrunt(&self) -> Result<PathBuf> {
        const NAME: &str = "terragrunt";
        let _guard = self.install_lock.lock().await;
        if let Some(program) = installed(NAME).next() {
            return Ok(program);
        }
        match self.stored_versions(NAME).await?.first() {
            Some(version) => self.fetch(stored(NAME, version)).await,
            None => Err(self.not_found(
                NAME,
                "dir holds Terragrunt units, and there is no terragrunt".into(),
            )),
        }
    }

    /// The package holds it compressed, since Lambda has no room for more. One that the deployer gives comes first.
    pub async fn conftest(&self) -> Result<PathBuf> {
        if let Some(program) = installed(CONFTEST).next() {
            return Ok(program);
        }
        let versions = self.stored_versions(CONFTEST).await?;
        let _guard = self.conftest_lock.lock().await;
        self.fetch(
            versions
                .first()
                .map_or(FetchedTool::PackagedConftest, |version| {
                    stored(CONFTEST, version)
                }),
        )
        .await
    }

    fn not_found(&self, name: &str, cause: String) -> crate::error::Error {
        let place = self
            .store
            .location(&format!("{}VERSION/{name}", layout::tools(name)));
        Code::ToolNotFound.error(
            cause,
            format!("Put it on PATH, or at {place} with its SHA-256 in {name}.sha256 beside it. The runner module's `tools` input does that."),
        )
    }

    /// Newest first.
    async fn stored_versions(&self, name: &str) -> Result<Vec<Version>> {
        let prefix = layout::tools(name);
        let version = |key: &String| {
            key.strip_prefix(&prefix)?
                .strip_suffix(name)?
                .strip_suffix('/')?
                .parse()
                .ok()
        };
        let mut versions: Vec<Version> = self
            .store
            .list(&prefix)
            .await?
            .iter()
            .filter_map(version)
            .collect();
        versions.sort_by(|a, b| b.cmp(a));
        Ok(versions)
    }

    async fn download(&self, name: &str, version: &str) -> Result<PathBuf> {
        let key = format!("{}{version}/{name}", layout::tools(name));
        let altered = |why: &str| {
            Code::ToolAltered.error(
                format!("{} {why}", self.store.location(&key)),
                format!("Upload it again, with `sha256sum {name}` in {name}.sha256."),
            )
        };
        let (sum, _) = self
            .store
            .get(&format!("{key}.sha256"))
            .await?
            .ok_or_else(|| altered("has no .sha256 beside it"))?;
        let expected = text::decode(&sum)
            .split_whitespace()
            .next()
            .unwrap_or_default()
            .to_lowercase();
        let program = self
            .cache
            .join("tools")
            .join(digest::short(&expected))
            .join(name);
        let hash = async || {
            let (memory, file) = (self.cache.join("hashes"), program.clone());
            blocking(move || Ok(digest::of_file_remembered(&file, &memory)?))
                .await
                .ok()
        };
        if hash().await.as_ref() == Some(&expected) {
            return Ok(program);
        }
        let dir = program.parent().unwrap_or(&self.cache);
        fs_err::create_dir_all(dir)?;
        let staged = tempfile::NamedTempFile::new_in(dir)?.into_temp_path();
        self.store.download(&key, &staged).await?;
        fs_err::set_permissions(&staged, std::fs::Permissions::from_mode(0o555))?;
        staged.persist(&program).map_err(std::io::Error::from)?;
        if hash().await.as_ref() != Some(&expected) {
            fs_err::remove_file(&program)?;
            return Err(altered("does not match its .sha256"));
        }
        Ok(program)
    }
}

fn stored(name: &str, version: &Version) -> FetchedTool {
    FetchedTool::Stored {
        name: name.to_owned(),
        version: version.to_string(),
    }
}

fn unpacked(compressed: &Path, cache: &Path, name: &str) -> Result<PathBuf> {
    let dir = cache
        .join("tools")
        .join(digest::short(digest::of_file_remembered(
            compressed,
            &cache.join("hashes"),
        )?));
    if !dir.join(name).is_file() {
        fs_err::create_dir_all(&dir)?;
        let mut staged = tempfile::NamedTempFile::new_in(&dir)?;
        zstd::stream::copy_decode(fs_err::File::open(compressed)?, &mut staged)?;
        fs_err::set_permissions(&staged, std::fs::Permissions::from_mode(0o555))?;
        staged
            .persist(dir.join(name))
            .map_err(std::io::Error::from)?;
    }
    Ok(dir.join(name))
}

fn version_of(program: &Path, memory: &Path) -> Option<Version> {
    #[derive(Deserialize)]
    struct Answer {
        terraform_version: String,
    }
    let ask = || {
        let mut command = std::process::Command::new(program);
        command
            .args(["version", "-json"])
            .current_dir("/")
            .env("CHECKPOINT_DISABLE", "1")
            .env_remove("TF_CLI_ARGS");
        Ok(serde_json::from_slice::<Answer>(&command.output()?.stdout)?.terraform_version)
    };
    digest::remembered(memory, program, ask).ok()?.parse().ok()
}
