//! State that Terraform could not save.

use serde::{Deserialize, Serialize};

use crate::terraform::state::{Revision, State};

/// Bars applies to one state until the rescued copy is back in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct OpenRescue {
    /// Of the copy.
    pub key: String,
    /// The backend's state as the failed apply left it.
    pub left_at: Revision,
    pub addresses: Vec<String>,
}

impl OpenRescue {
    pub fn is_mended_in(&self, state: &State) -> bool {
        state.revision != self.left_at
            && self
                .addresses
                .iter()
                .all(|address| state.id_of(address).is_some())
    }
}
