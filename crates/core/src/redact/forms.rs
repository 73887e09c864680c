//! The spellings in which Terraform, providers and their libraries print a value.

use std::fmt::Write;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use percent_encoding::utf8_percent_encode;
use serde_json::Value;

use crate::base::text::URL_UNRESERVED;

/// A word of a secret counts alone from this length on, since errors are wrapped between words.
const LONG_WORD: usize = 16;

/// Visits one at a time, so that a large secret is never held in all of them at once.
pub fn each(secret: &str, mut visit: impl FnMut(&str)) {
    visit(secret);
    // Multi-line strings are printed indented.
    secret
        .lines()
        .map(str::trim)
        .filter(|line| line.chars().any(char::is_alphanumeric))
        .for_each(&mut visit);
    secret
        .split_whitespace()
        .filter(|word| word.len() >= LONG_WORD)
        .for_each(&mut visit);

    if !secret.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        let json = json_escaped(secret);
        visit(&json.replace("${", "$${").replace("%{", "%%{"));
        let for_html = json
            .replace('<', "\\u003c")
            .replace('>', "\\u003e")
            .replace('&', "\\u0026");
        for form in [json, for_html] {
            visit(&form);
            visit(&json_escaped(&form));
            visit(
                &utf8_percent_encode(&form, URL_UNRESERVED)
                    .to_string()
                    .replace("%20", "+"),
            );
            visit(&escaping(&form, |letter| !letter.is_ascii(), as_utf16));
        }
        visit(&go_quoted(secret, is_unprintable));
        visit(&go_quoted(secret, |letter| {
            !letter.is_ascii() || letter.is_control()
        }));
        let xml = secret
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        visit(&xml.replace('"', "&#34;").replace('\'', "&#39;"));
        visit(&xml.replace('"', "&quot;").replace('\'', "&apos;"));
        visit(&xml);
        let url = utf8_percent_encode(secret, URL_UNRESERVED).to_string();
        visit(&url.replace("%20", "+"));
        visit(&url);
    }
    // A few digits would be found in any hash.
    if secret.len() >= 8 {
        visit(&hex::encode(secret));
    }

    let mut visit_both_alphabets = |base64: &str| {
        visit(base64);
        visit(&base64.replace('+', "-").replace('/', "_"));
    };
    visit_both_alphabets(&STANDARD.encode(secret));
    // Inside a longer base64 text the secret may start at any of three offsets. The characters at
    // either end also depend on its neighbours, so they are left off.
    for offset in 0..3 {
        let padded = [&[0; 2][..offset], secret.as_bytes()].concat();
        visit_both_alphabets(
            &STANDARD_NO_PAD.encode(&padded)[(offset * 4).div_ceil(3)..padded.len() * 4 / 3],
        );
    }
}

pub fn json_escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn escaping(
    text: &str,
    needs_escape: impl Fn(char) -> bool,
    escape: impl Fn(char, &mut String),
) -> String {
    let mut escaped = String::with_capacity(text.len());
    text.chars().for_each(|letter| {
        if needs_escape(letter) {
            escape(letter, &mut escaped)
        } else {
            escaped.push(letter)
        }
    });
    escaped
}

fn as_utf16(letter: char, into: &mut String) {
    letter
        .encode_utf16(&mut [0; 2])
        .iter()
        .for_each(|unit| _ = write!(into, "\\u{unit:04x}"));
}

fn is_unprintable(letter: char) -> bool {
    let is_invisible =
        matches!(letter, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{206f}' | '\u{feff}');
    letter.is_control() || (letter.is_whitespace() && letter != ' ') || is_invisible
}

/// Go's `%q` and `%+q`, less the quotes.
fn go_quoted(text: &str, needs_escape: fn(char) -> bool) -> String {
    const NAMED: (&str, &[u8]) = ("\"\\\x07\x08\t\n\x0b\x0c\r", b"\"\\abtnvfr");
    let escape = |letter: char, into: &mut String| {
        let _ = match (NAMED.0.find(letter), u32::from(letter)) {
            (Some(at), _) => write!(into, "\\{}", char::from(NAMED.1[at])),
            (None, code @ ..0x80) => write!(into, "\\x{code:02x}"),
            (None, code @ ..0x10000) => write!(into, "\\u{code:04x}"),
            (None, code) => write!(into, "\\U{code:08x}"),
        };
    };
    escaping(
        text,
        |letter| matches!(letter, '"' | '\\') || needs_escape(letter),
        escape,
    )
}
