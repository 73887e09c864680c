//! A real Gitea on loopback.

use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::{
    World,
    guards::{search_path, succeed, tool},
    http::{self, json_of},
    wait_until,
};

pub struct Gitea<'a> {
    world: &'a World,
    port: u16,
    server: Option<Child>,
}

impl<'a> Gitea<'a> {
    pub fn start(world: &'a World) -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = {}\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 20000\n[security]\nINSTALL_LOCK = true\n\
             [cron.update_checker]\nENABLED = false\n[actions]\nENABLED = false\n[indexer]\nISSUE_INDEXER_TYPE = db\n",
            nix::unistd::geteuid().is_root()
        );
        super::Files::default()
            .with("custom/conf/app.ini", settings)
            .write_to(&world.path("gitea"));
        let mut gitea = Self {
            world,
            port,
            server: None,
        };
        succeed(gitea.command().arg("migrate"));
        gitea.server = Some(
            gitea
                .command()
                .arg("web")
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        gitea
    }

    fn command(&self) -> Command {
        let (mut command, home) = (
            self.world.command(tool("gitea/bin/gitea")),
            self.world.path("gitea"),
        );
        let path = format!("{}:{}", tool("gitea/bin").display(), search_path());
        command
            .env("GITEA_WORK_DIR", &home)
            .env("HOME", &home)
            .env("PATH", path);
        command
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn add_user(&self, name: &str) {
        let create = [
            "admin",
            "user",
            "create",
            "--random-password",
            "--must-change-password=false",
            "--username",
            name,
        ];
        succeed(
            self.command()
                .args(create)
                .args(["--email", &format!("{name}@example.invalid")]),
        );
    }

    pub fn token(&self, user: &str, scopes: &str) -> String {
        let make = [
            "admin",
            "user",
            "generate-access-token",
            "--raw",
            "--username",
            user,
            "--scopes",
            scopes,
        ];
        succeed(self.command().args(make).args(["--token-name", scopes]))
            .lines()
            .last()
            .unwrap()
            .to_owned()
    }

    #[track_caller]
    pub fn call(&self, token: &str, method: &str, path: &str, body: Value) -> Value {
        let mut request = http::request(
            method,
            &format!("/api/v1{path}"),
            if body.is_null() {
                String::new()
            } else {
                body.to_string()
            },
        );
        request
            .headers_mut()
            .insert("authorization", format!("token {token}").parse().unwrap());
        request
            .headers_mut()
            .insert("content-type", "application/json".parse().unwrap());
        let reply = http::send(self.port, request);
        assert!(reply.status().is_success(), "{method} {path}: {reply:?}");
        Some(json_of(reply.body()))
            .filter(|json| !json.is_null())
            .unwrap_or_else(|| String::from_utf8_lossy(reply.body()).into())
    }
}

impl Drop for Gitea<'_> {
    fn drop(&mut self) {
        if let Some(mut server) = self.server.take() {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}
