//! The rules for each field's value.

use std::sync::Arc;

use super::{RawRequest, RunOptions, entries, globs, items};
use crate::base::{
    error::{Code, Error, Result},
    json::{MOST_DEPTH, depth},
};

/// These steer Terraform, Terragrunt or tfrelay itself, and would undo what a reviewer relies on.
const RESERVED_PREFIXES: &[&str] = &[
    "TF_CLI_ARGS",
    "TF_LOG",
    "TF_PLUGIN_CACHE",
    "TFRELAY_",
    "LD_",
    "TG_TF_",
];
const RESERVED_NAMES: &[&str] = &[
    "TF_REATTACH_PROVIDERS",
    "TF_DATA_DIR",
    "TF_WORKSPACE",
    "TF_CLI_CONFIG_FILE",
    "TF_STATE_PERSIST_INTERVAL",
    "TMPDIR",
];
const CREDENTIALS: &[&str] = &[
    "access_key",
    "secret_key",
    "token",
    "password",
    "credentials",
    "access_token",
    "sas_token",
    "client_secret",
    "sse_customer_key",
];

#[derive(Debug, PartialEq, Eq)]
pub enum SecretRef<'a> {
    Parameter(&'a str),
    Secret { id: &'a str, key: Option<&'a str> },
}

impl<'a> SecretRef<'a> {
    /// `field` says where the reference was given.
    pub fn parse(field: &str, reference: &'a str) -> Result<Self> {
        match reference.trim().split_once(':') {
            Some(("ssm", parameter)) if !parameter.is_empty() => Ok(Self::Parameter(parameter)),
            Some(("secretsmanager", secret)) if !secret.is_empty() => {
                Ok(match secret.split_once('#') {
                    Some((id, key)) => Self::Secret { id, key: Some(key) },
                    None => Self::Secret {
                        id: secret,
                        key: None,
                    },
                })
            }
            // The value is not repeated: it may be the secret itself.
            _ => Err(invalid(
                format!("{field} is not a reference to a secret"),
                "Write ssm:NAME or secretsmanager:ID[#KEY], never the secret's value.",
            )),
        }
    }
}

impl RawRequest {
    pub(super) fn normalised(mut self) -> Result<Self> {
        self.options = self.options.normalised()?;
        check_name("settings", &mut self.settings)?;
        check_name("run_id", &mut self.run_id)?;
        check_name("lock_id", &mut self.lock_id)?;
        check_name("progress_id", &mut self.progress_id)?;
        check_name("execution_id", &mut self.execution_id)?;
        if let Some(caller) = &mut self.caller {
            let one_line = caller.trim().replace(char::is_control, " ");
            *caller = crate::base::text::shorten(&one_line, 300);
        }
        if let Some(digest) = &mut self.digest {
            *digest = digest
                .trim()
                .trim_start_matches("sha256:")
                .to_lowercase()
                .into();
        }
        if let Some(source) = &self.source {
            s3_location(source)?;
        }
        Ok(self)
    }
}

