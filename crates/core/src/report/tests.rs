use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{summary::Summary, *};
use crate::{
    base::ids::{RunId, UnitName},
    change::{testing::plan_json, warnings},
    redact::Secrets,
    run::outcome::{Outcome, Status},
};

static RUN_ID: LazyLock<RunId> = LazyLock::new(|| "r".into());

fn heading() -> Heading<'static> {
    Heading {
        mode: PlanMode::Release(Default::default()),
        run_id: &RUN_ID,
        stack: None,
        dir: ".",
        revision: None,
        target: None,
        engine: Some("e"),
        created: Timestamp::UNIX_EPOCH,
        expires: None,
        refusal: None,
        left_out: None,
        is_tree: false,
        groups: &[],
    }
}

/// HTML, Markdown and JSON.
fn formats(changes: &[(&str, &str, Value)]) -> [String; 3] {
    let secrets = Secrets::default();
    let (plan, graph) = (
        Plan::parse(plan_json(changes).to_string().as_bytes(), &secrets).unwrap(),
        Dependencies::default(),
    );
    let access = &crate::change::access::of(&plan, Default::default());
    let risks = &crate::change::risk::of(&plan, access, Default::default());
    let unit = UnitPlan {
        name: ".",
        depends_on: &[],
        deferred: None,
        wave: None,
        reason: None,
        plan: &plan,
        graph: &graph,
        access,
        risks,
        preflight: &Default::default(),
        moves: &[],
        hook_outputs: &[],
    };
    let report = Report::new(
        &heading(),
        &[unit],
        &warnings::of(&plan, &graph),
        &secrets.redactor(),
    );
    let summary = Summary::of(&report, Outcome::bare(Status::Planned, "-"), None);
    assert!(
        summary.outcome.summary.chars().count() < 400
            && !summary.outcome.summary.contains(['\n', '"'])
    );
    assert!(
        summary
            .changes
            .iter()
            .map(|entry| entry.action)
            .eq(plan.changes.iter().map(|change| change.action))
    );
    [
        html::render(&report, None, "none").unwrap(),
        markdown::render(&report, "link"),
        json!(summary).to_string(),
    ]
}

/// The lines outside fenced code, by CommonMark's rule. Panics if a fence stays open.
fn outside_fences(markdown: &str) -> Vec<&str> {
    let mut open = 0;
    let outside = markdown.lines().filter(|line| {
        let ticks = line
            .trim_start()
            .chars()
            .take_while(|letter| *letter == '`')
            .count();
        let was_open = open;
        match open {
            0 if ticks >= 3 && !line.trim_start()[ticks..].contains('`') => open = ticks,
            1.. if ticks >= open && line.trim().len() == ticks => open = 0,
            _ => {}
        }
        was_open == 0 && open == 0
    });
    let outside = outside.collect();
    assert_eq!(open, 0);
    outside
}

