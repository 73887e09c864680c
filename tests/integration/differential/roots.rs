//! One root for each feature of the language.

use super::*;

const ECHO: &str =
    "resource \"terraform_data\" \"a\" { input = var.v }\noutput \"v\" { value = var.v }\n";

/// A name, the files, and the flags that both Terraform and tfrelay take.
fn cases(engine: &str) -> Vec<(&'static str, Files, Vec<&'static str>)> {
    let main = |code: &str| Files::default().with("main.tf", code);
    let typed = |kind: &str| main(&format!("variable \"v\" {{ type = {kind} }}\n{ECHO}"));
    let hard_to_read = format!(
        "{}locals {{ a = {{ 443 = \"https\", true = 1, b = 1, b = 2 }} }}\n",
        "# (open\n".repeat(101)
    );
    let mut cases = vec![
        ("keys and comments", typed("list(number)").replacing("main.tf", "variable", &(hard_to_read + "variable")), vec!["-var=v=[1]"]),
        ("arithmetic", typed("list(number)"), vec!["-var=v=[60 * 5] # minutes"]),
        ("null", typed("list(string)"), vec!["-var=v=null"]),
        ("a large number", typed("any"), vec!["-var=v=[1180591620717411303425]"]),
        ("a number for any", typed("any"), vec!["-var=v=5"]),
        ("text that looks like code", typed("string"), vec!["-var=v=[${a}, \"b\"]"]),
        ("no type", main(&format!("variable \"v\" {{}}\n{ECHO}")), vec!["-var=v=[1]"]),
        ("an override of a type", typed("string").with("a_override.tf", "variable \"v\" { type = map(number) }"), vec!["-var=v={a = 1}"]),
        ("the rank of files", typed("string").with("terraform.tfvars", "v = 1").with("b.auto.tfvars.json", r#"{"v": 2}"#).with("x", "v = <<E\n3\nE\n"), vec!["-var-file=x"]),
        ("an ignored variable file", typed("string").with("terraform.tfvars", "v = 1").with(".terraformignore", "*.tfvars"), vec![]),
        (
            "JSON",
            main(ECHO)
                .with("a.tf.json", r#"{"//": "", "variable": [{"v": {"type": "set(string)"}}], "resource": {"random\u005fpet": {"p": {}}}}"#)
                .with(LOCK_FILE, lock_file(&["random"], engine)),
            vec!["-var=v=[\"b\", \"a\"]"],
        ),
        (
            "a tofu file beside a tf file",
            main("output \"v\" { value = 1 }")
                .with("versions.tf", "terraform { required_version = \"~> 1.15\" }")
                .with("versions.tofu", "terraform { required_version = \"~> 1.11.0\" }"),
            vec![],
        ),
        (
            "modules, count and for_each",
            main("module \"m\" {\n source = \"./m\"\n for_each = toset([\"x\", \"y z\"])\n v = each.key\n}\nresource \"terraform_data\" \"n\" { count = 2 }")
                .with("m/main.tf", format!("variable \"v\" {{}}\n{ECHO}")),
            vec!["-target=module.m", "-parallelism=1"],
        ),
        (
            "an ephemeral variable",
            main("variable \"v\" {\n type = list(string)\n ephemeral = true\n}\nresource \"terraform_data\" \"a\" {\n provisioner \"local-exec\" { command = \"test ${var.v[0]} = x\" }\n}"),
            vec!["-var=v=[\"x\"]"],
        ),
        (
            "a selected workspace",
            main("output \"v\" { value = terraform.workspace }").with(".terraform/environment", "stg").with("terraform.tfstate.d/stg/.keep", ""),
            vec![],
        ),
    ];
    let source = if engine == "tofu" {
        "variable \"s\" {}"
    } else {
        "variable \"s\" { const = true }"
    };
    let calling = main(&format!(
        "{source}\nmodule \"m\" {{\n source = var.s\n v = 1\n}}"
    ));
    cases.push((
        "a variable in a module's source",
        calling.with("m/main.tf", format!("variable \"v\" {{}}\n{ECHO}")),
        vec!["-var=s=./m"],
    ));
    cases
}

fn compare(engine: &str) {
    let world = World::new();
    for (at, (name, files, flags)) in cases(engine).into_iter().enumerate() {
        let [hand, ours] = ["hand", "ours"].map(|side| format!("{side}{at}"));
        [&hand, &ours]
            .into_iter()
            .for_each(|dir| files.write_to(&world.path(dir)));
        let by_hand = |args: &[&str], flags: &[&str]| {
            succeed(
                world
                    .command(engine)
                    .current_dir(world.path(&hand))
                    .args(args)
                    .args(flags),
            )
        };
        let variables: Vec<_> = flags
            .iter()
            .copied()
            .filter(|flag| flag.starts_with("-var"))
            .collect();
        by_hand(&["init"], &variables);
        by_hand(&["plan", "-out=p"], &flags);
        let shown = succeed(
            world
                .command(engine)
                .current_dir(world.path(&hand))
                .args(["show", "-json"])
                .args(&variables)
                .arg("p"),
        );
        succeed(
            world
                .command(engine)
                .current_dir(world.path(&hand))
                .arg("apply")
                .args(&variables)
                .arg("p"),
        );

        let args = [&["--engine", engine], &flags[..]].concat();
        let summary = through_tfrelay(&world, &ours, &args);
        let changes = |list: &Value, action: &str| {
            Vec::from_iter(
                list.as_array()
                    .into_iter()
                    .flatten()
                    .map(|it| json!([it["address"], it.pointer(action)])),
            )
        };
        let planned = http::json_of(shown.as_bytes());
        assert_eq!(
            changes(&summary["changes"], "/action"),
            changes(&planned["resource_changes"], "/change/actions/0"),
            "{name}"
        );
        assert!(
            !summary["warnings"].to_string().contains("unread_file"),
            "{name}"
        );
        let expected = states(&world.path(&hand));
        assert!(!expected.is_empty(), "{name}");
        assert_eq!(states(&world.path(&ours)), expected, "{name}");
    }
}

#[test]
fn with_terraform() {
    compare("terraform");
}

#[test]
#[ignore = "slow; `make differential` runs it"]
fn with_tofu() {
    compare("tofu");
}
