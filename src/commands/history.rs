//! `history`: a stack's applies.

use tfrelay_core::base::ids::StackName;

use crate::{
    error::Result,
    job::Job,
    outcome::{NONE, Outcome, Status},
    records::{journal, stack},
    report::{
        answer::Answer,
        history::{History, Run},
    },
    store::layout,
    text,
};

pub(super) async fn show(job: &Job, name: &StackName) -> Result<Answer> {
    let key = layout::history(name);
    let (history, last) = tokio::try_join!(
        job.store.read::<History>(&key),
        stack::last_apply(job, name)
    )?;
    let Some(stack::LastApply { record, .. }) = last else {
        return Err(stack::unknown(job, name).await);
    };
    let report_url = if history.is_some() {
        job.store.link(&layout::history_page(name)).await
    } else {
        NONE.into()
    };
    let mut history = history.unwrap_or_default();
    // Release 0.1.0 kept no history, and an apply may have died before it added itself.
    if let Some(status) = record
        .ending
        .clone()
        .filter(|_| history.runs.iter().all(|it| it.run_id != record.run_id))
    {
        history.add(
            from_journal(
                job,
                Run {
                    run_id: record.run_id.clone(),
                    status,
                    finished: record.started,
                    ..Run::default()
                },
            )
            .await?,
        );
    }
    let open = record.ending.is_none().then(|| {
        format!(
            "Run {} began at {:.0}, and has not ended.",
            record.run_id, record.started
        )
    });
    let line = format!(
        "{name} has {} on record.",
        text::count(history.runs.len(), "run")
    );
    let outcome = Outcome {
        report_url,
        ..Outcome::bare(Status::Listed, &line)
    };
    Ok(Answer {
        details: open.into_iter().chain(history.left_out()).collect(),
        runs: Some(history.runs),
        ..outcome.into()
    })
}

/// `known` is for a run whose journal has expired.
async fn from_journal(job: &Job, known: Run) -> Result<Run> {
    let journal = journal::read_unless_damaged(job, &known.run_id).await?;
    let report_url = Some(job.store.report_link(&known.run_id).await);
    Ok(Run {
        report_url,
        ..journal.as_ref().and_then(Run::of).unwrap_or(known)
    })
}
