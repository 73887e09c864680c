//! `tfrelay.toml`: settings that live in the source, where no 1,000-character limit applies.

use std::collections::{BTreeMap, BTreeSet};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, IntoDeserializer, value},
};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    RunOptions, UnitSettings, UnitTables, lenient,
    parse::{field_names, refuse_unknown},
    stack_file_text::{LIST_OF_UNITS, names_stack, with_lists_of_units_apart, with_stack},
};
use crate::base::{
    error::{Code, Error, Result},
    text,
};

/// The options that a commit may not choose.
pub(super) const ONLY_IN_REQUESTS: [&str; 6] = [
    "stack",
    "role_arn",
    "role_arns",
    "apply_role_arn",
    "apply_role_arns",
    "fleet",
];

/// `tfrelay.toml`. A request wins over its stack's table, and that wins over the top level.
#[derive(Default)]
pub struct StackFile {
    content: String,
    top_level: Table,
    stacks: BTreeMap<String, Table>,
}

/// The top level of the file, or one `[stacks.NAME]`.
#[derive(Default, Serialize)]
struct Table {
    options: RunOptions,
    unit_settings: BTreeMap<String, UnitSettings>,
}

/// `units = [...]` is the request's field, and `[units."GLOB"]` is a table under the same key.
#[derive(schemars::JsonSchema)]
#[schemars(untagged)]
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

            fn visit_seq<A: de::SeqAccess<'de>>(
                self,
                globs: A,
            ) -> std::result::Result<Units, A::Error> {
                Vec::deserialize(value::SeqAccessDeserializer::new(globs)).map(Units::Globs)
            }

            fn visit_map<A: de::MapAccess<'de>>(
                self,
                tables: A,
            ) -> std::result::Result<Units, A::Error> {
                BTreeMap::deserialize(value::MapAccessDeserializer::new(tables)).map(Units::Tables)
            }
        }
        input.deserialize_any(Either)
    }
}

impl StackFile {
    pub const NAME: &str = "tfrelay.toml";

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (content, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            return Err(Code::InvalidStackFile.error(
                "tfrelay.toml is not UTF-8 text",
                "Save it with the encoding UTF-8.",
            ));
        }
        match DeTable::parse(&content) {
            Ok(_) => Self::read(&content),
            Err(_) => Self::read(&with_lists_of_units_apart(&content)),
        }
    }

    fn read(content: &str) -> Result<Self> {
        let mut top_level = DeTable::parse(content).map_err(|error| invalid(content, &error))?;
        let mut known = field_names::<RunOptions>();
        known.retain(|name| !ONLY_IN_REQUESTS.contains(&name.as_str()));

        let mut stacks = BTreeMap::new();
        if let Some(tables) = top_level.get_mut().remove("stacks") {
            for (name, table) in into_table(tables, content)?.into_inner() {
                let name = name.into_inner().into_owned();
                let table = into_table(table, content)?;
                check_keys(
                    table.get_ref(),
                    &known,
                    &format!("[stacks.{name}] of tfrelay.toml"),
                )?;
                stacks.insert(name, Table::read(table, content)?);
            }
        }
        known.insert("stacks".into());
        check_keys(top_level.get_ref(), &known, Self::NAME)?;
        Ok(Self {
            content: content.to_owned(),
            top_level: Table::read(top_level, content)?,
            stacks,
        })
    }

    /// The request's options with the file's values, and the settings of its units.
    pub fn complete(&self, given: &RunOptions) -> Result<(RunOptions, UnitTables)> {
        let Some(name) = self.name_of_stack(given)? else {
            return self.complete_from(None, given);
        };
        let filled = Self::read(&with_stack(&self.content, name))?;
        filled.complete_from(filled.stacks.get(name), given)
    }

    /// The stacks that have a table.
    pub fn stack_names(&self) -> impl Iterator<Item = &String> {
        self.stacks.keys()
    }

    fn complete_from(
        &self,
        of_stack: Option<&Table>,
        given: &RunOptions,
    ) -> Result<(RunOptions, UnitTables)> {
        let strongest_first = Vec::from_iter(of_stack.into_iter().chain([&self.top_level]));
        let mut options = given.clone();
        for table in &strongest_first {
            options = options.over(table.options.clone());
        }
        let unit_settings = strongest_first
            .iter()
            .rev()
            .flat_map(|table| &table.unit_settings);
        Ok((
            options.normalised()?,
            UnitTables::new(unit_settings)?.yielding_to(given),
        ))
    }

    /// Returns the name that picks the stack's table, and that `{stack}` stands for.
    fn name_of_stack<'a>(&self, given: &'a RunOptions) -> Result<Option<&'a str>> {
        let is_template = names_stack(&serde_json::json!(self.top_level).to_string());
        let Some(name) = given.stack.as_deref() else {
            return match is_template {
                true => Err(Code::InvalidStackFile.error(
                    "tfrelay.toml uses {stack}, and the request names no stack",
                    "Give stack in the request, or --stack on the command line.",
                )),
                false => Ok(None),
            };
        };
        // The pipeline module names a stack `PIPELINE.ENVIRONMENT`.
        let own_name = match name.split_once('.') {
            Some((_, environment)) if !self.stacks.contains_key(name) => environment,
            _ => name,
        };
        // With nothing else to say what to plan, the name can only be a slip.
        if !self.stacks.contains_key(own_name)
            && !is_template
            && !self.stacks.is_empty()
            && given.dir.is_none()
            && given.units.is_none()
        {
            return Err(Code::UnknownStack.error(
                format!(
                    "tfrelay.toml has no stack `{name}`; it has {}",
                    text::list(self.stacks.keys(), 50)
                ),
                format!("Name one of those, add [stacks.{name}], or give a dir."),
            ));
        }
        Ok(Some(own_name))
    }
}

