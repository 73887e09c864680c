//! Terragrunt trees as people have them: pinned to their own history, in chains, and beside plain roots.

use super::*;

fn module_at(source: &str) -> String {
    format!("{INCLUDE}terraform {{ source = \"{source}\" }}\n")
}

#[test]
fn a_unit_pinned_to_an_earlier_commit_deploys_beside_a_plain_root() {
    let world = World::new();
    let old = Files::default().with("modules/a/main.tf", HOLDS_WORD.replace("plain", "old"));
    old.write_to(&world.path("repo"));
    world.commit_and_tag("repo", "v1");
    let files = Files::default()
        .with("modules/a/main.tf", HOLDS_WORD.replace("plain", "new"))
        .with("accounts/root.hcl", terragrunt_root(&world))
        .with(
            "accounts/prod/terragrunt.hcl",
            module_at("git::../..//modules/a?ref=v1"),
        )
        .with_folder("terraform/dns", world.named_root("dns", HOLDS_WORD));
    files.write_to(&world.path("repo"));
    assert_eq!(
        succeed(&mut world.cli("repo", &["units"]))
            .lines()
            .filter(|it| it.contains('/'))
            .collect::<Vec<_>>(),
        ["accounts/prod", "terraform/dns"]
    );
    succeed(&mut world.cli("repo", &["plan", "accounts/prod"]));

    let sandbox = world.sandbox(&[]);
    let failure = world
        .plan(&sandbox, &files, json!({"dir": "accounts"}))
        .failure("terragrunt_failed");
    assert_has(failure, &["git_url"]);
    let git_url = format!("file://{}", world.path("repo").display());
    world.deploy(&sandbox, &files, json!({"units": "**", "git_url": git_url}));
    assert_eq!(
        [word_of(&world, "prod"), word_of(&world, "dns")],
        ["old", "plain"]
    );
}

#[test]
fn a_chain_needs_one_approval_and_a_failed_destroy_of_it_can_be_repeated() {
    let world = World::new();
    let allowed = world.path("may-destroy");
    let module = format!(
        "{HOLDS_WORD}resource \"terraform_data\" \"guard\" {{\n input = var.guard\n provisioner \"local-exec\" {{\n when = destroy\n command = self.input\n }}\n}}\nvariable \"guard\" {{ default = \"true\" }}\n"
    );
    let unit = |more: String| module_at("../../module") + &more;
    let reader = |of: &str| {
        unit(format!(
            "dependency \"up\" {{ config_path = \"../{of}\" }}\ninputs = {{ word = dependency.up.outputs.word }}\n"
        ))
    };
    let base = format!(
        "dependencies {{ paths = [\"../off\"] }}\ninputs = {{ guard = \"test -e {}\" }}\n",
        allowed.display()
    );
    let files = Files::default()
        .with("module/main.tf", module)
        .with("env/root.hcl", terragrunt_root(&world))
        .with(
            "env/off/terragrunt.hcl",
            unit("exclude {\n if = true\n actions = [\"all\"]\n}\n".into()),
        )
        .with("env/a/terragrunt.hcl", unit(base))
        .with("env/b/terragrunt.hcl", reader("a"))
        .with("env/c/terragrunt.hcl", reader("b"));
    let sandbox = world.sandbox(&[]);
    world.deploy(&sandbox, &files, json!({"dir": "env"}));
    assert_eq!(word_of(&world, "c"), "plain");

    let destroy = json!({"dir": "env", "destroy": true});
    let first = world.plan(&sandbox, &files, destroy.clone()).ok();
    sandbox
        .invoke(&World::apply_of(&first))
        .failure("apply_failed");
    std::fs::write(allowed, "").unwrap();
    let second = world.plan(&sandbox, &files, destroy).ok();
    assert_has(
        world.report(&second, "summary.json"),
        &["env/c is left out, since its state is empty"],
    );
    sandbox.invoke(&World::apply_of(&second)).ok();
    assert_eq!(World::instances(&world.state("a.tfstate")), []);
}
