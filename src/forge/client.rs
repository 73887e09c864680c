//! Calls to a forge: what its refusals mean, and when to try again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{HeaderMap, Method, Request, Response};

use super::{Forge, Kind, kind::Permission};
use crate::{
    error::{Code, Error, Result},
    task::blocking,
    text,
};

pub const TIMEOUT: Duration = Duration::from_secs(30);
/// A page of GitLab's longest comments.
const LONGEST_REPLY: u64 = 120 << 20;
/// GitHub's limits last an hour at most.
const LONGEST_WAIT: Duration = Duration::from_secs(3700);
const MOST_WAITS: u32 = 20;
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_times(3);

pub struct Call {
    pub method: Method,
    /// From the API's base.
    pub path: String,
    pub body: Option<Value>,
    pub needs: Permission,
}

pub enum Failure {
    RateLimited(Duration),
    /// The call may have taken effect.
    Transient(Error),
    /// The forge finds the request itself wrong.
    BadRequest(Error),
    Final(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

pub type Attempt<T> = std::result::Result<T, Failure>;

impl Call {
    pub fn get(path: String, needs: Permission) -> Self {
        Self {
            method: Method::GET,
            path,
            body: None,
            needs,
        }
    }
}

impl Forge<'_> {
    /// Repeats all of `step` after a wait, since what it had read may no longer hold.
    pub async fn repeating<T>(&self, step: impl AsyncFn() -> Attempt<T>) -> Result<T> {
        let kind = self.settings.kind;
        let mut waits = 0;
        let mut back_off = RETRIES.build();
        loop {
            match step().await {
                Ok(done) => return Ok(done),
                Err(Failure::RateLimited(wait)) => {
                    let cause = format!(
                        "{kind} limits the token's rate, and asks to wait {} s",
                        wait.as_secs()
                    );
                    let fix = "Try again later, or give tfrelay a token of its own.";
                    waits += 1;
                    if wait > LONGEST_WAIT || waits > MOST_WAITS {
                        return Err(Code::ForgeFailed.error(cause, fix));
                    }
                    self.log.say(&cause);
                    if !self.wait(wait).await {
                        return Err(Code::RateLimited.error(cause, fix));
                    }
                }
                Err(Failure::Transient(error)) => match back_off.next() {
                    Some(wait) if self.wait(wait).await => {}
                    _ => return Err(error),
                },
                Err(Failure::BadRequest(error) | Failure::Final(error)) => return Err(error),
            }
        }
    }

    async fn wait(&self, duration: Duration) -> bool {
        self.drain
            .run_until_cancelled(tokio::time::sleep(duration))
            .await
            .is_some()
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, call: &Call) -> Attempt<T> {
        let (kind, url) = (
            self.settings.kind,
            format!("{}{}", self.settings.api, call.path),
        );
        let (name, value) = kind.authorization(&self.settings.token);
        let mut request = Request::builder()
            .method(&call.method)
            .uri(&url)
            .header(name, value);
        request = match kind {
            Kind::Github => request
                .header("Accept", "application/vnd.github+json")
                .header("X-GitHub-Api-Version", "2022-11-28"),
            Kind::Gitlab | Kind::Gitea => request.header("Accept", "application/json"),
        };
        let (agent, body) = (self.agent.clone(), call.body.as_ref().map(Value::to_string));
        let exchange = move || -> std::result::Result<_, ureq::Error> {
            let (head, mut body) = match body {
                Some(body) => agent.run(
                    request
                        .header("Content-Type", "application/json")
                        .body(body)?,
                ),
                None => agent.run(request.body(())?),
            }?
            .into_parts();
            Ok(Response::from_parts(
                head,
                body.with_config().limit(LONGEST_REPLY).read_to_vec()?,
            ))
        };
        let place = format!("{} {url}", call.method);
        let reply = blocking(move || Ok(exchange())).await?.map_err(|error| {
            let fix = "Check TFRELAY_FORGE_URL, and that the forge can be reached from here.";
            Failure::Transient(Code::ForgeFailed.error(format!("{place} failed: {error}"), fix))
        })?;
        if !reply.status().is_success() {
            return Err(self.refusal(&place, call.needs, &reply));
        }
        let json = if reply.body().is_empty() {
            b"null"
        } else {
            &reply.body()[..]
        };
        Ok(serde_json::from_slice(json).map_err(|error| {
            Code::ForgeFailed.error(
                format!(
                    "the reply to {place} is not {kind}'s: {}",
                    text::shorten(&error.to_string(), 200)
                ),
                format!(
                    "Check TFRELAY_FORGE, and that TFRELAY_FORGE_URL reads like {}.",
                    kind.api_form()
                ),
            )
        })?)
    }

    fn refusal(&self, place: &str, needs: Permission, reply: &Response<Vec<u8>>) -> Failure {
        let (kind, status, repository) = (
            self.settings.kind,
            reply.status(),
            &self.settings.repository,
        );
        let words = serde_json::from_slice::<Value>(reply.body()).unwrap_or_default();
        let words = ["message", "error_description", "error"]
            .iter()
            .find_map(|key| words.get(key));
        let words = words.map(|words| {
            format!(
                ": {}",
                words
                    .as_str()
                    .map_or_else(|| words.to_string(), str::to_owned)
            )
        });
        let answered = format!(
            "{place} got {status}{}",
            text::shorten(&text::printable(&words.unwrap_or_default()), 500)
        );
        let (permission, wait) = (
            kind.name_of(needs),
            asked_wait(reply.headers(), Timestamp::now()),
        );
        match (status.as_u16(), wait) {
            (403 | 429, Some(wait)) => Failure::RateLimited(wait),
            (429, None) => Failure::RateLimited(Duration::from_secs(60)),
            // GitHub's documentation gives no other sign of its secondary limit than these words.
            (403, None) if answered.to_lowercase().contains("rate limit") => Failure::RateLimited(Duration::from_secs(60)),
            (401, _) => Failure::Final(Code::TokenRefused.error(
                format!("{kind} does not know the token. {answered}"),
                "Replace it: it may have expired, or belong to another server.",
            )),
            (403, _) => Failure::Final(Code::TokenRefused.error(
                format!("the token may not {needs}. {answered}"),
                format!("Give it {permission} on {repository}."),
            )),
            (404, _) => Failure::Final(Code::ForgeFailed.error(
                answered,
                format!(
                    "Check the repository, the pull request and the commit, and that TFRELAY_FORGE_URL reads like {}. A forge also answers so if the token lacks {permission} on {repository}.",
                    kind.api_form()
                ),
            )),
            (300..=399, _) => Failure::Final(Code::ForgeFailed.error(
                answered,
                "The repository or the forge has moved. Correct TFRELAY_FORGE_REPOSITORY or TFRELAY_FORGE_URL.",
            )),
            // GitLab answers 409 while another status of the commit is being set.
            (409 | 500.., _) => Failure::Transient(Code::ForgeFailed.error(answered, "Try again.")),
            _ => Failure::BadRequest(Code::ForgeFailed.error(answered, "Check the pull request and the commit.")),
        }
    }
}

fn asked_wait(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let number = |name: &str| header(name)?.trim().parse::<i64>().ok();
    let date = || {
        jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(header("retry-after")?)
            .ok()
    };
    let reset = |prefix: &str| {
        number(&format!("{prefix}reset"))
            .filter(|_| number(&format!("{prefix}remaining")) == Some(0))
    };
    let until = || {
        date()
            .map(Timestamp::as_second)
            .or_else(|| reset("x-ratelimit-"))
            .or_else(|| reset("ratelimit-"))
    };
    let seconds =
        number("retry-after").or_else(|| Some(until()?.saturating_sub(now.as_second())))?;
    Some(Duration::from_secs(seconds.max(1).unsigned_abs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_read_from_each_forges_headers() {
        for (headers, seconds) in [
            (&[("retry-after", "7")][..], Some(7)),
            (
                &[("retry-after", "Thu, 01 Jan 1970 00:02:00 GMT")],
                Some(20),
            ),
            (
                &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "130")],
                Some(30),
            ),
            (
                &[("ratelimit-remaining", "0"), ("ratelimit-reset", "90")],
                Some(1),
            ),
            (
                &[
                    ("x-ratelimit-remaining", "12"),
                    ("x-ratelimit-reset", "130"),
                ],
                None,
            ),
        ] {
            let headers = headers
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            assert_eq!(
                asked_wait(&headers, Timestamp::from_second(100).unwrap()).map(|it| it.as_secs()),
                seconds
            );
        }
    }
}
