//! The calls by which people steer a pipeline, which moto lacks or only records.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Deployment;
use crate::support::{
    cloud::Call,
    http::{Response, respond_json},
    jobs::refuse,
    text,
};

fn number_of(request: &Value) -> usize {
    text(&request["pipelineExecutionId"]).parse().unwrap()
}

impl Deployment {
    pub(super) fn serve_pipeline(&self, call: &Call, body: &Value) -> Option<Response> {
        let waiting = || {
            self.executions()
                .into_iter()
                .filter_map(|execution| Some((execution.number, execution.approval?)))
        };
        let answer = match call.operation.as_str() {
            "StartPipelineExecution" => {
                let commit = body["sourceRevisions"][0]["revisionValue"]
                    .as_str()
                    .map(|id| id.parse().unwrap());
                let Some(variables) = self.variables_of(body) else {
                    return Some(refuse("ValidationException"));
                };
                json!({"pipelineExecutionId": self.start(commit.unwrap_or_else(|| self.head()), variables).to_string()})
            }
            "StopPipelineExecution" => {
                assert_eq!(body["abandon"], true, "the stand-in can only abandon");
                self.edit(number_of(body), |execution| execution.is_abandoned = true);
                json!({"pipelineExecutionId": body["pipelineExecutionId"]})
            }
            "ListPipelineExecutions" => {
                let newest_first = (0..self.executions().len()).rev();
                let listed = newest_first.map(|it| json!({"pipelineExecutionId": it.to_string()}));
                json!({"pipelineExecutionSummaries": listed.collect::<Value>()})
            }
            "ListActionExecutions" => {
                let actions = self.executions().remove(number_of(&body["filter"])).actions;
                json!({"actionExecutionDetails": actions.into_iter().rev().collect::<Value>()})
            }
            "RetryStageExecution" => match self.retry(number_of(body)) {
                Some(number) => json!({"pipelineExecutionId": number.to_string()}),
                None => return Some(refuse("NotLatestPipelineExecutionException")),
            },
            "GetPipelineState" => {
                let stages = waiting().map(|(number, approval)| {
                    let action = json!({"actionName": approval.action, "latestExecution": {"status": "InProgress", "token": approval.token}});
                    json!({"stageName": approval.stage, "latestExecution": {"pipelineExecutionId": number.to_string(), "status": "InProgress"}, "actionStates": [action]})
                });
                json!({"stageStates": stages.collect::<Value>()})
            }
            "GetPipelineExecution" => {
                let execution = self.executions().remove(number_of(body));
                let status = match execution.ending {
                    None => "InProgress",
                    Some(Ok(())) => "Succeeded",
                    Some(Err(_)) if execution.is_abandoned => "Stopped",
                    Some(Err(_)) => "Failed",
                };
                json!({"pipelineExecution": {"pipelineExecutionId": body["pipelineExecutionId"], "status": status}})
            }
            "PutApprovalResult" => {
                let named = ["stageName", "actionName", "token"].map(|key| text(&body[key]));
                let Some((number, _)) = waiting()
                    .find(|(_, asked)| [&asked.stage, &asked.action, &asked.token] == named)
                else {
                    return Some(refuse("InvalidApprovalTokenException"));
                };
                let is_approved = Some(body["result"]["status"] == "Approved");
                let answered_by = Some(self.world.aws.arn_of(&call.access_key));
                self.edit(number, |execution| {
                    let asked = execution.approval.as_mut().unwrap();
                    (asked.is_approved, asked.answered_by) = (is_approved, answered_by);
                });
                json!({})
            }
            // Moto knows no action type, and so none's tags.
            "ListTagsForResource" if text(&body["resourceArn"]).contains(":actiontype:") => {
                json!({"tags": []})
            }
            _ => return None,
        };
        Some(respond_json(200, &answer))
    }

    /// This is `None` if one is not declared, is empty or is too long.
    fn variables_of(&self, start: &Value) -> Option<BTreeMap<String, String>> {
        let declared = self.definition()["variables"].take();
        let checked = |given: &Value| {
            let (name, value) = (text(&given["name"]), text(&given["value"]));
            let is_declared = declared.as_array()?.iter().any(|it| it["name"] == name);
            (is_declared && (1..=1000).contains(&value.len()))
                .then(|| (format!("variables.{name}"), value.to_owned()))
        };
        start["variables"]
            .as_array()
            .into_iter()
            .flatten()
            .map(checked)
            .collect()
    }
}
