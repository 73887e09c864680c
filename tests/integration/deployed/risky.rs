//! Approval by risk, with chat, history and warm.

use super::*;
use crate::{
    drift::Inbox,
    support::{deployment::Reviewer, guards::binary},
};

fn commit(deployment: &Deployment, team: &str, ports: &[u16]) -> Files {
    let rule = |port| {
        format!(
            "ingress {{\n protocol = \"tcp\"\n from_port = {port}\n to_port = {port}\n cidr_blocks = [\"0.0.0.0/0\"]\n}}\n"
        )
    };
    let rules: String = ports.iter().map(rule).collect();
    saying(deployment, team)
        .with(
            "env/prod/web.tf",
            format!("resource \"aws_security_group\" \"web\" {{\n tags = {{ Team = \"{team}\" }}\n{rules}}}"),
        )
        .with(&format!("env/prod/{LOCK_FILE}"), lock_file(&["aws"], "terraform"))
}

#[test]
fn a_tag_goes_through_and_a_new_open_port_waits_and_chat_hears_of_each() {
    let deployment = Deployment::prepare();
    let variables = json!([{"name": "WORD", "value": "#{apply_stg.output_word}"}]).to_string();
    let smoke = json!({"name": "Smoke", "provider": "CodeBuild", "configuration": {"ProjectName": "smoke", "EnvironmentVariables": variables}});
    let stg = json!({"name": "stg", "dir": "env/stg", "approval": "never", "apply": {"output_variables": ["word"]}, "after_apply": [smoke]});
    let environments = json!([stg, {"name": "prod", "dir": "env/prod", "approval": "risky"}]);
    deployment.set_inputs(
        json!({"chat": true}),
        json!({"environments": environments, "drift": {}}),
    );
    deployment.commit(&commit(&deployment, "a", &[]));
    deployment.apply();
    let reviewer = Reviewer::new(&deployment);
    deployment.wait_for_end(0).succeeded();
    deployment.take_denials();
    assert_eq!(
        deployment.take_warmed(2),
        ["infra-apply ready", "infra-plan ready"]
    );
    deployment.tick("rate(4 minutes)");
    assert_eq!(deployment.take_warmed(1), ["infra-apply skipped"]);
    let inbox = Inbox::of(&deployment.world, deployment.arn("sns", "infra-chat"));
    // Each message's title and thread, and the last one's text.
    let chat = || {
        let messages: Vec<_> = inbox
            .take()
            .iter()
            .map(|it| http::json_of(text(&it["Message"]).as_bytes()))
            .collect();
        assert!(
            messages
                .iter()
                .all(|it| it["version"] == "1.0" && it["source"] == "custom")
        );
        let heading = |it: &Value| {
            format!(
                "{} in {}",
                text(&it["content"]["title"]),
                text(&it["metadata"]["threadId"])
            )
        };
        (
            messages.iter().map(heading).collect::<Vec<_>>(),
            text(&messages.last().unwrap()["content"]["description"]).to_owned(),
        )
    };

    let tagged = deployment
        .wait_for_end(deployment.release(&commit(&deployment, "b", &[])))
        .succeeded();
    assert!(
        tagged.steps.contains(&"Approve-prod skipped".into()) && words(&deployment) == ["b", "b"]
    );
    let applied = ["stg", "prod"].map(|name| {
        format!(
            "Applied infra.{name} in {}",
            tagged.variables[&format!("plan_{name}.run_id")]
        )
    });
    assert_eq!((chat().0, reviewer.mail()), (applied.into(), vec![]));

    let number = deployment.release(&commit(&deployment, "b", &[22]));
    let review = reviewer.review(number);
    let (run_id, (headings, said)) = (
        review.execution.variables["plan_prod.run_id"].clone(),
        chat(),
    );
    assert_eq!(
        headings[1..],
        [format!("infra.prod waits for approval in {run_id}")]
    );
    assert_has(
        said,
        &[
            "tcp 22 from 0.0.0.0/0",
            &review.execution.variables["plan_prod.report_url"],
            "/pipelines/infra/view",
        ],
    );
    assert_has(
        &reviewer.mail()[0],
        &["Widens access: aws_security_group.web"],
    );
    deployment.take_warmed(4);
    deployment.tick("rate(4 minutes)");
    assert_eq!(deployment.take_warmed(1), ["infra-apply ready"]);
    review.answer("Approved");
    deployment.wait_for_end(number).succeeded();
    let (headings, said) = chat();
    assert_eq!(headings, [format!("Applied infra.prod in {run_id}")]);
    assert_has(
        reviewer.open(said.split_once("Report: ").unwrap().1),
        &["<h1>Applied</h1>"],
    );

    let group = World::instances(&deployment.world.state("prod.tfstate"))
        .remove(0)
        .1["attributes"]["id"]
        .take();
    deployment.world.aws.query(
        "ec2",
        &format!(
            "Action=CreateTags&ResourceId.1={}&Tag.1.Key=Team&Tag.1.Value=c",
            text(&group)
        ),
    );
    deployment.world.cloud.trail.lock().unwrap().record(
        text(&group),
        "ec2:CreateTags",
        "operator",
        json!({}),
    );
    let drifted = deployment.fire_schedule("infra-prod-drift");
    let (headings, said) = chat();
    assert_eq!(
        headings,
        [format!(
            "infra.prod has drifted in {}",
            text(&drifted["run_id"])
        )]
    );
    assert_has(said, &["user/operator", "ec2:CreateTags"]);
    assert!(reviewer.mail()[0].starts_with("infra.prod has drifted.\n"));

    let history = [
        "history",
        "--stack",
        "infra.prod",
        "--function",
        "infra-plan",
        "--json",
    ];
    let history =
        http::json_of(guards::succeed(deployment.command(binary()).args(history)).as_bytes());
    let commits: Vec<_> = history["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| text(&run["commit"]))
        .collect();
    assert_eq!(commits, ["2", "1", "0"]);
    assert_has(
        reviewer.open(text(&history["report_url"])),
        &["tfrelay release --pipeline infra --stack infra.prod --commit 1"],
    );

    let destroy = ["release", "--pipeline", "infra", "--destroy"];
    assert_has(
        guards::fail(deployment.command(binary()).args(destroy)),
        &["Deploy-stg/Plan: failed", "asks for no approval"],
    );

    // The step after the apply gets its outputs, and holds up the next environment.
    let held_up = deployment.wait_for_end(deployment.release(&commit(&deployment, "broken", &[])));
    assert_has(
        held_up.failure(),
        &["Deploy-stg/Smoke: the build has failed"],
    );
    assert_eq!(words(&deployment), ["broken", "b"]);

    let fatal = deployment.fatal_command();
    let killing = format!(
        "resource \"terraform_data\" \"b\" {{\n provisioner \"local-exec\" {{ command = \"{fatal}\" }}\n}}"
    );
    let killed = deployment
        .wait_for_end(deployment.release(&saying(&deployment, "b").with("env/stg/b.tf", killing)));
    assert_has(killed.failure(), &["Deploy-stg/Apply: killed"]);
    wait_until(|| {
        inbox
            .take()
            .iter()
            .any(|message| text(&message["Message"]).contains("The apply of infra.stg failed"))
    });
    assert_nothing_denied(&deployment);
}
