use super::*;

const TICK: Duration = Duration::from_millis(10);
const LATENCY: Duration = Duration::from_millis(80);

/// One service with a token bucket, and the reads that a plan needs of it.
#[derive(Debug, Clone, Copy)]
struct Model {
    calls_a_second: f64,
    burst: f64,
    reads: usize,
    calls_in_read: usize,
}

#[derive(Debug, Default)]
struct Measured {
    seconds: f64,
    throttled: f64,
    most_at_once: usize,
}

struct Read {
    paced: Option<RunningRead>,
    calls_left: usize,
    attempt: u32,
    next_step: Duration,
}

fn call(kind: &str, service: &str, was_throttled: bool) -> ApiCall {
    ApiCall {
        kind: kind.into(),
        service: service.into(),
        was_throttled,
    }
}

impl Model {
    /// Without a pace, ten reads run at once, as in Terraform.
    fn run(self, mut pace: Option<ReadPace>, seed: u64) -> Measured {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut now, mut tokens, mut unstarted) = (Duration::ZERO, self.burst, self.reads);
        let (mut running, mut result) = (Vec::<Read>::new(), Measured::default());
        while unstarted + running.len() > 0 {
            while unstarted > 0 {
                let paced = pace.as_mut().and_then(|pace| pace.start("type", now));
                if paced.is_none() && (pace.is_some() || running.len() >= 10) {
                    break;
                }
                unstarted -= 1;
                running.push(Read {
                    paced,
                    calls_left: self.calls_in_read,
                    attempt: 1,
                    next_step: now,
                });
            }
            result.most_at_once = result.most_at_once.max(running.len());
            for read in running.extract_if(.., |it| it.calls_left == 0 && it.next_step <= now) {
                if let Some((pace, paced)) = pace.as_mut().zip(read.paced) {
                    pace.finish(paced);
                }
            }
            for read in running.iter_mut().filter(|it| it.next_step <= now) {
                if let Some(pace) = &mut pace {
                    pace.note_call(call("type", "service", tokens < 1.0), now);
                }
                read.next_step = now + LATENCY;
                if tokens >= 1.0 {
                    tokens -= 1.0;
                    (read.calls_left, read.attempt) = (read.calls_left - 1, 1);
                } else {
                    // The AWS provider waits one to two seconds, and twice as long each further time.
                    let wait = f64::from(1 << (read.attempt - 1).min(8)) * (1.0 + random.f64());
                    read.next_step += Duration::from_secs_f64(wait);
                    read.attempt += 1;
                    result.throttled += 1.0;
                }
            }
            now += TICK;
            tokens = self
                .burst
                .min(tokens + self.calls_a_second * TICK.as_secs_f64());
        }
        result.seconds = now.as_secs_f64();
        result
    }

    /// Returns the sums over some seeds, with a pace and without.
    fn compare(self) -> [Measured; 2] {
        [true, false].map(|is_paced| {
            let mut sum = Measured::default();
            for seed in 0..10 {
                let result = self.run(is_paced.then(ReadPace::default), seed);
                sum.seconds += result.seconds;
                sum.throttled += result.throttled;
                sum.most_at_once = sum.most_at_once.max(result.most_at_once);
            }
            sum
        })
    }
}

#[test]
fn a_service_with_a_low_rate_is_read_as_fast_as_by_terraform_and_throttled_far_less() {
    for (calls_a_second, burst) in [
        (5.0, 5.0),
        (2.0, 10.0),
        (10.0, 10.0),
        (20.0, 100.0),
        (40.0, 40.0),
    ] {
        for calls_in_read in [1, 2, 4] {
            let model = Model {
                calls_a_second,
                burst,
                reads: 100 * calls_a_second as usize / calls_in_read,
                calls_in_read,
            };
            let [paced, plain] = model.compare();
            let seen = format!("{model:?}: {paced:?} beside {plain:?}");
            assert!(paced.seconds <= plain.seconds, "{seen}");
            assert!(paced.throttled <= plain.throttled * 0.6, "{seen}");
        }
    }
}

#[test]
fn a_service_with_no_limit_is_read_widely() {
    let model = Model {
        calls_a_second: 1e6,
        burst: 1e6,
        reads: 2000,
        calls_in_read: 2,
    };
    let [paced, plain] = model.compare();
    assert!(paced.seconds < plain.seconds * 0.5, "{paced:?} {plain:?}");
    assert!(paced.most_at_once <= MOST_IN_SERVICE + TERRAFORMS_PARALLELISM);
}

#[test]
fn types_of_an_unknown_service_read_ten_at_once_however_many_have_finished() {
    let mut pace = ReadPace::default();
    for _ in 0..100 {
        let read = pace.start("a", Duration::ZERO).unwrap();
        pace.finish(read);
    }
    let kinds = ["a", "b"].into_iter().cycle();
    let started = kinds.map_while(|kind| pace.start(kind, Duration::ZERO));
    assert_eq!(started.count(), 10);
}

#[test]
fn a_throttled_service_holds_up_all_its_types_and_no_others() {
    let (mut pace, now) = (ReadPace::default(), Duration::from_secs(5));
    pace.note_call(call("zone", "Route 53", false), now);
    pace.note_call(call("role", "IAM", false), now);
    pace.note_call(call("record", "Route 53", true), now);
    let mut count = |kind| std::iter::from_fn(|| pace.start(kind, now)).count();
    assert_eq!([count("record"), count("zone"), count("role")], [2, 0, 4]);
}

#[test]
fn a_reply_in_the_log_is_throttled_by_its_status_or_its_code() {
    let of = |status: u16, body: &str| {
        let line = serde_json::json!({"tf_resource_type": "aws_x", "rpc.method": "SSM/GetParameter",
            "http.status_code": status, "http.response.body": body});
        ApiCall::of_log_line(&line.to_string())
    };
    for (status, body, was_throttled) in [
        (400, r#"{"__type": "ThrottlingException"}"#, true),
        (429, "", true),
        (400, r#"{"__type": "ParameterNotFound"}"#, false),
        (200, "an alarm on Throttles", false),
    ] {
        assert_eq!(of(status, body), Some(call("aws_x", "SSM", was_throttled)));
    }
    let older = r#"{"tf_resource_type":"aws_x","rpc.service":"IAM","rpc.method":"GetRole","http.status_code":200}"#;
    assert_eq!(
        ApiCall::of_log_line(older),
        Some(call("aws_x", "IAM", false))
    );
}
