//! A parsed configuration file. Reading a key removes it, so whatever is left at the end is unknown.
//!
//! `serde_ignored` cannot do that job: several structs share one table, and a suggestion needs the known keys too.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use serde_aux::serde_introspection::serde_introspect;
use serde_json::{Map, Value};

use crate::{ConfigError, values::Parsed};

/// Unknown keys of one file that get a warning of their own.
const MAX_UNKNOWN_KEYS: usize = 20;
const MAX_SHOWN_CHARS: usize = 120;

type Table = Map<String, Value>;
/// The tables that lead to a key, then the key.
type KeyPath = Vec<String>;

pub(crate) struct Document {
    file: PathBuf,
    root: Table,
    /// Every key that was asked for, present or not.
    known: Vec<KeyPath>,
    warnings: Vec<String>,
}

impl Document {
    pub(crate) fn toml(file: PathBuf, text: &str) -> Result<Self, ConfigError> {
        Self::open(file, text, |text| {
            text.parse().map(from_toml_table).map_err(|error: toml::de::Error| {
                let offset = error.span().map_or(0, |span| span.start);
                let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
                (line, format!("not valid TOML: {}", error.message()))
            })
        })
    }

    pub(crate) fn json(file: PathBuf, text: &str) -> Result<Self, ConfigError> {
        Self::open(file, text, |text| match serde_json::from_str(text) {
            Ok(Value::Object(root)) => Ok(root),
            Ok(_) => Err((1, "the settings must be one JSON object, in { }".to_owned())),
            Err(error) => {
                let message = error.to_string();
                let cause = message.split(" at line ").next().unwrap_or_default();
                Err((error.line(), format!("not valid JSON at column {}: {cause}", error.column())))
            }
        })
    }

    /// `parse` fails with a line number and a problem.
    fn open(
        file: PathBuf,
        text: &str,
        parse: impl FnOnce(&str) -> Result<Table, (usize, String)>,
    ) -> Result<Self, ConfigError> {
        let root = if text.trim().is_empty() { Ok(Table::new()) } else { parse(text) };
        match root {
            Ok(root) => Ok(Self { file, root, known: Vec::new(), warnings: Vec::new() }),
            Err((line, problem)) => {
                let bad_line = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
                Err(ConfigError::Syntax { file, line, problem: problem + hint(bad_line) })
            }
        }
    }

    pub(crate) fn file(&self) -> &Path {
        &self.file
    }

    pub(crate) fn section(&mut self, path: &[&str]) -> Section<'_> {
        Section { document: self, path: path.iter().map(|&name| name.to_owned()).collect() }
    }

    pub(crate) fn warn(&mut self, warning: &str) {
        self.warnings.push(format!("{}: {warning}", self.file.display()));
    }

    /// Returns the file's warnings, including one for each unknown key.
    pub(crate) fn finish(mut self) -> Vec<String> {
        let mut unknown = Vec::new();
        collect_leaves(&self.root, &[], &mut unknown);
        for path in unknown.iter().take(MAX_UNKNOWN_KEYS) {
            let advice = self.nearest(path).map(|key| format!("; the nearest known key is `{key}`"));
            self.warn(&format!("unknown key `{}`{}", shown(path), advice.unwrap_or_default()));
        }
        if unknown.len() > MAX_UNKNOWN_KEYS {
            self.warn(&format!("{} more unknown keys", unknown.len() - MAX_UNKNOWN_KEYS));
        }
        self.warnings
    }

    /// The most similar known key. The last segment is also compared alone, to catch a key in the wrong table.
    fn nearest(&self, unknown: &[String]) -> Option<String> {
        let whole = shown(unknown).to_lowercase();
        let last = |dotted: &str| dotted.rsplit('.').next().unwrap_or_default().to_owned();
        let similarity = |known: &str| {
            let known = &known.to_lowercase();
            strsim::normalized_damerau_levenshtein(&whole, known)
                + strsim::normalized_damerau_levenshtein(&last(&whole), &last(known))
        };
        let scored = self.known.iter().map(|path| shown(path)).map(|known| (similarity(&known), known));
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
    }
}

/// One table of a document, which the file need not have.
pub(crate) struct Section<'a> {
    document: &'a mut Document,
    path: KeyPath,
}

