//! Timing and memory.

use std::time::Instant;

use crate::support::Sandbox;

const TICKS_A_SECOND: f64 = 100.0;

pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// Runs each in turn, `rounds` times over. Each returns its own time. Prints and returns the medians.
pub fn interleaved<const N: usize>(
    rounds: usize,
    works: [(&str, &dyn Fn() -> f64); N],
) -> [f64; N] {
    let rounds = std::env::var("BENCH_ROUNDS").map_or(rounds, |given| given.parse().unwrap());
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        works
            .iter()
            .zip(&mut times)
            .for_each(|((_, work), times)| times.push(work()));
    }
    std::array::from_fn(|at| {
        let (name, times) = (works[at].0, &mut times[at]);
        times.sort_by(f64::total_cmp);
        println!(
            "  {name:<52} {:>8.3} s  ({:.3} to {:.3}, n = {rounds})",
            times[rounds / 2],
            times[0],
            times[rounds - 1]
        );
        times[rounds / 2]
    })
}

pub fn figure(name: &str, value: f64, unit: &str) {
    println!("  {name:<52} {value:>8.3} {unit}");
}

/// A field of a `/proc` file, such as `VmHWM` of `status`, in MB.
pub fn megabytes(process: u32, file: &str, field: &str) -> f64 {
    let content = std::fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
    let kilobytes = content
        .split_once(&format!("\n{field}:"))
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
    kilobytes.unwrap_or(0.0) * 1024.0 / 1e6
}

/// The memory of a function and of all that it runs, with shared pages counted once.
pub fn megabytes_of_all(sandbox: &Sandbox) -> f64 {
    let children = sandbox.children().into_iter().map(i32::cast_unsigned);
    let all = children.chain([sandbox.id()]);
    all.map(|id| megabytes(id, "smaps_rollup", "Pss")).sum()
}

/// The time that all cores together have worked since the machine started.
pub fn busy_seconds() -> f64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let user_nice_and_system = stat.split_whitespace().skip(1).take(3);
    let ticks = user_nice_and_system.map(|ticks| ticks.parse::<f64>().unwrap());
    ticks.sum::<f64>() / TICKS_A_SECOND
}

/// The time that a process has spent itself, without its children's.
pub fn cpu_seconds(process: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
    let user_and_system = after_name.skip(11).take(2);
    user_and_system
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / TICKS_A_SECOND
}
