//! Proving that a bundle is the plan that was approved.

use std::path::PathBuf;

use jiff::Timestamp;

use crate::{
    change::{Plan, guards},
    commands::{
        Caller, JobContext,
        checkout::Checkout,
        journal::Journal,
        manifest::{Manifest, Unit},
        plan::{Planned, Purpose},
    },
    digest,
    error::{Code, Error, Result},
    outcome::Status,
    report::summary::Summary,
    request::Request,
    store::layout,
};

pub struct Approved {
    pub bundle: PathBuf,
    pub manifest: Manifest,
    pub checkout: Checkout,
    /// One for each of the manifest's units.
    pub plans: Vec<Plan>,
}

/// [`Approved::open`] then shows that the summary is true to the bundle.
pub fn check_summary(summary: &Summary, digest: &str, believed_to_change: Option<bool>) -> Result<()> {
    let run_id = &summary.outcome.run_id;
    if matches!(summary.outcome.status, Status::Clean | Status::Drifted) {
        return Err(Code::NotAppliable.error(
            format!("run {run_id} is a drift check, which is never applied"),
            "Plan the stack, and apply that plan.",
        ));
    }
    if let Some(refusal) = &summary.refusal {
        return Err(Code::NotAppliable
            .error(format!("run {run_id} was refused: {refusal}"), "Correct the cause, and plan again."));
    }
    if summary.outcome.digest != digest {
        return Err(Code::DigestMismatch.error(
            format!("run {run_id} does not have the digest {}", crate::text::shorten(digest, 100)),
            "Give the digest from the report that was approved. If it is that one, the store was altered: plan again.",
        ));
    }
    if believed_to_change == Some(false) && summary.outcome.has_changes {
        return Err(Code::UnapprovedChanges.error(
            format!("has_changes is false, but run {run_id} has changes, so nothing was applied: {}", summary.outcome.summary),
            "In a pipeline, code that ran during the plan gave the false answer: review the commit. Otherwise have the plan approved, and apply it with has_changes true.",
        ));
    }
    Ok(())
}

pub fn altered(what: &str) -> Error {
    Code::PlanAltered.error(
        format!("{what}, so nothing was applied"),
        "Find out who wrote to the store, then plan and approve again.",
    )
}

impl Approved {
    pub async fn open(
        context: &JobContext<'_>,
        request: &Request,
        summary: &Summary,
        journal: &Journal,
    ) -> Result<Self> {
        let (job, run_id, bundle) = (context.job, &summary.outcome.run_id, context.scratch.path("bundle.zip"));
        if !job.store.download(&layout::bundle(run_id), &bundle).await? {
            return Err(
                Code::PlanExpired.error(format!("the bundle of run {run_id} is no longer in the store"), "Plan again.")
            );
        }
        if digest::of_file_off_thread(&bundle).await? != summary.outcome.digest {
            return Err(altered("the stored bundle does not match the approved digest"));
        }
        let manifest = Manifest::of_bundle(&bundle)?;
        if manifest.run_id != *run_id {
            return Err(altered("the bundle belongs to another run"));
        }
        if manifest.from_pipeline && !matches!(job.caller, Caller::Pipeline | Caller::Build) {
            return Err(Code::NotAppliable.error(
                format!("run {run_id} was planned by a pipeline, and applies only through that pipeline's approval"),
                "Approve it there, or make a plan of your own.",
            ));
        }
        let expires =
            manifest.expires.min(manifest.created.saturating_add(job.settings.plan_lifetime).unwrap_or(Timestamp::MAX));
        // An apply that has begun may finish.
        if !journal.is_committed() && expires < Timestamp::now() {
            return Err(Code::PlanExpired.error(
                format!("the plan was made at {:.0} and expired at {expires:.0}", manifest.created),
                "Plan and approve again. TFRELAY_PLAN_LIFETIME sets how long a plan lasts.",
            ));
        }

        let mut request_now = Request { role_arn: request.role_arn.clone(), ..manifest.request.clone() };
        request_now.tighten(&request.protect, request.max_destroy);
        let checkout = Checkout::from_bundle(context, &bundle, &manifest, request_now).await?;
        let planned = Planned::read(&checkout, manifest, Purpose::Approval)?;
        if !journal.is_committed()
            && let Some(page) = planned.altered_page(job, summary).await?
        {
            return Err(altered(&format!("the published {page} is not what the saved plan renders to")));
        }
        let Planned { manifest, plans, .. } = planned;
        guards::check(&checkout.cx.request, manifest.unit_names().zip(&plans))?;
        Ok(Self { bundle, manifest, checkout, plans })
    }

    /// Such a plan may have skipped its approval.
    pub fn has_no_changes(&self) -> bool {
        !self.manifest.units.iter().any(Unit::is_deferred) && !self.plans.iter().any(Plan::has_changes)
    }

    pub fn unit(&self, name: &str) -> Option<(&Unit, &Plan)> {
        self.manifest.units.iter().zip(&self.plans).find(|(unit, _)| unit.name == name)
    }
}
