//! Keeping the grid of a fleet's places current, and its line in the index.

use tfrelay_core::base::ids::StackName;

use super::index;
use crate::{
    error::Result,
    job::Job,
    report::{grid::Grid, index::Places},
    store::{Editable, layout},
};

/// A failure is only logged, since the journal and the drift record have the facts.
pub async fn update(job: &Job, stack: &StackName, edit: impl Fn(&mut Grid)) {
    if let Err(error) = job
        .budget
        .with_cleanup_timeout(store(job, stack, edit))
        .await
    {
        job.log.say(format!(
            "the grid of places was not brought up to date: {}",
            error.cause
        ));
    }
}

async fn store(job: &Job, stack: &StackName, edit: impl Fn(&mut Grid)) -> Result<()> {
    let page_key = layout::grid_page(stack);
    let index_link = job.store.link(layout::INDEX_PAGE).await;
    let mut places = Places {
        words: String::new(),
        link: job.store.link(&page_key).await,
    };
    let edit = |grid: &mut Grid| {
        edit(grid);
        places.words = grid.in_words();
    };
    job.store
        .update_with_page(&layout::grid(stack), &page_key, edit, |grid| {
            grid.page(stack, &index_link)
        })
        .await?;
    index::update(job, stack, |row| row.places = Some(places.clone())).await
}

impl Editable for Grid {
    /// The next apply fills it in again.
    fn after_damage(_: String) -> Self {
        Self::default()
    }
}
