//! What reviewers are shown of a plan. Plan publishes it, and apply renders it again to compare.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use tfrelay_core::{
    base::ids::{RunId, StackName},
    run::manifest::Manifest,
    stored,
    unit::{PlanKind, Unit},
};

use super::{Planned, Purpose};
use crate::{
    error::Result,
    job::Job,
    outcome::{NONE, Outcome, Status},
    records::releases,
    redact::Redactor,
    report::{Heading, Report, UnitPlan, html, markdown, summary::Summary, target::Target},
    request::Deferred,
    store::{Body, Condition, layout},
    text,
};

pub struct Pages {
    pub summary: Summary,
    /// By file name.
    texts: [(&'static str, String); 2],
}

impl Pages {
    pub fn of(
        mut report: Report,
        run_id: &RunId,
        stack: Option<&StackName>,
        digest: Option<&str>,
        link: &str,
    ) -> Result<Self> {
        digest.inspect(|digest| report.add_digest(digest));
        let base = Outcome {
            run_id: run_id.to_owned(),
            digest: digest.unwrap_or(NONE).into(),
            report_url: link.to_owned(),
            ..Outcome::bare(Status::Planned, NONE)
        };
        Ok(Self {
            summary: Summary::of(&report, base, stack),
            texts: [("report.html", html::render(&report)?), ("summary.md", markdown::render(&report, link))],
        })
    }

    pub fn with_label(mut self, label: Option<String>) -> Self {
        self.summary.preview.iter_mut().for_each(|preview| preview.label.clone_from(&label));
        self
    }

    /// Written once. The run's id is this job's alone, so what is there already is a retry's first attempt.
    pub async fn store(&self, job: &Job, others: impl IntoIterator<Item = (String, Body<'_>)>) -> Result<()> {
        let (run_id, json) = (&self.summary.outcome.run_id, stored::encode(&self.summary)?);
        let texts = self.texts.iter().map(|(name, page)| (layout::report(run_id, name), Body::Bytes(page.as_bytes())));
        let mut objects: Vec<_> = texts.chain([(layout::summary(run_id), Body::Bytes(&json))]).collect();
        others.into_iter().for_each(|other| objects.push(other));
        try_join_all(objects.iter().map(|(key, body)| job.store.put_if(key, *body, Condition::Absent))).await.map(drop)
    }
}

/// What rendering a plan again has shown of its published reports.
pub struct Comparison {
    /// The first file that is not true to the plan.
    pub altered: Option<&'static str>,
    /// As this release judges it.
    pub is_risky: bool,
}

impl Planned {
    /// A refused plan leaves its reports and no bundle.
    pub fn has_bundle(&self) -> bool {
        self.purpose == Purpose::Approval && self.refusal.is_none()
    }

    pub fn pages(&self, report: Report, digest: Option<&str>, link: &str) -> Result<Pages> {
        Pages::of(report, &self.manifest.run_id, self.manifest.options.stack.as_ref(), digest, link)
    }

    pub async fn compare_pages(&self, job: &Job, published: &Summary) -> Result<Comparison> {
        let Manifest { run_id, masked, .. } = &self.manifest;
        let mut report = match masked {
            Some(masked) => self.report(&masked.into()),
            None => self.report(&job.log.secrets().redactor()),
        };
        report.add_external_warnings(published);
        let Outcome { digest, report_url, .. } = &published.outcome;
        let Pages { summary, texts } = self.pages(report, Some(digest), report_url)?;
        let read = async |name| job.store.get(&layout::report(run_id, name)).await;
        let (html, markdown, is_of_earlier_release) =
            tokio::try_join!(read(texts[0].0), read(texts[1].0), releases::is_of_earlier_one(job, &self.manifest))?;

        let altered = if !is_like(report_url, &job.store.link("").await, run_id) {
            Some("summary.json")
        } else if is_of_earlier_release {
            // That release worded its pages in its own way.
            (!summary.has_facts_of(published)).then_some("summary.json")
        } else if summary != *published {
            Some("summary.json")
        } else {
            let mut pages = texts.iter().zip([html, markdown]);
            pages.find_map(|((name, page), stored)| stored.is_none_or(|(bytes, _)| bytes != *page).then_some(*name))
        };
        Ok(Comparison { altered, is_risky: summary.outcome.risky })
    }

    pub fn report(&self, redactor: &Redactor) -> Report {
        let Manifest { options, units, .. } = &self.manifest;
        let mut versions: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for unit in units {
            let engine = unit.settings.engine.unwrap_or(options.engine());
            versions.entry(engine.program()).or_default().extend(&unit.engine_version);
        }
        if versions.is_empty() {
            versions.insert(options.engine().program(), BTreeSet::new());
        }
        let engines = versions.into_iter().map(|(program, versions)| format!("{program} {}", text::list(versions, 5)));
        let engine = text::list(engines, 2);
        let is_drift = self.purpose == Purpose::Drift;
        let heading = Heading {
            purpose: self.purpose,
            run_id: &self.manifest.run_id,
            stack: options.stack.as_ref(),
            dir: options.dir(),
            revision: self.manifest.revision.as_deref(),
            target: Some(Target::of(&self.manifest, &self.plans)),
            engine: Some(&engine),
            created: self.manifest.created,
            expires: Some(self.manifest.expires).filter(|_| self.has_bundle()),
            refusal: self.refusal.as_ref(),
            left_out: Some(&self.manifest.left_out),
            is_tree: self.manifest.is_tree(),
        };
        let rule = options.deferred.unwrap_or_default();
        let shown = units.iter().zip(&self.plans).zip(&self.graphs).zip(self.access.iter().zip(&self.risks));
        let shown = shown.map(|(((unit, plan), graph), (access, risks))| UnitPlan {
            name: &unit.name,
            depends_on: &unit.depends_on,
            deferred: deferral(unit, rule).filter(|_| !is_drift),
            reason: unit.reason.as_deref(),
            plan,
            graph,
            access,
            risks,
        });
        Report::new(&heading, &shown.collect::<Vec<_>>(), &self.warnings, redactor)
    }
}

fn deferral(unit: &Unit, rule: Deferred) -> Option<&'static str> {
    Some(match (&unit.plan_kind, rule) {
        (PlanKind::Saved(_), _) => return None,
        (PlanKind::Previewed { .. }, Deferred::WithinPreview)
            if unit.notes.as_ref().is_some_and(|it| it.is_in_new_workspace) =>
        {
            "The workspace does not exist yet. Apply creates it and plans again, and goes on only if that plan is within this one."
        }
        (PlanKind::Previewed { .. }, Deferred::WithinPreview) => {
            "A preview. It is planned again after its upstream applies, and goes on only if that plan is within this preview (within_preview)."
        }
        (PlanKind::Previewed { .. }, Deferred::NonDestructive) => {
            "A preview. It is planned again after its upstream applies, and may then also create and update what is not shown here (non_destructive)."
        }
        (PlanKind::Unseen { .. }, Deferred::WithinPreview) => {
            "No preview. It is planned after its upstream applies, and any change then needs a new approval (within_preview)."
        }
        (PlanKind::Unseen { .. }, Deferred::NonDestructive) => {
            "No preview. It is planned after its upstream applies, and may then create and update, unseen (non_destructive)."
        }
    })
}

/// Whether `link` leads to the run's report in a store of this kind. It need not be this very
/// store: a CI job may have moved the folder.
fn is_like(link: &str, store_link: &str, run_id: &RunId) -> bool {
    link.split('/').take(3).eq(store_link.split('/').take(3))
        && link.replace("%2F", "/").ends_with(&layout::report(run_id, "report.html"))
        && link.chars().all(|letter| letter.is_ascii_graphic() && !"<>#".contains(letter))
}
