//! How many units one invocation runs at once.

use super::Job;

/// Terraform and two processes of the AWS provider.
const MEGABYTES_PER_UNIT: usize = 1200;

/// As many units as the memory holds, and no more than the cores keep busy.
pub fn parallel_units(job: &Job) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    job.settings.parallel_units.map_or_else(
        || (memory_megabytes().unwrap_or(4096) / MEGABYTES_PER_UNIT).clamp(1, 2 * cores),
        usize::from,
    )
}

pub fn memory_megabytes() -> Option<usize> {
    if let Some(size) = crate::settings::variable("AWS_LAMBDA_FUNCTION_MEMORY_SIZE") {
        return size.parse().ok();
    }
    let memory = fs_err::read_to_string("/proc/meminfo").ok()?;
    Some(
        memory
            .split_once("MemAvailable:")?
            .1
            .split_whitespace()
            .next()?
            .parse::<usize>()
            .ok()?
            >> 10,
    )
}
