//! The machine's effects on the bundle.

use std::collections::BTreeMap;

use futures_util::future::OptionFuture;
use tfrelay_core::{
    apply::{FetchedBundle, OpenedBundle},
    run::{
        manifest::Manifest,
        mode::{PlanMode, Release},
    },
};

use super::effects::Driver;
use super::written_files::FilesBefore;
use crate::{
    change::{Plan, warnings},
    checkout::{Checkout, manifest_of, policies::Policies},
    digest, discover,
    engine::{Context, missing_programs},
    error::{Code, Error, Result},
    fan_out,
    job::new_run_id,
    outcome::Outcome,
    plan::{PlanRun, publish::compare_pages, review, upstream::UpstreamOutputs},
    request::RunOptions,
    store::layout,
};

pub struct Opened {
    pub manifest: Manifest,
    pub checkout: Checkout,
    /// One for each of the manifest's units, made when it is first needed.
    pub contexts: Vec<tokio::sync::OnceCell<Context>>,
    files_before: Option<FilesBefore>,
}

impl Opened {
    pub fn carry_files_over(&self) -> Result<()> {
        let mut before = self.files_before.iter();
        before.try_for_each(|before| before.carry_over(&self.checkout.cx))
    }
}

impl<'a> Driver<'a> {
    pub fn opened(&self) -> Result<&'a Opened> {
        self.opened
            .get()
            .ok_or_else(|| Error::internal("the bundle is not open"))
    }

    pub async fn fetch_bundle(&self) -> Result<Option<FetchedBundle>> {
        let digest = match self.batch {
            Some(batch) => fan_out::fetch_parts(self.context, batch, &self.bundle).await?,
            None if self
                .job
                .store
                .download(&layout::bundle(self.run_id()), &self.bundle)
                .await? =>
            {
                Some(digest::of_file_off_thread(&self.bundle).await?)
            }
            None => None,
        };
        Ok(digest.map(|digest| FetchedBundle {
            digest: digest.into(),
            manifest: manifest_of(&self.bundle),
        }))
    }

    pub async fn open_bundle(
        &self,
        manifest: Manifest,
        options: RunOptions,
        compare_reports: bool,
        with_policies: bool,
    ) -> Result<OpenedBundle> {
        let checkout =
            Checkout::from_bundle(self.context, &self.bundle, &manifest, options).await?;
        let mode = mode_of(&manifest);
        let mut planned = review::read(&checkout, manifest, mode)?;
        let (comparison, identity) = tokio::join!(
            OptionFuture::from(compare_reports.then(|| compare_pages(
                self.job,
                &planned,
                self.summary
            ))),
            OptionFuture::from(
                planned
                    .manifest
                    .identity
                    .as_ref()
                    .map(|_| checkout.aws_identity())
            ),
        );
        let identity = identity.transpose()?.unwrap_or_default();
        let comparison = comparison.transpose()?;
        let altered_report = comparison
            .as_ref()
            .and_then(|comparison| comparison.altered);
        let mut policy_finding = None;
        if with_policies && altered_report.is_none() {
            let policies = self
                .policies
                .get_or_try_init(|| Policies::load(self.job, &checkout))
                .await?;
            policy_finding =
                review::unapproved_finding(self.job, &checkout, &planned, policies).await?;
            if comparison.is_some_and(|comparison| comparison.is_risky) {
                policy_finding.get_or_insert_with(|| {
                    "this release judges it so, though an earlier one did not".into()
                });
            }
        }
        // A plan that is refused for another reason should say that one.
        let is_in_place = planned
            .manifest
            .identity
            .as_ref()
            .is_none_or(|it| it.check_applied_by(&identity, self.request).is_ok());
        if compare_reports && altered_report.is_none() && policy_finding.is_none() && is_in_place {
            self.check_run_before_start(&checkout, &mut planned).await?;
        }
        let (manifest, plans) = planned.into_saved();
        // Nobody may have approved a plan without changes, and it needs no role.
        if compare_reports && altered_report.is_none() && !manifest.has_no_changes(&plans) {
            checkout.check_roles(manifest.specs()).await?;
        }
        let missing_program = missing_program(&checkout, &manifest, &plans).await?;
        let outputs = manifest
            .unit_names()
            .map(|name| Ok(UpstreamOutputs::load(&checkout, name)?.outputs));
        let (planned_outputs, disk_id) =
            (outputs.collect::<Result<_>>()?, checkout.folder.disk_id()?);
        let contexts = plans.iter().map(|_| Default::default()).collect();
        let files_before = FilesBefore::of(&checkout.cx)?;
        self.opened.get_or_init(|| Opened {
            files_before,
            manifest,
            checkout,
            contexts,
        });
        Ok(OpenedBundle {
            plans,
            planned_outputs,
            altered_report,
            policy_finding,
            missing_program,
            disk_id,
            identity,
        })
    }

    pub async fn plan_for_approval(&self, options: &RunOptions) -> Result<Outcome> {
        let Opened {
            manifest, checkout, ..
        } = self.opened()?;
        checkout.forget_plans()?;
        let mut found = discover::units(&checkout.cx, &checkout.tables).await?;
        // Planning and applying have written to the tree since.
        let inputs: BTreeMap<_, _> = manifest
            .units
            .iter()
            .map(|unit| (&unit.spec.name, &unit.spec.inputs))
            .collect();
        found
            .units
            .iter_mut()
            .for_each(|unit| unit.inputs = inputs.get(&unit.name).copied().cloned().flatten());
        let run = PlanRun {
            context: self.context,
            checkout,
            options,
            mode: mode_of(manifest),
            run_id: &new_run_id(),
            commit: manifest.revision.clone(),
            keys: None,
            reads: None,
            scheduled: None,
        };
        run.plan_and_publish(found).await
    }
}

fn mode_of(manifest: &Manifest) -> PlanMode {
    PlanMode::Release(Release {
        from_pipeline: manifest.from_pipeline,
    })
}

/// Looks again for each program that the plan did not find.
async fn missing_program(
    checkout: &Checkout,
    manifest: &Manifest,
    plans: &[Plan],
) -> Result<Option<Error>> {
    for (unit, plan) in manifest.units.iter().zip(plans) {
        for (owner, program) in unit
            .notes
            .iter()
            .flat_map(|notes| warnings::missing_programs(plan, notes))
        {
            let cx = checkout.context_of(&unit.spec).await?;
            cx.open_tree()?;
            if let Some(program) =
                missing_programs::missing_now(program, &cx.tree.join(unit.spec.folder()), &cx.env)
            {
                return Ok(Some(unit.spec.named_in(Code::ToolNotFound.error(
                    format!("{owner} starts {program}, which is not installed where the apply runs"),
                    r#"Install it, and repeat the apply. In Lambda, deploy the container image, add a layer, or give "runner": "codebuild"."#,
                ))));
            }
        }
    }
    Ok(None)
}
