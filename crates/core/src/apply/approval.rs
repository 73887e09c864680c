//! Proving that a bundle is the plan that was approved.

use jiff::Timestamp;

use super::{FetchedBundle, OpenedBundle, cancel, machine::Context, settling};
use crate::{
    base::{
        error::{Code, Error, Result},
        ids::RunId,
        text,
    },
    change::{Plan, guards},
    report::summary::Summary,
    request::{ApplyRequest, RunOptions},
    run::{journal::Journal, manifest::Manifest, outcome::Status},
    terraform::{action::Action, state::Outputs},
    unit::{PlanKind, PlannedUnit, identity::AwsIdentity},
};

pub struct ApprovedPlan {
    pub manifest: Manifest,
    /// The manifest's, with this apply's role and guards.
    pub options: RunOptions,
    /// One for each of the manifest's units.
    pub plans: Vec<Plan>,
    pub planned_outputs: Vec<Outputs>,
    /// Why it cannot be applied here, though it may be elsewhere.
    pub missing_program: Option<Error>,
    /// Of the disk on which the bundle lies open.
    pub disk_id: String,
}

/// The machine then shows that the summary is true to the bundle.
pub fn check_summary(summary: &Summary, asked: &ApplyRequest) -> Result<()> {
    let run_id = &summary.outcome.run_id;
    if matches!(summary.outcome.status, Status::Clean | Status::Drifted) {
        return Err(Code::NotAppliable.error(
            format!("run {run_id} is a drift check, which is never applied"),
            "Plan the stack, and apply that plan.",
        ));
    }
    if summary.outcome.status == Status::Previewed {
        return Err(Code::NotAppliable.error(
            format!("run {run_id} is a preview, which is never applied"),
            "Plan, and apply that plan.",
        ));
    }
    if let Some(failure) = &summary.failure {
        return Err(Code::NotAppliable.error(
            format!(
                "the plan of run {run_id} has failed, as {}",
                failure.code.as_str()
            ),
            "Correct the cause, and plan again.",
        ));
    }
    if let Some(refusal) = &summary.refusal {
        return Err(Code::NotAppliable.error(
            format!("run {run_id} was refused: {refusal}"),
            "Correct the cause, and plan again.",
        ));
    }
    if summary.outcome.digest != asked.digest {
        return Err(Code::DigestMismatch.error(
            format!("run {run_id} does not have the digest {}", text::shorten(&asked.digest, 100)),
            "Give the digest from the report that was approved. If it is that one, the store was altered: plan again.",
        ));
    }
    if asked.expects_no_changes && summary.outcome.has_changes {
        return Err(Code::UnapprovedChanges.error(
            format!("has_changes is false, but run {run_id} has changes, so nothing was applied: {}", summary.outcome.summary),
            "In a pipeline, code that ran during the plan gave the false answer: review the commit. Otherwise have the plan approved, and apply it with has_changes true.",
        ));
    }
    if asked.expects_no_risk && summary.outcome.risky {
        return Err(unapproved_risk(run_id, &summary.outcome.summary));
    }
    Ok(())
}

fn unapproved_risk(run_id: &RunId, why: &str) -> Error {
    Code::UnapprovedChanges.error(
        format!("risky is false, but run {run_id} is risky, so nothing was applied: {why}"),
        "In a pipeline, either a policy or the stack has changed since the plan, or code that ran during the plan gave the false answer: review the commit, and release it again. Otherwise have the plan approved, and apply it with risky true.",
    )
}

/// What must hold before anything of the bundle is unpacked.
pub(super) fn check_bundle(
    bundle: Option<FetchedBundle>,
    journal: &Journal,
    cx: &Context<'_>,
) -> Result<Manifest> {
    let (invocation, now) = (cx.invocation, cx.now);
    let run_id = &invocation.planned.run_id;
    let bundle = bundle.ok_or_else(|| {
        Code::PlanExpired.error(
            format!("the bundle of run {run_id} is no longer in the store"),
            "Plan again.",
        )
    })?;
    if bundle.digest != invocation.planned.digest {
        return Err(altered(
            "the stored bundle does not match the approved digest",
        ));
    }
    let manifest = bundle.manifest?;
    if manifest.run_id != *run_id {
        return Err(altered("the bundle belongs to another run"));
    }
    // Workers may have given everything back unstarted, and then only the request shows that an apply had begun.
    let has_begun = journal.request.is_some() || cancel::can_be_cancelled(journal);
    let is_cancelled = cx.cancellation.is_some() && has_begun;
    let is_to_be_settled = is_cancelled || settling::was_cut_off(journal);
    if settling::may_only_settle(&manifest, invocation) && !is_to_be_settled {
        return Err(Code::NotAppliable.error(
            format!("run {run_id} was planned by a pipeline, and applies only through that pipeline's approval"),
            "Approve it there, or make a plan of your own.",
        ));
    }
    let expires = manifest.expires.min(
        manifest
            .created
            .saturating_add(invocation.plan_lifetime)
            .unwrap_or(Timestamp::MAX),
    );
    // An apply that has begun may finish.
    if !journal.is_committed() && expires < now {
        return Err(Code::PlanExpired.error(
            format!(
                "the plan was made at {:.0} and expired at {expires:.0}",
                manifest.created
            ),
            "Plan and approve again. TFRELAY_PLAN_LIFETIME sets how long a plan lasts.",
        ));
    }
    Ok(manifest)
}

