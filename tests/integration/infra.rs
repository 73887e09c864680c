//! The Terraform modules, applied to moto, and what they render run through the binary.

use std::{collections::BTreeSet, io::Write, process::Stdio};

use crate::{
    codebuild::set_up_codebuild,
    drift::Inbox,
    jobs::started_event,
    support::{
        cloud::{Call, Fault},
        guards::{repository, succeed, tool},
        *,
    },
};

/// The README's own example, with the options that the rest of this file needs.
fn deployment(world: &World, action: &str) -> Files {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    let example = readme.split("```hcl\n").nth(1).unwrap().split("```").next().unwrap().replace("./tfrelay/", "./");
    let overrides = json!({"module": {
        "runner": {"codebuild": {}, "plan_policy_arns": [], "apply_policy_arns": [], "secret_arns": ["arn:aws:ssm:us-east-1:*:parameter/token"],
            "assumable_role_arns": {"plan": [role(world, "reads")], "apply": [role(world, "writes")]}, "tools": {"terragrunt/1.0.6": "dist/tfrelay.zip"}, "policy_dir": "policies"},
        "pipeline": {"action": action, "drift": {}, "repository": {"name": "infra"}, "environments": [
            {"name": "stg", "dir": "env", "vars": {"word": "a <b> \"c\""}, "plan_role_arn": role(world, "reads"), "apply_role_arn": role(world, "writes"),
                "request": json!({"secrets": {"TOKEN": "ssm:/token"}}).to_string()},
            {"name": "prod"}]},
    }});
    let modules = Files::of_folder(&repository().join("infra"))
        .0
        .into_iter()
        .map(|(name, content)| (format!("infra/{name}"), content));
    let files = modules.fold(world.root(&example), |files, (name, content)| files.with(&name, content));
    let package = Files::default().with("bootstrap", "#!/bin/sh").zip();
    // Moto speaks plain HTTP, which the store's policy rightly refuses.
    let harmless = json!({"Version": "2012-10-17", "Statement": [{"Effect": "Deny", "Principal": "*", "Action": "s3:PutObject", "Resource": "${local.store}/none"}]});
    let over_http = json!({"resource": {"aws_s3_bucket_policy": {"this": {"policy": harmless.to_string()}}}});
    files
        .with("override.tf.json", overrides.to_string())
        .with("infra/runner/override.tf.json", over_http.to_string())
        .with("dist/tfrelay.zip", package)
        .with("policies/p.rego", "package main")
        .with(LOCK_FILE, lock_file(&["aws"], "terraform"))
}

fn role(world: &World, name: &str) -> String {
    format!("arn:aws:iam::{}:role/{name}", world.aws.0)
}

/// The planned values of one resource.
fn rendered(world: &World, plan: &Value, address: &str) -> Value {
    let bundle = world.bundle(plan);
    let json: Value =
        serde_json::from_slice(bundle.0.iter().find(|(name, _)| name.ends_with("/plan.json")).unwrap().1).unwrap();
    json["resource_changes"].as_array().unwrap().iter().find(|change| change["address"] == address).unwrap()["change"]["after"].clone()
}

/// Fills in `#{namespace.key}`, as CodePipeline does.
fn substituted(configuration: &Value, namespace: &Value, variables: &Value) -> Value {
    let fill = |config: String, (key, value): (&String, &Value)| {
        config.replace(&format!("#{{{}.{key}}}", text(namespace)), text(value))
    };
    let filled = variables.as_object().unwrap().iter().fold(configuration.to_string(), fill);
    assert!(!filled.contains("#{"), "{filled} names a variable that plan does not give");
    serde_json::from_str(&filled).unwrap()
}

/// A function with the module's settings, and an access key by which its calls can be told.
fn function(world: &World, side: &str, module_gives: &Value, topic: &str) -> Sandbox {
    let variables = module_gives["environment"][0]["variables"].as_object().unwrap();
    let mut settings = vec![("AWS_ACCESS_KEY_ID", side), ("TFRELAY_ALLOW", text(&variables["TFRELAY_ALLOW"]))];
    settings.extend(
        [("TFRELAY_TOPIC_ARN", topic), ("TFRELAY_CODEBUILD_PROJECT", "project")]
            .into_iter()
            .filter(|(name, _)| variables.contains_key(*name)),
    );
    world.cold_sandbox(&settings)
}

