//! Keeping `reports/index.html` current, with a fixed number of requests however many stacks there are.

use jiff::Timestamp;

use super::Job;
use crate::{
    error::Result,
    outcome::Outcome,
    report::index::{Cell, Index, Row},
    store::{Body, Condition, layout},
};

pub fn cell(result: &Result<Outcome>, link: Option<String>) -> Cell {
    let status = result.as_ref().map_or_else(|error| error.code.as_str(), |outcome| outcome.status.into());
    Cell { status: status.to_owned(), at: Timestamp::now(), started: None, link }
}

pub async fn update(job: &Job, stack: &str, edit: impl Fn(&mut Row)) -> Result<()> {
    // The page's version is read before the rows. So a page that is written was made from rows at
    // least as new as those of the page it replaces, and no writer loses another's row.
    let mut page = job.store.get(layout::INDEX_PAGE).await?;
    let mut index = job
        .store
        .update(layout::INDEX_ROWS, |index: &mut Index| edit(index.stacks.entry(stack.to_owned()).or_default()))
        .await?;
    loop {
        let condition = page.as_ref().map_or(Condition::Absent, |(_, version)| Condition::Version(version));
        if job.store.put_if(layout::INDEX_PAGE, Body::Bytes(index.page()?.as_bytes()), condition).await?.is_some() {
            return Ok(());
        }
        page = job.store.get(layout::INDEX_PAGE).await?;
        index = job.store.read(layout::INDEX_ROWS).await?.unwrap_or(index);
    }
}
