//! Keeping `reports/index.html` current, with a fixed number of requests however many stacks there are.

use jiff::Timestamp;
use tfrelay_core::base::ids::StackName;

use crate::{
    error::Result,
    job::Job,
    outcome::Outcome,
    report::index::{Cell, Index, Row},
    store::{Editable, layout},
};

pub fn cell(result: &Result<Outcome>, link: Option<String>) -> Cell {
    let status = result
        .as_ref()
        .map_or_else(|error| error.code.as_str(), |outcome| outcome.status.into());
    Cell {
        status: status.to_owned(),
        at: Timestamp::now(),
        started: None,
        link,
    }
}

pub async fn update(job: &Job, stack: &StackName, edit: impl Fn(&mut Row)) -> Result<()> {
    let edit_row = |index: &mut Index| edit(index.stacks.entry(stack.to_string()).or_default());
    job.store
        .update_with_page(
            layout::INDEX_ROWS,
            layout::INDEX_PAGE,
            edit_row,
            Index::page,
        )
        .await
}

impl Editable for Index {
    fn after_damage(copy: String) -> Self {
        Self {
            damaged_copy: Some(copy),
            ..Self::default()
        }
    }
}
