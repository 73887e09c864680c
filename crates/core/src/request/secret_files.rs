//! Secrets that the code expects as files.

use super::{RunOptions, SecretRef, entries, relative_path};
use crate::base::error::{Code, Error, Result};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretFile {
    /// From the top of the source.
    pub path: String,
    pub reference: String,
}

impl RunOptions {
    /// These must be the options of the unit in `folder`.
    pub fn secret_files_in(&self, folder: &str) -> impl Iterator<Item = Result<SecretFile>> {
        entries(&self.secret_files).map(move |(path, reference)| {
            let inside = relative_path(folder, path.trim()).ok_or_else(|| outside(path))?;
            Ok(SecretFile {
                path: inside,
                reference: reference.trim().to_owned(),
            })
        })
    }

    pub(super) fn check_secret_files(&self) -> Result<()> {
        for (path, reference) in entries(&self.secret_files) {
            SecretRef::parse(&format!("secret_files.{path:?}"), reference)?;
            // How far up a path may lead depends on the unit.
            let name = path.trim().replace("..", "up");
            let name = relative_path(".", &name).ok_or_else(|| outside(path))?;
            let name = name.trim_end_matches(".json");
            if name == "." || name.ends_with(".tf") || name.ends_with(".tofu") {
                return Err(Code::InvalidRequest.error(
                    format!("secret_files names {path:?}, which is no file, or is code that a saved plan would keep"),
                    "Put the values into a variable file, such as secrets.auto.tfvars.",
                ));
            }
        }
        Ok(())
    }
}

fn outside(path: &str) -> Error {
    Code::DirOutsideSource.error(
        format!("secret_files names {path:?}, which lies outside the source"),
        "Give a path that is relative to the unit, and that stays in the source.",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::request::RawRequest;

    #[test]
    fn a_path_is_from_the_unit_and_stays_in_the_source() {
        let path_of = |path: &str, reference: &str| {
            let request = json!({"command": "plan", "secret_files": {path: reference}});
            let options = RawRequest::parse(&request.to_string())?.options;
            let file = options.secret_files_in("env/a").next().unwrap()?;
            Ok::<_, Error>(file.path)
        };
        assert_eq!(path_of("..\\..\\x.tfvars", "ssm:/a").unwrap(), "x.tfvars");
        for (path, reference, code) in [
            ("../../../x", "ssm:/a", Code::DirOutsideSource),
            ("/etc/x", "ssm:/a", Code::DirOutsideSource),
            ("C:\\x", "ssm:/a", Code::DirOutsideSource),
            ("", "ssm:/a", Code::InvalidRequest),
            ("secret.tf.json", "ssm:/a", Code::InvalidRequest),
            ("x", "hunter22", Code::InvalidRequest),
        ] {
            let error = path_of(path, reference).unwrap_err();
            assert_eq!(error.code, code, "{path}");
            assert!(!error.cause.contains("hunter22"));
        }
    }
}
