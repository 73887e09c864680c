//! Programs that a configuration plainly starts.

use std::{path::Path, sync::LazyLock};

use hcl::edit::{expr::Expression, template::Element};
use regex::Regex;

use crate::{
    Expr,
    syntax::{Block, Body},
    uses::Uses,
};

const SHELL_WORDS: &[&str] = &[
    ".", ":", "[", "[[", "alias", "break", "cd", "command", "continue", "declare", "done", "echo",
    "esac", "eval", "exit", "export", "false", "fi", "for", "getopts", "hash", "kill", "local",
    "popd", "printf", "pushd", "pwd", "read", "readonly", "return", "set", "shift", "source",
    "test", "time", "trap", "true", "type", "ulimit", "umask", "unset", "wait",
];
/// The program comes after these.
const PREFIXES: &[&str] = &[
    "!", "{", "}", "do", "elif", "else", "exec", "if", "then", "until", "while",
];

pub struct ProgramUse {
    /// An address within its module.
    pub owner: String,
    pub program: String,
}

pub fn used_in(file: &Body, module_dir: &Path) -> Vec<ProgramUse> {
    let mut found = Vec::new();
    for block in &file.blocks {
        let (address, body) = (block.labels.join("."), &block.body);
        let first = |body: &Body, name: &str| first_text(body.expr(name)?.tree()?, module_dir);
        let of_provisioner = |provisioner: &Block| match provisioner.body.attribute("interpreter") {
            Some(_) => Vec::from_iter(first(&provisioner.body, "interpreter")),
            None => first(&provisioner.body, "command")
                .map(|line| started_by(&line))
                .unwrap_or_default(),
        };
        let provisioned = || {
            body.blocks("provisioner")
                .filter(|it| it.label() == "local-exec")
                .flat_map(of_provisioner)
                .collect()
        };
        let (owner, programs): (_, Vec<_>) = match (block.kind.as_str(), block.label()) {
            ("resource", _) => (address, provisioned()),
            ("removed", _) => (
                body.expr("from").map_or("", Expr::unquoted).to_owned(),
                provisioned(),
            ),
            ("data", "external") => (
                format!("data.{address}"),
                first(body, "program").into_iter().collect(),
            ),
            ("data", "local_command") => (
                format!("data.{address}"),
                first(body, "command").into_iter().collect(),
            ),
            ("action", "local_command") => (
                format!("action.{address}"),
                body.blocks("config")
                    .filter_map(|it| first(&it.body, "command"))
                    .collect(),
            ),
            _ => continue,
        };
        found.extend(programs.into_iter().map(|program| ProgramUse {
            owner: owner.clone(),
            program,
        }));
    }
    found
}

/// Returns a text, or the first of a list, with a shell's variable in the place of whatever is not known.
fn first_text(expression: &Expression, module_dir: &Path) -> Option<String> {
    let part = |element: &Element| match element {
        Element::Literal(text) => Some(text.to_string()),
        Element::Interpolation(it) if is_module_path(&it.expr) => {
            Some(module_dir.display().to_string())
        }
        Element::Interpolation(_) => Some("$unknown".to_owned()),
        Element::Directive(_) => None,
    };
    match expression {
        Expression::String(text) => Some(text.to_string()),
        Expression::StringTemplate(template) => template.iter().map(part).collect(),
        Expression::HeredocTemplate(heredoc) => heredoc.template.iter().map(part).collect(),
        Expression::Array(items) => first_text(items.get(0)?, module_dir),
        _ => None,
    }
}

fn is_module_path(expression: &Expression) -> bool {
    let references = Uses::of(expression).references;
    expression.is_traversal()
        && matches!(&references[..], [only] if only.names() == ["path", "module"])
}

/// The first word of each command of a shell script, as far as that is plain.
fn started_by(script: &str) -> Vec<String> {
    static NOT_CODE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\d?[<>]&|&>|\B#[^\n]*"#)
            .expect("a valid pattern")
    });
    let script = NOT_CODE
        .replace_all(&script.replace("\\\n", " "), "$$quoted")
        .into_owned();
    // After any of these, a word may be text, a pattern or a function, or the script has looked for itself.
    let end = [
        "<<",
        "()",
        "((",
        "case ",
        "function ",
        "command -v",
        "which ",
        "PATH=",
        "source ",
        "install ",
    ];
    let end = end
        .iter()
        .filter_map(|mark| script.find(mark))
        .min()
        .unwrap_or(script.len());
    let script = if end < script.len() {
        script[..end]
            .rsplit_once(['\n', ';', '&', '|'])
            .map_or("", |(before, _)| before)
    } else {
        &script
    };
    let program = |command: &str| {
        let word = command
            .split_whitespace()
            .find(|word| !PREFIXES.contains(word) && !word.contains('='))?;
        (!SHELL_WORDS.contains(&word)).then(|| word.to_owned())
    };
    script
        .split(['\n', ';', '&', '|'])
        .filter_map(program)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_are_surely_programs_count() {
        for (script, programs) in [
            (
                "A=1 aws s3 ls 2>&1 | jq '.a | b' && echo \"x; y\" # or; ssh",
                &["aws", "jq"][..],
            ),
            (
                "if test -e x; then\n python3 \\\n  run.py\nfi",
                &["python3"],
            ),
            ("git pull\ncat <<EOF\nsome text\nEOF", &["git"]),
            ("command -v jq || exit 0; jq .", &[]),
            ("go() { :; }; go", &[]),
        ] {
            assert_eq!(started_by(script), programs, "{script}");
        }
    }
}
