//! Globs of folders, as `units`, `role_arns` and the `[units."GLOB"]` tables have them.

use glob::{MatchOptions, Pattern};

use crate::base::error::{Code, Result};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// `*` stays within one name, and `**` crosses folders. `a/**` covers `a` too.
pub fn matches(glob: &str, path: &str) -> bool {
    let Some(wildcard) = glob.find(WILDCARDS) else {
        return glob == path;
    };
    let options = MatchOptions {
        require_literal_separator: true,
        ..MatchOptions::new()
    };
    match path {
        "." => glob == "**",
        _ if glob
            .strip_suffix("/**")
            .is_some_and(|folder| matches(folder, path)) =>
        {
            true
        }
        _ => {
            path.starts_with(&glob[..wildcard])
                && Pattern::new(glob).is_ok_and(|it| it.matches_with(path, options))
        }
    }
}

/// Whether some glob matches, and none with a `!` does. With only those, everything else is meant.
pub fn selects(globs: &[String], path: &str) -> bool {
    GlobTarget::from(path).is_selected_by(globs)
}

/// A unit as globs see it. One with an `@` is matched against its name, and any other against its folder.
/// The two differ only in a fleet.
#[derive(Clone, Copy)]
pub struct GlobTarget<'a> {
    pub name: &'a str,
    pub folder: &'a str,
}

impl GlobTarget<'_> {
    pub fn is_selected_by(self, globs: &[String]) -> bool {
        let is_match = |glob: &str| {
            matches(
                glob,
                if glob.contains('@') {
                    self.name
                } else {
                    self.folder
                },
            )
        };
        let mut wanted = globs
            .iter()
            .filter(|glob| !glob.starts_with('!'))
            .peekable();
        let is_wanted =
            (wanted.peek().is_none() && !globs.is_empty()) || wanted.any(|glob| is_match(glob));
        is_wanted
            && !globs
                .iter()
                .filter_map(|glob| glob.strip_prefix('!'))
                .any(is_match)
    }
}

impl<'a> From<&'a str> for GlobTarget<'a> {
    fn from(folder: &'a str) -> Self {
        Self {
            name: folder,
            folder,
        }
    }
}

impl std::fmt::Display for GlobTarget<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

/// Of two globs that match, the one with the higher number wins.
pub fn specificity(glob: &str) -> (usize, bool) {
    (
        glob.chars()
            .filter(|letter| !WILDCARDS.contains(letter))
            .count(),
        !glob.contains("**"),
    )
}

/// The glob that matches only `path`.
pub fn escape(path: &str) -> String {
    Pattern::escape(path)
}

/// Without `./`, backslashes or a slash at the end.
pub fn normalised(field: &str, glob: &str) -> Result<String> {
    let invalid = |why: &str, fix: &str| {
        Code::InvalidRequest.error(format!("{field} has {glob:?}, which {why}"), fix)
    };
    let (sign, rest) = glob
        .trim()
        .strip_prefix('!')
        .map_or(("", glob.trim()), |rest| ("!", rest.trim()));
    let is_plain = !rest.is_empty() && rest.split(['/', '\\']).all(|part| part != "..");
    let path = super::relative_path(".", rest).filter(|_| is_plain);
    let path = path.ok_or_else(|| {
        invalid(
            "is no relative path",
            "Write it as envs/** is, without .. or a leading /.",
        )
    })?;
    if path.contains(['{', ',']) {
        return Err(invalid(
            "lists alternatives",
            "Give each as a glob of its own.",
        ));
    }
    Pattern::new(&path).map_err(|error| {
        invalid(
            &format!("is no glob: {}", error.msg),
            "Write it as envs/** is.",
        )
    })?;
    Ok(format!("{sign}{path}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn globs_select_folders() {
        let all = [".", "a", "a/b", "a/b/c", "ab", "m/a"];
        for (globs, selected) in [
            (&["**"][..], &all[..]),
            (&["*"], &["a", "ab"]),
            (&["./a/**/"], &["a", "a/b", "a/b/c"]),
            (&["!a\\b", "a/**", "."], &[".", "a", "a/b/c"]),
            (&["**/a"], &["a", "m/a"]),
            (&["! a/**", "!m/*"], &[".", "ab"]),
            (&[], &[]),
        ] {
            let globs: Vec<_> = globs
                .iter()
                .map(|glob| normalised("units", glob).unwrap())
                .collect();
            assert_eq!(
                all.into_iter()
                    .filter(|path| selects(&globs, path))
                    .collect::<Vec<_>>(),
                selected,
                "{globs:?}"
            );
        }
        for bad in ["", "../a", "/a", "a**", "{a,b}", "a,b", "a/["] {
            assert_eq!(
                normalised("units", bad).unwrap_err().code,
                Code::InvalidRequest,
                "{bad}"
            );
        }
    }

    proptest! {
        #[test]
        fn an_escaped_path_matches_only_itself(path in "[a*?\\[\\]]{1,3}(/[a*]{1,2})?", other in "[a*?\\[\\]]{1,3}(/[a*]{1,2})?") {
            prop_assert!(matches(&escape(&path), &path));
            prop_assert_eq!(matches(&escape(&path), &other), path == other);
        }
    }
}
