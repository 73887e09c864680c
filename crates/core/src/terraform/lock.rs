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
    pub fn of_info(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes).map_or_else(
            |_| Self::Unreadable("the lock's record is damaged".into()),
            Self::Held,
        )
    }

    /// Of a backend that locks in two places. Of two holders, the later one is the likelier to be alive.
    pub fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Held(one), Self::Held(other)) => Self::Held(if other.created > one.created {
                other
            } else {
                one
            }),
            (Self::Unreadable(why), _) | (_, Self::Unreadable(why)) => Self::Unreadable(why),
            (Self::Free, lock) | (lock, Self::Free) => lock,
        }
    }
}

impl std::fmt::Display for LockInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "lock {}, held by {} since {:.0}",
            self.id, self.who, self.created
        )
    }
}
