//! Step Functions: moto executes the deployed machines, and their calls come back to the stand-in for Lambda.

use serde_json::{Value, json};

use super::Deployment;
use crate::support::{http, text};

/// What becomes of one invocation for a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Once,
    Twice,
    Throttled,
    /// Before it has done anything.
    Killed,
}

impl Deployment {
    pub(super) fn state_machine_created(&self, role_arn: &str) {
        let session = self.service_session("states", role_arn);
        let given = json!({"role": role_arn, "access_key": session.access_key(), "endpoint": self.server.url()});
        self.world.aws.forward(http::request(
            "POST",
            "/_state_machine_role",
            given.to_string(),
        ));
    }

    /// For the next batches, in this order.
    pub fn deliver_batches(&self, deliveries: &[Delivery]) {
        *self.functions.deliveries.lock().unwrap() = deliveries.iter().copied().collect();
    }

    pub fn states(&self, operation: &str, body: Value) -> Value {
        self.world
            .aws
            .json("states", &format!("AWSStepFunctions.{operation}"), body)
    }

    /// The ARNs, newest first.
    pub fn executions_of(&self, machine: &str) -> Vec<String> {
        let listed = self.states(
            "ListExecutions",
            json!({"stateMachineArn": self.arn("states", &format!("stateMachine:{machine}"))}),
        );
        listed["executions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| text(&it["executionArn"]).to_owned())
            .collect()
    }
}
