//! A dependency graph, folded until it can be read and laid out in columns.

use std::collections::{BTreeMap, BTreeSet};

use super::UnitPlan;
use crate::{
    change::{Plan, graph::Dependencies},
    redact::{Clean, Redactor},
    terraform::{
        action::Action,
        address::{config_address, split_module},
    },
    unit::{LeftOut, LeftOutUnit},
};

const MOST_NODES: usize = 40;
const MOST_UNITS: usize = 200;
const FEW_UNITS: usize = 12;
const LONGEST_LABEL: usize = 44;
const LETTER_WIDTH: usize = 8;
const ROW_HEIGHT: usize = 56;
const BOX_HEIGHT: usize = 42;
const COLUMN_GAP: usize = 48;

pub struct Drawing {
    pub width: usize,
    pub height: usize,
    pub nodes: Vec<Shape>,
    /// SVG path data.
    pub edges: Vec<String>,
    pub caption: String,
}

pub struct Shape {
    pub x: usize,
    pub y: usize,
    pub width: usize,
    pub name: Clean,
    pub label: Clean,
    /// What happens to it, in words.
    pub detail: String,
    pub class: &'static str,
}

#[derive(Default, Clone)]
struct Node {
    actions: BTreeMap<Action, usize>,
    deferred: bool,
    changes_outputs: bool,
    is_skipped: bool,
}

#[derive(Default)]
struct Graph {
    nodes: BTreeMap<String, Node>,
    /// From a dependent to its dependency.
    edges: BTreeSet<(String, String)>,
}

pub fn of_resources(
    plan: &Plan,
    dependencies: &Dependencies,
    redactor: &Redactor,
) -> Option<Drawing> {
    let mut graph = Graph::default();
    for change in &plan.changes {
        *graph
            .nodes
            .entry(config_address(&change.address))
            .or_default()
            .actions
            .entry(change.action)
            .or_default() += 1;
    }
    let recorded = plan
        .recorded_dependencies
        .iter()
        .map(|(from, to)| (from.as_str(), to.as_str()));
    let touches_change = |(from, to): &(&str, &str)| {
        graph.nodes.contains_key(*from) || graph.nodes.contains_key(*to)
    };
    let edges: Vec<_> = dependencies
        .resource_edges()
        .into_iter()
        .chain(recorded)
        .filter(touches_change)
        .collect();
    for (from, to) in edges {
        graph.nodes.entry(from.to_owned()).or_default();
        graph.nodes.entry(to.to_owned()).or_default();
        graph.edges.insert((from.to_owned(), to.to_owned()));
    }

    let mut caption =
        "An arrow leads to what depends on it. The instances of a resource are one box.".to_owned();
    for (fold, note) in [
        (by_module as Fold, " So is each module."),
        (by_type, " So are the resources of one type."),
    ] {
        if graph.nodes.len() > MOST_NODES {
            graph = graph.folded(fold);
            caption += note;
        }
    }
    (!graph.nodes.is_empty()).then(|| graph.draw(MOST_NODES, caption, redactor))
}

/// Gives the name of the box that an address goes into.
type Fold = fn(&str) -> String;

fn by_module(address: &str) -> String {
    match split_module(address) {
        ("", _) => address.to_owned(),
        (module, _) => module.splitn(3, '.').take(2).collect::<Vec<_>>().join("."),
    }
}

fn by_type(address: &str) -> String {
    address
        .rsplit_once('.')
        .filter(|(kind, _)| *kind != "module")
        .map_or(address.to_owned(), |(kind, _)| format!("{kind}.*"))
}

