//! One root in many accounts and regions, through plan and apply.

use crate::{
    jobs::{by_hand, parameters},
    measure::{cpu_seconds, figure, megabytes, seconds},
    support::{moto::Account, organization::*, *},
};

const ROLE: &str = "deploy";
const REGIONS: [&str; 10] = [
    "us-east-1",
    "us-east-2",
    "us-west-1",
    "us-west-2",
    "eu-west-1",
    "eu-west-2",
    "eu-west-3",
    "eu-north-1",
    "eu-central-1",
    "sa-east-1",
];

fn plan_request(world: &World, files: &Files, accounts: &[Account], regions: &[&str]) -> Value {
    json!({
        "command": "plan",
        "source": world.source(files),
        "stack": "s",
        "fleet": {"accounts": ids(accounts), "regions": regions, "role_name": ROLE, "waves": [1, "10%"]},
        "backend_config": {"key": "{account}/{region}.tfstate", "region": "us-east-1"},
    })
}

fn apply_request(plan: &Value) -> Value {
    json!({"command": "apply", "run_id": plan["run_id"], "digest": plan["digest"], "fleet": {"role_name": ROLE}})
}

/// Runs one job in a new sandbox. Prints and returns tfrelay's own CPU, memory, requests and uploads.
fn measured(world: &World, request: &Value) -> (Value, [f64; 4]) {
    let sandbox = world.sandbox(&[]);
    let mut answer = Value::Null;
    world.take_calls();
    let took = seconds(|| answer = sandbox.finish(request).ok());
    let mut calls = world.take_calls();
    calls.retain(|call| !call.from_terraform);
    let uploaded: usize = calls.iter().map(|call| call.body_size).sum();
    let costs = [
        cpu_seconds(sandbox.id()),
        megabytes(sandbox.id(), "status", "VmHWM"),
        calls.len() as f64,
        uploaded as f64 / 1e6,
    ];
    figure(text(&request["command"]), took, "s");
    for ((name, unit), cost) in COSTS.into_iter().zip(costs) {
        figure(&format!("  {name}"), cost, unit);
    }
    (answer, costs)
}

const COSTS: [(&str, &str); 4] = [("own CPU", "s"), ("peak memory", "MB"), ("requests", ""), ("uploaded", "MB")];

pub fn growth() {
    let [few, many] = [100, 1000].map(|places| {
        println!("  {places} places of a root with no provider");
        let world = World::new();
        let accounts = accounts_with_role(&world, places / REGIONS.len(), ROLE);
        let files = world.root("resource \"terraform_data\" \"a\" { count = 2 }");
        let (plan, of_plan) = measured(&world, &plan_request(&world, &files, &accounts, &REGIONS));
        let (applied, of_apply) = measured(&world, &apply_request(&plan));
        assert_eq!((text(&applied["status"]), &applied["add"]), ("applied", &json!(2 * places)));
        [of_plan, of_apply]
    });
    for (at, job) in ["plan", "apply"].into_iter().enumerate() {
        for (cost, (name, _)) in COSTS.into_iter().enumerate() {
            figure(&format!("1,000 over 100: {job}, {name}"), many[at][cost] / few[at][cost], "");
        }
    }
}

/// Each side has accounts of its own, and runs once, since the loop takes a quarter of an hour.
pub fn against_a_loop() {
    let world = World::sharing_cache();
    let regions = &REGIONS[..3];
    let files = world.root(&parameters(2, "place")).with(LOCK_FILE, lock_file(&["aws"], "terraform"));
    let (planner, applier) = (world.sandbox(&[]), world.sandbox(&[("TFRELAY_ALLOW", "apply")]));
    let release = |accounts: usize, regions: &[&str]| {
        let mut request = plan_request(&world, &files, &accounts_with_role(&world, accounts, ROLE), regions);
        request["stack"] = json!(format!("s{accounts}"));
        seconds(|| assert_eq!(applier.finish(&apply_request(&planner.finish(&request).ok())).ok()["status"], "applied"))
    };
    release(1, &regions[..1]);
    let jobs = release(10, regions);
    figure("plan job and apply job, 30 places, warm", jobs, "s");

    let mut lines = String::new();
    for account in accounts_with_role(&world, 10, ROLE) {
        let session = world.aws.acting_as(&format!("arn:aws:iam::{}:role/{ROLE}", account.id), 0);
        for region in regions {
            let backend =
                format!("-backend-config=key={}/{region}.tfstate -backend-config=region=us-east-1", account.id);
            lines += &format!("export AWS_ACCESS_KEY_ID={} AWS_REGION={region}\n", session.access_key());
            lines += &format!("terraform init -reconfigure {backend}; terraform plan -out=p; terraform apply p\n");
        }
    }
    let hand = by_hand(&world, &files, &lines);
    figure("a loop of init, plan and apply in one folder", hand, "s");
    figure("the jobs over the loop", jobs / hand, "");
}
