//! What each role may not do, even with every permission attached to it.

use super::*;
use crate::support::deployment::Reviewer;

pub fn hold_whatever_else_is_attached(deployment: &Deployment, reviewer: &Reviewer<'_>) {
    let [plan, apply] =
        ["plan", "apply"].map(|name| deployment.arn("iam", &format!("role/infra-{name}")));
    let store = format!("arn:aws:s3:::{}", deployment.store());
    let object = |key: &str| format!("{store}/{key}");
    let approval =
        |name: &str| deployment.arn("codepipeline", &format!("infra/Deploy-prod/{name}"));
    let refused = |role: &str, action: &str, resource: &str, context: Value| {
        assert!(
            !deployment.allows(role, action, resource, context),
            "{role} may {action} on {resource}"
        );
    };

    for (action, resource) in [
        (
            "s3:PutObject",
            format!("arn:aws:s3:::{}/stg.tfstate", deployment.world.states),
        ),
        ("iam:PutRolePolicy", apply.clone()),
        ("s3:PutBucketPolicy", store.clone()),
        (
            "lambda:InvokeFunction",
            deployment.arn("lambda", "function:infra-apply"),
        ),
        ("kms:Decrypt", deployment.arn("kms", "key/any")),
        (
            "codepipeline:PollForJobs",
            deployment.arn("codepipeline", "actiontype:Custom/Build/tfrelay/1"),
        ),
        ("codepipeline:AcknowledgeJob", "*".into()),
    ] {
        refused(&plan, action, &resource, json!({}));
    }
    refused(
        &reviewer.role_arn,
        "codepipeline:PutApprovalResult",
        &approval("Approve-another-runner"),
        json!({}),
    );
    refused(
        &reviewer.role_arn,
        "s3:ListBucket",
        &store,
        json!({"s3:prefix": "private/"}),
    );

    deployment.attach("infra-plan", ADMINISTRATOR);
    let only_creates = json!({"s3:if-none-match": "*"});
    for key in [
        "private/journal/r.json",
        "private/stacks/s/stack.json",
        "private/rescue/r",
        "cache/apply/x",
        "reports/r/apply.txt",
        "reports/r/apply.plans/plan.txt",
        "private/journal/r/cancellation.json",
        "tools/t",
        "policies/p.rego",
        "package/p.zip",
        "settings/infra.prod.apply.json",
    ] {
        refused(&plan, "s3:PutObject", &object(key), only_creates.clone());
        refused(&plan, "s3:DeleteObject", &object(key), json!({}));
    }
    for key in [
        "private/bundles/r.zip",
        "reports/r/summary.json",
        "reports/r/report.html",
        "reports/r/summary.md",
        "reports/r/plan.txt",
    ] {
        for action in ["s3:PutObject", "s3:DeleteObject", "s3:DeleteObjectVersion"] {
            refused(&plan, action, &object(key), json!({}));
        }
    }
    refused(&plan, "s3:GetObject", &object("cache/apply/x"), json!({}));
    // Each of these tells the id of an apply's job.
    refused(
        &plan,
        "s3:GetObject",
        &object("private/journal/workers/r.json"),
        json!({}),
    );
    for call in [
        "codepipeline:GetPipelineState",
        "codepipeline:ListActionExecutions",
    ] {
        refused(
            &plan,
            call,
            &deployment.arn("codepipeline", "infra"),
            json!({}),
        );
    }
    for (action, resource) in [
        ("s3:GetObject", "arn:aws:s3:::customers/list.csv".to_owned()),
        ("dynamodb:Scan", deployment.arn("dynamodb", "table/orders")),
        (
            "logs:GetLogEvents",
            deployment.arn("logs", "log-group:/aws/lambda/infra-apply"),
        ),
        ("sqs:ReceiveMessage", deployment.arn("sqs", "orders")),
    ] {
        refused(&plan, action, &resource, json!({}));
    }
    let lock = "arn:aws:s3:::any/prod.tfstate.tflock";
    assert!(deployment.allows(&plan, "s3:GetObject", lock, json!({})));
    let (table, keys) = (
        deployment.arn("dynamodb", "table/any"),
        "dynamodb:LeadingKeys",
    );
    refused(
        &plan,
        "dynamodb:GetItem",
        &table,
        json!({keys: ["customer-1"]}),
    );
    assert!(deployment.allows(
        &plan,
        "dynamodb:GetItem",
        &table,
        json!({keys: ["bucket/prod.tfstate-md5"]})
    ));
    refused(&apply, "s3:GetObject", &object("cache/plan/x"), json!({}));
    for role in [&plan, &apply] {
        refused(
            role,
            "codepipeline:PutApprovalResult",
            &approval("Approve-infra"),
            json!({}),
        );
    }

    let [auditor, administrator] = [("auditor", READ_ONLY), ("administrator", ADMINISTRATOR)]
        .map(|(name, policy)| deployment.add_role(name, policy));
    for role in [&auditor, &administrator, &reviewer.role_arn] {
        assert!(deployment.allows(
            role,
            "s3:GetObject",
            &object("reports/r/report.html"),
            json!({})
        ));
        for action in ["s3:GetObject", "s3:GetObjectVersion"] {
            refused(role, action, &object("private/bundles/r.zip"), json!({}));
        }
    }
}

