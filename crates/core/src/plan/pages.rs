//! What reviewers are shown of a plan. Plan publishes it, and apply renders it again to compare.

use std::collections::{BTreeMap, BTreeSet};

use super::Review;
use crate::{
    base::{
        error::Result,
        ids::{RunId, StackName},
        text,
    },
    redact::Redactor,
    report::{Heading, Report, UnitPlan, html, markdown, summary::Summary, target::Target},
    request::Deferred,
    run::{
        manifest::Manifest,
        mode::PlanMode,
        outcome::{NONE, Outcome, Status},
    },
    unit::{PlanKind, PlannedUnit},
};

pub struct Pages {
    pub summary: Summary,
    /// By file name.
    pub texts: [(&'static str, String); 2],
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
        let summary = Summary::of(&report, base, stack);
        let report = report.with_groups_once();
        Ok(Self {
            summary,
            texts: [
                ("report.html", html::render(&report, stack, link)?),
                ("summary.md", markdown::render(&report, link)),
            ],
        })
    }

    /// Names the first published file that is not true to these pages. `stored` are the published [`Self::texts`].
    pub fn first_altered(
        &self,
        published: &Summary,
        stored: [Option<&[u8]>; 2],
        is_of_earlier_release: bool,
    ) -> Option<&'static str> {
        if is_of_earlier_release {
            // That release worded its pages in its own way.
            return (!self.summary.has_facts_of(published)).then_some("summary.json");
        }
        if self.summary != *published {
            return Some("summary.json");
        }
        let mut pages = self.texts.iter().zip(stored);
        pages.find_map(|((name, page), stored)| (stored != Some(page.as_bytes())).then_some(*name))
    }

    pub fn with_label(mut self, label: Option<String>) -> Self {
        self.summary
            .preview
            .iter_mut()
            .for_each(|preview| preview.label.clone_from(&label));
        self
    }
}

impl Review {
    pub fn pages(&self, report: Report, digest: Option<&str>, link: &str) -> Result<Pages> {
        Pages::of(
            report,
            &self.manifest.run_id,
            self.manifest.options.stack.as_ref(),
            digest,
            link,
        )
    }

    pub fn report(&self, redactor: &Redactor) -> Report {
        let Manifest { options, units, .. } = &self.manifest;
        let mut versions: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for unit in units {
            let engine = unit.spec.settings.engine.unwrap_or(options.engine());
            versions
                .entry(engine.program())
                .or_default()
                .extend(&unit.engine_version);
        }
        if versions.is_empty() {
            versions.insert(options.engine().program(), BTreeSet::new());
        }
        let engines = versions
            .into_iter()
            .map(|(program, versions)| format!("{program} {}", text::list(versions, 5)));
        let engine = text::list(engines, 2);
        let is_drift = self.mode == PlanMode::Drift;
        let groups = self.groups();
        let heading = Heading {
            mode: self.mode,
            run_id: &self.manifest.run_id,
            stack: options.stack.as_ref(),
            dir: options.dir(),
            revision: self.manifest.revision.as_deref(),
            target: Some(Target::of(&self.manifest, &self.plans, self.mode)),
            engine: Some(&engine),
            created: self.manifest.created,
            expires: Some(self.manifest.expires).filter(|_| self.release().is_some()),
            refusal: self.refusal.as_ref(),
            left_out: Some(&self.manifest.left_out),
            is_tree: self.manifest.is_tree(),
            groups: &groups,
        };
        let rule = options.deferred.unwrap_or_default();
        let shown = units.iter().zip(&self.plans).zip(&self.units);
        let shown = shown.map(|((unit, plan), review)| UnitPlan {
            name: &unit.spec.name,
            depends_on: &unit.spec.depends_on,
            deferred: deferral(unit, rule).filter(|_| !is_drift),
            reason: unit.spec.reason.as_deref(),
            wave: unit
                .spec
                .place
                .as_ref()
                .filter(|_| !is_drift)
                .map(|_| unit.wave),
            plan,
            graph: &review.graph,
            access: &review.access,
            risks: &review.risks,
            preflight: &review.preflight,
            moves: &review.moves,
            hook_outputs: &review.hook_outputs,
        });
        Report::new(
            &heading,
            &shown.collect::<Vec<_>>(),
            &self.warnings_by_group(&groups),
            redactor,
        )
    }
}

fn deferral(unit: &PlannedUnit, rule: Deferred) -> Option<&'static str> {
    Some(match (&unit.plan_kind, rule) {
        (PlanKind::Saved(_), _) => return None,
        (PlanKind::Provisional { .. }, Deferred::WithinPreview)
            if unit.notes.as_ref().is_some_and(|it| it.is_in_new_workspace) =>
        {
            "The workspace does not exist yet. Apply creates it and plans again, and goes on only if that plan is within this one."
        }
        (PlanKind::Provisional { .. }, Deferred::WithinPreview) => {
            "A preview. It is planned again after its upstream applies, and goes on only if that plan is within this preview (within_preview)."
        }
        (PlanKind::Provisional { .. }, Deferred::NonDestructive) => {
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
