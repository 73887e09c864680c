//! Drift checks, and speaking only when something is new.

use crate::support::{cloud::Fault, moto::between, *};

/// An SQS queue that is subscribed to a topic.
pub struct Inbox<'a> {
    world: &'a World,
    pub topic: String,
    queue: Value,
}

impl<'a> Inbox<'a> {
    pub fn new(world: &'a World) -> Self {
        Self::of(
            world,
            between(
                &world.aws.query("sns", "Action=CreateTopic&Name=drift"),
                "TopicArn",
            )
            .remove(0),
        )
    }

    pub fn of(world: &'a World, topic: String) -> Self {
        let queue = world.aws.json(
            "sqs",
            "AmazonSQS.CreateQueue",
            json!({"QueueName": "inbox"}),
        )["QueueUrl"]
            .take();
        world.aws.query(
            "sns",
            &format!(
                "Action=Subscribe&TopicArn={topic}&Protocol=sqs&Endpoint=arn:aws:sqs:us-east-1:{}:inbox",
                world.aws.id
            ),
        );
        Self {
            world,
            topic,
            queue,
        }
    }

    pub fn take(&self) -> Vec<Value> {
        let received = self.world.aws.json(
            "sqs",
            "AmazonSQS.ReceiveMessage",
            json!({"QueueUrl": self.queue, "MaxNumberOfMessages": 10, "VisibilityTimeout": 3600}),
        );
        received["Messages"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|message| serde_json::from_str(text(&message["Body"])).unwrap())
            .collect()
    }

    fn events(&self) -> Vec<String> {
        self.take()
            .iter()
            .map(|message| text(&message["MessageAttributes"]["event"]["Value"]).to_owned())
            .collect()
    }
}

fn check(stack: &str) -> Value {
    json!({"command": "drift", "stack": stack})
}

#[test]
fn drift_in_aws_is_announced_once_and_so_is_its_end() {
    let world = World::sharing_cache();
    let inbox = Inbox::new(&world);
    let sandbox = world.sandbox(&[("TFRELAY_TOPIC_ARN", &inbox.topic)]);
    let main = r#"resource "aws_ssm_parameter" "size" {
      name = "/size"
      type = "String"
      insecure_value = "small"
    }
    resource "aws_ssm_parameter" "floating" {
      name = "/floating"
      type = "String"
      insecure_value = "first"
      lifecycle { ignore_changes = [insecure_value] }
    }
    output "steady" { value = "same" }"#;
    let files = world
        .root(main)
        .with(LOCK_FILE, lock_file(&["aws"], "terraform"));
    world.deploy(&sandbox, &files, json!({"stack": "shop"}));
    world
        .plan(
            &sandbox,
            &files.replacing("main.tf", "small", "not applied yet"),
            json!({"stack": "shop"}),
        )
        .ok();
    let state = world.state("main.tfstate");
    let sees = |status: &str| {
        Some(sandbox.invoke(&check("shop")).ok())
            .filter(|result| result["status"] == status)
            .unwrap()
    };

    world.aws.set_parameter("/floating", "second");
    sees("clean");
    assert_eq!(inbox.events(), [""; 0]);

    world.aws.set_parameter("/size", "huge");
    let record = |call, user, more| {
        world
            .cloud
            .trail
            .lock()
            .unwrap()
            .record("/size", call, user, more)
    };
    record(
        "ssm:PutParameter",
        "deployer",
        json!({"eventTime": jiff::Timestamp::now() - std::time::Duration::from_hours(1)}),
    );
    let changed_by =
        |check: &Value| text(&world.summary(check)["drift"][0]["changed_by"]).to_owned();
    let drifted = sees("drifted");
    assert_has(changed_by(&drifted), &["CloudTrail has no change of it"]);
    let [message] = &inbox.take()[..] else {
        panic!("one message")
    };
    assert_eq!(message["Subject"], "tfrelay: shop has drifted");
    assert_has(
        text(&message["Message"]),
        &[
            "update aws_ssm_parameter.size",
            text(&drifted["report_url"]),
        ],
    );
    assert_has(
        world.report(&drifted, "summary.md"),
        &[
            "Changed outside Terraform",
            "\"small\" -> \"huge\"",
            "\"huge\" -> \"small\"",
        ],
    );
    sandbox
        .invoke(&World::apply_of(&drifted))
        .failure("not_appliable");
    record("ssm:PutParameter", "operator", json!({}));
    record(
        "ssm:DeleteParameter",
        "intern",
        json!({"errorCode": "AccessDenied"}),
    );
    (0..120).for_each(|_| record("ssm:GetParameter", "reader", json!({})));
    let page = world.report(&sees("drifted"), "report.html");
    assert_has(
        page.split_once("What an apply would do").unwrap().0,
        &["user/operator at 20", "with ssm:PutParameter"],
    );
    assert_eq!(
        (
            inbox.events(),
            world.cloud.trail.lock().unwrap().times_throttled
        ),
        (vec![], 0)
    );
    let status = sandbox
        .invoke(&json!({"command": "status", "stack": "shop"}))
        .ok();
    assert_has(
        status["details"].to_string(),
        &["Last apply", "Drifted since"],
    );

    world.aws.set_parameter("/size", "small");
    sees("clean");
    assert_eq!(inbox.events(), ["drift_cleared"]);

    world.aws.set_parameter("/size", "huge");
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "drift", "stack": "shop", "ignore": "aws_ssm_parameter.*.insecure_value"}))
            .ok()["status"],
        "clean"
    );
    sees("drifted");
    world
        .aws
        .json("ssm", "AmazonSSM.DeleteParameter", json!({"Name": "/size"}));
    world.inject(|call| {
        (call.operation == "LookupEvents").then_some(Fault::Status(400, "AccessDeniedException"))
    });
    let deleted = sees("drifted");
    assert_eq!(deleted["add"], 1);
    assert_has(changed_by(&deleted), &["not searched: the role may not"]);
    assert_eq!(inbox.events(), ["drift_appeared", "drift_changed"]);
    assert_eq!(world.state("main.tfstate"), state);

    let metrics: Value = serde_json::from_str(sandbox.log().lines().last().unwrap()).unwrap();
    assert_eq!(
        json!([
            metrics["Command"],
            metrics["Stack"],
            metrics["DriftedResources"],
            metrics["Failures"],
            metrics["Verdicts"]
        ]),
        json!(["drift", "shop", 1, 0, 1])
    );
    let declared = metrics["_aws"]["CloudWatchMetrics"][0]["Metrics"]
        .as_array()
        .unwrap();
    assert!(
        declared.len() == 5
            && declared
                .iter()
                .all(|metric| metrics[text(&metric["Name"])].is_number())
    );
}

