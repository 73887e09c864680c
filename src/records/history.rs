//! Adding a run to its stack's history.

use tfrelay_core::{base::ids::StackName, stack::record::StackRecord};

use crate::{
    error::Result,
    job::Job,
    report::history::{History, Run},
    store::{Editable, layout},
};

pub async fn add(
    job: &Job,
    stack: &StackName,
    run: Run,
    record: Option<&StackRecord>,
) -> Result<()> {
    let index_link = job.store.link(layout::INDEX_PAGE).await;
    // The stack may have been applied before it had a history.
    let earlier = record.and_then(|record| record.last_good.clone());
    let earlier = earlier.map(|(run_id, finished)| Run {
        run_id,
        status: "applied".into(),
        finished,
        ..Run::default()
    });
    let edit = |history: &mut History| {
        [Some(&run), earlier.as_ref()]
            .into_iter()
            .flatten()
            .for_each(|it| history.add(it.clone()))
    };
    let render = |history: &History| history.page(stack, &index_link);
    job.store
        .update_with_page(
            &layout::history(stack),
            &layout::history_page(stack),
            edit,
            render,
        )
        .await
}

impl Editable for History {
    fn after_damage(copy: String) -> Self {
        Self::after_damage(copy)
    }
}
