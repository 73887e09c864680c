//! `doctor`: checks a deployment from the inside.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use crate::{
    doctor::{Check, account, machine, store},
    error::{Code, Result},
    job::Job,
    outcome::{Outcome, Status},
    report::answer::Answer,
    request::DoctorRequest,
    text,
};

const BETWEEN_TRIES: Duration = Duration::from_secs(2);

pub(super) async fn check(job: &Job, request: &DoctorRequest) -> Result<Answer> {
    let (started, sides) = (Instant::now(), job.function_kinds());
    let mut checks = if sides.is_empty() {
        Vec::new()
    } else {
        machine::checks(job, &request.options).await
    };
    let mut has_waited = false;
    loop {
        let (store, account) = tokio::join!(
            store::checks(job, &sides),
            account::checks(job, &request.options, &sides)
        );
        let may_be_spreading = |(_, found): &Check| {
            found.as_ref().is_err_and(|error| {
                matches!(error.code, Code::AccessDenied | Code::InvalidSettings)
            })
        };
        if !store.iter().chain(&account).any(may_be_spreading)
            || started.elapsed() >= request.wait
            || !job.budget.pause(BETWEEN_TRIES).await
        {
            checks.extend(store.into_iter().chain(account));
            return to_answer(checks);
        }
        if !std::mem::replace(&mut has_waited, true) {
            job.log.say("some permissions are not as they should be; trying again, since IAM takes time to spread");
        }
    }
}

fn to_answer(checks: Vec<Check>) -> Result<Answer> {
    let (total, mut passed, mut causes, mut fixes) =
        (checks.len(), Vec::new(), Vec::new(), BTreeSet::new());
    for (name, found) in checks {
        match found {
            Ok(line) => passed.push(format!("{name}: {line}")),
            Err(error) => {
                causes.push(format!("{name}: {}", error.cause));
                fixes.insert(error.fix);
            }
        }
    }
    if causes.is_empty() {
        let outcome = Outcome::bare(
            Status::Ready,
            &format!("Ready: {} passed.", text::count(total, "check")),
        );
        return Ok(Answer {
            details: passed,
            ..outcome.into()
        });
    }
    Err(Code::NotReady.error(
        format!(
            "{} of {} failed.\n{}",
            causes.len(),
            text::count(total, "check"),
            causes.join("\n")
        ),
        Vec::from_iter(fixes).join(" "),
    ))
}