#[test]
fn access_that_was_added_by_hand_is_drift_until_it_is_removed_or_accepted() {
    let world = World::sharing_cache();
    let sandbox = world.sandbox(&[]);
    let main = r#"resource "aws_security_group" "web" { description = "Web" }
    resource "aws_vpc_security_group_ingress_rule" "https" {
      security_group_id = aws_security_group.web.id
      ip_protocol = "tcp"
      from_port = 443
      to_port = 443
      cidr_ipv4 = "0.0.0.0/0"
    }
    resource "aws_iam_role" "app" {
      name = "app"
      assume_role_policy = jsonencode({ Version = "2012-10-17", Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }] })
    }
    resource "aws_iam_role_policy" "own" {
      role = aws_iam_role.app.id
      policy = jsonencode({ Version = "2012-10-17", Statement = [{ Effect = "Allow", Action = "sqs:*", Resource = "*" }] })
    }
    resource "terraform_data" "other" { input = "one" }
    output "group" { value = aws_security_group.web }"#;
    let files = world
        .root(main)
        .with(LOCK_FILE, lock_file(&["aws"], "terraform"));
    let group =
        world.deploy(&sandbox, &files, json!({"stack": "s"}))["outputs"]["group"]["id"].take();
    assert_eq!(sandbox.invoke(&check("s")).ok()["status"], "clean");

    let ssh = "IpPermissions.1.IpProtocol=tcp&IpPermissions.1.FromPort=22&IpPermissions.1.ToPort=22&IpPermissions.1.IpRanges.1.CidrIp=0.0.0.0/0";
    world.aws.query(
        "ec2",
        &format!(
            "Action=AuthorizeSecurityGroupIngress&GroupId={}&{ssh}",
            text(&group)
        ),
    );
    let policy = |mut statement: Value| {
        statement["Effect"] = "Allow".into();
        moto::encoded(json!({"Version": "2012-10-17", "Statement": [statement]}))
    };
    let all = policy(json!({"Action": "*", "Resource": "*"}));
    world.aws.query(
        "iam",
        &format!("Action=PutRolePolicy&RoleName=app&PolicyName=hand&PolicyDocument={all}"),
    );
    // This takes both into the state.
    let edited = files.replacing("main.tf", "\"one\"", "\"two\"");
    let plan = world.plan(&sandbox, &edited, json!({"stack": "s"})).ok();
    assert_has(
        world.report(&plan, "summary.md"),
        &["Changed outside Terraform", "from_port = 22"],
    );
    sandbox.invoke(&World::apply_of(&plan)).ok();

    let access = |result: &Value| -> Vec<String> {
        let found = world.summary(result)["access"].take();
        found
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {}", text(&it["effect"]), text(&it["what"])))
            .collect()
    };
    let drifted = sandbox.invoke(&check("s")).ok();
    let [role, rule] = &access(&drifted)[..] else {
        panic!("{:?}", access(&drifted))
    };
    assert_has(
        role,
        &[
            "widens inline policy: allows * on * (administrator access",
            "would not undo it",
        ],
    );
    assert_has(
        rule,
        &[
            "widens allows ingress on tcp 22 from 0.0.0.0/0",
            "would not undo it",
        ],
    );
    assert_eq!(
        (text(&drifted["status"]), &drifted["change"]),
        ("drifted", &json!(0))
    );
    assert_has(
        world.report(&drifted, "report.html"),
        &["Drift: access was added by hand", "remove it by hand"],
    );

    world.deploy(
        &sandbox,
        &edited,
        json!({"stack": "s", "refresh_only": true}),
    );
    let anyone = policy(json!({"Action": "sts:AssumeRole", "Principal": {"AWS": "*"}}));
    world.aws.query(
        "iam",
        &format!("Action=UpdateAssumeRolePolicy&RoleName=app&PolicyDocument={anyone}"),
    );
    let opened = access(&sandbox.invoke(&check("s")).ok());
    assert_has(
        &opened[0],
        &[
            "widens trust policy: allows sts:AssumeRole for *",
            "An apply would undo it",
        ],
    );
    assert_eq!(opened.len(), 1, "{opened:?}");
}

