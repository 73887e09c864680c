//! How fast a plan reads from each AWS service.
//!
//! A service starts with a few reads at once, and gets more as they finish. Once it throttles a call, its reads are
//! spaced so that their calls stay a little below the rate that it has really served. That rate is then tried upwards.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use serde::Deserialize;

pub const TERRAFORMS_PARALLELISM: usize = 10;
pub const MOST_IN_SERVICE: usize = 25;
const FIRST_IN_SERVICE: usize = 4;
const MOST_IN_ALL: usize = 64;
/// Types whose service is not known share this name, and read no more at once than Terraform does.
const UNKNOWN_SERVICE: &str = "";

const MEASURED_SPAN: Duration = Duration::from_secs(2);
const LEAST_CALLS_A_SECOND: f64 = 2.0;

/// The reads of one provider configuration. Each time is measured from the same moment, before the first read.
#[derive(Default)]
pub struct ReadPace {
    services_of_type: BTreeMap<String, BTreeSet<String>>,
    services: BTreeMap<String, Service>,
    running: usize,
}

/// A read that has started, with the services that it counts against.
#[must_use]
pub struct RunningRead(Vec<String>);

/// A call that the AWS provider has made for a resource of the type `kind`.
#[derive(Debug, PartialEq, Eq)]
pub struct ApiCall {
    pub kind: String,
    pub service: String,
    pub was_throttled: bool,
}

#[derive(Default)]
struct Service {
    running: usize,
    finished: usize,
    /// A read's first call counts from the read's start, since the log tells of it only later.
    calls_counted_early: usize,
    next_start: Duration,
    first_call: Option<Duration>,
    recently_served: VecDeque<Duration>,
    slowed: Option<Slowed>,
}

struct Slowed {
    at: Duration,
    served_a_second: f64,
}

impl ApiCall {
    /// Reads a line of the provider's log. It only sets the pace, so a line that is missed changes no plan.
    pub fn of_log_line(line: &str) -> Option<Self> {
        const THROTTLING_CODES: [&str; 6] = [
            "Throttl",
            "LimitExceeded",
            "ThroughputExceeded",
            "TooManyRequests",
            "PriorRequestNotComplete",
            "SlowDown",
        ];
        #[derive(Deserialize)]
        struct Response {
            tf_resource_type: String,
            #[serde(rename = "rpc.service")]
            service: Option<String>,
            /// Newer providers give `SERVICE/OPERATION` here, and no service.
            #[serde(rename = "rpc.method", default)]
            method: String,
            #[serde(rename = "http.status_code")]
            status: u16,
            #[serde(rename = "http.response.body", default)]
            body: String,
        }
        if !line.contains("\"http.status_code\"") {
            return None;
        }
        let response: Response = serde_json::from_str(line).ok()?;
        let in_method = response.method.split_once('/');
        let in_method = in_method.map(|(service, _)| service.to_owned());
        let has_code = |code: &&str| response.body.contains(code);
        Some(Self {
            kind: response.tf_resource_type,
            service: response.service.or(in_method)?,
            was_throttled: matches!(response.status, 429 | 503)
                || (response.status >= 400 && THROTTLING_CODES.iter().any(has_code)),
        })
    }
}

impl ReadPace {
    /// This is `None` if a read of that resource type must wait.
    pub fn start(&mut self, kind: &str, now: Duration) -> Option<RunningRead> {
        if self.running >= MOST_IN_ALL {
            return None;
        }
        let names = match self.services_of_type.get(kind) {
            Some(names) => Vec::from_iter(names.iter().cloned()),
            None => vec![UNKNOWN_SERVICE.to_owned()],
        };
        let has_room = |name: &String| {
            let service = self.services.get(name);
            service.is_none_or(|service| service.has_room(name, now))
        };
        if !names.iter().all(has_room) {
            return None;
        }
        self.running += 1;
        for name in &names {
            let service = self.services.entry(name.clone()).or_default();
            service.running += 1;
            service.calls_counted_early += 1;
            service.count_call(now);
        }
        Some(RunningRead(names))
    }

    pub fn finish(&mut self, read: RunningRead) {
        self.running -= 1;
        for name in read.0 {
            let service = self.services.entry(name).or_default();
            service.running -= 1;
            service.finished += 1;
        }
    }

    pub fn note_call(&mut self, call: ApiCall, now: Duration) {
        let services = self.services_of_type.entry(call.kind).or_default();
        services.insert(call.service.clone());
        let service = self.services.entry(call.service).or_default();
        service.note_call(call.was_throttled, now);
    }
}

impl Service {
    fn has_room(&self, name: &str, now: Duration) -> bool {
        let most = match name {
            UNKNOWN_SERVICE => TERRAFORMS_PARALLELISM,
            _ => MOST_IN_SERVICE.min(FIRST_IN_SERVICE + self.finished),
        };
        self.running < most && now >= self.next_start
    }

    fn count_call(&mut self, now: Duration) {
        if let Some(slowed) = &self.slowed {
            let gap = Duration::from_secs_f64(1.0 / slowed.calls_a_second(now));
            // A start that was asked for a little late does not hold up the next one.
            self.next_start = self.next_start.max(now.saturating_sub(gap)) + gap;
        }
    }

    fn note_call(&mut self, was_throttled: bool, now: Duration) {
        let measured_for = now - *self.first_call.get_or_insert(now);
        match self.calls_counted_early.checked_sub(1) {
            Some(left) => self.calls_counted_early = left,
            None => self.count_call(now),
        }
        let served = &mut self.recently_served;
        while served.front().is_some_and(|at| *at + MEASURED_SPAN < now) {
            served.pop_front();
        }
        let was_just_slowed = |slowed: &Slowed| now < slowed.at + MEASURED_SPAN;
        if !was_throttled {
            served.push_back(now);
        } else if !self.slowed.as_ref().is_some_and(was_just_slowed) {
            let span = measured_for.clamp(Duration::from_secs(1), MEASURED_SPAN);
            let served_a_second = served.len() as f64 / span.as_secs_f64();
            self.slowed = Some(Slowed {
                at: now,
                served_a_second: served_a_second.max(LEAST_CALLS_A_SECOND),
            });
        }
    }
}

impl Slowed {
    /// It stays near the known rate at first, and leaves it ever faster, since others may have used up the limit.
    fn calls_a_second(&self, now: Duration) -> f64 {
        let growth = (now - self.at).as_secs_f64() / 20.0;
        self.served_a_second * (0.97 + growth * growth)
    }
}

#[cfg(test)]
mod tests;