pub fn a_build_takes_no_overrides(deployment: &Deployment) {
    deployment.attach("infra-apply", ADMINISTRATOR);
    let (apply, project) = (
        deployment.arn("iam", "role/infra-apply"),
        deployment.arn("codebuild", "project/infra-apply"),
    );
    let variables = "codebuild:environment.environmentVariables.name";
    for context in [
        json!({"codebuild:source.buildspec": "true"}),
        json!({variables: ["TFRELAY_RUN_ID", "PATH"]}),
    ] {
        assert!(!deployment.allows(&apply, "codebuild:StartBuild", &project, context));
    }
    deployment.attach("infra-plan", ADMINISTRATOR);
    let plan = deployment.arn("iam", "role/infra-plan");
    assert!(!deployment.allows(&plan, "codebuild:StartBuild", &project, json!({})));
}

pub fn a_preview_reaches_nothing_that_is_trusted(deployment: &Deployment, token: &str) {
    let role = |name: &str| text(&deployment.function(&format!("infra-{name}"))["Role"]).to_owned();
    let (preview, store) = (
        role("preview"),
        format!("arn:aws:s3:::{}", deployment.store()),
    );
    let may = |role: &str, action: &str, resource: &str| {
        deployment.allows(role, action, resource, json!({"s3:if-none-match": "*"}))
    };
    let object = |key: &str| format!("{store}/{key}");
    ["infra-preview", "infra-plan"]
        .iter()
        .for_each(|name| deployment.attach(name, ADMINISTRATOR));

    let secret = [
        "private/bundles/r.zip",
        "private/stacks/s/r.zip",
        "private/jobs/progress/r.zip",
        "private/journal/r/outputs.json",
        "private/rescue/r",
        "sources/s.zip",
    ];
    let trusted = [
        "private/stacks/s/stack.json",
        "private/drift/s.json",
        "private/pull-requests/s.zip",
        "reports/r/summary.json",
        "reports/index.html",
        "cache/plan/x",
        "cache/apply/x",
        "cache/preview/x",
        "tools/t",
        "policies/p.rego",
        "package/p.zip",
        "settings/infra.prod.plan.json",
    ];
    let elsewhere = [
        deployment.world.states.as_str(),
        text(&deployment.definition()["artifactStore"]["location"]),
    ]
    .map(|bucket| format!("arn:aws:s3:::{bucket}/x"));
    for resource in secret
        .iter()
        .chain(&trusted)
        .map(|key| object(key))
        .chain(elsewhere)
    {
        assert!(
            !may(&preview, "s3:PutObject", &resource)
                && !may(&preview, "s3:DeleteObject", &resource),
            "{resource}"
        );
    }
    for key in secret {
        assert!(
            !may(&preview, "s3:GetObject", &object(key))
                && !may(&preview, "s3:GetObjectVersion", &object(key)),
            "{key}"
        );
    }
    let report = object("reports/preview-r/summary.json");
    assert!(
        may(&preview, "s3:PutObject", &report)
            && !deployment.allows(&preview, "s3:PutObject", &report, json!({}))
    );
    assert!(!may(&preview, "s3:PutBucketPolicy", &store));
    for call in [
        "PutJobSuccessResult",
        "GetJobDetails",
        "PollForJobs",
        "PutApprovalResult",
        "StartPipelineExecution",
    ] {
        assert!(
            !may(&preview, &format!("codepipeline:{call}"), "*"),
            "{call}"
        );
    }
    for name in ["plan", "apply", "failure", "comment", "preview"] {
        assert!(
            !may(
                &preview,
                "lambda:InvokeFunction",
                &deployment.arn("lambda", &format!("function:infra-{name}"))
            ),
            "{name}"
        );
        assert_eq!(
            may(&role(name), "secretsmanager:GetSecretValue", token),
            name == "comment",
            "{name}"
        );
    }
}
