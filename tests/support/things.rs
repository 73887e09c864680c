//! A small REST service for the `restapi` provider. It never refuses a duplicate, and remembers
//! every change, so a test can tell what really happened.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use serde_json::{Value, json};

use super::http::{Request, Response, json_of, respond, respond_json};

#[derive(Default)]
pub struct Things(Mutex<Ledger>);

#[derive(Default, Clone)]
pub struct Ledger {
    pub existing: BTreeMap<String, Value>,
    /// `create NAME`, `update NAME` or `delete NAME`.
    pub history: Vec<String>,
    reads: Vec<String>,
    refused: Vec<String>,
    is_held: bool,
}

impl Things {
    pub fn ledger(&self) -> Ledger {
        self.0.lock().unwrap().clone()
    }

    /// Returns the names of the things that were read since the last look.
    pub fn take_reads(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap().reads)
    }

    /// From now on, only the things with these names cannot be created.
    pub fn refuse(&self, names: &[&str]) {
        self.0.lock().unwrap().refused = names.iter().map(|name| name.to_string()).collect();
    }

    /// While they are held, changes take effect and are not confirmed.
    pub fn hold(&self, is_held: bool) {
        self.0.lock().unwrap().is_held = is_held;
    }

    /// A change takes effect at once, and is confirmed after the thing's `millis`.
    pub fn call(&self, request: &Request) -> Response {
        let (mut ledger, mut thing) = (self.0.lock().unwrap(), json_of(request.body()));
        let id = request
            .uri()
            .path()
            .strip_prefix("/things/")
            .map_or_else(|| format!("id{}", ledger.history.len()), str::to_owned);
        let action = match request.method().as_str() {
            "POST" if ledger.refused.iter().any(|name| thing["name"] == **name) => {
                return respond(400, "{}");
            }
            "POST" => "create",
            _ if !ledger.existing.contains_key(&id) => return respond(404, "{}"),
            "GET" => {
                let thing = ledger.existing[&id].clone();
                ledger
                    .reads
                    .extend(thing["name"].as_str().map(str::to_owned));
                return respond_json(200, &thing);
            }
            "PUT" => "update",
            _ => "delete",
        };
        if action == "delete" {
            thing = ledger.existing.remove(&id).unwrap();
        } else {
            thing["id"] = json!(id);
            ledger.existing.insert(id, thing.clone());
        }
        ledger
            .history
            .push(format!("{action} {}", thing["name"].as_str().unwrap()));
        drop(ledger);
        super::wait_until(|| !self.0.lock().unwrap().is_held);
        std::thread::sleep(Duration::from_millis(thing["millis"].as_u64().unwrap_or(0)));
        respond_json(200, &thing)
    }
}
