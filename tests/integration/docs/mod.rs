//! The manual says what the product does.

mod blocks;
mod commands;
mod layers;
mod tables;

use crate::support::{guards::repository, manual::Page};

/// The first group of each match.
fn captures(pattern: &str, text: &str) -> Vec<String> {
    regex::Regex::new(pattern)
        .unwrap()
        .captures_iter(text)
        .map(|found| found[1].to_owned())
        .collect()
}

#[test]
fn links_lead_to_a_file_and_to_a_heading_in_it() {
    for page in Page::all().into_iter().chain([Page::read("CHANGELOG.md")]) {
        for link in captures(r#"(?:\]\(|src=")([^):"]+)[)"]"#, &page.prose()) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let own = repository().join(&page.name);
            let path = if file.is_empty() {
                own
            } else {
                own.parent().unwrap().join(file)
            };
            assert!(path.exists(), "{} links to {link}", page.name);
            if !anchor.is_empty() {
                let is_kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
                let anchor_of = |heading: &String| {
                    heading
                        .to_lowercase()
                        .replace(' ', "-")
                        .chars()
                        .filter(is_kept)
                        .collect()
                };
                let headings =
                    captures(r"(?m)^#+ (.*)", &Page::read(path.to_str().unwrap()).prose());
                assert!(
                    headings
                        .iter()
                        .map(anchor_of)
                        .any(|it: String| it == anchor),
                    "{} links to {link}",
                    page.name
                );
            }
        }
    }
}

#[test]
fn only_the_changelog_speaks_of_earlier_releases() {
    for page in Page::all() {
        let found = captures(r"(?i)(\b0\.1\.0|earlier release|older release)", &page.text);
        assert_eq!(found, [""; 0], "{}", page.name);
    }
}

#[test]
fn the_readme_links_every_page() {
    let pages = Page::all();
    for page in &pages[1..] {
        assert!(
            pages[0].text.contains(&format!("({})", page.name)),
            "{}",
            page.name
        );
    }
}
