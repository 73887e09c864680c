//! `examples/fleet`, as docs/how-to/many-accounts.md sets it up: a central bucket, each account's roles, and a pipeline with workers.

use super::{reader::Reader, *};
use crate::support::{
    deployment::Reviewer,
    organization::{Organization, accounts_with_role, add_role},
};

#[test]
#[ignore = "slow; `make test-long` runs it"]
fn a_baseline_is_rolled_out_to_an_organisation() {
    let deployment = Deployment::prepare();
    let world = &deployment.world;
    let organization = Organization::new(world);
    let unit = organization.add_unit(&organization.root, "workloads");
    let accounts = [(); 4].map(|()| organization.add_account(&unit));
    let bucket = format!("fleet-state-{}", world::unique());

    let mut reader = Reader::with_new_repository(&deployment, "docs/how-to/many-accounts.md");
    reader.fill_in("acme-fleet-state", &bucket);
    reader.fill_in("o-a1b2c3d4e5", &organization.id);
    reader.fill_in("ou-ab12-cdef3456", &unit);
    reader.fill_in("111122223333", &world.aws.id);
    for _ in 0..3 {
        reader.run();
    }
    deployment.commit(&reader.pushed());
    let roles = reader.take("hcl");
    reader.set_inputs();
    reader.finish();
    // So many that they are allowed by name and account.
    let others = accounts_with_role(world, 496, "fleet-plan");
    others
        .iter()
        .for_each(|account| add_role(world, account, "fleet-apply"));
    let ids: Vec<_> = accounts
        .iter()
        .chain(&others)
        .map(|account| &account.id)
        .collect();
    let arns = |side: &str| {
        Vec::from_iter(
            ids.iter()
                .map(|id| format!("arn:aws:iam::{id}:role/fleet-{side}")),
        )
    };
    assert_has(roles, &["role/fleet-plan", "role/fleet-apply"]);
    deployment.set_inputs(
        json!({"fan_out": 2, "assumable_role_arns": {"plan": arns("plan"), "apply": arns("apply")}}),
        json!({"drift": {}}),
    );
    deployment.apply();
    let reviewer = Reviewer::new(&deployment);
    deployment.take_denials();

    let released = reviewer.approve_all(0).succeeded().variables;
    assert_has(&released["plan_all.summary"], &["20 alike"]);
    for account in &accounts {
        assert_has(
            text(&account.parameter("/baseline/audit-logs")),
            &[&account.id],
        );
    }
    assert!(
        ["infra-plan", "infra-apply"]
            .iter()
            .all(|machine| !deployment.executions_of(machine).is_empty())
    );
    deployment.fire_schedule("infra-all-drift");
    let grid = || {
        world.aws.read(&format!(
            "{}/reports/stacks/infra.all/places.json",
            deployment.store()
        ))
    };
    let check = json!({"command": "drift", "stack": "infra.all", "settings": "infra.all.drift"});
    assert_eq!(
        deployment.finish("infra-plan", &check).ok()["status"],
        "clean"
    );
    assert!(http::json_of(grid().as_bytes())["checked"].is_string());
    assert_nothing_denied(&deployment);

    let [own, other] =
        [0, 1].map(|at| format!("arn:aws:s3:::{bucket}/{}/account.tfstate", accounts[at].id));
    let may = |side: &str, action: &str, resource: &str| {
        deployment.allows(&arns(side)[0], action, resource, json!({}))
    };
    assert!(may("apply", "s3:PutObject", &own) && !may("plan", "s3:PutObject", &own));
    assert!(may("plan", "s3:GetObject", &own) && !may("apply", "s3:GetObject", &other));
    let plans = deployment.arn("iam", "role/infra-plan");
    assert!(!deployment.allows(&plans, "sts:AssumeRole", &arns("apply")[0], json!({})));
}
