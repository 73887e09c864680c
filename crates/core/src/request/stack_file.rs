//! `tfrelay.toml`: settings that live in the source, where no 1,000-character limit applies.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Deferred, EngineKind, Lockfile, LogLevel, Request, lenient, parse::refuse_unknown, with_shared_fields};
use crate::{
    error::{Code, Error, Result},
    text,
};

with_shared_fields! {
    /// One stack's settings. The request overrides them.
    pub struct Stack {}
}

with_shared_fields! {
    /// `tfrelay.toml`. Top-level values hold for every stack.
    pub struct StackFile {
        /// Settings by stack name.
        pub stacks: BTreeMap<String, Stack>,
    }
}

/// Fills what the request leaves open. Maps merge by key, and guards only tighten.
macro_rules! fill {
    ($request:ident from $layer:ident) => {
        fill!(@values $request $layer: dir var_files workspace targets replace destroy lockfile engine deferred ignore);
        fill!(@values $request $layer: backend_config_files refresh_only refresh parallelism lock_timeout log_level);
        fill!(@maps $request $layer: vars backend_config env secrets);
        $request.tighten(&$layer.protect, $layer.max_destroy);
    };
    (@values $request:ident $layer:ident: $($field:ident)*) => {
        $($request.$field = $request.$field.take().or_else(|| $layer.$field.clone());)*
    };
    (@maps $request:ident $layer:ident: $($field:ident)*) => {
        $(if let Some(mut merged) = $layer.$field.clone() {
            merged.extend($request.$field.take().into_iter().flatten());
            $request.$field = Some(merged);
        })*
    };
}

impl StackFile {
    pub const NAME: &str = "tfrelay.toml";

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (content, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            return Err(
                Code::InvalidStackFile.error("tfrelay.toml is not UTF-8 text", "Save it with the encoding UTF-8.")
            );
        }
        let content = &*content;
        let table: toml::Table = toml::from_str(content).map_err(|error| invalid(content, &error))?;
        let stacks = table.get("stacks").and_then(toml::Value::as_table).into_iter().flatten();
        let stacks =
            stacks.filter_map(|(name, stack)| Some((format!("[stacks.{name}] of tfrelay.toml"), stack.as_table()?)));
        for (place, stack) in stacks {
            refuse_role(stack)?;
            refuse_unknown(stack.keys(), &Stack::default(), &place)?;
        }
        refuse_role(&table)?;
        refuse_unknown(table.keys(), &Self::default(), Self::NAME)?;
        toml::from_str(content).map_err(|error| invalid(content, &error))
    }

    pub fn complete(&self, mut request: Request) -> Result<Request> {
        // The pipeline module names a stack `PIPELINE.ENVIRONMENT`.
        let table_of = |name: &str| self.stacks.get(name).or_else(|| self.stacks.get(name.split_once('.')?.1));
        match request.stack.as_ref().map(|name| table_of(name).ok_or(name)) {
            Some(Ok(stack)) => {
                fill!(request from stack);
            }
            // With nothing else to say what to plan, the name can only be a slip.
            Some(Err(name)) if !self.stacks.is_empty() && request.dir.is_none() => {
                return Err(Code::UnknownStack.error(
                    format!("tfrelay.toml has no stack `{name}`; it has {}", text::list(self.stacks.keys(), 50)),
                    format!("Name one of those, add [stacks.{name}], or give a dir."),
                ));
            }
            _ => {}
        }
        fill!(request from self);
        request.normalised()
    }
}

impl Request {
    /// This request, with what it leaves open taken from an earlier one.
    pub fn over(self, earlier: &Self) -> Self {
        let mut request = Self { role_arn: self.role_arn.or(earlier.role_arn.clone()), ..self };
        fill!(request from earlier);
        request
    }
}

fn refuse_role(table: &toml::Table) -> Result<()> {
    if table.contains_key("role_arn") {
        return Err(Code::InvalidStackFile.error(
            "tfrelay.toml sets role_arn, but a commit may not choose the role that it runs as",
            "Give role_arn in the request: plan and apply each name their own.",
        ));
    }
    Ok(())
}

/// The line is named and not quoted: it may hold a secret.
fn invalid(content: &str, error: &toml::de::Error) -> Error {
    let before = error.span().and_then(|span| content.get(..span.start)).unwrap_or_default();
    let line = before.matches('\n').count();
    let fix = content.split('\n').nth(line).and_then(lenient::slip).unwrap_or("Correct that line.");
    Code::InvalidStackFile.error(format!("tfrelay.toml, line {}: {}", line + 1, error.message().trim()), fix)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FILE: &str = "protect = 'a.*'\nvars = { x = 1, y = 1 }\n\n[stacks.stg]\ndir = './env/stg/'\nmax_destroy = 2\nvars = { y = 2, z = 2 }\n";

    fn completed(file: impl AsRef<[u8]>, request: Value) -> Result<Value> {
        let request = StackFile::parse(file.as_ref())?.complete(Request::parse(&request.to_string())?)?;
        Ok(request.to_json().into())
    }

    #[test]
    fn the_request_overrides_values_and_only_tightens_guards() {
        let request = json!({"command":"plan","stack":"stg","vars":{"z":3},"protect":["b.c"],"max_destroy":9});
        let expected = json!({"command":"plan","stack":"stg","dir":"env/stg","vars":{"x":1,"y":2,"z":3},
            "protect":["b.c","a.*"],"max_destroy":2});
        assert_eq!(completed(FILE, request.clone()).unwrap(), expected);
        let from_notepad = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        assert_eq!(completed(&from_notepad, request.clone()).unwrap(), expected);
        let as_unicode: Vec<u8> = from_notepad.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(completed(as_unicode, request).unwrap(), expected);
    }

    #[test]
    fn a_bad_file_names_its_cause() {
        for (file, code, words) in [
            (FILE, Code::UnknownStack, "it has stg"),
            ("[stacks.a]\nvar_file = 'x'", Code::UnknownField, "`var_files`"),
            ("[stacks.a]\nrole_arn = 'x'", Code::InvalidStackFile, "may not choose"),
            ("\ndir = “a”", Code::InvalidStackFile, "line 2"),
            ("dir =\u{a0}'a'", Code::InvalidStackFile, "no-break space"),
            ("```toml\ndir = 'a'\n```", Code::InvalidStackFile, "code fence"),
            ("dir = 'a'\rmax_destroy = 1\r", Code::InvalidStackFile, "carriage return"),
            (r#"dir = "env\stg""#, Code::InvalidStackFile, "forward slashes"),
            ("dir = '../x'", Code::DirOutsideSource, "outside"),
            ("env = { TF_LOG = 'trace' }", Code::InvalidRequest, "TF_LOG"),
        ] {
            let error = completed(file, json!({"command":"plan","stack":"prd"})).unwrap_err();
            assert_eq!(error.code, code, "{file}");
            assert!(error.to_string().contains(words), "{error}");
        }
        assert!(StackFile::parse(b"dir = 'caf\xe9'").err().unwrap().fix.contains("UTF-8"));
    }
}
