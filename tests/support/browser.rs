//! Headless Chromium, through WebDriver.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use super::{
    World,
    http::{self, Server},
    text,
};

pub struct Browser {
    driver: Child,
    port: u16,
    session: String,
    /// The page, and every request that the browser has made.
    served: Arc<Mutex<(String, Vec<String>)>>,
    server: Server,
}

impl Browser {
    pub fn start(world: &World) -> Self {
        let served: Arc<Mutex<(String, Vec<String>)>> = Arc::default();
        let serving = served.clone();
        let server = Server::start(move |request| {
            let (page, requests) = &mut *serving.lock().unwrap();
            requests.push(request.uri().path().to_owned());
            hyper::Response::builder().header("content-type", "text/html").body(page.clone().into()).unwrap()
        });
        let mut driver = world
            .command("chromedriver")
            .env("HOME", world.path(""))
            .arg("--port=0")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines
            .find_map(|line| line.split_once("successfully on port ")?.1.trim_end_matches('.').parse().ok())
            .unwrap();
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--window-size=1200,900",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        args.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self { driver, port, session: String::new(), served, server };
        browser.session =
            format!("/{}", text(&browser.call("", json!({"capabilities": {"alwaysMatch": options}}))["sessionId"]));
        browser
    }

    fn call(&self, path: &str, body: Value) -> Value {
        let reply =
            http::send(self.port, http::request("POST", &format!("/session{}{path}", self.session), body.to_string()));
        assert_eq!(reply.status(), 200, "{:?}", reply.body());
        http::json_of(reply.body())["value"].take()
    }

    pub fn open(&self, page: String) {
        self.served.lock().unwrap().0 = page;
        self.call("/url", json!({"url": format!("{}/page", self.server.url())}));
    }

    pub fn run(&self, script: &str) -> Value {
        self.call("/execute/sync", json!({"script": script, "args": []}))
    }

    fn element(&self, selector: &str) -> String {
        let found = self.call("/element", json!({"using": "css selector", "value": selector}));
        format!("/element/{}", text(found.as_object().unwrap().values().next().unwrap()))
    }

    pub fn click(&self, selector: &str) {
        self.call(&format!("{}/click", self.element(selector)), json!({}));
    }

    pub fn type_into(&self, selector: &str, keys: &str) {
        self.call(&format!("{}/value", self.element(selector)), json!({"text": keys}));
    }

    pub fn fits_a_phone(&self) -> bool {
        let phone = json!({"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        self.call("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": phone}));
        self.run("return document.documentElement.scrollWidth <= 375") == true
    }

    /// A request that the page's policy blocked would show in the console.
    pub fn requests(&self) -> Vec<String> {
        assert_eq!(self.call("/se/log", json!({"type": "browser"})), json!([]));
        self.served.lock().unwrap().1.clone()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http::send(self.port, http::request("DELETE", &format!("/session{}", self.session), ""));
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