/// Of a large tree, only the units that change, and those that they depend on. `left_out` is `None` for a plan of
/// release 0.1.0, which drew them all.
pub fn of_units(
    plans: &[UnitPlan<'_>],
    left_out: Option<&[LeftOutUnit]>,
    redactor: &Redactor,
) -> Option<Drawing> {
    let mut graph = Graph::default();
    for unit in plans {
        let node = graph.nodes.entry(unit.name.to_owned()).or_default();
        node.deferred = unit.deferred.is_some();
        node.changes_outputs = left_out.is_some() && unit.plan.changes_outputs();
        unit.plan
            .changes
            .iter()
            .for_each(|change| *node.actions.entry(change.action).or_default() += 1);
        graph.edges.extend(
            unit.depends_on
                .iter()
                .map(|other| (unit.name.to_owned(), other.to_string())),
        );
    }
    for unit in left_out
        .into_iter()
        .flatten()
        .filter(|unit| unit.why == LeftOut::Unchanged)
    {
        graph
            .nodes
            .entry(unit.name.to_string())
            .or_default()
            .is_skipped = true;
        graph.edges.extend(
            unit.depends_on
                .iter()
                .map(|other| (unit.name.to_string(), other.to_string())),
        );
    }
    let mut caption =
        "Units apply from left to right, and a destroy from right to left.".to_owned();
    if left_out.is_some() && graph.nodes.len() > FEW_UNITS {
        let changes =
            |node: &Node| node.deferred || node.changes_outputs || !node.actions.is_empty();
        let changing: BTreeSet<_> = graph
            .nodes
            .iter()
            .filter(|(_, node)| changes(node))
            .map(|(name, _)| name.clone())
            .collect();
        let read: BTreeSet<_> = graph
            .edges
            .iter()
            .filter(|(from, _)| changing.contains(from))
            .map(|(_, to)| to)
            .collect();
        graph
            .nodes
            .retain(|name, _| changing.contains(name) || read.contains(name));
        caption += " These are the units that change, and those that they depend on.";
    }
    (graph.nodes.len() > 1).then(|| graph.draw(MOST_UNITS, caption, redactor))
}

impl Graph {
    fn folded(self, fold: Fold) -> Self {
        let mut folded = Self::default();
        for (name, node) in self.nodes {
            let into = folded.nodes.entry(fold(&name)).or_default();
            node.actions
                .into_iter()
                .for_each(|(action, count)| *into.actions.entry(action).or_default() += count);
        }
        folded.edges = self
            .edges
            .iter()
            .map(|(from, to)| (fold(from), fold(to)))
            .filter(|(from, to)| from != to)
            .collect();
        folded
    }

    fn draw(self, most: usize, mut caption: String, redactor: &Redactor) -> Drawing {
        let mut nodes: Vec<(String, Node)> = self.nodes.into_iter().collect();
        if nodes.len() > most {
            caption += &format!(
                " {} more are left out; the list has them all.",
                nodes.len() - most
            );
            nodes.sort_by_key(|(_, node)| {
                (node.actions.is_empty(), node.actions.keys().next().copied())
            });
            nodes.truncate(most);
        }
        let position: BTreeMap<&String, usize> = nodes
            .iter()
            .enumerate()
            .map(|(at, (name, _))| (name, at))
            .collect();
        let edges: Vec<(usize, usize)> = self
            .edges
            .iter()
            .filter_map(|(from, to)| Some((*position.get(from)?, *position.get(to)?)))
            .collect();
        let edges = without_shortcuts(nodes.len(), edges);

        let mut shapes: Vec<Shape> = nodes
            .iter()
            .map(|(name, node)| node.shape(name, redactor))
            .collect();
        let mut x = 1;
        for mut column in columns(nodes.len(), &edges) {
            // Level with what it depends on, which untangles most edges.
            let level = |node: &usize| {
                let heights: Vec<_> = edges
                    .iter()
                    .filter(|(from, _)| from == node)
                    .map(|(_, to)| shapes[*to].y)
                    .collect();
                heights
                    .iter()
                    .sum::<usize>()
                    .checked_div(heights.len())
                    .unwrap_or(0)
            };
            column.sort_by_cached_key(|node| {
                (
                    edges.iter().all(|(from, to)| from != node && to != node),
                    level(node),
                )
            });
            let width = column
                .iter()
                .map(|node| shapes[*node].width)
                .max()
                .unwrap_or(0);
            for (row, node) in column.into_iter().enumerate() {
                (shapes[node].x, shapes[node].y, shapes[node].width) =
                    (x, 1 + row * ROW_HEIGHT, width);
            }
            x += width + COLUMN_GAP;
        }
        let curve = |(dependent, dependency): &(usize, usize)| {
            let (from, to, middle, bend) = (
                &shapes[*dependency],
                &shapes[*dependent],
                BOX_HEIGHT / 2,
                COLUMN_GAP / 2,
            );
            let ((x1, y1), (x2, y2)) = (
                (from.x + from.width, from.y + middle),
                (to.x, to.y + middle),
            );
            format!(
                "M{x1} {y1}C{} {y1} {} {y2} {x2} {y2}",
                x1 + bend,
                x2.saturating_sub(bend)
            )
        };
        let height = shapes.iter().map(|shape| shape.y).max().unwrap_or(0) + BOX_HEIGHT + 1;
        Drawing {
            width: x + 1 - COLUMN_GAP,
            height,
            edges: edges.iter().map(curve).collect(),
            nodes: shapes,
            caption,
        }
    }
}

impl Node {
    fn shape(&self, name: &str, redactor: &Redactor) -> Shape {
        let parts = self
            .actions
            .iter()
            .map(|(action, count)| format!("{} {count} {}", action.sign(), action.as_str()));
        let mut detail = parts
            .chain(self.deferred.then(|| "deferred".into()))
            .collect::<Vec<_>>()
            .join(", ");
        if detail.is_empty() {
            detail = match (self.is_skipped, self.changes_outputs) {
                (true, _) => "skipped",
                (_, true) => "outputs change",
                _ => "unchanged",
            }
            .into();
        }
        let name = redactor.address(name).printable();
        let cut = name
            .as_str()
            .char_indices()
            .rev()
            .nth(LONGEST_LABEL - 1)
            .map_or(0, |(at, _)| at);
        let label = if cut == 0 {
            name.clone()
        } else {
            redactor.text(&format!("…{}", &name.as_str()[cut..]))
        };
        let width = label.as_str().chars().count().max(detail.len()) * LETTER_WIDTH + 16;
        Shape {
            x: 0,
            y: 0,
            width,
            name,
            label,
            detail,
            class: self
                .actions
                .keys()
                .next()
                .map_or("same", |action| action.as_str()),
        }
    }
}

/// Keeps an edge only if no longer path says the same, and none that would close a cycle.
fn without_shortcuts(count: usize, edges: Vec<(usize, usize)>) -> Vec<(usize, usize)> {
    let mut reach = vec![BTreeSet::new(); count];
    let mut kept = Vec::new();
    for (from, to) in edges {
        if from != to && !reach[to].contains(&from) {
            let gained: Vec<usize> = reach[to].iter().copied().chain([to]).collect();
            reach
                .iter_mut()
                .enumerate()
                .filter(|(node, known)| *node == from || known.contains(&from))
                .for_each(|(_, known)| known.extend(&gained));
            kept.push((from, to));
        }
    }
    let is_shortcut = |(from, to): &(usize, usize)| {
        reach[*from]
            .iter()
            .any(|between| reach[*between].contains(to))
    };
    kept.into_iter().filter(|edge| !is_shortcut(edge)).collect()
}

/// Each node goes one column to the right of the furthest that it depends on.
fn columns(count: usize, edges: &[(usize, usize)]) -> Vec<Vec<usize>> {
    let mut depth = vec![0; count];
    for _ in 0..count {
        edges
            .iter()
            .for_each(|(from, to)| depth[*from] = depth[*from].max(depth[*to] + 1));
    }
    let mut columns = vec![Vec::new(); depth.iter().max().map_or(0, |deepest| deepest + 1)];
    depth
        .iter()
        .enumerate()
        .for_each(|(node, depth)| columns[*depth].push(node));
    columns
}
