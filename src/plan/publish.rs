//! Storing a finished plan's bundle and reports, and comparing the reports with the bundle before an apply.

use std::path::PathBuf;

use futures_util::future::{OptionFuture, try_join_all};
use tfrelay_core::{
    base::ids::RunId,
    plan::{Pages, Review},
    run::{
        manifest::{self, Manifest},
        mode::Release,
    },
    stored,
};

use crate::{
    checkout::Checkout,
    digest,
    error::Result,
    job::{Job, JobContext},
    outcome::Outcome,
    records::releases,
    report::summary::Summary,
    store::{Body, Condition, layout},
};

struct Bundle {
    zip: PathBuf,
    digest: String,
}

/// What rendering a plan again has shown of its published reports.
pub struct Comparison {
    /// This is the first file that is not true to the plan.
    pub altered: Option<&'static str>,
    /// This release judges the plan so.
    pub is_risky: bool,
}

impl Bundle {
    async fn pack(
        _proof: Release,
        context: &JobContext<'_>,
        checkout: &Checkout,
        manifest: &Manifest,
    ) -> Result<Self> {
        let zip = context.scratch.path("new-bundle.zip");
        checkout
            .pack_with(manifest::NAME, &stored::encode(manifest)?, &zip)
            .await?;
        let digest = digest::of_file_off_thread(&zip).await?;
        Ok(Self { zip, digest })
    }
}

pub(super) async fn publish(
    context: &JobContext<'_>,
    checkout: &Checkout,
    review: &mut Review,
) -> Result<Outcome> {
    let job = context.job;
    let (report, masked) = job
        .log
        .secrets()
        .redactor()
        .recording(|redactor| review.report(redactor));
    review.manifest.masked = Some(masked);
    let run_id = &review.manifest.run_id;
    let packing = review
        .release()
        .map(|release| Bundle::pack(release, context, checkout, &review.manifest));
    let bundle = OptionFuture::from(packing).await.transpose()?;

    let report_url = job.store.report_link(run_id).await;
    let digest = bundle.as_ref().map(|bundle| bundle.digest.as_str());
    let pages = review
        .pages(report, digest, &report_url)?
        .with_label(checkout.label.clone());
    let plan_text = plan_text(review, checkout)?;
    let mut others = vec![(
        layout::report(run_id, "plan.txt"),
        Body::Bytes(plan_text.as_bytes()),
    )];
    if let Some(bundle) = &bundle {
        others.push((layout::bundle(run_id), Body::File(&bundle.zip)));
    }
    store_pages(job, &pages, others).await?;
    Ok(pages.summary.outcome)
}

/// Each is written once. The run's id is this job's alone, so what is there already is a retry's first attempt.
pub async fn store_pages(job: &Job, pages: &Pages, others: Vec<(String, Body<'_>)>) -> Result<()> {
    let run_id = &pages.summary.outcome.run_id;
    let json = stored::encode(&pages.summary)?;
    let mut objects: Vec<(String, Body<'_>)> = others;
    objects.push((layout::summary(run_id), Body::Bytes(&json)));
    for (name, page) in &pages.texts {
        objects.push((layout::report(run_id, name), Body::Bytes(page.as_bytes())));
    }
    try_join_all(
        objects
            .iter()
            .map(|(key, body)| job.store.put_if(key, *body, Condition::Absent)),
    )
    .await?;
    Ok(())
}

pub async fn compare_pages(job: &Job, review: &Review, published: &Summary) -> Result<Comparison> {
    let run_id = &review.manifest.run_id;
    let mut report = match &review.manifest.masked {
        Some(masked) => review.report(&masked.into()),
        None => review.report(&job.log.secrets().redactor()),
    };
    report.add_external_warnings(published);
    let report_url = &published.outcome.report_url;
    let pages = review.pages(report, Some(&published.outcome.digest), report_url)?;

    let read = async |name| job.store.get(&layout::report(run_id, name)).await;
    let (html, markdown, is_of_earlier_release) = tokio::try_join!(
        read(pages.texts[0].0),
        read(pages.texts[1].0),
        releases::is_of_earlier_one(job, &review.manifest)
    )?;
    let stored = [&html, &markdown].map(|found| found.as_ref().map(|(bytes, _)| &bytes[..]));
    let altered = if is_like(report_url, &job.store.link("").await, run_id) {
        pages.first_altered(published, stored, is_of_earlier_release)
    } else {
        Some("summary.json")
    };
    Ok(Comparison {
        altered,
        is_risky: pages.summary.outcome.risky,
    })
}

fn plan_text(review: &Review, checkout: &Checkout) -> Result<String> {
    let mut whole = String::new();
    for unit in review
        .manifest
        .units
        .iter()
        .filter(|unit| unit.has_plan_json())
    {
        let name = &unit.spec.name;
        if unit.spec.is_in_tree() {
            let note = if unit.is_deferred() {
                " (provisional, with stand-ins for upstream values)"
            } else {
                ""
            };
            whole += &format!("\n=== {name}{note} ===\n");
        }
        whole += &fs_err::read_to_string(checkout.unit_file(name, "plan.txt"))?;
    }
    for warning in &review.warnings {
        whole += &format!("\nWarning {}: {}\n", warning.code, warning.message);
    }
    Ok(checkout.cx.log.secrets().mask(&whole))
}

/// Whether `link` leads to the run's report in a store of this kind. It need not be this very
/// store: a CI job may have moved the folder.
fn is_like(link: &str, store_link: &str, run_id: &RunId) -> bool {
    link.split('/').take(3).eq(store_link.split('/').take(3))
        && link
            .replace("%2F", "/")
            .ends_with(&layout::report(run_id, "report.html"))
        && link
            .chars()
            .all(|letter| letter.is_ascii_graphic() && !"<>#".contains(letter))
}