#[test]
fn the_modules_apply_drive_the_binary_and_grant_only_what_it_needs() {
    let account = World::sharing_cache();
    let deployer = account.sandbox(&[]);
    // S3 Control puts the account before the endpoint's host, so it reaches loopback only by proxy.
    let proxied = json!({"env": {"HTTP_PROXY": account.endpoint}});
    account.deploy(&deployer, &deployment(&account, "lambda"), proxied.clone());
    // Moto has no custom action types, so the plans say what either kind renders.
    let plans =
        ["lambda", "custom"].map(|action| account.plan(&deployer, &deployment(&account, action), proxied.clone()).ok());
    let resource = |address: &str| rendered(&account, &plans[0], address);
    assert_eq!(account.warning_codes(&plans[1]), [""; 0]);

    let mut calls = Vec::new();
    for plan in &plans {
        let world = World::new();
        let topic = Inbox::new(&world).topic;
        let start = |side: &str| {
            function(&world, side, &resource(&format!("module.runner.aws_lambda_function.this[\"{side}\"]")), &topic)
        };
        let stages = rendered(&account, plan, "module.pipeline.aws_codepipeline.this")["stage"].take();
        let action = |stage: usize| &stages[stage]["action"][0];
        let run = |side: &str, configuration: Value, input: &str| {
            let (sandbox, is_custom) = (start(side), configuration.get("Command").is_some());
            world.follow(world.job_data(configuration, input), |event| {
                drop(sandbox.invoke(&if is_custom { started_event() } else { event.clone() }).ok())
            })
        };
        world.aws.set_parameter("/token", "a-token");
        let main = "variable \"word\" {}\nresource \"random_pet\" \"a\" { keepers = { at = timestamp() } }\noutput \"word\" { value = var.word }";
        let source = world
            .root(main)
            .0
            .into_iter()
            .fold(Files::default(), |files, (name, content)| files.with(&format!("env/{name}"), content));
        let planned = run("plan", action(1)["configuration"].clone(), &world.artifact(source.zip()));
        let fill = |configuration: &Value| substituted(configuration, &action(1)["namespace"], planned.variables());
        assert_eq!(fill(&action(2)["configuration"])["ExternalEntityLink"], planned.variables()["report_url"]);
        assert_eq!(fill(&stages[2]["before_entry"][0]["condition"][0]["rule"][0]["configuration"])["Variable"], "true");
        assert_eq!(action(3)["input_artifacts"], action(1)["output_artifacts"]);
        assert_eq!(run("apply", fill(&action(3)["configuration"]), &planned.output).variables()["status"], "applied");
        assert_eq!(world.state("main.tfstate")["outputs"]["word"]["value"], "a <b> \"c\"");

        let input = resource("module.pipeline.aws_scheduler_schedule.drift[\"stg\"]")["target"][0]["input"].take();
        let fired: Value =
            serde_json::from_str(&text(&input).replace("<aws.scheduler.scheduled-time>", "2030-01-01T00:00:00Z"))
                .unwrap();
        assert_eq!(
            (text(&fired["scheduled_time"]), &start("plan").invoke(&fired).ok()["status"]),
            ("2030-01-01T00:00:00Z", &json!("drifted"))
        );
        if std::ptr::eq(plan, &plans[0]) {
            exercise_the_rest(&world, &start("plan"), &start("apply"), &source);
        }
        calls.extend(world.take_calls().iter().filter_map(|call| as_iam_call(&world, &account, call)));
    }
    let store = resource("module.runner.aws_s3_bucket.this")["arn"].take();
    judge(&account, &resource, text(&store), calls.into_iter().collect());
}