#[test]
fn a_policy_is_compared_line_by_line() {
    let policy = |action| json!({"Statement": [{"Action": action, "Effect": "Allow"}]}).to_string();
    let [_, markdown, _] = formats(&[(
        "a.b",
        "update",
        json!({"before": {"id": "1", "policy": policy("s3:Get*")}, "after": {"id": "1", "policy": policy("s3:*")}}),
    )]);
    let changed: Vec<_> = markdown
        .lines()
        .filter(|line| line.contains("s3:"))
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(
        changed,
        [r#"- "Action": "s3:Get*","#, r#"+ "Action": "s3:*","#]
    );
}

#[test]
fn a_risky_create_is_shown_with_its_arguments() {
    let after = json!({"name": "AWS-RunShellScript", "parameters": {"commands": "reboot"}});
    let [page, markdown, json] =
        formats(&[("aws_ssm_association.a", "create", json!({"after": after}))]);
    let summary: Summary = serde_json::from_str(&json).unwrap();
    let label = &comment::Label::new(None, None);
    let body = |is_public| {
        comment::Comment {
            label,
            commit: "0",
            link: None,
            summary: &summary,
            is_public,
        }
        .body(9000)
    };
    assert!(summary.outcome.risky && page.contains(&summary.risk[0].why));
    assert!(
        [markdown, body(false)]
            .iter()
            .all(|text| text.contains(r#"parameters.commands = "reboot""#))
    );
    assert!(!body(true).contains("reboot"));
}

#[test]
fn huge_values_and_huge_plans_are_cut_with_a_note() {
    let [page, ..] = formats(&[(
        "a.b",
        "create",
        json!({"after": {"line": "語".repeat(2_000_000), "lines": "x\n".repeat(200_000)}}),
    )]);
    assert!(page.len() < 100_000 && page.contains("bytes cut") && page.contains("more lines cut"));

    let addresses: Vec<_> = (0..3000)
        .map(|at| format!("module.m{at}.a.b[\"語\"]"))
        .collect();
    let [page, markdown, _] = formats(
        &addresses
            .iter()
            .map(|address| (address.as_str(), "delete", json!({})))
            .collect::<Vec<_>>(),
    );
    assert!(
        markdown.len() <= 60_000
            && outside_fences(&markdown)
                .iter()
                .any(|line| line.contains("more lines cut"))
    );
    assert_eq!(page.matches("<rect").count(), 40);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn no_planted_secret_survives(
        secret in "QZ[A-Z]{6}[ -~é\n]{0,12}[A-Z]{6}ZQ", around in "[ -~\n]{0,9}", was_old in any::<bool>(), action in "update|delete,create",
    ) {
        let copy = format!("{around}{secret}{around}");
        let copies = json!({"plain": copy, "nested": [{"x": [copy]}], copy.clone(): 1, "json": json!({"k": copy}).to_string(),
            "lines": format!("a\n{copy}\nb"), "encoded": STANDARD.encode(&secret)});
        let (side, marks) = if was_old { ("before", "before_sensitive") } else { ("after", "after_sensitive") };
        let address = format!("aws_s3_bucket.b[{}]", json!(secret));
        let outputs = formats(&[
            ("a.marked", "no-op", json!({side: {"p": {"q": [secret]}}, marks: {"p": true}})),
            (&address, &action, json!({"before": {"id": 1}, "after": copies, "replace_paths": [[copy]]})),
            ("aws_thing.edited", "update", json!({"before": {"id": 1}, "after": {"id": 1, "map": copies}})),
            ("aws_thing.new", "create", json!({"after": copies})),
            ("a.gone", "delete", json!({"before": copies})),
            ("aws_iam_policy.p", "create", json!({"after": {"policy": json!({"Statement":
                {"Effect": "Allow", "Action": copy, "Principal": {"Service": copy}, "Condition": {"Bool": {&copy: copy}}}}).to_string()}})),
        ]);
        for output in outputs {
            for part in [&secret[..8], &secret[secret.len() - 8..], &STANDARD.encode(&secret)] {
                prop_assert!(!output.contains(part), "{part} in {output}");
            }
        }
    }

    #[test]
    fn any_address_or_value_stays_text(text in "(<script>|</div>|```|`|\n|\"|&|語|\\[x\\]\\(y\\)|<!--){1,8}") {
        let address = format!("a.b[{}]", json!(text));
        let [page, markdown, _] = formats(&[(&address, "update", json!({"before": {"id": 1, "x": "a"}, "after": {"id": 1, "x": text, text.clone(): 1}}))]);
        prop_assert_eq!(page.matches("<script").count(), 1);
        prop_assert_eq!(page.matches("<div").count(), page.matches("</div").count());
        prop_assert!(!page.contains("<!--"));
        prop_assert!(outside_fences(&markdown).iter().all(|line| !line.contains("a.b[")));
    }
}

#[test]
fn a_large_tree_opens_on_the_units_that_change() {
    use crate::unit::LeftOut;
    let (changing, quiet, graph) = (
        crate::change::testing::plan(&[("a.b", "create", json!({}))]),
        Plan::default(),
        Dependencies::default(),
    );
    let names: Vec<_> = (0..200)
        .map(|at| UnitName::from(format!("u{at}")))
        .collect();
    let no_findings = Default::default();
    let unit = |at: usize| UnitPlan {
        name: &names[at],
        depends_on: &names[at + 100..=at + 100],
        deferred: None,
        wave: None,
        reason: Some("changed: <x>"),
        plan: if at < 2 { &changing } else { &quiet },
        graph: &graph,
        access: &[],
        risks: &[],
        preflight: &no_findings,
        moves: &[],
        hook_outputs: &[],
    };
    let skipped = |name: &UnitName| LeftOutUnit {
        name: name.clone(),
        why: LeftOut::Unchanged,
        has_just_left: false,
        depends_on: Vec::new(),
    };
    let left_out: Vec<_> = names[50..].iter().map(skipped).collect();
    let heading = Heading {
        left_out: Some(&left_out),
        is_tree: true,
        ..heading()
    };
    let report = Report::new(
        &heading,
        &Vec::from_iter((0..50).map(unit)),
        &[],
        &Secrets::default().redactor(),
    );
    let page = html::render(&report, None, "none").unwrap();
    let found = |pattern: &str| -> Vec<_> {
        regex::Regex::new(pattern)
            .unwrap()
            .captures_iter(&page)
            .map(|it| it[1].to_owned())
            .collect()
    };
    assert_eq!(found(r"<h3>Unit (\w+)"), ["u0", "u1"]);
    assert_eq!(found(r"<title>(u\d+)"), ["u0", "u1", "u100", "u101"]);
    assert_eq!(
        found(r#"<details class="group" open><summary>(\d.*?)<"#),
        ["2 with changes"]
    );
    assert_eq!(
        found(r#"<details class="group"><summary>(\d.*?)<"#),
        ["48 without changes", "150 skipped"]
    );
    assert!(
        !page.contains("<x>")
            && markdown::render(&report, "link").contains("u0 (with changes): changed: <x>")
    );
}
