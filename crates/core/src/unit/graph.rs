//! Units and their order.

use std::collections::{BTreeMap, BTreeSet};

use pathfinding::prelude::dfs_reach;
use petgraph::{algo::tarjan_scc, graph::DiGraph};

use super::UnitSpec;
use crate::base::{
    error::{Code, Error, Result},
    ids::{StateId, UnitName},
    text,
};

/// Each unit with those that must finish before it. Nothing waits for a name that is not a key.
#[derive(Debug, Clone, Default)]
pub struct UnitGraph(pub BTreeMap<UnitName, BTreeSet<UnitName>>);

impl UnitGraph {
    pub fn of<'a>(units: impl IntoIterator<Item = &'a UnitSpec>) -> Self {
        let before = |unit: &UnitSpec| unit.depends_on.iter().chain(&unit.after).cloned().collect();
        Self(
            units
                .into_iter()
                .map(|unit| (unit.name.clone(), before(unit)))
                .collect(),
        )
    }

    /// `names`, and all that they depend on at any distance.
    pub fn closure<'a>(&'a self, names: impl IntoIterator<Item = &'a str>) -> BTreeSet<&'a str> {
        let starts: Vec<_> = names.into_iter().map(Some).collect();
        // The walk starts at a node of its own, which leads to each of the names.
        let next = |node: &Option<&'a str>| match node {
            None => starts.clone(),
            Some(name) => self.before(name).map(Some).collect(),
        };
        dfs_reach(None, next).flatten().collect()
    }

    /// Dependencies first. A cycle is refused by name.
    pub fn sorted(&self) -> Result<Vec<&UnitName>> {
        let mut graph = DiGraph::<&UnitName, ()>::new();
        let nodes: BTreeMap<_, _> = self
            .0
            .keys()
            .map(|name| (name, graph.add_node(name)))
            .collect();
        for (name, others) in &self.0 {
            for other in others.iter().filter_map(|other| nodes.get(other)) {
                graph.add_edge(nodes[name], *other, ());
            }
        }
        let single = |group: Vec<_>| match group[..] {
            [node] if !graph.contains_edge(node, node) => Ok(graph[node]),
            _ => Err(dependency_cycle(
                group.iter().map(|node| graph[*node]).collect(),
            )),
        };
        tarjan_scc(&graph).into_iter().map(single).collect()
    }

    pub fn reversed(&self) -> Self {
        let mut reversed: BTreeMap<_, _> = self
            .0
            .keys()
            .map(|name| (name.clone(), BTreeSet::new()))
            .collect();
        for (name, others) in &self.0 {
            for other in others {
                reversed
                    .entry(other.clone())
                    .and_modify(|dependents| _ = dependents.insert(name.clone()));
            }
        }
        Self(reversed)
    }

    pub fn is_ready(&self, name: &str, has_finished: impl Fn(&str) -> bool) -> bool {
        self.0[name]
            .iter()
            .all(|other| !self.0.contains_key(other) || has_finished(other))
    }

    /// The units of a run that `name` depends on only through units that the run leaves out.
    pub fn reached_through_others(
        &self,
        name: &str,
        is_in_run: impl Fn(&str) -> bool,
    ) -> Vec<UnitName> {
        let direct = &self.0[name];
        let next = |unit: &&str| {
            let goes_on = *unit == name || !is_in_run(unit);
            self.before(unit).filter(move |_| goes_on)
        };
        let reached = dfs_reach(name, next)
            .skip(1)
            .filter(|other| is_in_run(other) && !direct.contains(*other));
        let sorted: BTreeSet<_> = reached.collect();
        sorted.into_iter().map(UnitName::from).collect()
    }

    fn before<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.0.get(name).into_iter().flatten().map(UnitName::as_str)
    }
}

/// Puts dependencies first.
pub fn sort(units: &mut [UnitSpec]) -> Result<()> {
    let graph = UnitGraph::of(&*units);
    let places: BTreeMap<_, usize> = graph.sorted()?.into_iter().zip(0..).collect();
    units.sort_by_key(|unit| places[&unit.name]);
    Ok(())
}

