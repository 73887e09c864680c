//! The graph of units, as Terragrunt finds it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;
use tfrelay_config::syntax::Body;
use tfrelay_core::{
    base::ids::UnitName,
    unit::graph::{UnitGraph, dependency_cycle},
};

use super::{CONFIG, JSON_CONFIG, Rendered, UsedFeatures, command, failure, from_top};
use crate::{
    engine::{Context, has_terraform_files, process},
    error::{Code, Result},
    files,
    request::relative_path,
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
    exclude: Value,
    #[serde(default)]
    reading: Vec<String>,
}

async fn find(cx: &Context, dir: &str, only: &str, flags: &[&str]) -> Result<Vec<Found>> {
    let mut find = command(cx, &cx.tree.join(dir)).await?;
    find.args(["find", "--json"])
        .args(flags)
        .args((!only.is_empty()).then(|| format!("--filter=./{only}")));
    let finished = process::run(find, &cx.shutdown).await?;
    // A `run_cmd` prints before it.
    let start = finished
        .stdout
        .windows(2)
        .rposition(|bytes| bytes == b"\n[")
        .unwrap_or(0);
    serde_json::from_slice(&finished.stdout[start..])
        .ok()
        .filter(|_| finished.status.success())
        .ok_or_else(|| failure(&finished))
}

/// Each unit under `dir` with those that it depends on, as paths from the top of the source. Then those of them
/// that `run --all` would run, and those that it would exclude.
pub async fn discover(cx: &Context) -> Result<(UnitGraph, BTreeSet<UnitName>, BTreeSet<UnitName>)> {
    let (dir, details) = (
        cx.options.dir(),
        ["--dependencies", "--include", "--exclude"],
    );
    let (all, mut found) = tokio::try_join!(find(cx, dir, "", &[]), find(cx, dir, "", &details))?;
    // Terragrunt leaves out the units of a cycle and their dependents, and still succeeds. Asked
    // about each alone, it gives the edges from which the cycle can be named.
    let listed: BTreeSet<_> = found.iter().map(|unit| unit.path.clone()).collect();
    for unit in all.iter().filter(|unit| !listed.contains(&unit.path)) {
        let alone = find(cx, dir, &unit.path, &details)
            .await?
            .into_iter()
            .find(|other| other.path == unit.path);
        found.push(alone.ok_or_else(|| dependency_cycle([&unit.path].into()))?);
    }

    let from_top = |path: &str| from_top(&cx.tree, dir, path);
    let included: BTreeSet<_> = found
        .iter()
        .flat_map(|unit| unit.include.values())
        .filter_map(|file| from_top(file))
        .collect();
    let name_of = |path: &str| from_top(path).map(UnitName::from);
    let (mut graph, mut units, mut excluded) =
        (UnitGraph::default(), BTreeSet::new(), BTreeSet::new());
    let commands: &[&str] = if cx.options.destroys() {
        &["destroy"]
    } else {
        &["plan", "apply"]
    };
    for unit in found.iter().filter(|unit| unit.kind == "unit") {
        let Some(name) = name_of(&unit.path) else {
            continue;
        };
        let dependencies: BTreeSet<_> = unit
            .dependencies
            .iter()
            .filter_map(|path| name_of(path))
            .collect();
        let is_listed = |action: &Value| {
            ["all", "all_except_output"]
                .iter()
                .chain(commands)
                .any(|name| action == name)
        };
        if unit.exclude["if"] == true
            && unit.exclude["actions"]
                .as_array()
                .is_some_and(|all| all.iter().any(is_listed))
        {
            excluded.insert(name.clone());
            // Only those that it names itself.
            excluded.extend(
                dependencies
                    .iter()
                    .filter(|_| unit.exclude["exclude_dependencies"] == true)
                    .cloned(),
            );
        }
        if !is_only_included(cx, &name, CONFIG, &included) {
            units.insert(name.clone());
        }
        graph.0.insert(name, dependencies);
    }
    let used = UsedFeatures::under(&cx.tree)?;
    if used.shared_dependencies {
        for (name, read) in files_read(cx).await? {
            let shared = read.iter().filter(|file| !included.contains(*file));
            let shared: Vec<_> = shared
                .flat_map(|file| dependencies_in_shared_file(cx, file))
                .map(UnitName::from)
                .collect();
            graph
                .0
                .entry(name)
                .and_modify(|dependencies| dependencies.extend(shared));
        }
    }
    for file in files::under(&cx.tree.join(dir))?
        .iter()
        .filter(|file| file.ends_with(JSON_CONFIG))
    {
        let is_copy = file
            .components()
            .any(|part| part.as_os_str() == ".terragrunt-cache");
        let name = file
            .parent()
            .and_then(|folder| name_of(&folder.to_string_lossy()))
            .filter(|_| !is_copy);
        if let Some(name) = name.filter(|name| !is_only_included(cx, name, JSON_CONFIG, &included))
        {
            graph
                .0
                .insert(name.clone(), dependencies_in_json(cx, &name)?);
            units.insert(name);
        }
    }
    excluded.extend(in_excludes_file(cx, &units)?);
    if cx.options.destroys() && used.prevent_destroy {
        excluded.extend(protected(cx, &graph, &units).await?);
    }
    let (excluded, to_run) = units.into_iter().partition(|name| excluded.contains(name));
    Ok((graph, to_run, excluded))
}

