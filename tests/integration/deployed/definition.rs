//! The stand-in refuses what CreatePipeline refuses.

use crate::support::*;

fn action(name: &str, category: &str, provider: &str, configuration: Value) -> Value {
    json!({"name": name, "actionTypeId": {"category": category, "owner": "AWS", "provider": provider, "version": "1"}, "configuration": configuration})
}

#[test]
fn each_fault_in_a_definition_is_refused_by_name() {
    let mut source = action(
        "Source",
        "Source",
        "S3",
        json!({"S3Bucket": "b", "S3ObjectKey": "k"}),
    );
    source["outputArtifacts"] = json!([{"name": "source"}]);
    let mut plan = action("Plan", "Invoke", "Lambda", json!({"FunctionName": "f"}));
    (
        plan["inputArtifacts"],
        plan["outputArtifacts"],
        plan["namespace"],
    ) = (
        json!([{"name": "source"}]),
        json!([{"name": "plan"}]),
        json!("planned"),
    );
    let rule = json!({"name": "r", "ruleTypeId": {"category": "Rule", "provider": "VariableCheck"},
        "configuration": {"Variable": "#{planned.has_changes}", "Operator": "NE", "Value": "false"}});
    let approve = json!({"name": "Approve", "beforeEntry": {"conditions": [{"result": "SKIP", "rules": [rule]}]},
        "actions": [action("Approve", "Approval", "Manual", json!({"CustomData": "#{planned.summary}"}))]});
    let sound = json!({"name": "p", "roleArn": "arn:aws:iam::111122223333:role/r", "pipelineType": "V2", "executionMode": "QUEUED",
        "artifactStore": {"type": "S3", "location": "artifacts"},
        "stages": [{"name": "Source", "actions": [source]}, {"name": "Plan", "actions": [plan]}, approve]});

    let world = World::new();
    let verdict = |pipeline: &Value| {
        let headers = [
            ("x-judge", ""),
            ("x-amz-target", "CodePipeline_20150709.CreatePipeline"),
        ];
        let reply = world.aws.call(
            "codepipeline",
            http::request("POST", "/", json!({"pipeline": pipeline}).to_string()),
            &headers,
        );
        String::from_utf8_lossy(reply.body()).into_owned()
    };
    assert_eq!(verdict(&sound), "");
    let (first, second) = ("/stages/0/actions/0", "/stages/1/actions/0");
    let (condition, rule) = (
        "/stages/2/beforeEntry/conditions/0",
        "/stages/2/beforeEntry/conditions/0/rules/0",
    );
    for (parent, key, value, named) in [
        (second, "namespace", json!("plan"), "is an artifact's name"),
        (second, "namespace", json!("codepipeline"), "not unique"),
        (second, "namespace", json!("a.b"), "does not match"),
        (
            second,
            "outputArtifacts",
            json!([{"name": "source"}]),
            "artifact source is not unique",
        ),
        (
            second,
            "inputArtifacts",
            json!([{"name": "plan"}]),
            "no earlier action makes plan",
        ),
        (
            second,
            "configuration",
            json!({"FunctionName": "f", "UserParameters": "x".repeat(1001)}),
            "outside its limits",
        ),
        (
            second,
            "configuration",
            json!({"FunctionName": "#{planned.own}"}),
            "the variable planned.own",
        ),
        (
            second,
            "configuration",
            json!({"Function": "f"}),
            "FunctionName is required",
        ),
        (second, "timeoutInMinutes", json!(30), "only an approval"),
        (second, "runOrder", json!(0), "outside its limits"),
        (second, "region", json!("eu-west-1"), "another region"),
        (
            "/stages/1/actions/0/actionTypeId",
            "owner",
            json!("Custom"),
            "does not exist",
        ),
        (
            first,
            "inputArtifacts",
            json!([{"name": "source"}]),
            "another number of artifacts",
        ),
        ("/stages/0", "actions", json!([plan]), "only source actions"),
        (
            "/stages/1",
            "actions",
            json!([plan, plan]),
            "action Plan is not unique",
        ),
        (
            "/stages/1",
            "name",
            json!("Source"),
            "stage Source is not unique",
        ),
        (condition, "result", json!("ROLLBACK"), "cannot ROLLBACK"),
        (
            rule,
            "ruleTypeId",
            json!({"category": "Rule", "provider": "DeploymentWindow"}),
            "cannot SKIP",
        ),
        (
            "",
            "triggers",
            json!([{"providerType": "CodeStarSourceConnection", "gitConfiguration": {"sourceActionName": "Source"}}]),
            "a trigger needs",
        ),
        ("", "pipelineType", json!("V1"), "need a V2"),
        ("", "stages", json!([sound["stages"][0]]), "2 to 50 stages"),
    ] {
        let mut faulty = sound.clone();
        faulty.pointer_mut(parent).unwrap()[key] = value;
        assert_has(verdict(&faulty), &[named]);
    }
}
