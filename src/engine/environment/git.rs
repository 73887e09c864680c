//! Git for module sources: the bundled copy, and tokens that stay out of every file.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::variables::{Env, get, set};
use crate::{engine::tools, redact::Secrets};

const TOKEN_PREFIX: &str = "GIT_TOKEN_";

pub fn configure(env: &mut Env, secrets: &Secrets, unattended: bool) {
    // The bundled git was built for another prefix, so it is told where its parts are.
    if let Some(package) =
        tools::package_dir().filter(|package| package.join("libexec/git-core").is_dir())
    {
        set(env, "GIT_EXEC_PATH", package.join("libexec/git-core"));
        set(env, "GIT_TEMPLATE_DIR", "");
        set(env, "GIT_CONFIG_NOSYSTEM", "1");
        let trusted =
            get(env, "SSL_CERT_FILE").map_or_else(|| package.join("ssl/cacert.pem"), Into::into);
        env.entry("GIT_SSL_CAINFO".into()).or_insert(trusted.into());
    }
    if unattended {
        set(env, "GIT_TERMINAL_PROMPT", "0");
    }

    let tokens = env.iter().filter_map(|(name, token)| {
        Some((
            name.to_str()?.strip_prefix(TOKEN_PREFIX)?,
            token.to_str()?.trim(),
        ))
    });
    let mut settings = Vec::new();
    for (host, token) in tokens {
        secrets.learn(token);
        let host = host.to_lowercase().replace("__", "-").replace('_', ".");
        let login = if token.contains(':') {
            token.to_owned()
        } else {
            format!("x-access-token:{token}")
        };
        // A header, since git would write a token in the URL to the clone's configuration.
        settings.push((
            format!("http.https://{host}/.extraHeader"),
            format!("Authorization: Basic {}", STANDARD.encode(login)),
        ));
        for over_ssh in [
            format!("ssh://git@{host}/"),
            format!("ssh://{host}/"),
            format!("git@{host}:"),
        ] {
            settings.push((format!("url.https://{host}/.insteadOf"), over_ssh));
        }
    }
    add_settings(env, settings);
}

/// Has git fetch from `url` what is asked of the repository at `tree`, which is only a copy of one commit.
pub fn redirect_tree(env: &mut Env, tree: &Path, url: &str) {
    let copy = format!("file://{}", tree.display());
    add_settings(env, vec![(format!("url.{url}.insteadOf"), copy)]);
}

fn add_settings(env: &mut Env, settings: Vec<(String, String)>) {
    let first: usize = get(env, "GIT_CONFIG_COUNT")
        .and_then(|count| count.parse().ok())
        .unwrap_or(0);
    for (index, (key, value)) in (first..).zip(settings) {
        set(env, &format!("GIT_CONFIG_KEY_{index}"), key);
        set(env, &format!("GIT_CONFIG_VALUE_{index}"), value);
        set(env, "GIT_CONFIG_COUNT", (index + 1).to_string());
    }
}

/// What to set, if an error's text shows a git source that could not be fetched.
pub fn hint(error_text: &str) -> Option<String> {
    let source =
        regex::Regex::new(r"(?:(?:ssh://|git::https://)(?:[^/\s]*@)?|git@)([\w.-]+(?::\d+)?)[/:]")
            .ok()?;
    let host = source.captures(error_text)?.get(1)?.as_str();
    Some(format!(
        r#"If the module is private, give a token for {host}, and it is fetched over HTTPS: "secrets": {{"{TOKEN_PREFIX}{}": "ssm:NAME"}}."#,
        host.replace('.', "_")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_in_a_source_is_not_taken_for_its_host() {
        for login in ["", "hunter22@", "hunter22:x-oauth-basic@", "me:hunter22@"] {
            let hint = hint(&format!(
                "cannot download git::https://{login}git.invalid/a.git"
            ))
            .unwrap();
            assert!(
                hint.contains("for git.invalid,") && !hint.contains("hunter22"),
                "{hint}"
            );
        }
    }

    #[test]
    fn git_reads_every_ssh_spelling_of_a_host_with_a_token_as_https() {
        let mut env: Env = std::env::vars_os()
            .filter(|(name, _)| name == "PATH")
            .collect();
        set(&mut env, "GIT_TOKEN_git_my__team_invalid", "a-token");
        configure(&mut env, &Secrets::default(), true);
        let resolved = |url| {
            // `--get-url` only rewrites, and talks to nobody.
            let mut git = std::process::Command::new("git");
            String::from_utf8(
                git.env_clear()
                    .envs(&env)
                    .args(["ls-remote", "--get-url", url])
                    .output()
                    .unwrap()
                    .stdout,
            )
            .unwrap()
        };
        for url in [
            "git@git.my-team.invalid:a/b.git",
            "ssh://git@git.my-team.invalid/a/b.git",
        ] {
            assert_eq!(resolved(url), "https://git.my-team.invalid/a/b.git\n");
        }
        assert_eq!(
            resolved("git@other.invalid:a/b.git"),
            "git@other.invalid:a/b.git\n"
        );
    }
}
