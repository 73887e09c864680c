//! From a plan's JSON to every format.

use std::fmt::Write;

use crate::{
    measure::{figure, interleaved, megabytes, seconds},
    support::{World, guards::succeed, json},
};

/// Synthetic: roles and the policies that name them, in modules of 50, a third of them updated or replaced.
fn plan(changes: usize) -> (String, String) {
    let (mut resources, mut graph) = (Vec::new(), String::new());
    for at in 0..changes {
        let (module, kind) = (
            format!("module.m{}", at / 50),
            if at % 2 == 0 {
                "aws_iam_role"
            } else {
                "aws_iam_role_policy"
            },
        );
        let values = |version: u8| {
            let policy = json!({"Statement": [{"Effect": "Allow", "Action": [format!("s3:Get{version}")], "Resource": format!("arn:aws:s3:::bucket-{at}")}]});
            json!({"name": format!("name-{at}"), "role": format!("name-{}", at / 2 * 2), "policy": policy.to_string(), "path": "/",
                "token": (at % 10 == 0).then(|| format!("secret-{at}-{version}")), "tags": {"Team": "shop", "Version": version}})
        };
        let actions = [json!(["update"]), json!(["delete", "create"])]
            .into_iter()
            .nth(at % 6)
            .unwrap_or(json!(["create"]));
        let change = json!({"before": (at % 6 < 2).then(|| values(1)), "after": values(2), "actions": actions, "after_unknown": {"arn": true},
            "before_sensitive": {"token": true}, "after_sensitive": {"token": true}});
        resources.push(json!({"address": format!("{module}.{kind}.r{at}"), "module_address": module, "type": kind, "provider_name": "registry.terraform.io/hashicorp/aws", "change": change}).to_string());
        if at % 2 == 1 && at % 100 != 3 {
            writeln!(
                graph,
                "\"[root] {module}.{kind}.r{at} (expand)\" -> \"[root] {module}.aws_iam_role.r{}\"",
                at - 1
            )
            .unwrap();
        }
    }
    (
        format!(
            r#"{{"format_version":"1.2","resource_changes":[{}]}}"#,
            resources.join(",")
        ),
        graph,
    )
}

pub fn compare() {
    let world = World::new();
    for changes in [5000, 50_000] {
        let (json, graph) = plan(changes);
        std::fs::write(world.path(&format!("{changes}.json")), json).unwrap();
        std::fs::write(world.path(&format!("{changes}.dot")), graph).unwrap();
    }
    let render = |changes: usize| {
        world.cli(
            "",
            &[
                "render",
                &format!("{changes}.json"),
                &format!("{changes}.dot"),
            ],
        )
    };
    let time = |changes| seconds(|| drop(succeed(&mut render(changes))));
    let [few, many] = interleaved(
        5,
        [
            ("5,000 changes", &|| time(5000)),
            ("50,000 changes", &|| time(50_000)),
        ],
    );
    figure("50,000 over 5,000", many / few, "");

    let (mut child, mut peak) = (
        render(5000)
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap(),
        0.0f64,
    );
    while child.try_wait().unwrap().is_none() {
        peak = peak.max(megabytes(child.id(), "status", "VmHWM"));
    }
    figure("peak memory at 5,000", peak, "MB");
}

/// The same plan twice, once under a type whose policies are not compared.
pub fn access() {
    let world = World::new();
    let policy = |at: usize, version: usize| {
        let statement = |number: usize| {
            let actions = ["Get*", "List*", "PutObject", "DeleteObject", "Describe*"]
                .map(|name| format!("s{number}:{name}"));
            let resources =
                (0..2 + version).map(|part| format!("arn:aws:s3:::bucket-{at}/part-{part}/*"));
            json!({"Effect": "Allow", "Action": actions, "Resource": resources.collect::<Vec<_>>(),
                "Condition": {"StringEquals": {"aws:PrincipalTag/team": ["a", "b"]}}})
        };
        json!({"policy": json!({"Version": "2012-10-17", "Statement": (0..5).map(statement).collect::<Vec<_>>()}).to_string()})
    };
    std::fs::write(world.path("none.dot"), "").unwrap();
    for kind in ["aws_iam_policy", "other_policy"] {
        let change = |at| json!({"address": format!("{kind}.p{at}"), "type": kind, "provider_name": "registry.terraform.io/hashicorp/aws", "change": {"actions": ["update"], "before": policy(at, 0), "after": policy(at, 1)}});
        let plan = json!({"format_version": "1.2", "resource_changes": (0..1000).map(change).collect::<Vec<_>>()});
        std::fs::write(world.path(kind), plan.to_string()).unwrap();
    }
    let time = |kind| seconds(|| drop(succeed(&mut world.cli("", &["render", kind, "none.dot"]))));
    let [with, without] = interleaved(
        5,
        [
            ("1,000 policies, compared", &|| time("aws_iam_policy")),
            ("not compared", &|| time("other_policy")),
        ],
    );
    figure("the access diff adds", with - without, "s");
}
