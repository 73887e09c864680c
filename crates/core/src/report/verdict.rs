//! A run in a few words, none of them the user's.

use std::fmt;

use crate::{
    base::text,
    change::{access::Effect, preflight::CheckVerdict},
};

pub struct Verdict {
    pub has_failed: bool,
    /// The plans of this many units have failed, and the run goes on without them.
    pub failed_units: usize,
    pub is_refused: bool,
    pub is_drift: bool,
    pub has_changes: bool,
    pub repairs_state: bool,
    /// Of a drift check: an apply would leave all of the drift as it is.
    pub is_lasting: bool,
    /// How many resources, which is 0 if a preview knows only of whole units.
    pub destroys: Option<usize>,
    /// How many of those are created again.
    pub replaces: usize,
    /// The worst that it does to access.
    pub access: Option<Effect>,
    /// The worst that preflight has found.
    pub preflight: Option<CheckVerdict>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.failed_units > 0 && !self.is_refused {
            write!(
                f,
                "{} failed to plan. ",
                text::count(self.failed_units, "unit")
            )?;
            if !self.has_changes {
                return f.write_str("The rest has no changes");
            }
        }
        match self.preflight.filter(|_| !self.is_refused) {
            Some(CheckVerdict::WillFail) => f.write_str("The apply will fail. ")?,
            Some(CheckVerdict::TakesOver) => f.write_str("Takes over what exists. ")?,
            _ => {}
        }
        let access = match self.access {
            Some(Effect::Widens) => Some("widens access"),
            Some(Effect::Unknown) => Some("may widen access"),
            Some(Effect::Narrows) | None => None,
        };
        let destroys = match (self.is_drift, self.has_changes, self.destroys, access) {
            _ if self.has_failed => return f.write_str("Failed: no plan could be made"),
            _ if self.is_refused => return f.write_str("Refused: this plan cannot be applied"),
            _ if self.repairs_state => {
                return f.write_str("Repairs state, and touches no resource");
            }
            (true, true, ..) if self.is_lasting => {
                return f.write_str("Drift: access was added by hand");
            }
            (true, true, ..) => return f.write_str("Drift: an apply would make changes"),
            (true, false, ..) => return f.write_str("No drift"),
            (false, false, ..) => return f.write_str("No changes"),
            (.., None, None) => return f.write_str("Changes, and nothing is destroyed"),
            (.., None, Some(_)) => "Destroys nothing".into(),
            (.., Some(0), _) => "Destroys what has left the source".into(),
            (.., Some(count), _) => match (count.saturating_sub(self.replaces), self.replaces) {
                (gone, 0) => format!("Destroys {}", text::count(gone, "resource")),
                (0, replaced) => format!("Replaces {}", text::count(replaced, "resource")),
                (gone, replaced) => format!(
                    "Destroys {} and replaces {replaced}",
                    text::count(gone, "resource")
                ),
            },
        };
        match (access, self.destroys) {
            (None, _) => f.write_str(&destroys),
            (Some(access), None) => write!(f, "{destroys}, but {access}"),
            (Some(access), Some(_)) => write!(f, "{destroys}, and {access}"),
        }
    }
}
