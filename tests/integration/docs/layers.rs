//! The core's modules import one way, in the order of the architecture page.

use std::collections::BTreeSet;

use super::*;
use crate::support::{guards::repository, *};

/// Returns the first name of each path that starts at `crate::`, also within braces.
fn imported_by(code: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for (start, prefix) in code.match_indices("crate::") {
        let mut depth = 0;
        let mut is_first_name = true;
        for token in captures(
            r"(\w+|[{},;])",
            code[start + prefix.len()..].split(';').next().unwrap(),
        ) {
            match token.as_str() {
                "{" => depth += 1,
                "}" => depth -= 1,
                "," => is_first_name = depth == 1,
                name if std::mem::take(&mut is_first_name) => _ = names.insert(name.to_owned()),
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
    }
    names
}

#[test]
fn each_module_of_the_core_imports_only_those_before_it() {
    let page = Page::read("docs/architecture.md").text;
    let table = page
        .split("| In `crates/core/src/` |")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap();
    let layers = captures(r"(?m)^\| `(\w+)/`", table);
    let mut seen = BTreeSet::new();
    for (file, content) in Files::of_folder(&repository().join("crates/core/src")).0 {
        let Some((layer, _)) = file.split_once('/') else {
            continue;
        };
        let place = layers
            .iter()
            .position(|name| name == layer)
            .unwrap_or_else(|| panic!("{layer} is not listed"));
        seen.insert(layer.to_owned());
        // A test may use any layer to set its scene.
        let content = String::from_utf8_lossy(&content);
        let code = content.split("#[cfg(test)]").next().unwrap();
        if !file.ends_with("/tests.rs") && !code.contains("#[test]") {
            let later: Vec<_> = imported_by(code)
                .into_iter()
                .filter(|name| !layers[..=place].contains(name))
                .collect();
            assert_eq!(later, [""; 0], "{file}");
        }
    }
    assert_eq!(seen, BTreeSet::from_iter(layers));
}
