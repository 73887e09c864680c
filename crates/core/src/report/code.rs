//! Markdown's code spans and blocks, which keep users' text from being read as markup.

use crate::base::text;

const LONGEST_LINE: usize = 2500;

pub fn span(text: &str) -> String {
    let (ticks, text) = (
        "`".repeat(longest_backtick_run(text) + 1),
        text.replace(['\n', '\r'], " "),
    );
    let space = if ticks.len() > 1 { " " } else { "" };
    format!("{ticks}{space}{text}{space}{ticks}")
}

pub struct Block {
    /// Empty if there were no lines.
    pub text: String,
    /// How many lines there was no room for.
    pub cut: usize,
}

/// The first lines, in about `room` bytes.
pub fn block(language: &str, lines: impl Iterator<Item = String>, room: usize) -> Block {
    let (mut body, mut fence, mut cut) = (String::new(), 3, 0);
    for line in lines {
        let line = if cut == 0 {
            text::shorten(&line, LONGEST_LINE)
        } else {
            line
        };
        let needed = if cut == 0 {
            fence.max(longest_backtick_run(&line) + 1)
        } else {
            fence
        };
        if cut > 0 || body.len() + line.len() + 2 * needed > room {
            cut += 1;
            continue;
        }
        fence = needed;
        body.extend([line.as_str(), "\n"]);
    }
    let fence = "`".repeat(fence);
    let is_empty = body.is_empty() && cut == 0;
    Block {
        text: if is_empty {
            body
        } else {
            format!("{fence}{language}\n{body}{fence}\n")
        },
        cut,
    }
}

fn longest_backtick_run(text: &str) -> usize {
    text.split(|letter| letter != '`')
        .map(str::len)
        .max()
        .unwrap_or(0)
}
