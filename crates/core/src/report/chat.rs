//! A message for Slack or Teams, as a custom notification of Amazon Q Developer.

use serde_json::json;

use crate::{
    base::{error::Error, text},
    run::outcome::{NONE, Outcome},
};

/// Amazon Q drops a message whose title is over 250 characters, or whose description is over 8,000.
const LONGEST_TITLE: usize = 240;
const LONGEST_TEXT: usize = 2000;

pub struct Message {
    /// Holds no text of a user's but a stack's name.
    pub title: String,
    /// Messages with the same id share a thread.
    pub thread: String,
    /// Redacted.
    pub lines: Vec<String>,
    /// Each link's text and target.
    pub links: Vec<(&'static str, String)>,
}

impl Message {
    pub fn of(title: String, thread: &str, result: Result<&Outcome, &Error>) -> Self {
        let line = result.map_or_else(Error::to_string, |outcome| outcome.summary.clone());
        let report = result
            .ok()
            .map(|outcome| outcome.report_url.clone())
            .filter(|link| link != NONE);
        Self {
            title,
            thread: thread.to_owned(),
            lines: vec![line],
            links: Vec::from_iter(report.map(|it| ("Report", it))),
        }
    }

    pub fn to_json(&self) -> String {
        let (title, text) = (
            text::shorten(&self.title, LONGEST_TITLE),
            text::shorten(&self.lines.join("\n"), LONGEST_TEXT),
        );
        // Slack finds mentions and links even inside code, and the two chats escape them differently.
        let inert = text::printable(&text)
            .replace('`', "'")
            .replace('<', "‹")
            .replace('>', "›")
            .replace('@', "@\u{200b}");
        let links: String = self
            .links
            .iter()
            .map(|(name, link)| format!("\n{name}: {link}"))
            .collect();
        let description = format!(
            "```\n{}\n```{links}",
            text::shorten(&inert, 3 * LONGEST_TEXT)
        );
        json!({"version": "1.0", "source": "custom",
            "content": {"textType": "client-markdown", "title": title, "description": description},
            "metadata": {"threadId": self.thread, "summary": title}})
        .to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn users_text_stays_in_its_block_and_mentions_nobody(line in "(```|<!channel>|@here|\n|\u{1b}|語){0,900}") {
            let message = Message { title: "t".into(), thread: "r".into(), lines: vec![line.repeat(3)], links: Vec::new() };
            let message: serde_json::Value = serde_json::from_str(&message.to_json()).unwrap();
            let description = message["content"]["description"].as_str().unwrap();
            prop_assert_eq!(description.matches('`').count(), 6);
            prop_assert!(description.len() < 7000 && !description.contains('<') && !description.contains("@here"));
        }
    }
}