pub fn options_to_apply(manifest: &Manifest, asked: &ApplyRequest) -> RunOptions {
    let asked = &asked.options;
    let mut options = manifest.options.clone().with_roles_of(asked);
    options.parallelism = asked.parallelism.or(options.parallelism);
    options.lock_timeout = asked.lock_timeout.clone().or(options.lock_timeout);
    options.log_level = asked.log_level.or(options.log_level);
    options.preflight = asked.preflight.or(options.preflight);
    options.tighten(&asked.protect, asked.max_destroy);
    options
}

/// `applying` is the identity of a unit that has no role of its own.
fn check_accounts_of_units(
    manifest: &Manifest,
    applying: &AwsIdentity,
    asked: &ApplyRequest,
) -> Result<()> {
    let Some(planned) = &manifest.identity else {
        return Ok(());
    };
    for unit in &manifest.units {
        let applying = applying.of_unit(&asked.options, &unit.spec);
        let checked = planned
            .of_unit(&manifest.options, &unit.spec)?
            .check_applied_by(&applying?, asked);
        checked.map_err(|error| {
            unit.spec.named_in(Error {
                fix: error.fix.replacen("a role_arn", "role_arns", 1),
                ..error
            })
        })?;
    }
    Ok(())
}

/// A slip is better heard of before the apply than from the stage after it.
fn check_output_variables(chosen: &[String], manifest: &Manifest, plans: &[Plan]) -> Result<()> {
    let is_unseen = |unit: &PlannedUnit| matches!(unit.plan_kind, PlanKind::Unseen { .. });
    if manifest.options.destroys()
        || manifest.options.targets.is_some()
        || manifest.options.repairs_state()
        || manifest.units.iter().any(is_unseen)
    {
        return Ok(());
    }
    let (mut names, is_tree) = (Vec::new(), manifest.is_tree());
    for (unit, plan) in manifest.unit_names().zip(plans) {
        let public = plan
            .outputs
            .iter()
            .filter(|it| it.action != Some(Action::Delete) && !it.after.has_sensitive());
        names.extend(public.map(|it| {
            if is_tree {
                format!("{unit}/{}", it.name)
            } else {
                it.name.clone()
            }
        }));
    }
    // What a skipped unit has is not in the bundle.
    let is_skipped = |name: &str| {
        manifest
            .skipped_units()
            .chain(manifest.failed_units())
            .any(|unit| !is_tree || name.rsplit_once('/').is_some_and(|(of, _)| unit == of))
    };
    match chosen.iter().find(|name| !names.contains(name) && !is_skipped(name)) {
        Some(name) => Err(Code::InvalidRequest.error(
            format!("output_variables names {name}, and the plan has no such output that is not sensitive"),
            format!("Choose among: {}.", text::list(names, 50)),
        )),
        None => Ok(()),
    }
}

pub fn altered(what: &str) -> Error {
    Code::PlanAltered.error(
        what,
        "Find out who wrote to the store, then plan and approve again.",
    )
}

pub fn stale_plan(what_changed: &str, planned: Timestamp) -> Error {
    Code::StalePlan.error(
        format!("{what_changed} since the plan was made at {planned:.0}"),
        "Plan and approve again. In a pipeline, release the change again.",
    )
}

impl ApprovedPlan {
    pub fn new(manifest: Manifest, opened: OpenedBundle, asked: &ApplyRequest) -> Result<Self> {
        let OpenedBundle {
            plans,
            planned_outputs,
            altered_report,
            policy_finding,
            missing_program,
            disk_id,
            identity,
        } = opened;
        if let Some(report) = altered_report {
            return Err(altered(&format!(
                "the published {report} is not what the saved plan renders to"
            )));
        }
        policy_finding
            .iter()
            .try_for_each(|finding| Err(unapproved_risk(&manifest.run_id, finding)))?;
        manifest
            .identity
            .iter()
            .try_for_each(|planned| planned.check_applied_by(&identity, asked))?;
        check_accounts_of_units(&manifest, &identity, asked)?;
        let options = options_to_apply(&manifest, asked);
        guards::check(&options, manifest.unit_names().zip(&plans))?;
        check_output_variables(&asked.output_variables, &manifest, &plans)?;
        Ok(Self {
            manifest,
            options,
            plans,
            planned_outputs,
            missing_program,
            disk_id,
        })
    }

    /// Such a plan may have skipped its approval.
    pub fn has_no_changes(&self) -> bool {
        self.manifest.has_no_changes(&self.plans)
    }

    /// For a new run of what is left. It keeps the plan's own roles, which drift checks use.
    pub fn options_for_approval(&self, journal: &Journal) -> RunOptions {
        self.options_for_remainder(journal, None)
            .with_roles_of(&self.manifest.options)
    }

    /// The options without the replaces that have happened, in one unit or in any.
    pub fn options_for_remainder(&self, journal: &Journal, unit: Option<&str>) -> RunOptions {
        let logs = || {
            journal
                .units
                .iter()
                .filter(|(name, _)| unit.is_none_or(|unit| *name == unit))
        };
        let is_done = |address: &String| {
            logs()
                .flat_map(|(_, log)| log.finished())
                .any(|step| step.address == *address)
        };
        let mut options = self.options.clone();
        options
            .replace
            .iter_mut()
            .for_each(|addresses| addresses.retain(|address| !is_done(address)));
        options
    }
}
