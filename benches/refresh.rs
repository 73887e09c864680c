//! Plans that wait for AWS, beside `terraform plan` in an initialised folder.

use std::cell::Cell;

use crate::{
    measure::{busy_seconds, figure, interleaved, megabytes_of_all, seconds},
    recorded::{Counts, Recorded},
    support::{guards::succeed, *},
};

struct Plans {
    recorded: Recorded,
    sandbox: Sandbox,
    request: Value,
}

impl Plans {
    /// The first plan warms the sandbox.
    fn new() -> Self {
        let recorded = Recorded::new();
        let sandbox = recorded.sandbox();
        let mut this = Self {
            recorded,
            sandbox,
            request: Value::Null,
        };
        this.resize(200);
        this.by_tfrelay();
        this
    }

    fn resize(&mut self, resources: usize) {
        let source = self.recorded.world.source(&self.recorded.root(resources));
        self.request = json!({"command": "plan", "source": source});
    }

    /// Returns its time and its calls. Like the job, it must find no changes.
    fn by_hand(&self, args: &[&str]) -> (f64, Counts) {
        let mut plan = self.recorded.terraform(&["plan", "-detailed-exitcode"]);
        let took = seconds(|| drop(succeed(plan.args(args))));
        (took, self.recorded.take_counts())
    }

    fn by_tfrelay(&self) -> (f64, Counts) {
        let plan = || self.sandbox.invoke(&self.request).ok();
        let took = seconds(|| assert_eq!(plan()["status"], "no_changes"));
        (took, self.recorded.take_counts())
    }
}

pub fn against_terraform() {
    let mut plans = Plans::new();
    plans.resize(2000);
    let (busy, calls) = (Cell::new(0.0), Cell::new([0, 0]));
    let hand = || {
        let (took, counts) = plans.by_hand(&[]);
        calls.update(|[_, ours]| [counts.served, ours]);
        took
    };
    let job = || {
        let before = busy_seconds();
        let (took, counts) = plans.by_tfrelay();
        busy.set((busy_seconds() - before) / took);
        calls.update(|[theirs, _]| [theirs, counts.served]);
        took
    };
    let wide = || plans.by_hand(&["-parallelism=50"]).0;
    let [hand, wide, job] = interleaved(
        3,
        [
            ("terraform plan, 2,000 resources", &hand),
            ("the same with -parallelism=50", &wide),
            ("plan job, warm", &job),
        ],
    );
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    figure("the job over Terraform", job / hand, "");
    figure("the job over -parallelism=50", job / wide, "");
    figure(
        "the job over the limit of the cores",
        cores / busy.get(),
        "",
    );
    figure("Terraform's calls", calls.get()[0] as f64, "");
    figure("the job's calls", calls.get()[1] as f64, "");
}

pub fn throttled() {
    let mut plans = Plans::new();
    plans.resize(2000);
    plans.recorded.limit("ecr", 5.0);
    let shown = |name: &str, (took, counts): (f64, Counts)| {
        figure(
            &format!("throttled calls of {name}"),
            counts.throttled as f64,
            "",
        );
        took
    };
    let [hand, job] = interleaved(
        3,
        [
            ("terraform plan, with ECR at 5 calls a second", &|| {
                shown("Terraform", plans.by_hand(&[]))
            }),
            ("plan job, warm", &|| shown("the job", plans.by_tfrelay())),
        ],
    );
    figure("the job over Terraform", job / hand, "");
}

pub fn sizes_and_invocations() {
    let mut plans = Plans::new();
    let mut calls = 0;
    for resources in [200, 2000] {
        plans.resize(resources);
        let (took, counts) = plans.by_tfrelay();
        let mut peak = 0.0f64;
        let sample = || {
            peak = peak.max(megabytes_of_all(&plans.sandbox));
            false
        };
        plans.sandbox.invoke_until(&plans.request, sample).ok();
        plans.recorded.take_counts();
        calls = counts.served;
        figure(&format!("{resources} resources: time"), took, "s");
        figure("calls", calls as f64, "");
        figure("peak memory of all its processes (PSS)", peak, "MB");
    }

    let (recorded, sandbox) = (&plans.recorded, &plans.sandbox);
    for quarters in 1..=3 {
        let is_late = || recorded.counts().served >= calls * quarters / 4;
        let paused = sandbox.invoke_draining(&plans.request, is_late).ok();
        assert_eq!(paused["status"], "in_progress");
    }
    let twice = plans.by_tfrelay().1.served as f64 / calls as f64 - 1.0;
    figure("calls made twice in four invocations", twice * 100.0, "%");
}

/// An apply that several short invocations drain and continue.
pub fn drained_apply() {
    let world = World::new();
    // Terraform's plan takes the square of one resource's instances, so no real root has all in one.
    let resource =
        |number| format!("resource \"terraform_data\" \"a{number}\" {{ count = 100 }}\n");
    let files = world.root(&String::from_iter((0..200).map(resource)));
    let plan = world.plan(&world.sandbox(&[]), &files, json!({})).ok();
    let (sandbox, apply) = (
        world.sandbox(&[]).with_timeout(150.0),
        World::apply_of(&plan),
    );
    loop {
        let mut answer = Value::Null;
        let took = seconds(|| answer = sandbox.invoke(&apply).ok());
        let applied = world.names_in_state().len();
        figure(
            &format!("{applied} of 20,000 applied, in an invocation of"),
            took,
            "s",
        );
        if answer["status"] != "in_progress" {
            return assert_eq!((text(&answer["status"]), applied), ("applied", 20_000));
        }
    }
}