impl Table {
    fn read(mut table: Spanned<DeTable<'_>>, content: &str) -> Result<Self> {
        let units = table.get_mut().remove("units");
        let list = table.get_mut().remove(LIST_OF_UNITS);
        let unit_tables = units
            .iter()
            .filter_map(|units| units.get_ref().as_table())
            .flatten();
        for (glob, settings) in unit_tables {
            if let Some(settings) = settings.get_ref().as_table() {
                let place = format!("[units.{:?}] of tfrelay.toml", glob.get_ref());
                check_keys(settings, &field_names::<UnitSettings>(), &place)?;
            }
        }
        let options = RunOptions::deserialize(table.into_deserializer())
            .map_err(|error| invalid(content, &error))?;
        let mut read = Self {
            options,
            ..Self::default()
        };
        for units in units.into_iter().chain(list) {
            let units = Units::deserialize(units.into_deserializer());
            match units.map_err(|error| invalid(content, &error))? {
                Units::Globs(globs) => read.options.units = Some(globs),
                Units::Tables(unit_settings) => read.unit_settings = unit_settings,
            }
        }
        Ok(read)
    }
}

fn into_table<'a>(value: Spanned<DeValue<'a>>, content: &str) -> Result<Spanned<DeTable<'a>>> {
    let span = value.span();
    match value.into_inner() {
        DeValue::Table(table) => Ok(Spanned::new(span, table)),
        _ => Err(invalid_at(
            content,
            span.start,
            "stacks takes a table for each stack, such as [stacks.NAME]",
        )),
    }
}

fn check_keys(table: &DeTable<'_>, known: &BTreeSet<String>, place: &str) -> Result<()> {
    let keys = || table.keys().map(|key| key.get_ref().as_ref());
    if let Some(field) = keys().find(|key| ["role_arn", "role_arns"].contains(key)) {
        return Err(Code::InvalidStackFile.error(
            format!(
                "tfrelay.toml sets {field}, but a commit may not choose the role that it runs as"
            ),
            format!("Give {field} in the request: plan and apply each name their own."),
        ));
    }
    if keys().any(|key| key == "fleet") {
        return Err(Code::InvalidStackFile.error(
            "tfrelay.toml sets fleet, but a commit may not choose the places that it runs in",
            "Give fleet in the request, or in the settings that the request names.",
        ));
    }
    refuse_unknown(keys().filter(|key| *key != LIST_OF_UNITS), known, place)
}