/// The paths that a good day does not take: rescue, CodeBuild, status and the failure handler.
fn exercise_the_rest(world: &World, planner: &Sandbox, applier: &Sandbox, source: &Files) {
    let request = json!({"dir": "env", "stack": "stg", "vars": {"word": "w"}});
    let apply = || World::apply_of(&world.plan(planner, source, request.clone()).ok());
    let (first, mut rescued) = (apply(), false);
    world.inject(move |call| {
        rescued |= call.is("PUT", "errored.tfstate");
        (call.is_state_write() && !rescued).then_some(Fault::Status(403, "AccessDenied"))
    });
    applier.invoke(&first).ok();
    set_up_codebuild(world);
    let mut built = apply();
    built["runner"] = json!("codebuild");
    wait_until(|| applier.invoke(&built).ok()["status"] == "applied");
    for sandbox in [planner, applier] {
        sandbox.invoke(&json!({"command": "status", "stack": "stg"})).ok();
    }
    applier.invoke(&json!({"command": "unlock", "stack": "stg", "lock_id": "none"})).failure("unlock_refused");

    let handler = world.sandbox(&[("AWS_ACCESS_KEY_ID", "failure")]);
    let mut data = world.lambda_action(&json!("apply"), "none");
    data["continuationToken"] =
        json!(json!({"format": 1, "run_id": first["run_id"], "digest": first["digest"]}).to_string());
    for event in [world.open_job(&data), started_event()] {
        handler.invoke(&World::failure_record(applier, &event)).ok();
    }
}

/// Role, action, resource (`STORE` stands for the bucket), and whether the write may only create.
type IamCall = (String, String, String, bool);

/// A call that tfrelay itself made as one of the module's roles.
fn as_iam_call(world: &World, account: &World, call: &Call) -> Option<IamCall> {
    let is_the_builds = call.access_key == "dummy" && call.path.contains(&world.store);
    if call.from_terraform
        || !(is_the_builds || ["plan", "apply", "failure"].contains(&call.access_key.as_str()))
        || call.path.contains(&world.states)
    {
        return None;
    }
    let arn = |service: &str, name: &str| format!("arn:aws:{service}:us-east-1:{}:{name}", account.aws.0);
    let object = call.path.trim_end_matches('/').replace(&format!("/{}", world.store), "STORE");
    let (action, resource) = match call.operation.as_str() {
        "GET" if call.query.contains("list-type") => ("ListBucket", object),
        "GET" => ("GetObject", object),
        "PUT" => ("PutObject", object),
        "DELETE" => ("DeleteObject", object),
        name @ "AssumeRole" => (name, role(account, if call.access_key == "plan" { "reads" } else { "writes" })),
        name @ "GetParameter" => (name, arn("ssm", "parameter/token")),
        name @ "Publish" => (name, arn("sns", "infra")),
        name @ "PollForJobs" => (name, arn("codepipeline", "actiontype:Custom/Build/tfrelay/1")),
        name @ ("StartBuild" | "BatchGetBuilds") => (name, arn("codebuild", "project/infra-apply")),
        name => (name, "*".into()),
    };
    Some((
        if is_the_builds { "build" } else { &call.access_key }.to_owned(),
        format!("{}:{action}", call.service),
        resource,
        call.creates_only,
    ))
}

