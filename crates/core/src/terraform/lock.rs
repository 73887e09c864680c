//! A state's lock.

use jiff::Timestamp;
use serde::Deserialize;

#[derive(Debug, Clone)]
pub enum Lock {
    /// Also that of a backend that does not lock.
    Free,
    Held(LockInfo),
    /// Somebody may hold it. With the reason.
    Unreadable(String),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct LockInfo {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(default)]
    pub who: String,
    pub created: Timestamp,
}

impl Lock {
    pub fn of_file(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes).map_or_else(|_| Self::Unreadable("the lock file is damaged".into()), Self::Held)
    }
}

impl std::fmt::Display for LockInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "lock {}, held by {} since {:.0}", self.id, self.who, self.created)
    }
}
