//! Storing a finished plan's bundle and reports.

use tfrelay_core::{run::manifest, stored, unit::PlanKind};

use super::Planned;
use crate::{
    checkout::Checkout,
    digest,
    error::{Error, Result},
    job::JobContext,
    outcome::Outcome,
    store::{Body, layout},
};

impl Planned {
    pub async fn publish(mut self, context: &JobContext<'_>, checkout: &Checkout) -> Result<Outcome> {
        let (job, bundle, has_bundle) = (context.job, context.scratch.path("new-bundle.zip"), self.has_bundle());
        let (report, masked) = job.log.secrets().redactor().recording(|redactor| self.report(redactor));
        self.manifest.masked = Some(masked);
        let (run_id, plan_text, mut digest) = (&self.manifest.run_id, self.plan_text(checkout)?, None);
        if has_bundle {
            fs_err::write(checkout.folder.path.join(manifest::NAME), stored::encode(&self.manifest)?)?;
            checkout.pack(&bundle).await?;
            digest = Some(digest::of_file_off_thread(&bundle).await?);
        }
        let report_url = job.store.report_link(run_id).await;
        let pages = self.pages(report, digest.as_deref(), &report_url)?.with_label(checkout.label.clone());
        let plan_text = (layout::report(run_id, "plan.txt"), Body::Bytes(plan_text.as_bytes()));
        pages
            .store(
                job,
                has_bundle.then(|| (layout::bundle(run_id), Body::File(&bundle))).into_iter().chain([plan_text]),
            )
            .await?;
        match self.refusal {
            Some(error) => Err(Error { fix: format!("{} The report is at {report_url}", error.fix), ..error }),
            None => Ok(pages.summary.outcome),
        }
    }

    fn plan_text(&self, checkout: &Checkout) -> Result<String> {
        let mut whole = String::new();
        for unit in self.manifest.units.iter().filter(|unit| !matches!(unit.plan_kind, PlanKind::Unseen { .. })) {
            if unit.is_in_tree() {
                whole += &format!(
                    "\n=== {}{} ===\n",
                    unit.name,
                    if unit.is_deferred() { " (a preview, with stand-ins for upstream values)" } else { "" }
                );
            }
            whole += &fs_err::read_to_string(checkout.unit_file(&unit.name, "plan.txt"))?;
        }
        whole.extend(self.warnings.iter().map(|warning| format!("\nWarning {}: {}\n", warning.code, warning.message)));
        Ok(checkout.cx.log.secrets().mask(&whole))
    }
}
