//! The credentials in a URL. They are secret by where they stand, though nobody has declared them.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

/// A user's name of this length is a token.
const SHORTEST_TOKEN: usize = 20;

pub struct Credential {
    pub span: Range<usize>,
    /// Otherwise it may be only somebody's name.
    pub is_certain: bool,
}

pub fn credentials(text: &str) -> Vec<Credential> {
    // A password may hold a slash that nobody has escaped. Digits before the slash are a port.
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(https?)?://([^\s"'/?#]+|[^\s"'/:@\[]+:[0-9]*[^\s"'/@0-9][^\s"'@]*)@"#)
            .expect("a valid pattern")
    });
    static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"(?i)[?&](?:sshkey|sig|[\w-]*(?:token|secret|password|signature))=([^\s"'&#\\]+)"#,
        )
        .expect("a valid pattern")
    });
    if !text.contains("://") && !text.contains("sshkey=") {
        return Vec::new();
    }
    let logins = LOGIN.captures_iter(text).filter_map(|found| {
        let login = found.get(2)?;
        let is_certain = login.as_str().contains(':') || login.len() >= SHORTEST_TOKEN;
        // Other schemes name a user as a matter of course, as in `ssh://git@host`.
        let is_http = found.get(1).is_some();
        (is_http || login.as_str().contains(':')).then(|| Credential {
            span: login.range(),
            is_certain,
        })
    });
    let parameters = PARAMETER
        .captures_iter(text)
        .filter_map(|found| found.get(1));
    logins
        .chain(parameters.map(|value| Credential {
            span: value.range(),
            is_certain: true,
        }))
        .collect()
}

#[cfg(test)]
mod tests {
    use crate::redact::Secrets;

    #[test]
    fn only_credentials_are_masked() {
        for (text, masked) in [
            (
                "git::https://t0ken:x-oauth-basic@host/a.git?ref=v1",
                "git::https://(sensitive)@host/a.git?ref=v1",
            ),
            ("'https://t0ken@host': no", "'https://(sensitive)@host': no"),
            ("postgres://app:p@ss@db/x", "postgres://(sensitive)@db/x"),
            ("https://id:ab/cd+e@host/a", "https://(sensitive)@host/a"),
            (
                "git::ssh://git@host/a?sshkey=QUJD&ref=v1",
                "git::ssh://git@host/a?sshkey=(sensitive)&ref=v1",
            ),
            (
                "s3::https://host/a?aws_access_key_secret=abc",
                "s3::https://host/a?aws_access_key_secret=(sensitive)",
            ),
        ] {
            assert_eq!(Secrets::default().mask(text), masked);
        }
        for text in [
            "https://host:8443/a@v1",
            "https://host/@scope/name",
            "https://host?to=a@b.c",
            "a:b@c",
        ] {
            assert_eq!(Secrets::default().mask(text), text);
        }
    }

    #[test]
    fn an_output_with_a_users_name_alone_is_kept() {
        let gives_away = |text: &str| Secrets::default().redactor().finds_secret_in(&text.into());
        assert!(
            gives_away("https://user:password@host")
                && gives_away("https://ghp_0123456789abcdefghij@host")
        );
        assert!(!gives_away("https://user@host"));
    }
}
