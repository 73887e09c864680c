//! A fleet: the accounts, regions and workspaces that a run's roots are deployed to, and how fast.

use std::{collections::BTreeSet, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{checked_name, items, lenient};
use crate::base::error::{Code, Error, Result};

/// CodePipeline ends a Lambda action after a day, so this leaves room for a few waves.
const LONGEST_PAUSE: Duration = Duration::from_hours(6);

/// Where each root runs, and in which waves.
///
/// A request gives it, and a commit never does. A plan pins it with [`Self::pinned`], so that the manifest's fleet names
/// every account and region itself.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Fleet {
    /// Account ids, in the order of the waves. A leading `!` leaves one out of the organisational units.
    #[serde(deserialize_with = "lenient::scalars")]
    pub accounts: Option<Vec<String>>,
    /// Ids of organisational units or of the root, with all the accounts below them.
    #[serde(deserialize_with = "lenient::list")]
    pub organizational_units: Option<Vec<String>>,
    /// Regions of each account.
    #[serde(deserialize_with = "lenient::list")]
    pub regions: Option<Vec<String>>,
    /// Workspace names.
    #[serde(deserialize_with = "lenient::scalars")]
    pub workspaces: Option<Vec<String>>,
    /// The role to assume in each account, with its path if it has one.
    pub role_name: Option<String>,
    /// The sizes of the first waves, as counts or percentages of the places that change. The rest follow in one.
    #[serde(deserialize_with = "lenient::scalars")]
    #[schemars(with = "Option<Vec<serde_json::Value>>")]
    pub waves: Option<Vec<String>>,
    /// How many places may fail before the later waves are stopped.
    #[serde(deserialize_with = "lenient::number")]
    pub max_failures: Option<usize>,
    /// How long to wait between two waves, such as `10m`.
    pub pause: Option<String>,
    /// Names or ARNs of CloudWatch alarms. One that fires between two waves stops the later ones.
    #[serde(deserialize_with = "lenient::list")]
    pub alarms: Option<Vec<String>>,
}

impl Fleet {
    /// Takes what is not set here from `weaker`. Accounts and organisational units are one choice.
    pub(super) fn over(self, weaker: Self) -> Self {
        let (accounts, organizational_units) =
            if self.accounts.is_some() || self.organizational_units.is_some() {
                (self.accounts, self.organizational_units)
            } else {
                (weaker.accounts, weaker.organizational_units)
            };
        Self {
            accounts,
            organizational_units,
            regions: self.regions.or(weaker.regions),
            workspaces: self.workspaces.or(weaker.workspaces),
            role_name: self.role_name.or(weaker.role_name),
            waves: self.waves.or(weaker.waves),
            max_failures: self.max_failures.or(weaker.max_failures),
            pause: self.pause.or(weaker.pause),
            alarms: self.alarms.or(weaker.alarms),
        }
    }

    /// This is all that an apply may say of a fleet.
    pub fn only_role(&self) -> Self {
        Self {
            role_name: self.role_name.clone(),
            ..Self::default()
        }
    }

    pub fn names_accounts(&self) -> bool {
        self.accounts.is_some() || self.organizational_units.is_some()
    }

    /// Otherwise it has only workspaces.
    pub fn is_in_aws(&self) -> bool {
        self.names_accounts() || self.regions.is_some()
    }

    pub fn listed_accounts(&self) -> impl Iterator<Item = &String> {
        items(&self.accounts)
            .iter()
            .filter(|account| !account.starts_with('!'))
    }

    pub fn leaves_out(&self, account: &str) -> bool {
        items(&self.accounts)
            .iter()
            .any(|listed| listed.strip_prefix('!') == Some(account))
    }

    /// `accounts` are the listed ones and those of the organisational units, or else the run's own.
    pub fn pinned(&self, mut accounts: Vec<String>, own_region: &str) -> Result<Self> {
        accounts.retain(|account| !self.leaves_out(account));
        drop_repeats(&mut accounts);
        if accounts.is_empty() {
            return Err(invalid(
                "has no account",
                "Name an account, or an organisational unit that has one.",
            ));
        }
        let regions = self
            .regions
            .clone()
            .unwrap_or_else(|| vec![own_region.to_owned()]);
        Ok(Self {
            accounts: Some(accounts),
            organizational_units: None,
            regions: Some(regions),
            ..self.clone()
        })
    }

