//! One root in many accounts and regions, through plan and apply.

use crate::{
    growth::{self, apply_request},
    jobs::{by_hand, parameters},
    measure::{figure, seconds},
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
        "fleet": {"accounts": ids(accounts), "regions": regions, "role_name": ROLE},
        "backend_config": {"key": "{account}/{region}.tfstate", "region": "us-east-1"},
    })
}

pub fn many_places() {
    growth::compare(
        [100, 1000],
        "places of a root with no provider",
        |world, places| {
            let accounts = accounts_with_role(world, places / REGIONS.len(), ROLE);
            let files = world.root("resource \"terraform_data\" \"a\" { count = 2 }");
            plan_request(world, &files, &accounts, &REGIONS)
        },
    );
}

/// Each side has accounts of its own, and runs once, since the loop takes several minutes.
pub fn against_a_loop() {
    let world = World::sharing_cache();
    let regions = &REGIONS[..3];
    let files = world
        .root(&parameters(2, "place"))
        .with(LOCK_FILE, lock_file(&["aws"], "terraform"));
    let (planner, applier) = (
        world.sandbox(&[]),
        world.sandbox(&[("TFRELAY_ALLOW", "apply")]),
    );
    let release = |accounts: usize, regions: &[&str]| {
        let mut request = plan_request(
            &world,
            &files,
            &accounts_with_role(&world, accounts, ROLE),
            regions,
        );
        request["stack"] = json!(format!("s{accounts}"));
        seconds(|| {
            assert_eq!(
                applier
                    .finish(&apply_request(&request, &planner.finish(&request).ok()))
                    .ok()["status"],
                "applied"
            )
        })
    };
    release(1, &regions[..1]);
    let jobs = release(10, regions);
    figure("plan job and apply job, 30 places, warm", jobs, "s");

    let mut lines = String::new();
    for account in accounts_with_role(&world, 10, ROLE) {
        let session = world
            .aws
            .acting_as(&format!("arn:aws:iam::{}:role/{ROLE}", account.id), 0);
        for region in regions {
            let backend = format!(
                "-backend-config=key={}/{region}.tfstate -backend-config=region=us-east-1",
                account.id
            );
            lines += &format!(
                "export AWS_ACCESS_KEY_ID={} AWS_REGION={region}\n",
                session.access_key()
            );
            lines += &format!(
                "terraform init -reconfigure {backend}; terraform plan -out=p; terraform apply p\n"
            );
        }
    }
    let hand = by_hand(&world, &files, &lines);
    figure("a loop of init, plan and apply in one folder", hand, "s");
    figure("the jobs over the loop", jobs / hand, "");
}
