//! What the deployer sets, from the environment.

use std::{collections::BTreeMap, path::PathBuf, str::FromStr};

use jiff::SignedDuration;
use tfrelay_core::unit::fan_out::MOST_WORKERS;

use crate::{
    error::{Code, Error, Result},
    request::Command,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum ProviderMode {
    Relay,
    Direct,
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub bucket: Option<String>,
    pub allow: Vec<Command>,
    pub work_dir: PathBuf,
    pub provider_mirror: Option<PathBuf>,
    pub providers: ProviderMode,
    pub topic_arn: Option<String>,
    pub chat_topic_arn: Option<String>,
    pub codebuild_project: Option<String>,
    pub plan_project: Option<String>,
    pub policy_dir: Option<PathBuf>,
    /// The role that each AWS profile stands for.
    pub profiles: RoleMap,
    /// The role that a plan assumes in place of each that the code names.
    pub plan_roles: RoleMap,
    pub plan_lifetime: SignedDuration,
    /// How many units run at once; `None` leaves it to the memory.
    pub parallel_units: Option<std::num::NonZeroUsize>,
    pub state_machine: Option<String>,
    /// How many workers that machine runs at once.
    pub workers: usize,
    pub preview_function: Option<String>,
    pub allows_forks: bool,
    /// Sources, such as `hashicorp/aws`. `None` allows all.
    pub allowed_providers: Option<Vec<String>>,
}

impl Settings {
    pub fn from_env() -> Result<Self> {
        let allow = variable("TFRELAY_ALLOW")
            .unwrap_or_else(|| "plan,preview,drift,validate,status,outputs,history".into());
        let commands = "commands separated by commas, such as plan,drift,validate,status";
        Ok(Self {
            bucket: variable("TFRELAY_BUCKET"),
            allow: words(&allow)
                .map(|word| parse("TFRELAY_ALLOW", word, commands))
                .collect::<Result<_>>()?,
            work_dir: path("TFRELAY_WORK_DIR")?.unwrap_or_else(|| "/tmp/tfrelay".into()),
            provider_mirror: folder("TFRELAY_PROVIDER_MIRROR")?,
            providers: parsed("TFRELAY_PROVIDERS", "relay or direct")?
                .unwrap_or(ProviderMode::Relay),
            topic_arn: variable("TFRELAY_TOPIC_ARN"),
            chat_topic_arn: variable("TFRELAY_CHAT_TOPIC_ARN"),
            codebuild_project: variable("TFRELAY_CODEBUILD_PROJECT"),
            plan_project: variable("TFRELAY_CODEBUILD_PLAN_PROJECT"),
            policy_dir: folder("TFRELAY_POLICY_DIR")?,
            profiles: RoleMap::from_env("TFRELAY_PROFILES", "prod")?,
            plan_roles: RoleMap::from_env(
                "TFRELAY_PLAN_ROLES",
                "arn:aws:iam::111122223333:role/write",
            )?,
            plan_lifetime: parsed("TFRELAY_PLAN_LIFETIME", "a duration such as 72h or 30m")?
                .unwrap_or(SignedDuration::from_hours(7 * 24)),
            parallel_units: parsed("TFRELAY_PARALLEL_UNITS", "a whole number from 1")?,
            state_machine: state_machine()?,
            workers: workers()?,
            preview_function: variable("TFRELAY_PREVIEW_FUNCTION"),
            allows_forks: parsed("TFRELAY_ALLOW_FORKS", "true or false")?.unwrap_or(false),
            allowed_providers: variable("TFRELAY_ALLOWED_PROVIDERS")
                .map(|list| words(&list).map(str::to_owned).collect()),
        })
    }

    pub fn check_allowed(&self, command: Command) -> Result<()> {
        let allows = |command| self.allow.contains(&command);
        let is_implied = match command {
            // Doctor only looks, and is what tells of a wrong setting. Warm only fills a cache.
            Command::Doctor | Command::Warm => true,
            Command::Logs => allows(Command::Status),
            Command::Versions => allows(Command::Plan),
            Command::Cancel | Command::Retire => allows(Command::Apply),
            _ => false,
        };
        if allows(command) || is_implied {
            return Ok(());
        }
        let allowed = crate::text::list(self.allow.iter().map(|command| command.as_str()), 9);
        Err(Code::CommandNotAllowed.error(
            format!(
                "this function does not accept {}; it accepts {allowed}",
                command.as_str()
            ),
            "Send the request to the other function, or add the command to TFRELAY_ALLOW.",
        ))
    }
}

/// Templates often set a variable to nothing where they mean to leave it out.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|word| !word.is_empty())
}