/// Whether the file is there only for others to include. `run --all` skips a folder that has no code to run.
fn is_only_included(cx: &Context, folder: &str, file: &str, included: &BTreeSet<String>) -> bool {
    let Some(file) = relative_path(folder, file).filter(|file| included.contains(file)) else {
        return false;
    };
    let file = cx.tree.join(file);
    let body = files::read_text(&file)
        .ok()
        .and_then(|content| Body::parse(&file, &content))
        .unwrap_or_default();
    let has_source = body
        .blocks("terraform")
        .any(|block| block.body.attribute("source").is_some());
    !has_source && !has_terraform_files(&cx.tree.join(folder), cx.options.engine())
}

/// Each unit with the files that Terragrunt says its configuration reads.
async fn files_read(cx: &Context) -> Result<BTreeMap<UnitName, Vec<String>>> {
    let from_top = |path: &String| from_top(&cx.tree, cx.options.dir(), path);
    let of_unit = |unit: &Found| {
        Some((
            from_top(&unit.path)?.into(),
            unit.reading.iter().filter_map(from_top).collect(),
        ))
    };
    Ok(find(cx, cx.options.dir(), "", &["--reading"])
        .await?
        .iter()
        .filter_map(of_unit)
        .collect())
}

/// `find` leaves out those of a file that a unit only reads. With a path that is not plain, the unit's plan reads
/// that state as it is, and fails if it has no outputs.
fn dependencies_in_shared_file(cx: &Context, file: &str) -> Vec<String> {
    let path = cx.tree.join(file);
    let folder = path.parent().unwrap_or(&cx.tree).to_string_lossy();
    let content = files::read_text(&path).unwrap_or_default();
    let content = content.replace("${get_terragrunt_dir()}", &folder);
    let content = content.replace("${get_repo_root()}", &cx.tree.to_string_lossy());
    let body = Body::parse(&path, &content).unwrap_or_default();
    let base = file.rsplit_once('/').map_or(".", |(folder, _)| folder);
    let enabled = body.blocks("dependency").filter(|it| {
        it.body.attribute("enabled").is_none() || it.body.flag("enabled") == Some(true)
    });
    enabled
        .filter_map(|it| from_top(&cx.tree, base, &it.body.text("config_path")?))
        .collect()
}

/// The units with `prevent_destroy`, and all that they need.
async fn protected(
    cx: &Context,
    graph: &UnitGraph,
    units: &BTreeSet<UnitName>,
) -> Result<BTreeSet<UnitName>> {
    let mut found = Vec::new();
    for name in units {
        found.extend(
            Rendered::of(cx, name, &BTreeMap::new())
                .await?
                .prevents_destroy
                .then_some(name.as_str()),
        );
    }
    Ok(graph
        .closure(found)
        .into_iter()
        .map(UnitName::from)
        .collect())
}

/// `find` does not read this file, and `run --all` does.
fn in_excludes_file(cx: &Context, units: &BTreeSet<UnitName>) -> Result<Vec<UnitName>> {
    let dir = cx.options.dir();
    let content =
        files::read_text(&cx.tree.join(dir).join(".terragrunt-excludes")).unwrap_or_default();
    let lines: Vec<_> = content
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect();
    if let Some(pattern) = lines
        .iter()
        .find(|line| line.contains(['*', '?', '[', '{']))
    {
        return Err(Code::TerragruntFailed.error(
            format!(
                ".terragrunt-excludes has the pattern {pattern}, and tfrelay takes only paths there"
            ),
            "Move it to .terragrunt-filters, with a ! before it.",
        ));
    }
    Ok(lines
        .iter()
        .filter_map(|line| relative_path(dir, line))
        .map(UnitName::from)
        .filter(|name| units.contains(name))
        .collect())
}

/// Terragrunt runs a unit that is written in JSON, but `find` does not list it.
fn dependencies_in_json(cx: &Context, unit: &str) -> Result<BTreeSet<UnitName>> {
    let file = cx.tree.join(unit).join(JSON_CONFIG);
    let body = Body::parse(&file, &files::read_text(&file)?).unwrap_or_default();
    let named = body
        .blocks("dependency")
        .filter(|it| it.body.flag("enabled") != Some(false));
    let listed = body
        .blocks("dependencies")
        .filter_map(|it| it.body.expr("paths")?.value());
    let listed = listed
        .flat_map(|paths| serde_json::from_value(paths).unwrap_or_else(|_| vec!["${".to_owned()]));
    let paths: Vec<String> = named
        .filter_map(|it| it.body.text("config_path"))
        .chain(listed)
        .collect();
    if paths.iter().any(|path| path.contains("${")) || body.attribute("exclude").is_some() {
        return Err(Code::TerragruntFailed.error(
            format!("{unit}/{JSON_CONFIG} has an exclude block, or a dependency whose path is an expression"),
            "Write that unit as terragrunt.hcl.",
        ));
    }
    Ok(paths
        .iter()
        .filter_map(|path| from_top(&cx.tree, unit, path))
        .map(UnitName::from)
        .collect())
}

/// Of a unit outside `dir`. None, if the source does not have it.
pub async fn dependencies_of(cx: &Context, unit: &str) -> Result<BTreeSet<UnitName>> {
    if cx.tree.join(unit).join(JSON_CONFIG).is_file() {
        return dependencies_in_json(cx, unit);
    }
    if !cx.tree.join(unit).join(CONFIG).is_file() {
        return Ok(BTreeSet::new());
    }
    let found = find(cx, unit, "", &["--dependencies"])
        .await?
        .into_iter()
        .find(|found| found.path == ".");
    let found = found.ok_or_else(|| dependency_cycle([unit].into()))?;
    Ok(found
        .dependencies
        .iter()
        .filter_map(|path| from_top(&cx.tree, unit, path))
        .map(UnitName::from)
        .collect())
}