    /// An apply has a fleet without places, so only a plan asks this.
    pub fn check_has_places(&self) -> Result<()> {
        if self.is_in_aws() {
            return Ok(());
        }
        if self.workspaces.is_none() {
            return Err(invalid(
                "names no place",
                "Give accounts, organizational_units, regions or workspaces.",
            ));
        }
        match self.role_name {
            Some(_) => Err(invalid(
                "has a role_name and no accounts",
                "Name the accounts, or give role_arn instead.",
            )),
            None => Ok(()),
        }
    }

    /// Returns how many of `places` each of the first waves takes. Without `waves`, the first takes one.
    pub fn wave_sizes(&self, places: usize) -> Vec<usize> {
        let Some(waves) = &self.waves else {
            return vec![1];
        };
        waves
            .iter()
            .filter_map(|wave| wave_size(wave, places))
            .collect()
    }

    /// This is zero also if it cannot be read.
    pub fn pause(&self) -> Duration {
        self.pause.as_deref().and_then(duration).unwrap_or_default()
    }

    pub(super) fn normalised(mut self) -> Result<Self> {
        for account in self.accounts.iter_mut().flatten() {
            *account = checked_account(account)?;
        }
        for region in self.regions.iter_mut().flatten() {
            *region = checked_name("a region of fleet", &region.to_lowercase())?;
        }
        for workspace in self.workspaces.iter_mut().flatten() {
            *workspace = checked_name("a workspace of fleet", workspace)?;
        }
        for (key, list) in [
            ("accounts", &mut self.accounts),
            ("organizational_units", &mut self.organizational_units),
            ("regions", &mut self.regions),
            ("workspaces", &mut self.workspaces),
        ] {
            if list.as_ref().is_some_and(Vec::is_empty) {
                return Err(invalid(
                    format!("has an empty list of {key}"),
                    "Name at least one, or leave the key out.",
                ));
            }
            list.iter_mut().for_each(drop_repeats);
        }
        if let Some(id) = items(&self.organizational_units)
            .iter()
            .find(|id| !is_organizational_unit(id))
        {
            let fix = "Give its id, such as ou-ab12-cdef3456, or the root's, such as r-ab12.";
            return Err(invalid(
                format!("has {id:?}, which is no organisational unit"),
                fix,
            ));
        }
        self.role_name = self
            .role_name
            .as_deref()
            .map(checked_role_name)
            .transpose()?;
        self.check_pace()?;
        Ok(self)
    }

    fn check_pace(&self) -> Result<()> {
        if let Some(wave) = items(&self.waves)
            .iter()
            .find(|wave| wave_size(wave, 1).is_none())
        {
            let fix = r#"Give counts from 1 or percentages up to 100, such as [1, "10%"]."#;
            return Err(invalid(
                format!("has the wave {wave:?}, which is no size"),
                fix,
            ));
        }
        if let Some(pause) = self
            .pause
            .as_ref()
            .filter(|it| duration(it).is_none_or(|it| it > LONGEST_PAUSE))
        {
            return Err(invalid(
                format!("has the pause {pause:?}"),
                "Give a duration of up to 6h, such as 10m.",
            ));
        }
        if items(&self.alarms).iter().any(String::is_empty) {
            return Err(invalid(
                "has an alarm with no name",
                "Give each alarm's name or ARN.",
            ));
        }
        Ok(())
    }
}

fn wave_size(wave: &str, places: usize) -> Option<usize> {
    let Some(percent) = wave.strip_suffix('%') else {
        return wave.parse().ok().filter(|count| *count > 0);
    };
    let percent: usize = percent
        .trim()
        .parse()
        .ok()
        .filter(|percent| (1..=100).contains(percent))?;
    Some((places * percent).div_ceil(100))
}

fn duration(text: &str) -> Option<Duration> {
    text.trim()
        .parse::<jiff::SignedDuration>()
        .ok()?
        .try_into()
        .ok()
}