impl RunOptions {
    pub fn normalised(mut self) -> Result<Self> {
        if let Some(dir) = &mut self.dir {
            let trimmed: Vec<_> = dir.split(['/', '\\']).map(str::trim).collect();
            *dir = relative_path(".", &trimmed.join("/")).ok_or_else(|| {
                Code::DirOutsideSource.error(
                    format!("dir {dir:?} lies outside the source"),
                    "Give a path relative to the top of the source, such as env/stg.",
                )
            })?;
        }
        for file in self
            .var_files
            .iter_mut()
            .chain(&mut self.backend_config_files)
            .flatten()
        {
            *file = file.replace('\\', "/");
        }
        check_name("stack", &mut self.stack)?;
        self.git_url.as_deref().map_or(Ok(()), check_git_url)?;
        // A name with a placeholder is checked once that is filled in.
        if !self
            .workspace
            .as_ref()
            .is_some_and(|name| name.contains('{'))
        {
            check_name("workspace", &mut self.workspace)?;
        }
        self.fleet = self
            .fleet
            .map(|fleet| Arc::unwrap_or_clone(fleet).normalised().map(Arc::new))
            .transpose()?;
        self.normalise_globs()?;
        let roles = || {
            let by_glob = entries(&self.role_arns).chain(entries(&self.apply_role_arns));
            let of_all = self.role_arn.iter().chain(&self.apply_role_arn);
            of_all.chain(by_glob.map(|(_, role)| role))
        };
        if let Some(role) =
            roles().find(|role| !role.starts_with("arn:") || !role.contains(":role/"))
        {
            return Err(invalid(
                format!("the role {role:?} is not a role's ARN"),
                "Write it as arn:aws:iam::111122223333:role/NAME.",
            ));
        }
        for (field, addresses) in [
            ("targets", &self.targets),
            ("replace", &self.replace),
            ("protect", &self.protect),
            ("ignore", &self.ignore),
        ] {
            items(addresses)
                .iter()
                .try_for_each(|address| check_address(field, address))?;
        }
        self.check_environment()?;
        self.check_secret_files()?;
        self.check_controls()?;
        if let Some((name, _)) = entries(&self.vars)
            .chain(entries(&self.backend_config))
            .find(|(_, value)| depth(value) > MOST_DEPTH)
        {
            return Err(invalid(
                format!("the value of {name} nests more than {MOST_DEPTH} deep"),
                "Flatten it, or give it in a file in the source.",
            ));
        }
        entries(&self.backend_config)
            .try_for_each(|(key, _)| check_backend_setting("backend_config.", key))?;
        Ok(self)
    }

    fn normalise_globs(&mut self) -> Result<()> {
        if self.units.as_ref().is_some_and(Vec::is_empty) {
            return Err(invalid(
                "units is an empty list",
                r#"Leave it out, or give globs such as ["**"]."#,
            ));
        }
        for (field, all) in [
            ("units", &mut self.units),
            ("destroy_removed", &mut self.destroy_removed),
            ("dismiss_removed", &mut self.dismiss_removed),
        ] {
            for glob in all.iter_mut().flatten() {
                *glob = globs::normalised(field, glob)?;
            }
        }
        for (field, roles) in [
            ("role_arns", &mut self.role_arns),
            ("apply_role_arns", &mut self.apply_role_arns),
        ] {
            let normalised = |(glob, role): (String, String)| {
                globs::normalised(field, &glob).map(|glob| (glob, role))
            };
            *roles = roles
                .take()
                .map(|roles| roles.into_iter().map(normalised).collect())
                .transpose()?;
        }
        Ok(())
    }

    fn check_controls(&self) -> Result<()> {
        if self.parallelism == Some(0) {
            return Err(invalid("parallelism is 0", "Give a whole number from 1."));
        }
        if let Some(given) = self
            .lock_timeout
            .as_ref()
            .filter(|_| self.lock_timeout().is_none())
        {
            return Err(invalid(
                format!("lock_timeout {given:?} is not a duration"),
                "Give it a unit, such as 5m or 90s.",
            ));
        }
        let changes_more =
            self.destroys() || !items(&self.replace).is_empty() || self.refresh == Some(false);
        let plans_more =
            self.destroys() || self.only_refreshes() || !items(&self.replace).is_empty();
        if self.repairs_state() && plans_more {
            return Err(invalid(
                "restore_state and force_unlock cannot go with destroy, replace or refresh_only",
                "Repair the state in one run, and plan the rest in the next.",
            ));
        }
        if self.only_refreshes() && changes_more {
            return Err(invalid(
                "refresh_only cannot go with destroy, replace or refresh = false",
                "Leave one of them out.",
            ));
        }
        Ok(())
    }

    fn check_environment(&self) -> Result<()> {
        for (name, value) in entries(&self.env).chain(entries(&self.secrets)) {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(invalid(
                    format!("{name:?} cannot be an environment variable"),
                    "Use a name without = and a value without NUL.",
                ));
            }
            if steers_terraform(name) {
                return Err(invalid(
                    format!("{name} steers Terraform itself, so env and secrets may not set it"),
                    "Remove it. Use the request's own fields, such as vars, targets, workspace and log_level.",
                ));
            }
        }
        for (name, reference) in entries(&self.secrets) {
            SecretRef::parse(&format!("secrets.{name}"), reference)?;
        }
        Ok(())
    }
}

