//! Whether the store takes what this role should write, and refuses the rest.

use futures_util::future::join_all;

use super::Check;
use crate::{
    error::{Code, Error, Result},
    job::Job,
    store::{Body, Condition, layout::FunctionKind},
    text,
};

const PROBE: Body<'static> = Body::Bytes(b"Written by tfrelay doctor. It may be deleted.\n");
const WRITTEN_ONCE: &[&str] = &["private/bundles/", "reports/doctor/plan.txt"];

/// Prefixes and keys, as the roles in `infra/runner` are drawn.
struct Rights {
    reads: &'static [&'static str],
    writes: &'static [&'static str],
    writes_once: &'static [&'static str],
    never_reads: &'static [&'static str],
    never_writes: &'static [&'static str],
}

fn rights(side: FunctionKind) -> Rights {
    match side {
        FunctionKind::Plan => Rights {
            reads: &[
                "reports/",
                "private/jobs/",
                "private/drift/",
                "private/stacks/",
                "private/sources/",
                "private/journal/",
                "cache/plan/",
                "tools/",
                "policies/",
            ],
            writes: &["private/jobs/", "private/drift/", "cache/plan/"],
            writes_once: WRITTEN_ONCE,
            never_reads: &["private/bundles/", "private/rescue/", "cache/apply/"],
            never_writes: &[
                "private/journal/",
                "private/stacks/",
                "private/releases/",
                "private/rescue/",
                "cache/apply/",
                "tools/",
                "policies/",
                "package/",
            ],
        },
        FunctionKind::Apply => Rights {
            reads: &[
                "reports/",
                "private/bundles/",
                "private/stacks/",
                "private/journal/",
                "private/rescue/",
                "cache/apply/",
                "tools/",
                "policies/",
            ],
            writes: &[
                "private/journal/",
                "private/stacks/",
                "private/rescue/",
                "private/releases/",
                "cache/apply/",
            ],
            writes_once: WRITTEN_ONCE,
            never_reads: &["cache/plan/"],
            never_writes: &["cache/plan/"],
        },
        FunctionKind::Preview => Rights {
            reads: &[
                "private/previews/",
                "private/pull-requests/",
                "cache/plan/",
                "tools/",
                "policies/",
            ],
            writes: &["private/previews/"],
            writes_once: &["reports/preview-doctor/plan.txt"],
            never_reads: &[
                "private/bundles/",
                "private/stacks/doctor/source.zip",
                "private/jobs/",
                "private/journal/",
                "private/rescue/",
                "private/sources/",
            ],
            never_writes: &[
                "reports/",
                "private/bundles/",
                "private/jobs/",
                "private/journal/",
                "private/stacks/",
                "cache/plan/",
                "cache/apply/",
                "tools/",
                "policies/",
                "package/",
            ],
        },
    }
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Operation {
    Read,
    Write,
    Create,
    Overwrite,
    Delete,
}

pub async fn checks(job: &Job, sides: &[FunctionKind]) -> Vec<Check> {
    let of_sides = |pick: fn(Rights) -> &'static [&'static str], operation| {
        sides
            .iter()
            .flat_map(move |side| each(operation, pick(rights(*side))))
    };
    if sides.is_empty() {
        let attempts = if super::comments(job) {
            vec![
                (Operation::Read, "reports/preview-doctor/summary.json"),
                (Operation::Write, "private/pull-requests/"),
            ]
        } else {
            vec![(Operation::Read, "private/journal/")]
        };
        return vec![("store".into(), allows(job, attempts).await)];
    }
    let once = |operation| of_sides(|rights| rights.writes_once, operation);
    let mut writes: Vec<_> = of_sides(|rights| rights.writes, Operation::Write).collect();
    writes.extend(each(Operation::Create, rights(sides[0]).writes_once));
    // Reads come second, so that they find objects, whose decryption is a permission of its own.
    let mut checks = vec![
        ("store writes".into(), allows(job, writes.clone()).await),
        (
            "store reads".into(),
            allows(
                job,
                of_sides(|rights| rights.reads, Operation::Read).collect(),
            )
            .await,
        ),
    ];
    let refusals = if sides.len() == 1 {
        let attempts = of_sides(|rights| rights.never_reads, Operation::Read)
            .chain(of_sides(|rights| rights.never_writes, Operation::Write))
            .chain(once(Operation::Overwrite))
            .chain(once(Operation::Delete));
        refuses(job, attempts.collect()).await
    } else {
        Ok("not checked, since one identity both plans and applies here".into())
    };
    checks.push(("store refusals".into(), refusals));
    remove_probes(job, &writes).await;
    checks
}

type Attempt = (Operation, &'static str);

fn each(operation: Operation, places: &'static [&'static str]) -> impl Iterator<Item = Attempt> {
    places.iter().map(move |place| (operation, *place))
}

fn key(place: &str) -> String {
    if place.ends_with('/') {
        format!("{place}doctor.probe")
    } else {
        place.to_owned()
    }
}

async fn attempt(job: &Job, (operation, place): Attempt) -> Result<()> {
    let (store, key) = (&job.store, key(place));
    match operation {
        Operation::Read => store.get(&key).await.map(drop),
        Operation::Write | Operation::Overwrite => store.put(&key, PROBE).await,
        Operation::Create => store
            .try_put(&key, PROBE, Condition::Absent)
            .await
            .map(drop),
        Operation::Delete => store.delete(&key).await,
    }
}

/// The roles may delete little, and the rest is a few bytes that the next check uses again.
async fn remove_probes(job: &Job, attempts: &[Attempt]) {
    let writes = attempts
        .iter()
        .filter(|(operation, _)| !matches!(operation, Operation::Read));
    join_all(writes.map(|(_, place)| attempt(job, (Operation::Delete, place)))).await;
}

fn describe(attempts: &[Attempt]) -> String {
    text::list(
        attempts
            .iter()
            .map(|(operation, place)| format!("{operation} {place}")),
        30,
    )
}

async fn allows(job: &Job, attempts: Vec<Attempt>) -> Result<String> {
    let results = join_all(attempts.iter().map(|one| attempt(job, *one))).await;
    let (failed, errors): (Vec<Attempt>, Vec<Error>) = attempts
        .iter()
        .zip(results)
        .filter_map(|(one, result)| Some((*one, result.err()?)))
        .unzip();
    match errors.into_iter().next() {
        Some(first) => Err(Error {
            cause: format!("cannot {}. {}", describe(&failed), first.cause),
            ..first
        }),
        None => Ok(format!(
            "{} allows all {} tried",
            job.store.location(""),
            attempts.len()
        )),
    }
}

async fn refuses(job: &Job, attempts: Vec<Attempt>) -> Result<String> {
    let mut allowed = Vec::new();
    for (one, result) in attempts
        .iter()
        .zip(join_all(attempts.iter().map(|one| attempt(job, *one))).await)
    {
        match result {
            Ok(()) => allowed.push(*one),
            Err(error) if error.code == Code::AccessDenied => {}
            Err(error) => return Err(error),
        }
    }
    if allowed.is_empty() {
        return Ok(format!(
            "{} denies all {} tried",
            job.store.location(""),
            attempts.len()
        ));
    }
    remove_probes(job, &allowed).await;
    Err(Code::InvalidSettings.error(
        format!(
            "this role may {}, which keeps neither plans nor approvals safe",
            describe(&allowed)
        ),
        "Deny those to the role, as the runner module's policy does.",
    ))
}
