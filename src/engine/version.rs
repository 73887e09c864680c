//! Terraform's version constraints, whose `~>` differs from Cargo's and npm's.

use semver::Version;

/// `None` if the constraint cannot be read.
pub fn satisfies(version: &Version, constraints: &str) -> Option<bool> {
    constraints.split(',').try_fold(true, |all, constraint| {
        Some(satisfies_one(version, constraint.trim())? && all)
    })
}

fn satisfies_one(version: &Version, constraint: &str) -> Option<bool> {
    let (operator, bound) =
        constraint.split_at(constraint.find(|letter: char| letter.is_ascii_digit())?);
    let given = bound.split('-').next()?.split('.').count();
    let bound = Version::parse(&format!(
        "{bound}{}",
        ".0".repeat(3usize.checked_sub(given)?)
    ))
    .ok()?;
    Some(match operator.trim_end_matches('v').trim() {
        "" | "=" => *version == bound,
        "!=" => *version != bound,
        ">" => *version > bound,
        ">=" => *version >= bound,
        "<" => *version < bound,
        "<=" => *version <= bound,
        "~>" => {
            *version >= bound
                && version.major == bound.major
                && (given < 3 || version.minor == bound.minor)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constraints_read_as_terraform_reads_them() {
        let version = Version::new(1, 15, 5);
        for (constraint, expected) in [
            ("1.15.5", Some(true)),
            ("= v1.15.5", Some(true)),
            ("1.15", Some(false)),
            (">= 1.9, < 2", Some(true)),
            ("~> 1.9", Some(true)),
            ("~> 1.9.0", Some(false)),
            ("~>1.15.1, != 1.15.5", Some(false)),
            ("> 1.15.5-beta1", Some(true)),
            ("^1", None),
            ("", None),
        ] {
            assert_eq!(satisfies(&version, constraint), expected, "{constraint}");
        }
    }
}