pub fn steers_terraform(name: &str) -> bool {
    RESERVED_NAMES.contains(&name)
        || RESERVED_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

/// `place` goes before the key in the error.
pub fn check_backend_setting(place: &str, key: &str) -> Result<()> {
    if !CREDENTIALS.contains(&key) {
        return Ok(());
    }
    Err(invalid(
        format!(
            "{place}{key} is a credential, which the saved plan would keep and use again at apply"
        ),
        "Give backend credentials through role_arn, or as environment variables in secrets.",
    ))
}

/// `path` as seen from the top of the source, or `None` if it leaves the source.
pub fn relative_path(base: &str, path: &str) -> Option<String> {
    if path.starts_with(['/', '\\'])
        || path
            .get(1..3)
            .is_some_and(|drive| drive == ":\\" || drive == ":/")
        || path.contains('\0')
    {
        return None;
    }
    let mut parts = Vec::new();
    for part in base.split('/').chain(path.split(['/', '\\'])) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            name => parts.push(name),
        }
    }
    Some(if parts.is_empty() {
        ".".to_owned()
    } else {
        parts.join("/")
    })
}

pub fn s3_location(url: &str) -> Result<(&str, &str)> {
    let location = url
        .trim()
        .strip_prefix("s3://")
        .and_then(|rest| rest.split_once('/'));
    location
        .filter(|(bucket, key)| !bucket.is_empty() && !key.is_empty())
        .ok_or_else(|| {
            invalid(
                format!("{url:?} is not an S3 location"),
                "Write it as s3://bucket/key.",
            )
        })
}

fn check_git_url(url: &str) -> Result<()> {
    let has_scheme = ["https://", "file://"].iter().any(|it| url.starts_with(it));
    if has_scheme && !url.contains(['@', '\n']) {
        return Ok(());
    }
    // The value is not repeated: it may hold a token.
    Err(Code::InvalidRequest.error(
        "git_url is no HTTPS URL, or holds a login",
        "Write it as https://HOST/OWNER/NAME.git, and give its token as GIT_TOKEN_HOST in secrets.",
    ))
}

fn check_name<T: AsRef<str> + From<String>>(field: &str, given: &mut Option<T>) -> Result<()> {
    if let Some(given) = given {
        *given = checked_name(field, given.as_ref())?.into();
    }
    Ok(())
}

/// These names become parts of keys and paths.
pub fn checked_name(field: &str, given: &str) -> Result<String> {
    let name = given.trim();
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    if name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
        && name.len() <= 90
        && name.chars().all(allowed)
    {
        return Ok(name.to_owned());
    }
    Err(invalid(
        format!(
            "{field} {:?} is not a valid name",
            crate::base::text::shorten(name, 120)
        ),
        "Use 1 to 90 letters, digits, dots, hyphens and underscores, starting with a letter or digit.",
    ))
}

/// A guard that can never match would protect nothing without anyone noticing.
fn check_address(field: &str, address: &str) -> Result<()> {
    const ADDRESS: &str = r#"^[\w*-]+(\.[\w*/:-]+|\[([0-9*]+|"([^"\\]|\\.)*")\]\*?)*$"#;
    static SHAPE: std::sync::LazyLock<regex::Regex> =
        std::sync::LazyLock::new(|| regex::Regex::new(ADDRESS).expect("a valid pattern"));
    if SHAPE.is_match(address) {
        return Ok(());
    }
    Err(invalid(
        format!("{field} holds {address:?}, which is not an address"),
        r#"Give one address an item, such as module.db.aws_db_instance.this or aws_s3_bucket.logs["a"]. In protect and ignore, * is the only wildcard."#,
    ))
}

fn invalid(cause: impl Into<String>, fix: &str) -> Error {
    Code::InvalidRequest.error(cause, fix)
}