fn invalid(content: &str, error: &toml::de::Error) -> Error {
    invalid_at(
        content,
        error.span().map_or(0, |span| span.start),
        error.message(),
    )
}

/// The line is named and not quoted: it may hold a secret.
fn invalid_at(content: &str, offset: usize, message: &str) -> Error {
    let before = content.get(..offset).unwrap_or_default();
    let line = before.matches('\n').count();
    let text = content.split('\n').nth(line).unwrap_or_default();
    let fix = lenient::slip(text).unwrap_or("Correct that line.");
    Code::InvalidStackFile.error(
        format!("tfrelay.toml, line {}: {}", line + 1, message.trim()),
        fix,
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::request::RawRequest;

    const FILE: &str = "protect = 'a.*'\nvars = { x = 1, y = 1 }\n\n[stacks.stg]\ndir = './env/stg/'\nmax_destroy = 2\nvars = { y = 2, z = 2 }\n";

    fn completed(file: impl AsRef<[u8]>, request: Value) -> Result<Value> {
        let request = RawRequest::parse(&request.to_string())?;
        let (options, _) = StackFile::parse(file.as_ref())?.complete(&request.options)?;
        Ok(RawRequest { options, ..request }.to_json().into())
    }

    #[test]
    fn the_request_overrides_values_and_only_tightens_guards() {
        let request = json!({"command":"plan","stack":"stg","vars":{"z":3},"protect":["b.c"],"max_destroy":9});
        let expected = json!({"command":"plan","stack":"stg","dir":"env/stg","vars":{"x":1,"y":2,"z":3},
            "protect":["b.c","a.*"],"max_destroy":2});
        assert_eq!(completed(FILE, request.clone()).unwrap(), expected);
        let from_notepad = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        assert_eq!(completed(&from_notepad, request.clone()).unwrap(), expected);
        let as_unicode: Vec<u8> = from_notepad
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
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
        let request =
            RawRequest::parse(r#"{"command": "plan", "stack": "s", "vars": {"given": 3}}"#)
                .unwrap();
        let (options, tables) = StackFile::parse(file.as_bytes())
            .unwrap()
            .complete(&request.options)
            .unwrap();
        let expected = json!({"command": "plan", "stack": "s", "units": ["envs/**"], "workspace": "own",
            "var_files": ["run", "own"], "vars": {"top": 0, "all": 1, "a": 2, "given": 3}});
        let options = options.with(&tables.of("envs/a".into()).unwrap());
        assert_eq!(json!(RawRequest { options, ..request }.to_json()), expected);
        assert!(
            tables
                .of("envs/b/b".into())
                .err()
                .unwrap()
                .cause
                .contains("different values")
        );
    }

    #[test]
    fn one_table_serves_every_stack_that_it_names() {
        let file = r#"dir = "env/{stack}" # not {stack} in a comment
            vars = { name = "{stack}-{stack}", template = "${stack}" }
            [stacks.prod]
            max_destroy = 0
            [stacks."eu.prod"]
            [units."env/{stack}/db"]
            var_files = "{stack}.tfvars""#;
        for (stack, name) in [
            ("stg", "stg"),
            ("infra.prod", "prod"),
            ("eu.prod", "eu.prod"),
        ] {
            let request = json!({"command": "plan", "stack": stack});
            let request = RawRequest::parse(&request.to_string()).unwrap();
            let parsed = StackFile::parse(file.as_bytes()).unwrap();
            let (options, tables) = parsed.complete(&request.options).unwrap();
            assert_eq!(options.dir(), format!("env/{name}"));
            assert_eq!(options.max_destroy.is_some(), name == "prod");
            let vars = json!({"name": format!("{name}-{name}"), "template": "${stack}"});
            assert_eq!(json!(options.vars), vars);
            let of_unit = tables.of(format!("env/{name}/db").as_str().into()).unwrap();
            assert_eq!(of_unit.var_files, Some(vec![format!("{name}.tfvars")]));
        }
        let error = completed(file, json!({"command": "plan"})).unwrap_err();
        assert!(error.cause.contains("names no stack"), "{error}");
        completed("dir = 'a' # {stack}", json!({"command": "plan"})).unwrap();
    }

    #[test]
    fn a_table_may_have_both_a_list_of_units_and_tables_for_them() {
        for file in [
            "units = ['a/*']\n[vars]\nunits = ['kept']\n[units.'a/b']\nworkspace = 'w'",
            "vars.units = ['kept']\n[stacks.s]\n  units = [\n'a/*',\n]\n[stacks.s.units.'a/b']\nworkspace = 'w'",
            "[stacks.s.units.'a/b']\nworkspace = 'w'\n[stacks.'s']\nunits = 'a/*'\n[stacks.s.vars]\nunits = ['kept']",
        ] {
            let request = RawRequest::parse(r#"{"command": "plan", "stack": "s"}"#).unwrap();
            let parsed = StackFile::parse(file.as_bytes()).unwrap();
            let (options, tables) = parsed.complete(&request.options).unwrap();
            assert_eq!(
                json!([options.units, options.vars]),
                json!([["a/*"], {"units": ["kept"]}])
            );
            assert_eq!(tables.of("a/b".into()).unwrap().workspace.unwrap(), "w");
        }
    }

    #[test]
    fn a_bad_file_names_its_cause() {
        for (file, code, words) in [
            (FILE, Code::UnknownStack, "it has stg"),
            (
                "[stacks.a]\nvar_file = 'x'",
                Code::UnknownField,
                "`var_files`",
            ),
            (
                "[stacks.a]\nrole_arn = 'x'",
                Code::InvalidStackFile,
                "may not choose",
            ),
            ("\ndir = “a”", Code::InvalidStackFile, "line 2"),
            ("dir =\u{a0}'a'", Code::InvalidStackFile, "no-break space"),
            (
                "```toml\ndir = 'a'\n```",
                Code::InvalidStackFile,
                "code fence",
            ),
            (
                "dir = 'a'\rmax_destroy = 1\r",
                Code::InvalidStackFile,
                "carriage return",
            ),
            (
                r#"dir = "env\stg""#,
                Code::InvalidStackFile,
                "forward slashes",
            ),
            (
                "[units.a]\nrole_arns = {}",
                Code::InvalidStackFile,
                "may not choose",
            ),
            (
                "[units.a]\ndepend_on = 'b'",
                Code::UnknownField,
                "`depends_on`",
            ),
            ("[units.a]\nengine = 3", Code::InvalidStackFile, "line 2"),
            (
                "[units.a]\nenv = { TF_LOG = 'trace' }",
                Code::InvalidRequest,
                r#"[units."a"]"#,
            ),
            (
                "units = ['a']\nunits = ['b']",
                Code::InvalidStackFile,
                "line 2",
            ),
            ("stack = 'a'", Code::UnknownField, "`stack`"),
            ("\nstacks = 3", Code::InvalidStackFile, "line 2"),
            (
                "[stacks.a]\nmax_destroy = 'x'",
                Code::InvalidStackFile,
                "line 2",
            ),
            ("dir = '../x'", Code::DirOutsideSource, "outside"),
            ("env = { TF_LOG = 'trace' }", Code::InvalidRequest, "TF_LOG"),
        ] {
            let error = completed(file, json!({"command":"plan","stack":"prd"})).unwrap_err();
            assert_eq!(error.code, code, "{file}");
            assert!(error.to_string().contains(words), "{error}");
        }
        assert!(
            StackFile::parse(b"dir = 'caf\xe9'")
                .err()
                .unwrap()
                .fix
                .contains("UTF-8")
        );
    }
}