#[test]
fn failures_timestamps_duplicates_and_lost_messages_are_each_told_once() {
    let world = World::new();
    let inbox = Inbox::new(&world);
    let sandboxes = [0, 1].map(|_| world.sandbox(&[("TFRELAY_TOPIC_ARN", &inbox.topic)]));
    let sandbox = &sandboxes[0];
    world.deploy(
        sandbox,
        &world.root("resource \"terraform_data\" \"a\" { input = [timestamp(), plantimestamp()] }"),
        json!({"stack": "s"}),
    );

    let fired = json!({"command": "drift", "stack": "s", "scheduled_time": "2030-01-01T00:00:00Z"});
    world.inject(|call| {
        (call.operation == "Publish").then_some(Fault::Status(403, "AuthorizationError"))
    });
    assert_eq!(sandbox.invoke(&fired).ok()["status"], "drifted");
    world.heal();
    assert_eq!(inbox.events(), [""; 0]);
    std::thread::scope(|scope| {
        sandboxes
            .iter()
            .for_each(|sandbox| drop(scope.spawn(|| sandbox.invoke(&fired).ok())))
    });
    assert_eq!(sandbox.invoke(&fired), sandbox.invoke(&fired));
    sandbox.invoke(&check("s")).ok();
    assert_eq!(inbox.events(), ["drift_appeared"]);

    world.inject(|call| {
        call.from_terraform
            .then_some(Fault::Status(403, "ExpiredToken"))
    });
    for _ in 0..2 {
        assert_has(
            sandbox.invoke(&check("s")).failure("init_failed"),
            &["ExpiredToken"],
        );
    }
    world.heal();
    sandbox.invoke(&check("s")).ok();
    assert_eq!(inbox.events(), ["check_failing", "check_recovered"]);
}

#[test]
fn stacks_that_are_unknown_partial_or_destroyed_say_so() {
    let world = World::new();
    let (sandbox, files) = (
        world.sandbox(&[]),
        world.root("resource \"terraform_data\" \"a\" {}\nresource \"terraform_data\" \"b\" {}"),
    );
    assert_eq!(sandbox.invoke(&check("s")).ok()["status"], "skipped");
    assert_has(sandbox.log(), &[r#""Verdicts":0"#]);
    assert_has(
        sandbox
            .invoke(&json!({"command": "status", "stack": "s"}))
            .failure("never_applied"),
        &["Apply it first"],
    );
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "drift", "source": world.source(&files)}))
            .ok()["add"],
        2
    );

    world.deploy(
        &sandbox,
        &files,
        json!({"stack": "s", "targets": "terraform_data.a"}),
    );
    assert_has(
        sandbox.invoke(&check("ss")).failure("unknown_stack"),
        &["the known stacks are s"],
    );
    for other in [
        check("prod"),
        json!({"command": "drift", "stack": "ss", "scheduled_time": "2030-01-01T00:00:00Z"}),
    ] {
        assert_has(
            text(&sandbox.invoke(&other).ok()["summary"]),
            &["Skipped", "never been applied. Stacks that have: s."],
        );
    }
    let partial = sandbox.invoke(&check("s")).ok();
    assert_eq!(
        (&partial["add"], world.warning_codes(&partial)),
        (&json!(1), vec!["partial_apply".to_owned()])
    );
    world.deploy(&sandbox, &files, json!({"stack": "s", "destroy": true}));
    assert_eq!(sandbox.invoke(&check("s")).ok()["status"], "clean");
}

#[test]
fn stacks_that_finish_together_keep_each_others_rows() {
    let world = World::new();
    let (source, names) = (
        world.source(&world.root("")),
        ["a", "b", "c", "d", "e", "f"],
    );
    // Each write of the index waits before it lands, so that the checks overlap.
    world.inject(|call| {
        call.is("PUT", "/reports/index.")
            .then_some(Fault::Delay(std::time::Duration::from_millis(300)))
    });
    let run = |name: &str| {
        world
            .sandbox(&[])
            .invoke(&json!({"command": "drift", "stack": name, "source": source}))
            .ok()
    };
    std::thread::scope(|scope| {
        names
            .iter()
            .for_each(|name| drop(scope.spawn(|| run(name))))
    });
    assert_eq!(
        between(
            &world
                .aws
                .read(&format!("{}/reports/index.html", world.store)),
            "th scope=\"row\""
        ),
        names
    );
}
