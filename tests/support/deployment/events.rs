//! EventBridge and its Scheduler: deliver to the deployed rules' targets.

use serde_json::{Value, json};

use super::Deployment;
use crate::support::{
    http::{self, json_of},
    text,
};

impl Deployment {
    /// Sends an event to every rule whose pattern it matches.
    pub fn put_event(&self, event: &Value) {
        self.fire(event, |rule| {
            rule["EventPattern"]
                .as_str()
                .is_some_and(|pattern| matches(&json_of(pattern.as_bytes()), event))
        });
    }

    /// Fires every rule that has this schedule.
    pub fn tick(&self, schedule: &str) {
        let event = json!({"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}});
        self.fire(&event, |rule| rule["ScheduleExpression"] == schedule);
    }

    fn fire(&self, event: &Value, applies: impl Fn(&Value) -> bool) {
        let ask = |operation: &str, body| {
            self.world
                .aws
                .json("events", &format!("AWSEvents.{operation}"), body)
        };
        for rule in ask("ListRules", json!({}))["Rules"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|rule| applies(rule))
        {
            for target in ask("ListTargetsByRule", json!({"Rule": rule["Name"]}))["Targets"]
                .as_array()
                .unwrap()
            {
                let name = text(&target["Arn"]).rsplit(':').next().unwrap();
                match target["RoleArn"].as_str() {
                    Some(role) if text(&target["Arn"]).contains(":codepipeline:") => {
                        let start = "CodePipeline_20150709.StartPipelineExecution";
                        self.service_session("events", role).json(
                            "codepipeline",
                            start,
                            json!({"name": name}),
                        );
                        continue;
                    }
                    Some(role) => {
                        self.service_session("events", role);
                        assert!(
                            self.allows(
                                role,
                                "lambda:InvokeFunction",
                                text(&target["Arn"]),
                                json!({})
                            ),
                            "{role}"
                        );
                    }
                    None => {
                        let policy = self
                            .world
                            .aws
                            .describe("lambda", &format!("/2015-03-31/functions/{name}/policy"));
                        let is_allowed = text(&policy["Policy"]).contains(text(&rule["Arn"]));
                        assert!(is_allowed, "{} may not invoke {name}", rule["Name"]);
                    }
                }
                self.invoke_async(
                    name,
                    target["Input"]
                        .as_str()
                        .map_or_else(|| event.clone(), |input| json_of(input.as_bytes())),
                );
            }
        }
    }

    /// Fires one of Scheduler's schedules, and returns the function's result.
    pub fn fire_schedule(&self, name: &str) -> Value {
        let target = self
            .world
            .aws
            .describe("scheduler", &format!("/schedules/{name}"))["Target"]
            .take();
        let input = text(&target["Input"]).replace(
            "<aws.scheduler.scheduled-time>",
            &jiff::Timestamp::now().to_string(),
        );
        assert!(!input.contains("scheduled-time"), "{input}");
        let invoke = http::request(
            "POST",
            &format!("/2015-03-31/functions/{}/invocations", text(&target["Arn"])),
            input,
        );
        json_of(
            self.service_session("scheduler", text(&target["RoleArn"]))
                .call("lambda", invoke, &[])
                .body(),
        )
    }
}

/// Patterns of exact values, which are all that the modules use.
fn matches(pattern: &Value, event: &Value) -> bool {
    match pattern {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, inner)| matches(inner, &event[name])),
        choices => {
            let values = event
                .as_array()
                .map_or(std::slice::from_ref(event), Vec::as_slice);
            values
                .iter()
                .any(|value| choices.as_array().unwrap().contains(value))
        }
    }
}
