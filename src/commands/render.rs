//! For the benchmark: every format from a plan's JSON, with no store and no Terraform.
use jiff::Timestamp;
use tfrelay_core::{run::mode::PlanMode, stored};

use crate::{
    change::{Plan, access, graph::Dependencies, warnings},
    error::Result,
    outcome::{NONE, Outcome, Status},
    redact::Secrets,
    report::{Heading, Report, UnitPlan, html, markdown, summary::Summary},
};

/// Returns their total size.
pub fn render_offline(json: &std::path::Path, dot: &std::path::Path) -> Result<usize> {
    let secrets = Secrets::default();
    let (plan, graph) = (
        Plan::parse(&fs_err::read(json)?, &secrets)?,
        Dependencies::from_dot(&fs_err::read_to_string(dot)?),
    );
    let (created, engine) = (Timestamp::now(), "terraform");
    let heading = Heading {
        mode: PlanMode::Release(Default::default()),
        run_id: &NONE.into(),
        stack: None,
        dir: ".",
        revision: None,
        target: None,
        engine: Some(engine),
        created,
        expires: None,
        refusal: None,
        left_out: None,
        is_tree: false,
        groups: &[],
    };
    let access = &access::of(&plan, Default::default());
    let risks = &crate::change::risk::of(&plan, access, Default::default());
    let unit = UnitPlan {
        name: ".",
        depends_on: &[],
        deferred: None,
        wave: None,
        reason: None,
        plan: &plan,
        graph: &graph,
        access,
        risks,
        preflight: &Default::default(),
        moves: &[],
        hook_outputs: &[],
    };
    let report = Report::new(
        &heading,
        &[unit],
        &warnings::of(&plan, &graph),
        &secrets.redactor(),
    );
    let summary = stored::encode(&Summary::of(
        &report,
        Outcome::bare(Status::Planned, NONE),
        None,
    ))?;
    Ok(html::render(&report, None, NONE)?.len()
        + markdown::render(&report, NONE).len()
        + summary.len())
}
