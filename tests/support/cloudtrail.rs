//! The stand-in for CloudTrail's `LookupEvents`, which moto lacks.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{
    http::{Response, respond_json},
    jobs::refuse,
};

#[derive(Default)]
pub struct Trail {
    /// Each with the name of its resource, oldest first.
    events: Vec<(String, Value)>,
    calls: Vec<Instant>,
    pub times_throttled: usize,
}

impl Trail {
    /// `more` overrides fields of the event.
    pub fn record(&mut self, resource: &str, call: &str, user: &str, more: Value) {
        let (service, name) = call.split_once(':').unwrap();
        let mut event = json!({"eventTime": jiff::Timestamp::now(), "eventSource": format!("{service}.amazonaws.com"), "eventName": name,
            "readOnly": name.starts_with("Get"), "userIdentity": {"arn": format!("arn:aws:iam::111122223333:user/{user}")}});
        event
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        self.events.push((resource.to_owned(), event));
    }

    pub fn look_up(&mut self, body: &Value) -> Response {
        self.calls
            .retain(|call| call.elapsed() < Duration::from_secs(1));
        if self.calls.len() >= 2 {
            self.times_throttled += 1;
            return refuse("ThrottlingException");
        }
        self.calls.push(Instant::now());
        let [attribute] = &body["LookupAttributes"].as_array().unwrap()[..] else {
            return refuse("InvalidLookupAttributesException");
        };
        let Some(most @ 1..=50) = body["MaxResults"].as_u64().or(Some(50)) else {
            return refuse("InvalidMaxResultsException");
        };
        assert_eq!(attribute["AttributeKey"], "ResourceName");
        let first: usize = body["NextToken"]
            .as_str()
            .map_or(0, |token| token.parse().unwrap());
        let mut found = self
            .events
            .iter()
            .rev()
            .filter(|(name, _)| attribute["AttributeValue"] == *name)
            .skip(first);
        let page: Vec<_> = found
            .by_ref()
            .take(most as usize)
            .map(|(_, event)| json!({"CloudTrailEvent": event.to_string()}))
            .collect();
        respond_json(
            200,
            &json!({"NextToken": found.next().map(|_| (first + page.len()).to_string()), "Events": page}),
        )
    }
}
