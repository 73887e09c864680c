//! What plan and apply share in spreading units: the execution, and the part of a run's folder that each worker gets.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tfrelay_core::{
    run::manifest,
    unit::{
        UnitSpec,
        fan_out::{ExecutionStatus, FanOut, LARGEST_SMALL_RUN},
    },
};

use crate::{
    aws::step_functions,
    digest,
    error::{Code, Result},
    job::{Caller, Job, JobContext, capacity},
    plan::{PROGRESS_FILE, upstream},
    request::{Command, DriftRequest, RawRequest},
    store::{
        Body, layout,
        parts::{self, Part},
    },
    task::blocking,
};

const REQUESTS_AT_ONCE: usize = 16;
/// Forty workers then stay within the quota of `DescribeExecution`.
const LOOK_FOR_STOP: Duration = Duration::from_secs(10);
const SHARED_PART: &str = "shared.zip";

/// All that the state machine tells a worker. The rest is in the store, where only this function can have put it.
#[derive(Deserialize)]
pub struct Batch {
    pub command: Command,
    pub execution: String,
    pub number: usize,
}

impl Batch {
    pub fn parse(event: &serde_json::Value) -> Result<Self> {
        // The execution's name becomes part of keys.
        let is_valid = |it: &Self| {
            uuid::Uuid::parse_str(&it.execution).is_ok()
                && matches!(it.command, Command::Plan | Command::Apply)
        };
        Self::deserialize(event)
            .ok()
            .filter(is_valid)
            .ok_or_else(|| {
                Code::InvalidRequest.error(
                    "the event is no batch of an execution that tfrelay has started",
                    "Send the request to the function. It starts the state machine by itself.",
                )
            })
    }
}

/// `None` if this job keeps its units to itself.
pub fn of(job: &Job) -> Option<FanOut> {
    job.settings
        .state_machine
        .as_ref()
        .filter(|_| matches!(job.caller, Caller::Pipeline | Caller::Invoke))?;
    Some(FanOut {
        workers: job.settings.workers,
        parallel_units: capacity::parallel_units(job),
        largest_small_run: LARGEST_SMALL_RUN,
    })
}

/// The machine sends `then` to the function after the last batch, for a job whose caller will not repeat it.
pub async fn start(
    job: &Job,
    execution: &str,
    batches: usize,
    then: Option<&DriftRequest>,
) -> Result<()> {
    let mut input = json!({"batches": Vec::from_iter(0..batches)});
    if let Some(request) = then {
        let request = request.to_raw();
        // Anybody who may see the execution reads its input, and a request may hold secrets.
        job.store
            .write(&layout::request_to_repeat(execution), &Repeat { request })
            .await?;
        input["then"] = json!({"tfrelay_repeat": execution});
    }
    step_functions::start(
        &job.aws,
        job.settings.state_machine.as_deref().unwrap_or_default(),
        execution,
        &input,
    )
    .await
}

#[derive(serde::Serialize, Deserialize)]
struct Repeat {
    request: RawRequest,
}

/// The request that [`start`] has kept for that execution.
pub async fn request_to_repeat(job: &Job, execution: &serde_json::Value) -> Result<RawRequest> {
    let name = execution
        .as_str()
        .filter(|name| uuid::Uuid::parse_str(name).is_ok())
        .unwrap_or("none");
    let repeat: Option<Repeat> = job.store.read(&layout::request_to_repeat(name)).await?;
    repeat
        .map(|repeat| repeat.request)
        .ok_or_else(|| tfrelay_core::apply::not_given_to_workers(name))
}

pub async fn status(job: &Job, execution: &str) -> Result<ExecutionStatus> {
    match &job.settings.state_machine {
        Some(machine) => step_functions::status(&job.aws, machine, execution).await,
        None => Ok(ExecutionStatus::Missing),
    }
}

/// Stopping an execution does not stop its Lambda invocations, so each looks for itself.
pub async fn draining_if_stopped<T>(job: &Job, batch: &Batch, work: impl Future<Output = T>) -> T {
    let look = async {
        while !matches!(
            status(job, &batch.execution).await,
            Ok(ExecutionStatus::EndedEarly(_))
        ) {
            tokio::time::sleep(LOOK_FOR_STOP).await;
        }
        job.log.say(format!(
            "draining: the execution {} has ended",
            batch.execution
        ));
        job.budget.shutdown.drain.cancel();
        std::future::pending().await
    };
    tokio::select! {
        done = work => done,
        never = look => never,
    }
}

/// For each number below `count`, several at a time and in order.
pub async fn for_each_number<T, F: Future<Output = Result<T>>>(
    count: usize,
    work: impl Fn(usize) -> F,
) -> Result<Vec<T>> {
    stream::iter(0..count)
        .map(work)
        .buffered(REQUESTS_AT_ONCE)
        .try_collect()
        .await
}

/// What one batch gets, besides the files that all share.
pub struct BatchPart<'a> {
    pub units: Vec<&'a UnitSpec>,
    pub manifest: Vec<u8>,
}

