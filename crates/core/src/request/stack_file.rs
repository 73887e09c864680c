//! `tfrelay.toml`: settings that live in the source, where no 1,000-character limit applies.

use std::collections::BTreeMap;

use serde::{
    Deserialize, Deserializer,
    de::{self, value},
};
use serde_json::Value;

use super::{
    Deferred, EngineKind, Lockfile, LogLevel, Only, Request, UnitSettings, UnitTables, lenient, parse::refuse_unknown,
    with_shared_fields,
};
use crate::base::{
    error::{Code, Error, Result},
    text,
};

with_shared_fields! {
    /// One stack's settings. The request overrides them.
    pub struct Stack {
        /// The units to run, or settings for some of them.
        pub units: Option<Units>,
    }
}

with_shared_fields! {
    /// `tfrelay.toml`. Top-level values hold for every stack.
    pub struct StackFile {
        /// Settings by stack name.
        pub stacks: BTreeMap<String, Stack>,
        /// The units to run, or settings for some of them.
        pub units: Option<Units>,
    }
}

/// `units = [...]` is the request's field, and `[units."GLOB"]` is a table under the same key.
#[derive(Clone, PartialEq, serde::Serialize, schemars::JsonSchema)]
#[serde(untagged)]
pub enum Units {
    Globs(Vec<String>),
    Tables(BTreeMap<String, UnitSettings>),
}

/// By hand, since an untagged enum's error names no line and no cause.
impl<'de> Deserialize<'de> for Units {
    fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        struct Either;
        impl<'de> de::Visitor<'de> for Either {
            type Value = Units;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a list of globs, or a table for each glob")
            }

            fn visit_str<E>(self, glob: &str) -> std::result::Result<Units, E> {
                Ok(Units::Globs(vec![glob.to_owned()]))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, globs: A) -> std::result::Result<Units, A::Error> {
                Vec::deserialize(value::SeqAccessDeserializer::new(globs)).map(Units::Globs)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, tables: A) -> std::result::Result<Units, A::Error> {
                BTreeMap::deserialize(value::MapAccessDeserializer::new(tables)).map(Units::Tables)
            }
        }
        input.deserialize_any(Either)
    }
}

/// Fills what the request leaves open. Maps merge by key, and guards only tighten.
macro_rules! fill {
    ($request:ident from $layer:ident) => {
        fill!(@values $request $layer: dir var_files workspace targets replace destroy lockfile engine deferred ignore);
        fill!(@values $request $layer: backend_config_files refresh_only refresh parallelism lock_timeout log_level);
        fill!(@values $request $layer: only destroy_removed dismiss_removed);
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
            check_unit_tables(stack)?;
        }
        refuse_role(&table)?;
        check_unit_tables(&table)?;
        refuse_unknown(table.keys(), &Self::default(), Self::NAME)?;
        toml::from_str(content).map_err(|error| invalid(content, &error))
    }

    /// The request with the file's values, and the settings of its units.
    pub fn complete(&self, mut request: Request) -> Result<(Request, UnitTables)> {
        let (given, mut units) = (request.clone(), vec![&self.units]);
        // The pipeline module names a stack `PIPELINE.ENVIRONMENT`.
        let table_of = |name: &str| self.stacks.get(name).or_else(|| self.stacks.get(name.split_once('.')?.1));
        match request.stack.as_ref().map(|name| table_of(name).ok_or(name)) {
            Some(Ok(stack)) => {
                fill!(request from stack);
                units.push(&stack.units);
            }
            // With nothing else to say what to plan, the name can only be a slip.
            Some(Err(name)) if !self.stacks.is_empty() && request.dir.is_none() && request.units.is_none() => {
                return Err(Code::UnknownStack.error(
                    format!("tfrelay.toml has no stack `{name}`; it has {}", text::list(self.stacks.keys(), 50)),
                    format!("Name one of those, add [stacks.{name}], or give a dir."),
                ));
            }
            _ => {}
        }
        fill!(request from self);
        let mut tables = Vec::new();
        for units in units.into_iter().flatten() {
            match units {
                Units::Globs(globs) if given.units.is_none() => request.units = Some(globs.clone()),
                Units::Globs(_) => {}
                Units::Tables(more) => tables.extend(more),
            }
        }
        Ok((request.normalised()?, UnitTables::new(tables.into_iter())?.yielding_to(&given)))
    }
}

