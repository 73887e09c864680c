//! The graph of units, as Terragrunt finds it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tfrelay_core::graph::{UnitGraph, dependency_cycle};

use super::{CONFIG, command, failure, from_top};
use crate::{
    error::{Code, Result},
    request::relative_path,
    terraform::{Context, process},
};

#[derive(Deserialize)]
struct Found {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    dependencies: Vec<String>,
    #[serde(default)]
    include: BTreeMap<String, String>,
    #[serde(default)]
    exclude: serde_json::Value,
}

async fn find(cx: &Context, dir: &str, only: &str, flags: &[&str]) -> Result<Vec<Found>> {
    let mut find = command(cx, &cx.tree.join(dir)).await?;
    find.args(["find", "--json"]).args(flags).args((!only.is_empty()).then(|| format!("--filter=./{only}")));
    let finished = process::run(find, &cx.shutdown).await?;
    serde_json::from_slice(&finished.stdout)
        .ok()
        .filter(|_| finished.status.success())
        .ok_or_else(|| failure(&finished))
}

/// Each unit under `dir` with those that it depends on, as paths from the top of the source. Then those of them
/// that Terragrunt would run.
pub async fn discover(cx: &Context) -> Result<(UnitGraph, BTreeSet<String>)> {
    let (dir, details) = (cx.request.dir(), ["--dependencies", "--include", "--exclude"]);
    let (all, mut found) = tokio::try_join!(find(cx, dir, "", &[]), find(cx, dir, "", &details))?;
    // Terragrunt leaves out the units of a cycle and their dependents, and still succeeds. Asked
    // about each alone, it gives the edges from which the cycle can be named.
    let listed: BTreeSet<_> = found.iter().map(|unit| unit.path.clone()).collect();
    for unit in all.iter().filter(|unit| !listed.contains(&unit.path)) {
        let alone = find(cx, dir, &unit.path, &details).await?.into_iter().find(|other| other.path == unit.path);
        found.push(alone.ok_or_else(|| dependency_cycle([&unit.path].into()))?);
    }

    let from_top = |path: &str| from_top(&cx.tree, dir, path);
    let included: BTreeSet<_> =
        found.iter().flat_map(|unit| unit.include.values()).filter_map(|file| from_top(file)).collect();
    let (mut graph, mut to_run) = (UnitGraph::default(), BTreeSet::new());
    for unit in &found {
        let Some(name) = from_top(&unit.path) else { continue };
        if unit.kind != "unit" {
            return Err(Code::TerragruntFailed.error(
                format!("{name} is a terragrunt.stack.hcl, whose units do not exist until they are generated"),
                "Run `terragrunt stack generate`, commit the units, and point dir at them.",
            ));
        }
        let mut excluded_from = unit.exclude["actions"].as_array().into_iter().flatten();
        let excluded = unit.exclude["if"] == true
            && excluded_from
                .any(|action| ["all", "all_except_output", "plan", "apply"].iter().any(|name| action == name));
        // A file that others include is a root, whatever its name.
        if !excluded && !relative_path(&name, CONFIG).is_some_and(|file| included.contains(&file)) {
            to_run.insert(name.clone());
        }
        graph.0.insert(name, unit.dependencies.iter().filter_map(|path| from_top(path)).collect());
    }
    Ok((graph, to_run))
}

/// Of a unit outside `dir`. None, if the source does not have it.
pub async fn dependencies_of(cx: &Context, unit: &str) -> Result<BTreeSet<String>> {
    if !cx.tree.join(unit).join(CONFIG).is_file() {
        return Ok(BTreeSet::new());
    }
    let found = find(cx, unit, "", &["--dependencies"]).await?.into_iter().find(|found| found.path == ".");
    let found = found.ok_or_else(|| dependency_cycle([unit].into()))?;
    Ok(found.dependencies.iter().filter_map(|path| from_top(&cx.tree, unit, path)).collect())
}
