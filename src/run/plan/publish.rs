//! Storing a finished plan's bundle and reports.

use futures_util::future::try_join_all;

use super::{Planned, Purpose};
use crate::{
    digest,
    error::{Error, Result},
    outcome::{NONE, Outcome, Status},
    redact::Secrets,
    report::{Heading, Report, UnitPlan, html, markdown, summary::Summary},
    request::Deferred,
    run::{
        Run,
        manifest::{self, Manifest, Readiness, Unit},
        stage::Stage,
    },
    store::{Body, Condition, document, layout},
    text,
};

impl Planned {
    /// A refused plan leaves its reports and no bundle.
    pub async fn publish(self, run: &Run<'_>, stage: &Stage) -> Result<Outcome> {
        let (job, run_id, bundle) = (run.job, &self.manifest.run_id, run.scratch.path("new-bundle.zip"));
        let has_bundle = self.purpose == Purpose::Approval && self.refusal.is_none();
        let mut digest = NONE.to_owned();
        let plan_text = self.plan_text(stage)?;
        if has_bundle {
            fs_err::write(stage.folder.path.join(manifest::NAME), document::encode(&self.manifest)?)?;
            stage.pack(&bundle).await?;
            digest = digest::of_file_off_thread(&bundle).await?;
        }

        let report_url = job.store.link(&layout::report(run_id, "report.html")).await;
        let report = self.report(&digest, job.log.secrets());
        let base = Outcome {
            run_id: run_id.clone(),
            digest,
            report_url: report_url.clone(),
            ..Outcome::bare(Status::Planned, NONE)
        };
        let summary = Summary::of(&report, base, self.manifest.request.stack.as_deref());
        let pages = [
            ("report.html", html::render(&report)?),
            ("summary.md", markdown::render(&report, &report_url)),
            ("plan.txt", plan_text),
        ];

        let json = document::encode(&summary)?;
        let mut objects: Vec<_> =
            pages.iter().map(|(name, page)| (layout::report(run_id, name), Body::Bytes(page.as_bytes()))).collect();
        objects.push((layout::summary(run_id), Body::Bytes(&json)));
        objects.extend(has_bundle.then(|| (layout::bundle(run_id), Body::File(&bundle))));
        // Written once. The run's id is this job's alone, so what is there already is a retry's first attempt.
        try_join_all(objects.iter().map(|(key, body)| job.store.put_if(key, *body, Condition::Absent))).await?;
        match self.refusal {
            Some(error) => Err(Error { fix: format!("{} The report is at {report_url}", error.fix), ..error }),
            None => Ok(summary.outcome),
        }
    }

    fn plan_text(&self, stage: &Stage) -> Result<String> {
        let mut whole = String::new();
        for unit in self.manifest.units.iter().filter(|unit| !matches!(unit.readiness, Readiness::Unseen { .. })) {
            if self.manifest.terragrunt {
                whole += &format!(
                    "\n=== {}{} ===\n",
                    unit.name,
                    if unit.is_deferred() { " (a preview, with stand-ins for upstream values)" } else { "" }
                );
            }
            whole += &fs_err::read_to_string(stage.unit_file(&unit.name, "plan.txt"))?;
        }
        whole.extend(
            self.warnings
                .iter()
                .map(|warning| format!("\nWarning {}: {}\n", <&str>::from(warning.code), warning.message)),
        );
        Ok(stage.cx.log.secrets().mask(&whole))
    }

    fn report(&self, digest: &str, secrets: &Secrets) -> Report {
        let Manifest { request, units, .. } = &self.manifest;
        let versions: std::collections::BTreeSet<_> =
            units.iter().filter_map(|unit| unit.engine_version.as_ref()).collect();
        let engine = format!("{} {}", request.engine().program(), text::list(versions, 5));
        let is_drift = self.purpose == Purpose::Drift;
        let heading = Heading {
            is_drift,
            run_id: &self.manifest.run_id,
            digest,
            stack: request.stack.as_deref(),
            dir: request.dir(),
            revision: self.manifest.revision.as_deref(),
            engine: &engine,
            created: self.manifest.created,
            expires: Some(self.manifest.expires).filter(|_| digest != NONE),
            refusal: self.refusal.as_ref().map(|error| error.cause.as_str()),
        };
        let rule = request.deferred.unwrap_or_default();
        let shown = units.iter().zip(&self.plans).zip(&self.graphs);
        let shown = shown.map(|((unit, plan), graph)| UnitPlan {
            name: &unit.name,
            depends_on: &unit.depends_on,
            deferred: deferral(unit, rule),
            plan,
            graph,
        });
        Report::new(&heading, &shown.collect::<Vec<_>>(), &self.warnings, &secrets.redactor())
    }
}

fn deferral(unit: &Unit, rule: Deferred) -> Option<&'static str> {
    Some(match (&unit.readiness, rule) {
        (Readiness::Saved(_), _) => return None,
        (Readiness::Previewed { .. }, Deferred::WithinPreview) => {
            "A preview. It is planned again after its upstream applies, and goes on only if that plan is within this preview (within_preview)."
        }
        (Readiness::Previewed { .. }, Deferred::NonDestructive) => {
            "A preview. It is planned again after its upstream applies, and may then also create and update what is not shown here (non_destructive)."
        }
        (Readiness::Unseen { .. }, Deferred::WithinPreview) => {
            "No preview. It is planned after its upstream applies, and any change then needs a new approval (within_preview)."
        }
        (Readiness::Unseen { .. }, Deferred::NonDestructive) => {
            "No preview. It is planned after its upstream applies, and may then create and update, unseen (non_destructive)."
        }
    })
}