/// The unit that writes each state. A unit that reads that state depends on it.
#[derive(Default)]
pub struct StateOwners(BTreeMap<StateId, UnitName>);

impl StateOwners {
    pub fn of<'a>(units: impl IntoIterator<Item = &'a UnitSpec>) -> Result<Self> {
        let mut owners = Self::default();
        for unit in units {
            owners.add(unit)?;
        }
        Ok(owners)
    }

    pub fn add(&mut self, unit: &UnitSpec) -> Result<()> {
        let Some(state) = &unit.state else {
            return Ok(());
        };
        match self.0.insert(state.clone(), unit.name.clone()) {
            None => Ok(()),
            Some(other) => {
                let fix = match unit.place {
                    Some(_) => {
                        "Put {account} and {region}, or {workspace}, into the key in backend_config, and give each root a key of its own."
                    }
                    None => "Give each a key or a workspace of its own, or leave one out of units.",
                };
                Err(Code::SharedState.error(
                    format!(
                        "{other} and {} keep their state in the same place, {state}",
                        unit.name
                    ),
                    fix,
                ))
            }
        }
    }

    pub fn remove(&mut self, unit: &UnitSpec) {
        if let Some(state) = &unit.state {
            self.0.remove(state);
        }
    }

    pub fn get(&self, state: &StateId) -> Option<&UnitName> {
        self.0.get(state)
    }
}

pub fn dependency_cycle<T: AsRef<str>>(members: BTreeSet<T>) -> Error {
    Code::DependencyCycle.error(
        format!(
            "these units depend on each other: {}",
            text::list(members, 50)
        ),
        "Remove one of the dependencies between them.",
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_cycle_names_its_members_only() {
        let edges = [("a", "b"), ("b", "a"), ("c", "a")];
        let graph = UnitGraph(
            edges
                .map(|(name, other)| (name.into(), [other.into()].into()))
                .into(),
        );
        assert!(graph.sorted().unwrap_err().cause.ends_with(": a, b"));
    }

    fn reaches(graph: &UnitGraph, from: &str, to: &str) -> bool {
        graph
            .0
            .get(from)
            .into_iter()
            .flatten()
            .any(|next| next == to || reaches(graph, next, to))
    }

    proptest! {
        #[test]
        fn leaving_units_out_keeps_the_order_of_the_others(
            edges in prop::collection::vec((0..8u8, 0..8u8), 0..14), left_out in prop::collection::btree_set("[0-7]", 0..5),
        ) {
            let mut whole = UnitGraph((0..8).map(|unit: u8| (UnitName::from(unit.to_string()), BTreeSet::new())).collect());
            for (a, b) in edges.into_iter().filter(|(a, b)| a != b) {
                whole.0.entry(UnitName::from(a.min(b).to_string())).or_default().insert(UnitName::from(a.max(b).to_string()));
            }
            let is_in_run = |name: &str| !left_out.contains(name);
            let before = |name: &UnitName| whole.0[name].iter().cloned().chain(whole.reached_through_others(name, is_in_run)).collect();
            let run = UnitGraph(whole.0.keys().filter(|name| is_in_run(name)).map(|name| (name.clone(), before(name))).collect());
            let (order, reversed) = (run.sorted().unwrap(), run.reversed());
            for (at, a) in order.iter().enumerate() {
                for b in &order {
                    prop_assert_eq!(reaches(&run, a, b), reaches(&whole, a, b));
                    prop_assert_eq!(run.closure([a.as_str()]).contains(b.as_str()), a == b || reaches(&whole, a, b));
                    prop_assert_eq!(reaches(&reversed, b, a), reaches(&whole, a, b));
                    prop_assert!(!reaches(&whole, a, b) || order[..at].contains(b));
                }
            }
        }
    }
}
