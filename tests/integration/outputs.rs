//! Outputs are handed on whole, or left out and named.

use crate::support::{guards::succeed, *};

const MAIN: &str = r#"
variable "password" { sensitive = true }
resource "terraform_data" "marked" { input = sensitive(["us-east-1", "orders", "8443"]) }
resource "terraform_data" "queue" { input = "arn:aws:sqs:us-east-1:111122223333:orders-dead" }
output "arn" { value = terraform_data.queue.output }
output "ports" { value = { "orders-api" = 18443, big = 123456789012345678901234567890 } }
output "word" { value = "orders" }
output "url" { value = "https://me:${nonsensitive(var.password)}@example.invalid" }
output "keyed" { value = { (nonsensitive(var.password)) = 1 } }
output "hidden" {
  value = "anything"
  sensitive = true
}
"#;

fn whole() -> Value {
    let ports = r#"{"orders-api": 18443, "big": 123456789012345678901234567890}"#;
    json!({"arn": "arn:aws:sqs:us-east-1:111122223333:orders-dead", "ports": http::json_of(ports.as_bytes())})
}

#[test]
fn outputs_reach_the_artifact_the_variables_the_transcript_and_the_command() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let deep = format!(
        "output \"deep\" {{ value = {}1{} }}",
        "[".repeat(125),
        "]".repeat(125)
    );
    let source = world.artifact(world.root(MAIN).with("deep.tf", deep).zip());
    let left_out = json!(["deep", "hidden", "keyed", "url", "word"]);
    let request = json!({"command": "plan", "stack": "shop", "vars": {"password": "swordfish"}});
    let plan = world.action(&sandbox, request.clone(), &source);

    let choosing = |names: Value| {
        world.action(
            &sandbox,
            json!({"command": "apply", "output_variables": names}),
            &plan.output,
        )
    };
    assert_has(
        choosing(json!(["hidden"])).failure("invalid_request"),
        &["names hidden", "arn, ", "Nothing was applied"],
    );
    let apply = choosing(json!(["arn", "url"]));
    assert_eq!(
        (
            &apply.variables()["output_arn"],
            apply.variables().get("output_url")
        ),
        (&whole()["arn"], None)
    );
    assert_has(
        text(&apply.variables()["summary"]),
        &["No variable for url"],
    );
    let file =
        |action: &Action, name: &str| http::json_of(world.output_of(action).text(name).as_bytes());
    assert_eq!(
        [
            file(&apply, "outputs.json"),
            file(&apply, "outputs-left-out.json")
        ],
        [whole(), left_out.clone()]
    );
    let lines = [
        r#"arn = "arn:aws:sqs:us-east-1:111122223333:orders-dead""#,
        "deep, hidden, keyed, url, word",
    ];
    assert_has(world.report(apply.variables(), "apply.txt"), &lines);

    // The stack's record outlives the journal.
    world.aws.delete(&format!(
        "{}/private/journal/{}.json",
        world.store,
        text(&apply.variables()["run_id"])
    ));
    let shown = sandbox
        .invoke(&json!({"command": "outputs", "stack": "shop"}))
        .ok();
    assert_eq!(
        (&shown["outputs"], &shown["outputs_left_out"]),
        (&whole(), &left_out)
    );
    assert_has(
        succeed(
            world
                .function(&guards::binary(), &[])
                .args(["outputs", "--stack", "shop"]),
        ),
        &lines,
    );

    let unchanged = world.action(
        &sandbox,
        json!("apply"),
        &world.action(&sandbox, request, &source).output,
    );
    assert_has(
        text(&unchanged.variables()["summary"]),
        &["nothing to change"],
    );
    assert_eq!(file(&unchanged, "outputs.json"), whole());
}

#[test]
fn a_stack_whose_last_apply_failed_has_no_outputs_to_give() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let applied = world.deploy(
        &sandbox,
        &world.root("output \"n\" { value = 1 }"),
        json!({"stack": "shop"}),
    );
    assert_eq!(applied["outputs"], json!({"n": 1}));
    let failing = "output \"n\" { value = 2 }\nresource \"terraform_data\" \"a\" {\n provisioner \"local-exec\" { command = \"false\" }\n}";
    let plan = world
        .plan(&sandbox, &world.root(failing), json!({"stack": "shop"}))
        .ok();
    sandbox
        .invoke(&World::apply_of(&plan))
        .failure("apply_failed");
    let failure = sandbox
        .invoke(&json!({"command": "outputs", "stack": "shop"}))
        .failure("outputs_unknown");
    assert_has(failure, &["ended as apply_failed"]);
}