fn parse<T: FromStr>(name: &str, value: &str, expected: &str) -> Result<T> {
    value.parse().map_err(|_| invalid(name, value, expected))
}

fn invalid(name: &str, value: &str, expected: &str) -> Error {
    Code::InvalidSettings.error(
        format!("{name} holds {value:?}"),
        format!("Set it to {expected}."),
    )
}

pub fn parsed<T: FromStr>(name: &str, expected: &str) -> Result<Option<T>> {
    variable(name)
        .map(|value| parse(name, &value, expected))
        .transpose()
}

/// A variable with pairs of `NAME=ROLE_ARN`, or with `store:KEY`, since a function's variables are limited to 4 KB.
#[derive(Debug, Clone)]
pub struct RoleMap {
    pub variable: &'static str,
    example_name: &'static str,
    value: String,
}

impl RoleMap {
    fn from_env(name: &'static str, example_name: &'static str) -> Result<Self> {
        let map = Self {
            variable: name,
            example_name,
            value: variable(name).unwrap_or_default(),
        };
        if map.key_in_store().is_none() {
            map.given()?;
        }
        Ok(map)
    }

    pub fn key_in_store(&self) -> Option<&str> {
        self.value.strip_prefix("store:")
    }

    pub fn given(&self) -> Result<BTreeMap<String, String>> {
        self.parse(&self.value)
    }

    pub fn parse(&self, pairs: &str) -> Result<BTreeMap<String, String>> {
        let form = format!(
            "pairs such as {}=arn:aws:iam::111122223333:role/read, separated by spaces",
            self.example_name
        );
        let pair = |pair: &str| match pair.split_once("=arn:") {
            Some((name, role)) if role.contains(":role/") => {
                Ok((name.to_owned(), format!("arn:{role}")))
            }
            _ => Err(invalid(self.variable, pair, &form)),
        };
        pairs.split_whitespace().map(pair).collect()
    }
}

fn state_machine() -> Result<Option<String>> {
    let name = "TFRELAY_STATE_MACHINE";
    let check = |arn: String| match arn.split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "states", _, _, "stateMachine", _] => Ok(arn),
        _ => Err(invalid(
            name,
            &arn,
            "a state machine's ARN, with no version or alias",
        )),
    };
    variable(name).map(check).transpose()
}

fn workers() -> Result<usize> {
    let (name, expected) = (
        "TFRELAY_WORKERS",
        format!("a whole number from 1 to {MOST_WORKERS}"),
    );
    match parsed(name, &expected)?.unwrap_or(10) {
        workers @ 1..=MOST_WORKERS => Ok(workers),
        other => Err(invalid(name, &other.to_string(), &expected)),
    }
}

fn path(name: &str) -> Result<Option<PathBuf>> {
    Ok(variable(name).map(std::path::absolute).transpose()?)
}

fn folder(name: &str) -> Result<Option<PathBuf>> {
    match path(name)? {
        Some(path) if !path.is_dir() => Err(Code::InvalidSettings.error(
            format!("{name} names {}, which is not a folder", path.display()),
            format!("Correct the path, or unset {name}."),
        )),
        path => Ok(path),
    }
}
