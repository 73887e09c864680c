//! The arguments that `extra_arguments` gives Terraform.

const TAKE_A_VALUE: &[&str] = &[
    "-backend-config",
    "-exclude",
    "-exclude-file",
    "-lock-timeout",
    "-out",
    "-parallelism",
    "-replace",
    "-target",
    "-target-file",
    "-var",
    "-var-file",
];

/// Each flag as one `-name=value`, however it was spelt.
pub fn joined(args: &[String]) -> Vec<String> {
    let mut args = args.iter();
    let next_flag = || {
        let arg = args.next()?;
        let arg = arg
            .strip_prefix('-')
            .filter(|rest| rest.starts_with('-'))
            .unwrap_or(arg);
        let value = TAKE_A_VALUE.contains(&arg).then(|| args.next()).flatten();
        Some(value.map_or(arg.to_owned(), |value| format!("{arg}={value}")))
    };
    std::iter::from_fn(next_flag).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_flag_gives_the_same() {
        let args = [
            "-parallelism",
            "1",
            "--var",
            "a=-1",
            "-var=b=2",
            "--no-color",
        ]
        .map(String::from);
        assert_eq!(
            joined(&args),
            ["-parallelism=1", "-var=a=-1", "-var=b=2", "-no-color"]
        );
    }
}
