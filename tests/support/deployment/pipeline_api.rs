//! The calls by which people steer a pipeline, which moto lacks or only records.

use serde_json::{Value, json};

use super::Deployment;
use crate::support::{
    cloud::Call,
    http::{Response, respond_json},
    jobs::refuse,
    text,
};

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
                json!({"pipelineExecutionId": self.start(commit.unwrap_or_else(|| self.head())).to_string()})
            }
            "RetryStageExecution" => {
                match self.retry(text(&body["pipelineExecutionId"]).parse().unwrap()) {
                    Some(number) => json!({"pipelineExecutionId": number.to_string()}),
                    None => return Some(refuse("NotLatestPipelineExecutionException")),
                }
            }
            "GetPipelineState" => {
                let stages = waiting().map(|(number, approval)| {
                    let action = json!({"actionName": approval.action, "latestExecution": {"status": "InProgress", "token": approval.token}});
                    json!({"stageName": approval.stage, "latestExecution": {"pipelineExecutionId": number.to_string(), "status": "InProgress"}, "actionStates": [action]})
                });
                json!({"stageStates": stages.collect::<Value>()})
            }
            "GetPipelineExecution" => {
                json!({"pipelineExecution": {"pipelineExecutionId": body["pipelineExecutionId"]}})
            }
            "PutApprovalResult" => {
                let named = ["stageName", "actionName", "token"].map(|key| text(&body[key]));
                let Some((number, _)) = waiting()
                    .find(|(_, asked)| [&asked.stage, &asked.action, &asked.token] == named)
                else {
                    return Some(refuse("InvalidApprovalTokenException"));
                };
                let is_approved = Some(body["result"]["status"] == "Approved");
                self.edit(number, |execution| {
                    execution.approval.as_mut().unwrap().is_approved = is_approved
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
}