fn judge(account: &World, resource: &dyn Fn(&str) -> Value, store: &str, made: BTreeSet<IamCall>) {
    let policy = |name: &str| match name {
        "reviewer" => resource("module.runner.aws_iam_policy.reviewer")["policy"].take(),
        name => resource(&format!("module.runner.aws_iam_role_policy.this[\"{name}\"]"))["policy"].take(),
    };
    let policies: std::collections::BTreeMap<_, _> =
        ["plan", "apply", "failure", "build", "reviewer"].map(|name| (name, policy(name))).into();
    let everything =
        json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]});
    let mut cases = Vec::new();
    let mut expect = |allowed: bool, name: &str, action: &str, on: &str, context: Value, with_everything: bool| {
        let attached: Vec<_> = [&policies[name]].into_iter().chain(with_everything.then_some(&everything)).collect();
        cases.push(json!({"allowed": allowed, "role": role(account, name), "policies": attached, "action": action, "resource": on.replace("STORE", store), "context": context}));
    };
    let create_only = json!({"s3:if-none-match": "*"});
    assert_eq!(made.iter().map(|call| &call.1).collect::<BTreeSet<_>>().len(), 14, "{made:#?}");
    for (name, action, on, creates_only) in &made {
        let run_id = json!({"codebuild:environment.environmentVariables.name": ["TFRELAY_RUN_ID"]});
        expect(
            true,
            name,
            action,
            on,
            if *creates_only {
                create_only.clone()
            } else if action.ends_with("StartBuild") {
                run_id
            } else {
                json!({})
            },
            false,
        );
    }

    // Whatever apply wrote is beyond the plan role, even if somebody attaches too much to it.
    let is_shared = |on: &str| {
        on.contains("/reports/index.")
            || on.contains("/private/bundles/")
            || (on.contains("/reports/") && !on.ends_with("apply.txt"))
    };
    let written_by_apply = made
        .iter()
        .filter(|(name, action, on, _)| name == "apply" && action == "s3:PutObject" && !is_shared(on))
        .map(|call| call.2.as_str());
    for on in written_by_apply.chain([
        "STORE/tools/terraform/1.0.0/terraform",
        "STORE/policies/p.rego",
        "STORE/package/p.zip",
    ]) {
        expect(false, "plan", "s3:PutObject", on, create_only.clone(), true);
        expect(false, "plan", "s3:DeleteObject", on, json!({}), true);
    }
    for on in [
        "STORE/private/bundles/r.zip",
        "STORE/reports/r/summary.json",
        "STORE/reports/r/report.html",
        "STORE/reports/r/summary.md",
        "STORE/reports/r/plan.txt",
    ] {
        for action in ["s3:PutObject", "s3:DeleteObject", "s3:DeleteObjectVersion"] {
            expect(false, "plan", action, on, json!({}), true);
        }
    }
    expect(false, "plan", "s3:GetObject", "STORE/cache/apply/x", json!({}), true);
    expect(false, "apply", "s3:GetObject", "STORE/cache/plan/x", json!({}), true);
    let project = format!("arn:aws:codebuild:us-east-1:{}:project/infra-apply", account.aws.0);
    expect(false, "apply", "codebuild:StartBuild", &project, json!({"codebuild:source.buildspec": "true"}), true);
    expect(
        false,
        "apply",
        "codebuild:StartBuild",
        &project,
        json!({"codebuild:environment.environmentVariables.name": ["TFRELAY_RUN_ID", "PATH"]}),
        true,
    );
    let apply_function = format!("arn:aws:lambda:us-east-1:{}:function:infra-apply", account.aws.0);
    let beyond_plan = [
        ("s3:PutObject", "arn:aws:s3:::states/main.tfstate"),
        ("ec2:RunInstances", "*"),
        ("iam:PutRolePolicy", "*"),
        ("s3:PutBucketPolicy", "STORE"),
        ("lambda:InvokeFunction", &apply_function),
        ("codebuild:StartBuild", &project),
        ("sts:AssumeRole", &role(account, "writes")),
        ("codepipeline:PutApprovalResult", "*"),
    ];
    for (action, on) in beyond_plan {
        expect(false, "plan", action, on, create_only.clone(), false);
    }
    expect(true, "reviewer", "s3:GetObject", "STORE/reports/r/report.html", json!({}), false);
    expect(false, "reviewer", "s3:GetObject", "STORE/private/bundles/r.zip", json!({}), false);
    expect(false, "reviewer", "s3:ListBucket", "STORE", json!({"s3:prefix": "private/"}), false);

    let mut input = tempfile::tempfile().unwrap();
    input.write_all(json!(cases).to_string().as_bytes()).unwrap();
    std::io::Seek::rewind(&mut input).unwrap();
    let decisions = succeed(
        account
            .command(tool("venv/bin/python"))
            .arg(repository().join("tests/support/judge_policies.py"))
            .stdin(Stdio::from(input)),
    );
    assert_eq!(decisions.lines().count(), cases.len());
    let wrong =
        cases.iter().zip(decisions.lines()).filter(|(case, decision)| case["allowed"] != (*decision == "Allow"));
    assert_eq!(
        wrong
            .map(|(case, decision)| format!("{decision}: {} {} {}", case["role"], case["action"], case["resource"]))
            .collect::<Vec<_>>(),
        [""; 0]
    );
}