fn drop_repeats(list: &mut Vec<String>) {
    let mut seen = BTreeSet::new();
    list.retain(|item| seen.insert(item.clone()));
}

/// The console writes an id in groups of four.
fn checked_account(given: &str) -> Result<String> {
    let account = given.replace(['-', ' '], "");
    let digits = account.strip_prefix('!').unwrap_or(&account);
    if digits.len() == 12 && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(account);
    }
    Err(invalid(
        format!("has the account {given:?}, which is not 12 digits"),
        "Give the account's id as a string, since a number loses its leading zeros.",
    ))
}

fn is_organizational_unit(id: &str) -> bool {
    let is_part = |part: &str, shortest| {
        part.len() >= shortest && part.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    match id.split('-').collect::<Vec<_>>()[..] {
        ["r", root] => is_part(root, 4),
        ["ou", root, own] => is_part(root, 4) && is_part(own, 8),
        _ => false,
    }
}

fn checked_role_name(given: &str) -> Result<String> {
    let name = given.trim().trim_start_matches('/');
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "+=,.@_-/".contains(letter);
    if !name.is_empty() && name.chars().all(is_allowed) {
        return Ok(name.to_owned());
    }
    Err(invalid(
        format!("has the role_name {given:?}, which is no role's name"),
        "Give what follows role/ in the role's ARN. It must be the same in every account.",
    ))
}

fn invalid(what: impl AsRef<str>, fix: &str) -> Error {
    Code::InvalidRequest.error(format!("fleet {}", what.as_ref()), fix)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::request::RawRequest;

    fn read(command: &str, fleet: Value) -> Result<Fleet> {
        let request = RawRequest::parse(&json!({"command": command, "fleet": fleet}).to_string())?;
        Ok(Fleet::clone(&request.options.fleet.unwrap()))
    }

    #[test]
    fn a_fleet_as_people_type_it_is_the_clean_one() {
        let typed = json!({
            "accounts": [111122223333_u64, " 4444-5555-6666", "111122223333"], "regions": "EU-West-1",
            "role_name": "/ops/plan", "waves": ["1", "10 %"], "max_failures": "2",
        });
        let clean = json!({
            "accounts": ["111122223333", "444455556666"], "regions": ["eu-west-1"],
            "role_name": "ops/plan", "waves": [1, "10%"], "max_failures": 2,
        });
        let [typed, clean] = [typed, clean].map(|fleet| read("plan", fleet).unwrap());
        assert_eq!([typed.wave_sizes(301), clean.wave_sizes(301)], [[1, 31]; 2]);
        assert!(
            Fleet {
                waves: None,
                ..typed
            } == Fleet {
                waves: None,
                ..clean
            }
        );
    }

    #[test]
    fn a_slip_is_refused_by_name() {
        for (command, fleet, words) in [
            ("plan", json!({"acounts": []}), "Did you mean `accounts`"),
            (
                "plan",
                json!({"accounts": [11122223333_u64]}),
                "leading zeros",
            ),
            ("plan", json!({"regions": []}), "empty list of regions"),
            (
                "plan",
                json!({"regions": ["eu-west-1,eu-west-2"]}),
                "not a valid name",
            ),
            ("plan", json!({"workspaces": ["a/b"]}), "not a valid name"),
            (
                "plan",
                json!({"organizational_units": ["Workloads"]}),
                "no organisational unit",
            ),
            (
                "plan",
                json!({"role_name": "arn:aws:iam::111122223333:role/a"}),
                "what follows role/",
            ),
            ("plan", json!({"waves": [0]}), "no size"),
            ("plan", json!({"waves": ["150%"]}), "no size"),
            ("plan", json!({"waves": [0.5]}), "no size"),
            ("plan", json!({"pause": "10"}), "such as 10m"),
            (
                "apply",
                json!({"role_name": "a", "accounts": ["111122223333"]}),
                "only role_name",
            ),
        ] {
            let said = read(command, fleet).err().unwrap().to_string();
            assert!(said.contains(words), "{said}");
        }
    }
}
