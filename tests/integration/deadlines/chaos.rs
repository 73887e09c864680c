//! Seeded applies under faults, judged by what really exists.
//!
//! A seed fixes the configuration and the choice of faults. Their exact timing still varies.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use fastrand::Rng;

use crate::support::{cloud::Fault, *};

const TIMEOUT: f64 = 9.0;

struct Scenario {
    world: World,
    /// The apply action.
    data: Value,
    /// What the approved plan does, as the things' history spells it.
    approved: BTreeSet<String>,
    history_before: usize,
    timeline: Arc<Mutex<Vec<Moment>>>,
}

enum Moment {
    /// With how many changes had been made by then.
    JournalWritten(usize),
    Killed(usize),
}

fn scenario(random: &mut Rng) -> Scenario {
    let world = World::timed();
    let engine = if random.u8(..4) == 0 {
        "tofu"
    } else {
        "terraform"
    };
    let root = |main: &str| {
        world
            .root(main)
            .with(LOCK_FILE, lock_file(&["restapi"], engine))
    };
    let (sandbox, mut approved, mut main) = (world.sandbox(&[]), BTreeSet::new(), String::new());
    let mut replace = Vec::new();
    if random.u8(..3) == 0 {
        world.deploy(
            &sandbox,
            &root(&(thing("gone", 200, None) + &thing("replaced", 0, None))),
            json!({"engine": engine}),
        );
        approved.extend(["delete gone", "delete replaced", "create replaced"].map(String::from));
        main += &thing("replaced", 300, None);
        replace.push("restapi_object.replaced");
    }
    // Some are longer than one invocation.
    let millis = if random.u8(..3) == 0 {
        1100..1500
    } else {
        50..500
    };
    for at in 0..random.usize(3..8) {
        let after = (at > 0 && random.u8(..5) > 0).then(|| format!("t{}", at - 1));
        main += &thing(
            &format!("t{at}"),
            random.u64(millis.clone()),
            after.as_deref(),
        );
        approved.insert(format!("create t{at}"));
    }
    let plan = world.action(
        &sandbox,
        json!({"command": "plan", "engine": engine, "replace": replace}),
        &world.artifact(root(&main).zip()),
    );
    plan.variables();
    Scenario {
        data: world.lambda_action(&json!("apply"), &plan.output),
        history_before: world.history().len(),
        approved,
        timeline: Arc::default(),
        world,
    }
}

fn inject_faults(scenario: &Scenario, one_in: u32, mut random: Rng) {
    let (timeline, cloud) = (
        scenario.timeline.clone(),
        Arc::downgrade(&scenario.world.cloud),
    );
    scenario.world.inject(move |call| {
        let faults: &[Fault] = match call.operation.as_str() {
            "PUT" if call.is_conditional => &[
                Fault::Status(500, "InternalError"),
                Fault::Status(409, "ConditionalRequestConflict"),
                Fault::LoseReply,
            ],
            "PUT" | "DELETE" | "PutJobSuccessResult" | "PutJobFailureResult" => {
                &[Fault::Status(500, "InternalError"), Fault::LoseReply]
            }
            _ => &[Fault::Status(500, "InternalError")],
        };
        let fault = random
            .choice(faults)
            .copied()
            .filter(|_| random.u32(..one_in) == 0);
        if fault.is_none() && call.is_journal_write() {
            timeline.lock().unwrap().push(Moment::JournalWritten(
                cloud.upgrade()?.things.ledger().history.len(),
            ));
        }
        fault
    });
}

/// Delivers an event as Lambda does: a kill or an error goes to the failure destination.
fn deliver(
    Scenario {
        world, timeline, ..
    }: &Scenario,
    event: &Value,
    kill_after: Option<Duration>,
) {
    let (sandbox, started) = (
        world.separate_sandbox().with_timeout(TIMEOUT),
        Instant::now(),
    );
    let ending = sandbox.invoke_until(event, || {
        kill_after.is_some_and(|after| started.elapsed() > after)
    });
    if ending == Ending::Killed {
        timeline
            .lock()
            .unwrap()
            .push(Moment::Killed(world.history().len()));
    }
    if !matches!(ending, Ending::Returned(_)) {
        world
            .separate_sandbox()
            .invoke(&World::failure_record(&sandbox, event))
            .ok();
    }
}

/// Runs the action, and retries it after a kill as a person would. Returns each run's last answer.
fn run_action(scenario: &Scenario, mut random: Rng) -> Vec<Value> {
    let (world, mut answers) = (&scenario.world, Vec::new());
    loop {
        let action = world.follow(scenario.data.clone(), |event| {
            let kill_after =
                (random.u8(..4) == 0).then(|| Duration::from_millis(random.u64(..4000)));
            let duplicate_after =
                (random.u8(..5) == 0).then(|| Duration::from_millis(random.u64(..2000)));
            std::thread::scope(|scope| {
                duplicate_after.map(|delay| {
                    scope.spawn(move || (std::thread::sleep(delay), deliver(scenario, event, None)))
                });
                deliver(scenario, event, kill_after);
            });
            // And one that comes late, after the job has its answer.
            if random.u8(..8) == 0 {
                deliver(scenario, event, None);
            }
        });
        answers.push(action.answer);
        if !message(&answers[answers.len() - 1]).starts_with("killed") {
            return answers;
        }
    }
}

