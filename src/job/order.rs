//! Working through units in dependency order, several at a time.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tfrelay_core::{base::ids::UnitName, unit::graph::UnitGraph};

use super::Job;

/// Terraform and two processes of the AWS provider.
const MEGABYTES_PER_UNIT: usize = 1200;

/// Starts each unit once all that it needs have returned `true`.
pub async fn each(graph: &UnitGraph, at_once: usize, work: impl AsyncFn(&str) -> bool) {
    let mut waiting: Vec<&UnitName> = graph.0.keys().collect();
    let (mut succeeded, mut running) = (BTreeSet::new(), FuturesUnordered::new());
    let work = &work;
    loop {
        let is_ready = |name: &&UnitName| graph.is_ready(name, |other| succeeded.contains(other));
        while let Some(at) = waiting.iter().position(is_ready).filter(|_| running.len() < at_once) {
            let name = waiting.remove(at);
            running.push(async move { work(name).await.then_some(name.as_str()) });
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

    proptest! {
        #[test]
        fn a_unit_runs_if_and_only_after_all_it_needs_succeeded(edges in prop::collection::vec((0..8u8, 0..8u8), 0..12), failing in 0..8u8, at_once in 1..4usize) {
            let mut needs = UnitGraph((0..8).map(|unit: u8| (unit.to_string().into(), BTreeSet::new())).collect());
            for (a, b) in edges.into_iter().filter(|(a, b)| a != b) {
                needs.0.entry(a.min(b).to_string().into()).or_default().insert(a.max(b).to_string().into());
            }
            let (ran, failing) = (RefCell::new(Vec::new()), failing.to_string());
            each(&needs, at_once, async |name| { ran.borrow_mut().push(UnitName::from(name)); name != failing }).now_or_never().unwrap();
            let ran = ran.into_inner();
            for (name, others) in &needs.0 {
                let before = &ran[..ran.iter().position(|other| other == name).unwrap_or(ran.len())];
                prop_assert_eq!(ran.contains(name), others.iter().all(|other| before.contains(other) && *other != *failing));
            }
        }
    }
}
