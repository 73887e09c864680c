//! Working through units in dependency order, several at a time.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream::FuturesUnordered};
use petgraph::{algo::tarjan_scc, graph::DiGraph};

use super::Job;
use crate::{error::Result, terraform::terragrunt::dependency_cycle};

/// Each unit with those that must finish before it. Names that are not keys are ignored.
pub type Needs = BTreeMap<String, BTreeSet<String>>;

/// Terraform and two processes of the AWS provider.
const MEGABYTES_PER_UNIT: usize = 1200;

/// Dependencies first. A cycle is refused by name.
pub fn sorted(needs: &Needs) -> Result<Vec<&String>> {
    let mut graph = DiGraph::<&String, ()>::new();
    let nodes: BTreeMap<_, _> = needs.keys().map(|name| (name, graph.add_node(name))).collect();
    for (name, others) in needs {
        for other in others.iter().filter_map(|other| nodes.get(other)) {
            graph.add_edge(nodes[name], *other, ());
        }
    }
    let single = |group: Vec<_>| match group[..] {
        [node] if !graph.contains_edge(node, node) => Ok(graph[node]),
        _ => Err(dependency_cycle(group.iter().map(|node| graph[*node]).collect())),
    };
    tarjan_scc(&graph).into_iter().map(single).collect()
}

pub fn reversed(needs: &Needs) -> Needs {
    let dependents = |name: &String| {
        needs.iter().filter(|(_, others)| others.contains(name)).map(|(other, _)| other.clone()).collect()
    };
    needs.keys().map(|name| (name.clone(), dependents(name))).collect()
}

/// Starts each unit once all that it needs have returned `true`.
pub async fn each(needs: &Needs, at_once: usize, work: impl AsyncFn(&str) -> bool) {
    let mut waiting: Vec<&String> = needs.keys().collect();
    let (mut succeeded, mut running) = (BTreeSet::new(), FuturesUnordered::new());
    let work = &work;
    loop {
        let is_ready =
            |name: &&String| needs[*name].iter().all(|other| succeeded.contains(other) || !needs.contains_key(other));
        while let Some(at) = waiting.iter().position(is_ready).filter(|_| running.len() < at_once) {
            let name = waiting.remove(at);
            running.push(async move { work(name).await.then_some(name) });
        }
        match running.next().await {
            Some(finished) => succeeded.extend(finished),
            None => return,
        }
    }
}

/// As many units as the memory holds, and no more than the cores keep busy.
pub fn at_once(job: &Job) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    job.settings
        .parallel_units
        .map_or_else(|| (memory_megabytes().unwrap_or(4096) / MEGABYTES_PER_UNIT).clamp(1, 2 * cores), usize::from)
}

pub fn memory_megabytes() -> Option<usize> {
    if let Some(size) = crate::settings::variable("AWS_LAMBDA_FUNCTION_MEMORY_SIZE") {
        return size.parse().ok();
    }
    let memory = fs_err::read_to_string("/proc/meminfo").ok()?;
    Some(memory.split_once("MemAvailable:")?.1.split_whitespace().next()?.parse::<usize>().ok()? >> 10)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_cycle_names_its_members_only() {
        let needs = [("a", "b"), ("b", "a"), ("c", "a")]
            .map(|(name, other)| (name.to_owned(), [other.to_owned()].into()))
            .into();
        assert!(sorted(&needs).unwrap_err().cause.ends_with(": a, b"));
    }

    proptest! {
        #[test]
        fn a_unit_runs_if_and_only_after_all_it_needs_succeeded(edges in prop::collection::vec((0..8u8, 0..8u8), 0..12), failing in 0..8u8, at_once in 1..4usize) {
            let mut needs: Needs = (0..8).map(|unit: u8| (unit.to_string(), BTreeSet::new())).collect();
            for (a, b) in edges.into_iter().filter(|(a, b)| a != b) {
                needs.entry(a.min(b).to_string()).or_default().insert(a.max(b).to_string());
            }
            let (ran, failing) = (RefCell::new(Vec::new()), failing.to_string());
            each(&needs, at_once, async |name| { ran.borrow_mut().push(name.to_owned()); name != failing }).now_or_never().unwrap();
            let (ran, input) = (ran.into_inner(), sorted(&needs).unwrap());
            for (name, others) in &needs {
                let before = &ran[..ran.iter().position(|other| other == name).unwrap_or(ran.len())];
                prop_assert_eq!(ran.contains(name), others.iter().all(|other| before.contains(other) && *other != failing));
                prop_assert!(others.iter().all(|other| input.iter().position(|x| *x == other) < input.iter().position(|x| *x == name)));
            }
        }
    }
}