/// Divides `zip`, a packed run's folder, and returns the digest of each batch's parts.
pub async fn store_parts(
    context: &JobContext<'_>,
    zip: &Path,
    execution: &str,
    all: Vec<&UnitSpec>,
    batches: Vec<BatchPart<'_>>,
) -> Result<Vec<String>> {
    let count = batches.len();
    let owners = Owners::new(&all, batches.iter().map(|batch| &batch.units[..]));
    let part = |name: &str, extra| Part {
        zip: context.scratch.path(name),
        extra,
    };
    let own = batches
        .into_iter()
        .enumerate()
        .map(|(number, batch)| part(&part_name(number), Some((manifest::NAME, batch.manifest))));
    let (zip, parts): (_, Vec<_>) = (
        zip.to_owned(),
        own.chain([part(SHARED_PART, None)]).collect(),
    );
    blocking(move || {
        parts::split(&zip, &parts, |name| {
            owners.of(name).unwrap_or_else(|| vec![count])
        })
    })
    .await?;

    let store = async |name: String| {
        let (file, key) = (
            context.scratch.path(&name),
            context.function_kind().batch_file(execution, &name),
        );
        context.job.store.put(&key, Body::File(&file)).await?;
        let digest = digest::of_file_off_thread(&file).await?;
        fs_err::remove_file(file)?;
        Ok(digest)
    };
    let (shared, own) = tokio::try_join!(
        store(SHARED_PART.into()),
        for_each_number(count, |number| store(part_name(number)))
    )?;
    Ok(own.iter().map(|own| format!("{shared} {own}")).collect())
}

/// Joins the batch's parts as `zip`, and returns their digest. `None` if the store lacks one.
pub async fn fetch_parts(
    context: &JobContext<'_>,
    batch: &Batch,
    zip: &Path,
) -> Result<Option<String>> {
    let own = part_name(batch.number);
    let fetch = async |name: &str| -> Result<_> {
        let (file, key) = (
            context.scratch.path(name),
            context.function_kind().batch_file(&batch.execution, name),
        );
        if !context.job.store.download(&key, &file).await? {
            return Ok(None);
        }
        Ok(Some((digest::of_file_off_thread(&file).await?, file)))
    };
    let (Some(shared), Some(own)) = tokio::try_join!(fetch(SHARED_PART), fetch(&own))? else {
        return Ok(None);
    };
    let zip = zip.to_owned();
    blocking(move || parts::join(&[shared.1, own.1], &zip)).await?;
    Ok(Some(format!("{} {}", shared.0, own.0)))
}

fn part_name(number: usize) -> String {
    format!("{number}.zip")
}

/// Which batches need a file of the run's folder.
struct Owners {
    /// By each folder that belongs to one unit, with that unit's batch if it is in one.
    folders: BTreeMap<String, Option<usize>>,
    /// By the files in which a unit tells of its outputs.
    readers: BTreeMap<String, BTreeSet<usize>>,
}

impl Owners {
    fn new<'a>(all: &[&UnitSpec], batches: impl Iterator<Item = &'a [&'a UnitSpec]>) -> Self {
        let folders_of = |unit: &UnitSpec| {
            let beside = unit
                .last_applied
                .as_ref()
                .map(|last| format!("{}/", last.folder))
                .unwrap_or_default();
            let mut folders = vec![manifest::unit_folder(&unit.name)];
            if unit.place.is_some() {
                folders.push(format!("{beside}{}", manifest::place_folder(&unit.name)));
            } else {
                let dir = if unit.name == "." {
                    format!("{beside}src")
                } else {
                    format!("{beside}src/{}", unit.name)
                };
                folders.extend([
                    format!("{dir}/.terraform"),
                    format!("{dir}/.terragrunt-cache"),
                ]);
            }
            folders
        };
        let folders = all
            .iter()
            .copied()
            .flat_map(folders_of)
            .chain([manifest::NAME.into(), PROGRESS_FILE.into()])
            .map(|folder| (folder, None));
        let mut owners = Self {
            folders: folders.collect(),
            readers: BTreeMap::new(),
        };
        for (number, unit) in batches
            .enumerate()
            .flat_map(|(number, units)| units.iter().map(move |unit| (number, unit)))
        {
            owners.folders.extend(
                folders_of(unit)
                    .into_iter()
                    .map(|folder| (folder, Some(number))),
            );
            for folder in unit
                .depends_on
                .iter()
                .chain([&unit.name])
                .map(|other| manifest::unit_folder(other))
            {
                for file in [upstream::PLANNED_FILE, upstream::STATE_FILE] {
                    owners
                        .readers
                        .entry(format!("{folder}/{file}"))
                        .or_default()
                        .insert(number);
                }
            }
        }
        owners
    }

    /// `None` for the source, since any unit may read any of it.
    fn of(&self, entry: &str) -> Option<Vec<usize>> {
        if let Some(readers) = self.readers.get(entry) {
            return Some(readers.iter().copied().collect());
        }
        let ends = entry
            .match_indices('/')
            .map(|(at, _)| at)
            .chain([entry.len()]);
        ends.into_iter()
            .find_map(|end| self.folders.get(&entry[..end]))
            .map(|batch| Vec::from_iter(*batch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_gets_the_source_its_own_working_files_and_only_the_outputs_of_its_dependencies() {
        let unit = |name: &str, depends_on: &[&str]| UnitSpec {
            name: name.into(),
            depends_on: depends_on.iter().copied().map(Into::into).collect(),
            ..UnitSpec::default()
        };
        let all = [unit(".", &[]), unit("a", &["."]), unit("a/b", &["."])];
        let all = all.each_ref();
        let owners = Owners::new(&all, all[1..].chunks(1));
        let [top, a] = [".", "a"].map(manifest::unit_folder);
        for (entry, expected) in [
            ("src/a/main.tf", None),
            ("src/vendored/.terraform/modules/m.tf", None),
            ("src/a/.terraform/modules/m.tf", Some(vec![0])),
            ("src/a/b/.terragrunt-cache/", Some(vec![1])),
            ("src/.terraform/terraform.tfstate", Some(vec![])),
            ("manifest.json", Some(vec![])),
            (&format!("{a}/plan.tfplan"), Some(vec![0])),
            (&format!("{top}/plan.tfplan"), Some(vec![])),
            (&format!("{top}/offer.json"), Some(vec![0, 1])),
        ] {
            assert_eq!(owners.of(entry), expected, "{entry}");
        }
    }
}
