//! Programs that a configuration plainly starts.

use std::{path::Path, sync::LazyLock};

use regex::Regex;

use crate::syntax::{self, Attribute, Block, Body};

const SHELL_WORDS: &[&str] = &[
    ".", ":", "[", "[[", "alias", "break", "cd", "command", "continue", "declare", "done", "echo", "esac", "eval",
    "exit", "export", "false", "fi", "for", "getopts", "hash", "kill", "local", "popd", "printf", "pushd", "pwd",
    "read", "readonly", "return", "set", "shift", "source", "test", "time", "trap", "true", "type", "ulimit", "umask",
    "unset", "wait",
];
/// The program comes after these.
const PREFIXES: &[&str] = &["!", "{", "}", "do", "elif", "else", "exec", "if", "then", "until", "while"];

pub struct ProgramUse {
    /// An address within its module.
    pub owner: String,
    pub program: String,
}

pub fn used_in(file: &Body, module_dir: &Path) -> Vec<ProgramUse> {
    let mut found = Vec::new();
    for block in &file.blocks {
        let (address, body) = (block.labels.join("."), &block.body);
        let first = |body: &Body, name: &str| body.attribute(name).and_then(|it| first_text(it, module_dir));
        let of_provisioner = |provisioner: &Block| match provisioner.body.attribute("interpreter") {
            Some(interpreter) => Vec::from_iter(first_text(interpreter, module_dir)),
            None => first(&provisioner.body, "command").map(|line| started_by(&line)).unwrap_or_default(),
        };
        let provisioned =
            || body.blocks("provisioner").filter(|it| it.label() == "local-exec").flat_map(of_provisioner).collect();
        let (owner, programs): (_, Vec<_>) = match (block.kind.as_str(), block.label()) {
            ("resource", _) => (address, provisioned()),
            ("removed", _) => (body.attribute("from").map_or("", Attribute::unquoted).to_owned(), provisioned()),
            ("data", "external") => (format!("data.{address}"), first(body, "program").into_iter().collect()),
            ("data", "local_command") => (format!("data.{address}"), first(body, "command").into_iter().collect()),
            ("action", "local_command") => (
                format!("action.{address}"),
                body.blocks("config").filter_map(|it| first(&it.body, "command")).collect(),
            ),
            _ => continue,
        };
        found.extend(programs.into_iter().map(|program| ProgramUse { owner: owner.clone(), program }));
    }
    found
}

/// A template, or the first of a list, with a shell's variable in the place of whatever is not known.
fn first_text(attribute: &Attribute, module_dir: &Path) -> Option<String> {
    static INTERPOLATION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{[^{}]*\}").expect("a valid pattern"));
    static FIRST_ITEM: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"^\[\s*("[^"]*")"#).expect("a valid pattern"));
    let code = attribute.code.replace("${path.module}", &module_dir.to_string_lossy());
    let code = INTERPOLATION.replace_all(&code, "$$unknown");
    let code = FIRST_ITEM.captures(&code).and_then(|found| found.get(1)).map_or(&*code, |first| first.as_str());
    Some(syntax::value_of(code)?.as_str()?.to_owned())
}

/// The first word of each command of a shell script, as far as that is plain.
fn started_by(script: &str) -> Vec<String> {
    static NOT_CODE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\d?[<>]&|&>|\B#[^\n]*"#).expect("a valid pattern")
    });
    let script = NOT_CODE.replace_all(&script.replace("\\\n", " "), "$$quoted").into_owned();
    // After any of these, a word may be text, a pattern or a function, or the script has looked for itself.
    let end = ["<<", "()", "((", "case ", "function ", "command -v", "which ", "PATH=", "source ", "install "];
    let end = end.iter().filter_map(|mark| script.find(mark)).min().unwrap_or(script.len());
    let script = if end < script.len() {
        script[..end].rsplit_once(['\n', ';', '&', '|']).map_or("", |(before, _)| before)
    } else {
        &script
    };
    let program = |command: &str| {
        let word = command.split_whitespace().find(|word| !PREFIXES.contains(word) && !word.contains('='))?;
        (!SHELL_WORDS.contains(&word)).then(|| word.to_owned())
    };
    script.split(['\n', ';', '&', '|']).filter_map(program).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_are_surely_programs_count() {
        for (script, programs) in [
            ("A=1 aws s3 ls 2>&1 | jq '.a | b' && echo \"x; y\" # or; ssh", &["aws", "jq"][..]),
            ("if test -e x; then\n python3 \\\n  run.py\nfi", &["python3"]),
            ("git pull\ncat <<EOF\nsome text\nEOF", &["git"]),
            ("command -v jq || exit 0; jq .", &[]),
            ("go() { :; }; go", &[]),
        ] {
            assert_eq!(started_by(script), programs, "{script}");
        }
    }
}