fn message(answer: &Value) -> &str {
    answer["failureDetails"]["message"]
        .as_str()
        .unwrap_or_default()
}

fn code_of(answer: &Value) -> &str {
    message(answer)
        .split_once(':')
        .map_or("applied", |(code, _)| code)
}

/// Whether a line that begins with one of `headings` lists the thing.
fn lists(message: &str, headings: &[&str], name: &str) -> bool {
    let lines = message
        .lines()
        .filter(|line| headings.iter().any(|heading| line.starts_with(heading)));
    lines
        .flat_map(|line| line.split([' ', ',']))
        .any(|word| word.trim_end_matches('.') == format!("restapi_object.{name}"))
}

/// A message that lists every resource names none. So a step may be "not on record" only if its invocation was
/// killed before it had written the journal twice more: the first of those writes may have been under way already.
fn is_named(scenario: &Scenario, name: &str, last: &str) -> bool {
    let made_at = scenario
        .world
        .history()
        .iter()
        .rposition(|event| *event == format!("create {name}"))
        .unwrap();
    let timeline = scenario.timeline.lock().unwrap();
    let later = timeline
        .iter()
        .skip_while(|(Moment::JournalWritten(made) | Moment::Killed(made))| *made <= made_at);
    let writes = later
        .take_while(|moment| matches!(moment, Moment::JournalWritten(_)))
        .count();
    lists(last, &["In flight:", "The state lacks:"], name)
        || (writes < 2 && lists(last, &["Not on record"], name))
}

/// `answers` ends with that of a repeat after the faults have stopped.
fn violations(scenario: &Scenario, answers: &[Value]) -> Vec<String> {
    let (world, ledger) = (&scenario.world, scenario.world.cloud.things.ledger());
    let (happened, last) = (
        &ledger.history[scenario.history_before..],
        answers.last().unwrap_or(&Value::Null),
    );
    let said = message(last);
    let mut found = Vec::new();
    for (at, event) in happened.iter().enumerate() {
        found.extend(
            (!scenario.approved.contains(event)).then(|| format!("{event} was not approved")),
        );
        found.extend(
            happened[..at]
                .contains(event)
                .then(|| format!("{event} happened twice")),
        );
    }
    let rescued: Vec<_> = world
        .aws
        .list(&world.store, "private/rescue/")
        .into_iter()
        .filter(|key| said.contains(key))
        .collect();
    let tracked: Vec<Value> = rescued
        .iter()
        .map(|key| serde_json::from_str(&world.aws.read(key)).unwrap())
        .chain([world.state("main.tfstate")])
        .flat_map(|state| World::instances(&state))
        .map(|(_, instance)| instance["attributes"]["id"].clone())
        .collect();
    for (id, thing) in ledger
        .existing
        .iter()
        .filter(|(id, _)| !tracked.contains(&json!(id)))
    {
        found.extend(
            (!is_named(scenario, text(&thing["name"]), said))
                .then(|| format!("{id} is orphaned and not named")),
        );
    }
    if let Some(id) = world.lock()["ID"]
        .as_str()
        .filter(|id| !said.contains(id) && !said.contains("state lock may be left"))
    {
        found.push(format!("the lock {id} is left and not reported"));
    }
    let jobs = world.cloud.jobs.lock().unwrap();
    found.extend(
        jobs.all
            .iter()
            .filter(|(_, job)| job.answer.is_none())
            .map(|(id, _)| format!("job {id} has no answer")),
    );
    if answers
        .iter()
        .any(|answer| answer["outputVariables"]["status"] == "applied")
        && happened.len() < scenario.approved.len()
    {
        found.push("applied was reported with work left".into());
    }
    let was_killed = scenario
        .timeline
        .lock()
        .unwrap()
        .iter()
        .any(|moment| matches!(moment, Moment::Killed(_)));
    let has_reason = match code_of(last) {
        "applied" => true,
        "interrupted" => was_killed || said.contains("had to be stopped"),
        "state_not_saved" => !rescued.is_empty(),
        "state_locked" => world.lock().is_object(),
        _ => false,
    };
    found.extend((!has_reason).then(|| format!("it ended as {} for no reason", code_of(last))));
    found
}

