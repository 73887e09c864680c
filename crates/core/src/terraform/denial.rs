//! What to tell the deployer when a role that plans was refused some data.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;

use crate::base::text;

/// Each is how AWS or the provider names what was refused, and the ARN that follows from it.
const WORDINGS: &[(&str, &str)] = &[
    (
        r#"not authorized to perform:? (?:s3:GetObject\w*|dynamodb:GetItem|secretsmanager:GetSecretValue) on (?:resource: )?"?(arn:[^\s"]*[^\s".,)])"#,
        "$1",
    ),
    (
        r"SSM Parameter \(/?([^\s():]+)\).*kms:Decrypt",
        "arn:aws:ssm:*:*:parameter/$1",
    ),
    // The refusal of a HEAD request has no body.
    (
        r"S3 Bucket \(([^\s()]+)\) Object \(/?([^()]+)\).*403",
        "arn:aws:s3:::$1/$2",
    ),
    (r"S3 Object \(([^\s()/]+/[^()]+)\).*403", "arn:aws:s3:::$1"),
    (
        r#"object "([^"]+)" in S3 bucket "([^"]+)".*403"#,
        "arn:aws:s3:::$2/$1",
    ),
    (r"s3:GetObject on s3://(\S+) was denied", "arn:aws:s3:::$1"),
];

/// `printed` is a failure's text, with its lines joined.
pub fn hint(printed: &str) -> Option<String> {
    static PATTERNS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        WORDINGS
            .iter()
            .map(|(wording, arn)| (Regex::new(wording).expect("a valid pattern"), *arn))
            .collect()
    });
    let mut arns = BTreeSet::new();
    for diagnostic in printed.split("Error: ") {
        let found = PATTERNS
            .iter()
            .find_map(|(pattern, form)| Some((pattern.captures(diagnostic)?, form)));
        if let Some((parts, form)) = found {
            let mut arn = String::new();
            parts.expand(form, &mut arn);
            arns.insert(arn);
        }
    }
    (!arns.is_empty()).then(|| {
        format!(
            "A role that plans reads only the data that the deployer lists. Add {} to data_arns, or to state_arns if it is a state.",
            text::list(arns, 10)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_wording_gives_the_arn_to_add() {
        for (printed, arn) in [
            (
                r#"User: r is not authorized to perform: s3:GetObject on resource: "arn:aws:s3:::b/k.zip" with an explicit deny"#,
                "arn:aws:s3:::b/k.zip",
            ),
            (
                "not authorized to perform: dynamodb:GetItem on resource: arn:aws:dynamodb:r:1:table/t with",
                "arn:aws:dynamodb:r:1:table/t",
            ),
            (
                "reading SSM Parameter (/a/b): r is not authorized to perform: kms:Decrypt on resource: arn:aws:kms:r:1:key/k",
                "arn:aws:ssm:*:*:parameter/a/b",
            ),
            (
                "reading S3 Object (b/a key): operation error S3: HeadObject, StatusCode: 403",
                "arn:aws:s3:::b/a key",
            ),
            (
                "downloading S3 Bucket (b) Object (k): StatusCode: 403",
                "arn:aws:s3:::b/k",
            ),
            (
                r#"Unable to access object "env/state" in S3 bucket "b": StatusCode: 403"#,
                "arn:aws:s3:::b/env/state",
            ),
        ] {
            assert!(
                hint(printed).unwrap().contains(&format!("Add {arn} to")),
                "{printed}"
            );
        }
        assert_eq!(
            hint("Error: reading S3 Object (b/k): StatusCode: 500 Error: ec2 StatusCode: 403"),
            None
        );
    }
}
