//! What a plan follows from, besides its unit's code and settings.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use crate::terraform::{
    address::{config_address, split_module},
    remote_state,
};

/// They work their result out from their arguments, or from the account and the region.
const STEADY: &[&str] = &[
    "aws_arn",
    "aws_caller_identity",
    "aws_canonical_user_id",
    "aws_cloudwatch_log_data_protection_policy_document",
    "aws_default_tags",
    "aws_ecr_lifecycle_policy_document",
    "aws_elb_service_account",
    "aws_iam_policy_document",
    "aws_partition",
    "aws_region",
    "aws_service_principal",
    "cloudinit_config",
    "null_data_source",
];

/// Whether the address is that of a data source which may give something else tomorrow.
pub fn reads_outside(address: &str) -> bool {
    let bare = config_address(address);
    let kind = split_module(&bare)
        .1
        .strip_prefix("data.")
        .and_then(|rest| rest.split('.').next());
    kind.is_some_and(|kind| !STEADY.contains(&kind))
}

/// Data sources that read files, with the arguments that name them.
const FILE_READERS: &[(&str, &[&str])] = &[
    ("archive_file", &["source_dir", "source_file"]),
    ("local_file", &["filename"]),
    ("local_sensitive_file", &["filename"]),
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reads {
    /// Why the same code may have another plan tomorrow.
    pub doubts: BTreeSet<String>,
    /// Those that data sources read, as they name them.
    pub files: BTreeSet<String>,
}

impl Reads {
    /// `values` gives its arguments. Remote states are followed by themselves.
    pub fn add_data_source(&mut self, address: &str, kind: &str, values: impl FnOnce() -> Value) {
        if let Some((_, arguments)) = FILE_READERS.iter().find(|(reader, _)| *reader == kind) {
            let values = values();
            self.files.extend(
                arguments
                    .iter()
                    .filter_map(|name| Some(values[name].as_str()?.to_owned())),
            );
        } else if kind != remote_state::DATA_SOURCE && reads_outside(address) {
            self.doubts.insert(format!(
                "{} reads what lies outside the source",
                config_address(address)
            ));
        }
    }

    /// The plan does not show which file or state such a data source reads.
    pub fn add_deferred(&mut self, address: &str) {
        if reads_outside(address) {
            self.doubts.insert(format!(
                "{} was read only during the last apply",
                config_address(address)
            ));
        }
    }

    pub fn add_module(&mut self, address: &str, source: &str, version: &str) {
        let is_local = source.starts_with("./") || source.starts_with("../");
        if !is_local && !is_exact(version) && !is_pinned(source) {
            self.doubts.insert(format!(
                "{address} is not pinned to a commit or an exact version"
            ));
        }
    }
}

/// Of a constraint on a version.
pub fn is_exact(version: &str) -> bool {
    static EXACT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\s*=?\s*v?\d+\.\d+\.\d+[\w.+-]*\s*$").expect("a valid pattern")
    });
    EXACT.is_match(version)
}

/// Whether a module's address names a commit, a checksum, or a tag that ends in a whole version.
pub fn is_pinned(source: &str) -> bool {
    static PINNED: LazyLock<Regex> = LazyLock::new(|| {
        let version = r"([\w./-]*[v_-])?\d+\.\d+\.\d+([-+][\w.-]+)?";
        Regex::new(&format!(r"[?&](checksum=\w+:[[:xdigit:]]+|ref=[[:xdigit:]]{{7,64}}|(ref|version)={version})(&|$)"))
            .expect("a valid pattern")
    });
    PINNED.is_match(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_pinned_only_by_a_commit_or_a_whole_version() {
        for (source, version, is_steady) in [
            ("../a", "", true),
            ("git::https://host/a.git//b?ref=v1.2.3", "", true),
            (
                "git::https://host/a.git?depth=1&ref=vpc-1.2.3-rc.1",
                "",
                true,
            ),
            (
                "git::https://host/a.git?ref=51d462976d84fdea54b47d80dcabbf680badcdb8",
                "",
                true,
            ),
            ("a/b/aws", "= 5.1.0", true),
            ("git::https://host/a.git?ref=main", "", false),
            ("git::https://host/a.git?ref=v1", "", false),
            ("git::https://host/a.git?ref=release/1.2.3", "", false),
            ("git::https://host/a.git", "", false),
            ("https://host/a.zip", "", false),
            ("a/b/aws", "~> 5.1.0", false),
            ("a/b/aws", "", false),
        ] {
            let mut reads = Reads::default();
            reads.add_module("module.m", source, version);
            assert_eq!(reads.doubts.is_empty(), is_steady, "{source} {version}");
        }
    }
}
