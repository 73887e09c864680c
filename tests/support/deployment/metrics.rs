//! CloudWatch: takes metrics from the functions' logs, which moto does not.

use super::Deployment;
use crate::support::{http::json_of, text};

impl Deployment {
    /// Puts each metric of the embedded format that has been logged since the last time.
    pub(super) fn take_in_metrics(&self) {
        let mut known = self.logged_metrics.lock().unwrap();
        for line in self.world.logs().lines() {
            let entry = json_of(line.as_bytes());
            let Some(declared) = entry.pointer("/_aws/CloudWatchMetrics/0") else {
                continue;
            };
            if !known.insert(line.to_owned()) {
                continue;
            }
            let mut form = format!(
                "Action=PutMetricData&Namespace={}",
                text(&declared["Namespace"])
            );
            for (metric, at) in declared["Metrics"].as_array().unwrap().iter().zip(1..) {
                let (member, name) = (format!("&MetricData.member.{at}"), text(&metric["Name"]));
                form += &format!("{member}.MetricName={name}{member}.Value={}", entry[name]);
                for (key, at) in declared["Dimensions"][0]
                    .as_array()
                    .unwrap()
                    .iter()
                    .zip(1..)
                {
                    let dimension = format!("{member}.Dimensions.member.{at}");
                    let (key, value) = (text(key), text(&entry[text(key)]));
                    form += &format!("{dimension}.Name={key}{dimension}.Value={value}");
                }
            }
            self.world.aws.query("monitoring", &form);
        }
    }
}