/// The violations, and how the apply ended.
fn run_seed(seed: u64) -> (Vec<String>, String) {
    let mut random = Rng::with_seed(seed);
    let scenario = scenario(&mut random);
    inject_faults(
        &scenario,
        *random.choice(&[6, 15, 1000]).unwrap(),
        random.fork(),
    );
    let (racer, own) = ((random.u8(..5) == 0).then(|| random.fork()), random.fork());
    let mut answers = std::thread::scope(|scope| {
        let racing = racer.map(|random| scope.spawn(|| run_action(&scenario, random)));
        [
            run_action(&scenario, own),
            racing
                .map(|thread| thread.join().unwrap())
                .unwrap_or_default(),
        ]
        .concat()
    });
    inject_faults(&scenario, u32::MAX, random);
    answers.push(
        scenario
            .world
            .follow(scenario.data.clone(), |event| {
                deliver(&scenario, event, None)
            })
            .answer,
    );
    let ending = code_of(&answers[answers.len() - 1]).to_owned();
    let found = violations(&scenario, &answers);
    println!("seed {seed}: {ending}, {} violations", found.len());
    let said: Vec<_> = answers.iter().map(message).collect();
    (
        found
            .into_iter()
            .map(|violation| format!("{violation}\n{}", said.join("\n")))
            .collect(),
        ending,
    )
}

/// `CHAOS_SEEDS` is a range such as `0..200`.
#[test]
fn seeded_applies_keep_every_promise() {
    let _between_seeds_too = load::Load::Timed.turn();
    let range = std::env::var("CHAOS_SEEDS").unwrap_or("0..4".into());
    let [first, end] = [0, 1].map(|at| range.split("..").nth(at).unwrap().parse::<u64>().unwrap());
    let (next, endings, failures) = (
        AtomicU64::new(first),
        Mutex::new(BTreeMap::<String, u32>::new()),
        Mutex::new(Vec::new()),
    );
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::SeqCst)).filter(|seed| *seed < end)
        {
            let (found, ending) = std::panic::catch_unwind(|| run_seed(seed))
                .unwrap_or_else(|_| (vec!["the run panicked".into()], "panic".into()));
            *endings.lock().unwrap().entry(ending).or_default() += 1;
            failures
                .lock()
                .unwrap()
                .extend(found.iter().map(|violation| {
                    format!("make chaos CHAOS_SEEDS={seed}..{}: {violation}", seed + 1)
                }));
        }
    };
    std::thread::scope(|scope| {
        (0..if end - first > 10 { 5 } else { 1 }).for_each(|_| drop(scope.spawn(work)))
    });
    println!("endings: {:?}", endings.into_inner().unwrap());
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_checker_fails_when_the_journal_is_taken_away() {
    let scenario = scenario(&mut Rng::with_seed(1));
    let world = &scenario.world;
    let event = world.open_job(&scenario.data);
    assert_eq!(
        world
            .sandbox(&[])
            .invoke_until(&event, || world.history().len() > scenario.history_before),
        Ending::Killed
    );
    let (history, unprotected) = (world.history(), violations(&scenario, &[]).join("\n"));
    assert_has(unprotected, &["is left and not reported", "has no answer"]);

    // As with bare Terraform: somebody frees the lock, and nothing remembers that the plan was started.
    world
        .aws
        .list(&world.store, "private/journal/")
        .iter()
        .for_each(|key| world.aws.delete(key));
    world
        .aws
        .delete(&format!("{}/main.tfstate.tflock", world.states));
    world.sandbox(&[]).invoke(&event).ok();
    assert_has(
        violations(&scenario, &[world.answer_to(&event).answer]).join("\n"),
        &[
            &format!("{} happened twice", history.last().unwrap()),
            "orphaned and not named",
        ],
    );
}

#[test]
fn the_checker_fails_when_the_journal_forgets_a_step() {
    let world = World::timed();
    let files = world.root(&(chain(3, 900) + &thing("flying", 60_000, Some("t2"))));
    let plan = world.action(
        &world.sandbox(&[]),
        json!("plan"),
        &world.artifact(files.zip()),
    );
    let (data, approved) = (
        world.lambda_action(&json!("apply"), &plan.output),
        BTreeSet::new(),
    );
    let scenario = Scenario {
        world,
        data,
        approved,
        history_before: 0,
        timeline: Arc::default(),
    };
    let (world, run) = (&scenario.world, plan.variables());
    inject_faults(&scenario, u32::MAX, Rng::with_seed(0));
    let killed = world
        .sandbox(&[])
        .invoke_until(&world.open_job(&scenario.data), || {
            world.history().len() == 4
        });
    assert_eq!(killed, Ending::Killed);

    world.expire_lease(run);
    let mut journal = world.journal(run);
    journal["units"]["."]["steps"] = json!([]);
    world.aws.put(
        &format!(
            "{}/private/journal/{}.json",
            world.store,
            text(&run["run_id"])
        ),
        journal.to_string(),
    );
    let repeat = world.action(&world.sandbox(&[]), json!("apply"), &plan.output);
    assert_has(
        repeat.failure("interrupted"),
        &["if at all: ", "restapi_object.t0"],
    );
    assert_has(
        violations(&scenario, &[repeat.answer]).join("\n"),
        &["id0 is orphaned and not named"],
    );
}
