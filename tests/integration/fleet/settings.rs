//! Request fields that the deployer keeps in the store.

use super::*;

#[test]
fn a_pipelines_actions_name_their_settings_and_no_commit_overrides_those() {
    let world = World::new();
    let accounts = accounts_with_role(&world, 2, ROLE);
    let mut settings = in_accounts(json!({"accounts": ids(&accounts), "role_name": ROLE}));
    settings["vars"]["place"] = json!(format!("{{account}}{}", " ".repeat(1000)));
    world.aws.put(
        &format!("{}/settings/prod.json", world.store),
        format!("\u{feff}{settings:#}"),
    );
    let files = world
        .root(HOLDS_PLACE)
        .with("tfrelay.toml", "vars = { place = 'of the commit' }");
    let (sandbox, source) = (world.sandbox(&[]), world.artifact(files.zip()));

    let misspelt = world.action(
        &sandbox,
        json!({"command": "plan", "settings": "prd"}),
        &source,
    );
    assert_has(
        misspelt.failure("invalid_request"),
        &["settings/prd.json", "exist: prod."],
    );
    let planned = world.action(
        &sandbox,
        json!({"command": "plan", "settings": "prod"}),
        &source,
    );
    let applied = world.action(
        &sandbox,
        json!({"command": "apply", "settings": "prod"}),
        &planned.output,
    );
    assert_eq!(applied.variables()["status"], "applied");
    for account in &accounts {
        assert_eq!(
            text(&place_in(&world, account, "us-east-1")).trim(),
            account.id
        );
    }
}
