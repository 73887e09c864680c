//! How tfrelay's own costs grow with ten times the work.

use crate::{
    measure::{cpu_seconds, figure, megabytes, seconds},
    monorepo::roots,
    support::*,
};

const COSTS: [(&str, &str); 4] = [
    ("own CPU", "s"),
    ("peak memory", "MB"),
    ("requests", ""),
    ("uploaded", "MB"),
];

/// It applies as the same role as `request` has planned.
pub fn apply_request(request: &Value, plan: &Value) -> Value {
    let mut apply = World::apply_of(plan);
    if let Some(fleet) = request.get("fleet") {
        apply["fleet"] = json!({"role_name": fleet["role_name"]});
    }
    apply
}

/// Runs one job in a new sandbox. Prints its costs, and returns them with its answer.
fn measured(world: &World, request: &Value) -> (Value, [f64; 4]) {
    let sandbox = world.sandbox(&[]);
    let mut answer = Value::Null;
    world.take_calls();
    let took = seconds(|| answer = sandbox.finish(request).ok());
    let mut calls = world.take_calls();
    calls.retain(|call| !call.from_terraform);
    let uploaded: usize = calls.iter().map(|call| call.body_size).sum();
    let memory = megabytes(sandbox.id(), "status", "VmHWM");
    let costs = [
        cpu_seconds(sandbox.id()),
        memory,
        calls.len() as f64,
        uploaded as f64 / 1e6,
    ];
    figure(text(&request["command"]), took, "s");
    for ((name, unit), cost) in COSTS.into_iter().zip(costs) {
        figure(&format!("  {name}"), cost, unit);
    }
    (answer, costs)
}

/// Plans and applies each size once. `request_for` gives the plan's request.
pub fn compare(sizes: [usize; 2], of_what: &str, request_for: impl Fn(&World, usize) -> Value) {
    let [few, many] = sizes.map(|size| {
        println!("  {size} {of_what}");
        let world = World::new();
        let request = request_for(&world, size);
        let (plan, of_plan) = measured(&world, &request);
        let (applied, of_apply) = measured(&world, &apply_request(&request, &plan));
        assert!(
            applied["status"] == "applied" && applied["add"].as_u64() >= Some(size as u64),
            "{applied:#}"
        );
        [of_plan, of_apply]
    });
    for (at, job) in ["plan", "apply"].into_iter().enumerate() {
        for (cost, (name, _)) in COSTS.into_iter().enumerate() {
            figure(
                &format!("the larger over the smaller: {job}, {name}"),
                many[at][cost] / few[at][cost],
                "",
            );
        }
    }
}

pub fn roots_and_resources() {
    let resources =
        |count: usize| format!("resource \"terraform_data\" \"a\" {{ count = {count} }}");
    compare(
        [30, 300],
        "roots, nine in ten of which read another",
        |world, count| {
            let files = roots(world, count, &resources(2), "", true);
            json!({"command": "plan", "source": world.source(&files), "stack": "s", "dir": "roots", "units": "*"})
        },
    );
    compare(
        [200, 2000],
        "resources in one root",
        |world, count| json!({"command": "plan", "source": world.source(&world.root(&resources(count))), "stack": "s"}),
    );
}
