//! Policies give conftest's verdict.

use crate::support::*;

const MAIN: &str = "resource \"terraform_data\" \"a\" { input = \"10.0.0.0/8\" }";

/// Each is the rules of a package, and whether conftest denies the plan.
const RULES: &[(&str, bool)] = &[
    (
        r#"deny contains "x" if { [_, v] := walk(input); v == "10.0.0.0/8" }"#,
        true,
    ),
    (r#"deny contains sprintf("%-40s", ["x"]) if true"#, true),
    (
        r#"deny contains "x" if regex.match(`^[\w-.]+$`, input.resource_changes[0].address)"#,
        true,
    ),
    (
        "deny_a contains \"x\" if true\nexception contains [\"a\"] if true",
        false,
    ),
    ("deny_threshold := 5", false),
    (
        r#"deny contains "x" if not endswith(input.nope, "x")"#,
        false,
    ),
    (
        r#"deny contains "x" if yaml.unmarshal("a: 1").a == 1"#,
        true,
    ),
    (r#"deny contains crypto.sha256("x") if true"#, true),
    (
        r#"deny contains "x" if json.patch({}, [{"op": "add", "path": "/a", "value": 1}]).a == 1"#,
        true,
    ),
    (
        r#"deny contains "x" if net.cidr_intersects(input.resource_changes[0].change.after.input, "10.1.0.0/16")"#,
        true,
    ),
    (
        "# METADATA\n# title: titled\nviolation contains {\"msg\": rego.metadata.rule().title} if true",
        true,
    ),
    (
        r#"deny contains "x" if input.resource_changes[0].type in data.banned.types"#,
        true,
    ),
    (r#"deny contains "x" if data.limit == 0"#, true),
    (
        r#"deny contains "x" if parse_config("yaml", "a: 1").a == 1"#,
        true,
    ),
];

#[test]
fn each_verdict_is_that_of_conftest_by_hand() {
    let world = World::new();
    let mut files = world
        .root(MAIN)
        .with("policy/banned/list.yaml", "types: [terraform_data]")
        .with("policy/data.json", "\u{feff}{\"limit\": 0}");
    for (at, (rules, _)) in RULES.iter().enumerate() {
        files = files.with(
            &format!("policy/p{at}.rego"),
            format!("package p{at}\n{rules}\n"),
        );
    }
    // The source's own settings for conftest count for nothing.
    let hostile = files
        .clone()
        .with("conftest.toml", "ignore = \".*\"\ncombine = true");
    let failure = world
        .plan(&world.sandbox(&[]), &hostile, json!({}))
        .failure("policy_denied");
    let run_id = failure
        .split_once("reports%2F")
        .unwrap()
        .1
        .split_once("%2F")
        .unwrap()
        .0;
    let ours = world.summary(&json!({"run_id": run_id}))["warnings"]
        .as_array()
        .unwrap()
        .clone();

    files
        .with("policy/data.json", "{\"limit\": 0}")
        .write_to(&world.path("hand"));
    let by_hand = "(terraform init && terraform plan -out=p) >&2; terraform show -json p >plan.json; HOME=$PWD conftest test --all-namespaces --no-fail --data policy -o json plan.json";
    let verdicts = http::json_of(
        guards::succeed(
            world
                .command("sh")
                .current_dir(world.path("hand"))
                .args(["-ec", by_hand]),
        )
        .as_bytes(),
    );
    let mut denials = Vec::new();
    for verdict in verdicts.as_array().unwrap() {
        let (rules, is_denied) = RULES[text(&verdict["namespace"])[1..].parse::<usize>().unwrap()];
        assert_eq!(verdict.get("failures").is_some(), is_denied, "{rules}");
        denials.extend(
            verdict["failures"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|it| json!({"code": "policy_denied", "message": it["msg"]})),
        );
    }
    denials.sort_by_key(|denial| text(&denial["message"]).to_owned());
    assert_eq!(ours, denials);
}

#[test]
fn both_versions_of_rego_work_side_by_side() {
    let world = World::new();
    let files = world
        .root(MAIN)
        .with(
            "policy/old.rego",
            "package main\ncontains(list, item) { list[_] = item }\nwarn[m] { contains([1], 1); m := \"old\" }",
        )
        .with("policy/new.rego", "package other\nholds := true if { 1 in [1] }\nwarn contains \"new\" if holds")
        .with("policy/either.rego", "package other\nimport rego.v1\nwarn contains \"either\" if true");
    let warnings =
        world.summary(&world.plan(&world.sandbox(&[]), &files, json!({})).ok())["warnings"].clone();
    assert_eq!(
        warnings
            .as_array()
            .unwrap()
            .iter()
            .map(|it| text(&it["message"]))
            .collect::<Vec<_>>(),
        ["either", "new", "old"]
    );
}

#[test]
fn policies_that_give_no_verdict_fail_the_plan() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let with = |rules: &str| {
        world
            .root(MAIN)
            .with("policy/p.rego", format!("package main\n{rules}\n"))
    };
    let url = format!("{}/from-a-policy", world.endpoint);
    for (rules, why) in [
        ("deny contains {".to_owned(), "policy/p.rego:"),
        (
            format!(r#"deny contains "x" if http.send({{"method": "get", "url": "{url}"}})"#),
            "undefined function http.send",
        ),
        (
            format!(r#"deny contains "x" if json.verify_schema({{"$ref": "{url}"}})"#),
            "json.verify_schema",
        ),
        (
            "n := 1\nn := 2 if input\ndeny contains \"x\" if n".to_owned(),
            "multiple outputs",
        ),
    ] {
        assert_has(
            world
                .plan(&sandbox, &with(&rules), json!({}))
                .failure("policy_failed"),
            &[why],
        );
    }
    let untagged = "deny contains \"untagged\" if {\n  count(input.resource_changes[0].change.after.triggers_replace) == 0\n}";
    for (rules, why) in [
        (
            r#"deny contains "x" if regex.match("(", "a")"#,
            "regex.match",
        ),
        (
            untagged,
            "the rule `deny contains \"untagged\" if` could not be evaluated",
        ),
        (
            "deny if count(input.resource_changes) > 0",
            "would ignore data.main.deny, ",
        ),
        ("deny if input.nope", "would ignore data.main.deny, "),
        (
            "  warn_large if input",
            "would ignore data.main.warn_large, ",
        ),
        (
            r#"deny := "text" if input"#,
            "would ignore data.main.deny, ",
        ),
        (
            r#"deny[message] if message := "an object""#,
            "policy/p.rego at line 2",
        ),
        (
            "violation contains 5 if input",
            "would ignore data.main.violation, ",
        ),
        ("default allow := false", "no rule ran in policy"),
    ] {
        assert_has(
            world
                .plan(&sandbox, &with(rules), json!({}))
                .failure("policy_failed"),
            &[why, "Next: "],
        );
    }
    let quiet = with("deny contains \"x\" if {\n  deny_list := [1]\n  input.nope in deny_list\n}")
        .with("policy/fixture.json", "[]");
    assert_eq!(
        world.warning_codes(&world.plan(&sandbox, &quiet, json!({})).ok()),
        [""; 0]
    );

    let without = world.sandbox(&[("PATH", &world.path_with(&["terraform"]))]);
    assert_has(
        world
            .plan(&without, &with(""), json!({}))
            .failure("tool_not_found"),
        &["no conftest"],
    );
}

#[test]
fn policies_of_the_source_and_of_the_deployer_judge_the_plan() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let files = world.root("variable \"p\" {\n default = \"policy-secret\"\n sensitive = true\n}\nresource \"terraform_data\" \"a\" { input = var.p }");
    let files = files.with(
        "policy/w.rego",
        "package main\nwarn[m] { m := input.resource_changes[_].change.after.input }",
    );
    let warned = world.summary(&world.plan(&sandbox, &files, json!({})).ok());
    assert_eq!(
        warned["warnings"],
        json!([{"code": "policy_warning", "message": "(sensitive)"}])
    );
    world
        .plan(
            &sandbox,
            &files
                .clone()
                .with("policy/broken.rego", "package main\ndeny {{"),
            json!({}),
        )
        .failure("policy_failed");

    world.aws.put(
        &format!("{}/policies/no.rego", world.store),
        "package main\ndeny contains \"not today\" if not allowed\ndefault allowed := false",
    );
    let overriding = files.with("policy/yes.rego", "package main\nallowed := true");
    assert_has(
        world
            .plan(&sandbox, &overriding, json!({}))
            .failure("policy_denied"),
        &["not today", "report.html"],
    );
}
