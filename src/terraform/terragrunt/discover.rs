//! The graph of units, as Terragrunt finds it.

use super::{CONFIG, command, failure};
use crate::{
    error::{Code, Error, Result},
    request::relative_path,
    terraform::{Context, process},
};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};

/// Each unit under `dir` with the units that it depends on, as paths from the top of the source.
pub async fn discover(cx: &Context) -> Result<BTreeMap<String, BTreeSet<String>>> {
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
    let dir = cx.request.dir();
    let find = async |only: &str, flags: &[&str]| {
        let mut find = command(cx, &cx.tree.join(dir)).await?;
        find.args(["find", "--json"]).args(flags).args((!only.is_empty()).then(|| format!("--filter=./{only}")));
        let finished = process::run(find, &cx.shutdown).await?;
        serde_json::from_slice::<Vec<Found>>(&finished.stdout)
            .ok()
            .filter(|_| finished.status.success())
            .ok_or_else(|| failure(&finished))
    };
    let details = ["--dependencies", "--include", "--exclude"];
    let (all, mut found) = tokio::try_join!(find("", &[]), find("", &details))?;
    // Terragrunt leaves out the units of a cycle and their dependents, and still succeeds. Asked
    // about each alone, it gives the edges from which the cycle can be named.
    let listed: BTreeSet<_> = found.iter().map(|unit| unit.path.clone()).collect();
    for unit in all.iter().filter(|unit| !listed.contains(&unit.path)) {
        let alone = find(&unit.path, &details).await?.into_iter().find(|other| other.path == unit.path);
        found.push(alone.ok_or_else(|| dependency_cycle([&unit.path].into()))?);
    }

    let from_top = |path: &str| super::from_top(&cx.tree, dir, path);
    let included: BTreeSet<_> =
        found.iter().flat_map(|unit| unit.include.values()).filter_map(|file| from_top(file)).collect();
    let mut units = BTreeMap::new();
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
            units.insert(name, unit.dependencies.iter().filter_map(|path| from_top(path)).collect());
        }
    }
    Ok(units)
}

pub fn dependency_cycle<T: AsRef<str>>(members: BTreeSet<T>) -> Error {
    Code::DependencyCycle.error(
        format!("these units depend on each other: {}", crate::text::list(members, 50)),
        "Remove one of the dependencies between them.",
    )
}
