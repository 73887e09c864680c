//! Whether the roles, the secrets, the topic, the state machine, the forge and CodePipeline are in reach.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tfrelay_core::unit::place::Place;

use super::Check;
use crate::{
    aws::{self, pipeline::Pipeline},
    error::{Code, Result},
    fleet,
    forge::Forge,
    job::{Job, new_id},
    outcome::{Outcome, Status},
    request::{Fleet, RunOptions, entries, items},
    settings::variable,
    store::layout::{self, FunctionKind},
    text,
};

const MOST_SAMPLED: usize = 20;

/// What the runner module was told. It is in the store, since a function's environment holds only 4 KB.
#[derive(Default, Serialize, Deserialize)]
struct Deployment {
    plan_role_arns: Vec<String>,
    apply_role_arns: Vec<String>,
    secret_arns: Vec<String>,
    /// The data that the plan role may read.
    readable_arns: Option<Vec<String>>,
}

pub async fn checks(job: &Job, options: &RunOptions, sides: &[FunctionKind]) -> Vec<Check> {
    let mut checks = Vec::new();
    // What a function's role reaches says nothing of a person's, and the preview function is not the runner's.
    let is_runners = job.caller.is_lambda() && sides != [FunctionKind::Preview];
    let found = if is_runners {
        job.store.read::<Deployment>(layout::DEPLOYMENT).await
    } else {
        Ok(None)
    };
    match &found {
        Ok(Some(_)) => checks.push((
            "pipeline".into(),
            answers_jobs(job, !sides.is_empty() || super::comments(job)).await,
        )),
        Ok(None) => {}
        Err(error) => checks.push(("deployment".into(), Err(error.clone()))),
    }
    let deployment = found
        .ok()
        .flatten()
        .filter(|_| !sides.is_empty())
        .unwrap_or_default();

    let of_side = |side: &FunctionKind| {
        if *side == FunctionKind::Plan {
            &deployment.plan_role_arns
        } else {
            &deployment.apply_role_arns
        }
    };
    let mut roles: Vec<_> = sides
        .iter()
        .flat_map(|side| sample(of_side(side)))
        .chain(options.role_arn.clone())
        .collect();
    if let Some(fleet) = &options.fleet {
        let found = roles_of_fleet(job, options, fleet).await;
        roles.extend(found.iter().flat_map(|(_, all)| sample(all)));
        checks.push((
            "fleet".into(),
            found.map(|(places, _)| format!("it has {}", text::count(places, "place"))),
        ));
    }
    let roles = roles.iter();
    checks.extend(
        join_all(roles.map(async |arn| (format!("role {arn}"), role(job, arn).await))).await,
    );
    if let Some(readable) = deployment
        .readable_arns
        .as_ref()
        .filter(|_| sides == [FunctionKind::Plan])
    {
        checks.push(("data".into(), refuses_data(job, readable).await));
    }
    let secrets = deployment.secret_arns.iter();
    checks.extend(
        join_all(secrets.map(async |arn| (format!("secret {arn}"), secret(job, arn).await))).await,
    );
    for (name, reference) in entries(&options.secrets) {
        checks.push((
            format!("secret {name}"),
            read_secret(&job.aws, name, reference).await,
        ));
    }
    for topic in job
        .settings
        .topic_arn
        .iter()
        .chain(&job.settings.chat_topic_arn)
    {
        let found = aws::sns::subscribers(&job.aws, topic).await;
        checks.push((
            "topic".into(),
            found.map(|count| format!("{topic} has {}", text::count(count, "subscriber"))),
        ));
    }
    if let Some(machine) = &job.settings.state_machine {
        let found = aws::step_functions::status(&job.aws, machine, &new_id()).await;
        checks.push((
            "state machine".into(),
            found.map(|_| format!("the executions of {machine} can be watched")),
        ));
        checks.push(("concurrency".into(), concurrency(job).await));
    }
    // This call also keeps that function from going dormant.
    if let Some(name) = &job.settings.preview_function {
        let options = serde_json::json!({"command": "warm"});
        let answer =
            aws::function::invoke(&job.aws, name, Some("doctor"), &options, &job.log).await;
        checks.push((
            "preview function".into(),
            answer.map(|_| format!("{name} isolates its tenants")),
        ));
    }
    if variable("TFRELAY_FORGE").is_some() {
        checks.push(("forge".into(), forge(job).await));
    }
    checks
}

/// Returns them all if they are few, and otherwise the first, the last and some between.
fn sample(all: &[String]) -> Vec<String> {
    if all.len() <= MOST_SAMPLED {
        return all.to_vec();
    }
    (0..MOST_SAMPLED)
        .map(|at| all[at * (all.len() - 1) / (MOST_SAMPLED - 1)].clone())
        .collect()
}