impl Request {
    /// This request, with what it leaves open taken from an earlier one.
    pub fn over(self, earlier: &Self) -> Self {
        let mut request = Self {
            role_arn: self.role_arn.or(earlier.role_arn.clone()),
            role_arns: self.role_arns.or(earlier.role_arns.clone()),
            units: self.units.or(earlier.units.clone()),
            ..self
        };
        fill!(request from earlier);
        request
    }
}

fn check_unit_tables(parent: &toml::Table) -> Result<()> {
    let tables = parent.get("units").and_then(toml::Value::as_table).into_iter().flatten();
    for (glob, table) in tables.filter_map(|(glob, table)| Some((glob, table.as_table()?))) {
        refuse_role(table)?;
        refuse_unknown(table.keys(), &UnitSettings::default(), &format!("[units.{glob:?}] of tfrelay.toml"))?;
    }
    Ok(())
}

fn refuse_role(table: &toml::Table) -> Result<()> {
    match ["role_arn", "role_arns"].into_iter().find(|field| table.contains_key(*field)) {
        Some(field) => Err(Code::InvalidStackFile.error(
            format!("tfrelay.toml sets {field}, but a commit may not choose the role that it runs as"),
            format!("Give {field} in the request: plan and apply each name their own."),
        )),
        None => Ok(()),
    }
}

/// The line is named and not quoted: it may hold a secret.
fn invalid(content: &str, error: &toml::de::Error) -> Error {
    let before = error.span().and_then(|span| content.get(..span.start)).unwrap_or_default();
    let line = before.matches('\n').count();
    let text = content.split('\n').nth(line).unwrap_or_default();
    let is_second_units =
        text.contains("units.") && content.lines().any(|line| line.replace(' ', "").starts_with("units="));
    let both = "TOML allows `units` only once at each level. Give the list in the request or under [stacks.NAME].";
    let fix = is_second_units.then_some(both).or(lenient::slip(text)).unwrap_or("Correct that line.");
    Code::InvalidStackFile.error(format!("tfrelay.toml, line {}: {}", line + 1, error.message().trim()), fix)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FILE: &str = "protect = 'a.*'\nvars = { x = 1, y = 1 }\n\n[stacks.stg]\ndir = './env/stg/'\nmax_destroy = 2\nvars = { y = 2, z = 2 }\n";

    fn completed(file: impl AsRef<[u8]>, request: Value) -> Result<Value> {
        let (request, _) = StackFile::parse(file.as_ref())?.complete(Request::parse(&request.to_string())?)?;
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
    fn a_units_settings_lie_between_the_stacks_and_the_requests() {
        let file = r#"vars = { top = 0, all = 0 }
            var_files = "run"
            [stacks.s]
            units = "envs/**"
            workspace = "stack"
            [units."envs/a"]
            vars = { a = 2, given = 2 }
            var_files = "own"
            workspace = "own"
            [units."**"]
            vars = { all = 1, a = 1 }
            [units."*/b/*"]
            vars = { a = 3 }
            [units."*/*/b"]
            vars = { a = 4 }"#;
        let request = Request::parse(r#"{"command": "plan", "stack": "s", "vars": {"given": 3}}"#).unwrap();
        let (request, tables) = StackFile::parse(file.as_bytes()).unwrap().complete(request).unwrap();
        let expected = json!({"command": "plan", "stack": "s", "units": ["envs/**"], "workspace": "own",
            "var_files": ["run", "own"], "vars": {"top": 0, "all": 1, "a": 2, "given": 3}});
        assert_eq!(json!(request.with(&tables.of("envs/a").unwrap()).to_json()), expected);
        assert!(tables.of("envs/b/b").err().unwrap().cause.contains("different values"));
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
            ("[units.a]\nrole_arns = {}", Code::InvalidStackFile, "may not choose"),
            ("[units.a]\ndepend_on = 'b'", Code::UnknownField, "`depends_on`"),
            ("[units.a]\nengine = 3", Code::InvalidStackFile, "line 2"),
            ("[units.a]\nenv = { TF_LOG = 'trace' }", Code::InvalidRequest, r#"[units."a"]"#),
            ("units = ['**']\n[units.a]", Code::InvalidStackFile, "only once"),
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