impl Section<'_> {
    /// Deserializes a struct from the keys that its fields name. A name with a dot is a key of an inner table.
    ///
    /// Every field must use a function of [`crate::de`], because serde's own errors quote values, which may be secret.
    pub(crate) fn read<T: DeserializeOwned>(&mut self) -> Result<T, ConfigError> {
        let mut fields = Table::new();
        for &field in serde_introspect::<T>() {
            let value = match field.split_once('.') {
                Some((table, key)) => self.within(table).take(key)?,
                None => self.take(field)?,
            };
            fields.extend(value.map(|value| (field.to_owned(), value)));
        }
        serde_path_to_error::deserialize(fields)
            .map_err(|error| self.invalid(&error.path().to_string(), error.inner().to_string()))
    }

    /// Reads a single key, for one whose name or meaning is known only at run time.
    pub(crate) fn get<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&Value) -> Parsed<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.take(key)?.map(|value| parse(&value).map_err(|expected| self.invalid(key, expected))).transpose()
    }

    /// JSON's `null` counts as no value.
    fn take(&mut self, key: &str) -> Result<Option<Value>, ConfigError> {
        self.document.known.push(self.path_to(key));
        Ok(self.table()?.and_then(|table| table.remove(key)).filter(|value| !value.is_null()))
    }

    pub(crate) fn within(&mut self, key: &str) -> Section<'_> {
        Section { path: self.path_to(key), document: self.document }
    }

    /// Reads each inner table, by its name.
    pub(crate) fn tables<T>(
        &mut self,
        mut read: impl FnMut(&mut Section) -> Result<T, ConfigError>,
    ) -> Result<BTreeMap<String, T>, ConfigError> {
        self.keys()?.into_iter().map(|name| Ok((name.clone(), read(&mut self.within(&name))?))).collect()
    }

    pub(crate) fn keys(&mut self) -> Result<Vec<String>, ConfigError> {
        Ok(self.table()?.map(|table| table.keys().cloned().collect()).unwrap_or_default())
    }

    pub(crate) fn invalid(&self, key: &str, expected: impl Into<String>) -> ConfigError {
        let key = shown(&self.path_to(key));
        ConfigError::Value { file: self.document.file.clone(), key, expected: expected.into() }
    }

    fn path_to(&self, key: &str) -> KeyPath {
        self.path.iter().cloned().chain([key.to_owned()]).collect()
    }

    fn table(&mut self) -> Result<Option<&mut Table>, ConfigError> {
        let mut table = &mut self.document.root;
        for (depth, name) in self.path.iter().enumerate() {
            match table.get_mut(name) {
                None | Some(Value::Null) => return Ok(None),
                Some(Value::Object(inner)) => table = inner,
                Some(_) => {
                    return Err(ConfigError::Value {
                        file: self.document.file.clone(),
                        key: shown(&self.path[..=depth]),
                        expected: "a section with keys of its own, not a single value or a list".to_owned(),
                    });
                }
            }
        }
        Ok(Some(table))
    }
}

/// Advice for common mistakes: characters that only look right, or syntax from another format.
fn hint(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "; use straight quotes in place of the curly ones"
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "; the line holds a special space, such as a no-break space: type it again"
    } else if line.trim_start().starts_with("//") || line.trim_start().starts_with("/*") {
        "; remove the comment"
    } else if line.starts_with("```") {
        "; remove the Markdown fence around the text"
    } else {
        ""
    }
}

fn collect_leaves(table: &Table, prefix: &[String], leaves: &mut Vec<KeyPath>) {
    for (key, value) in table {
        let path = [prefix, std::slice::from_ref(key)].concat();
        match value {
            Value::Object(inner) => collect_leaves(inner, &path, leaves),
            Value::Null => {}
            _ => leaves.push(path),
        }
    }
}

/// The dotted form of a key, safe to print on a terminal.
fn shown(path: &[String]) -> String {
    path.join(".").escape_debug().take(MAX_SHOWN_CHARS).collect()
}

fn from_toml_table(table: toml::Table) -> Table {
    table.into_iter().map(|(key, value)| (key, from_toml(value))).collect()
}

fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        // JSON would turn `inf` and `nan` into `null`, which counts as an absent key.
        toml::Value::Float(number) => number.to_string().into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(moment) => moment.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(table) => from_toml_table(table).into(),
    }
}