/// Returns how many places it has, and the role of each account.
async fn roles_of_fleet(
    job: &Job,
    options: &RunOptions,
    asked: &Fleet,
) -> Result<(usize, Vec<String>)> {
    let mut aws = job.aws.clone();
    if let Some(role) = &options.role_arn {
        aws = aws
            .acting_as(role, aws::roles::assume(&aws, role, "doctor").await?)
            .await;
    }
    let pinned = fleet::pinned(job, &aws, asked).await?;
    aws::cloudwatch::firing(&job.aws, items(&pinned.alarms)).await?;
    let places = Place::all_of(&pinned);
    let mut roles: Vec<_> = places
        .iter()
        .filter_map(|place| place.role_named(options.role_name()?))
        .collect();
    roles.dedup();
    Ok((places.len(), roles))
}

/// ReadOnlyAccess allows this read, and no rule about the store's own keys covers it.
async fn refuses_data(job: &Job, readable: &[String]) -> Result<String> {
    const KEY: &str = "unlisted/doctor.probe";
    let location = job.store.location(KEY);
    let covers =
        |arn: &&String| text::matches(arn, "*", &location.replace("s3://", "arn:aws:s3:::"));
    if let Some(arn) = readable.iter().find(covers) {
        return Ok(format!("not checked, since {arn} is listed"));
    }
    match job.store.get(KEY).await {
        Err(error) if error.code == Code::AccessDenied => {
            Ok(format!("{location} is not listed, and is refused"))
        }
        Err(error) => Err(error),
        Ok(_) => Err(Code::InvalidSettings.error(
            format!("this role may read {location}, which is neither state nor listed"),
            "Attach the runner module's plan-reads policy to the role.",
        )),
    }
}

/// The function that watches the workers needs a place beside them, and so does the failure function.
async fn concurrency(job: &Job) -> Result<String> {
    let needed = job.settings.workers + 2;
    match aws::function::unreserved_concurrency(&job.aws).await? {
        Some(limit) if limit < needed => Err(Code::NotReady.error(
            format!("the account runs {limit} functions at once, and a run with its workers needs {needed}"),
            "Raise Lambda's quota of concurrent executions, or lower fan_out.",
        )),
        Some(limit) => Ok(format!("{limit} functions may run at once")),
        None => Ok("not checked, since Lambda does not tell it".into()),
    }
}

async fn forge(job: &Job) -> Result<String> {
    let forge = Forge::from_env(&job.aws, &job.log, &job.budget.shutdown.drain).await?;
    Ok(format!(
        "the token reads {} on {}",
        forge.find_repository().await?,
        forge.kind()
    ))
}

const PATTERN: &str = "not checked, since it is a pattern";

async fn role(job: &Job, arn: &str) -> Result<String> {
    if arn.contains(['*', '?']) {
        return Ok(PATTERN.into());
    }
    aws::roles::assume(&job.aws, arn, "doctor")
        .await
        .map(|_| "can be assumed".into())
}

async fn secret(job: &Job, arn: &str) -> Result<String> {
    // Secrets Manager adds six characters to a name, and finds the secret without them.
    let arn = arn.trim_end_matches("-??????");
    match arn.split(':').collect::<Vec<_>>()[..] {
        _ if arn.contains(['*', '?']) => Ok(PATTERN.into()),
        [_, _, service @ ("ssm" | "secretsmanager"), region, ..] => {
            read_secret(
                &job.aws.aimed_at(Some(region), None).await,
                "secret_arns",
                &format!("{service}:{arn}"),
            )
            .await
        }
        _ => Ok("a key, which reading its secrets checks".into()),
    }
}

async fn read_secret(aws: &aws::Aws, name: &str, reference: &str) -> Result<String> {
    aws::secrets::fetch(aws, &format!("secrets.{name}"), reference)
        .await
        .map(|_| "can be read".into())
}

/// Answers a job that does not exist. CodePipeline says so only to a caller that may answer.
async fn answers_jobs(job: &Job, may_succeed: bool) -> Result<String> {
    let (pipeline, id) = (Pipeline::new(&job.aws).await, new_id());
    pipeline
        .fail(
            &id,
            &job.log
                .secrets()
                .redact(Code::NotReady.error("a check by doctor", "Nothing.")),
        )
        .await?;
    if may_succeed {
        pipeline
            .succeed(
                &id,
                &job.log
                    .secrets()
                    .redact(Outcome::bare(Status::Ready, "A check by doctor.")),
                None,
                &Default::default(),
                "",
            )
            .await?;
    }
    Ok("jobs can be answered".into())
}
