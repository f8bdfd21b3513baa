//! Reading the other agents' files, and writing new ones.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::NamedTempFile;
use troupe_protocol::{environment::expand_home, text};
use walkdir::WalkDir;

use super::plan::Left;
use crate::prompt;

/// Claude Code keeps history in its settings, so they can be large.
const JSON_BYTES: usize = 64 * 1024 * 1024;
/// How far one folder of skills, prompts or rules is searched.
const DEPTH: usize = 4;
const ENTRIES: usize = 20_000;

/// The text with plain line ends and no byte-order mark.
pub(super) fn read_text(file: &Path, limit: usize) -> Result<String, Left> {
    let unreadable = |error: io::Error| Left::Failed(format!("it cannot be read: {error}"));
    // Reading a pipe or a device might never end.
    if !file.metadata().map_err(unreadable)?.is_file() {
        return Err(Left::Failed("it is not a regular file".to_owned()));
    }
    let bytes =
        File::open(file).and_then(|file| prompt::read_at_most(file, limit + 1)).map_err(unreadable)?;
    if bytes.len() > limit {
        return Err(Left::Failed(format!("it is larger than the limit of {} KiB; shorten it", limit >> 10)));
    }
    let decoded = text::decode(&bytes);
    decoded
        .warning("it")
        .map_or_else(|| Ok(decoded.with_plain_line_ends()), |warning| Err(Left::Failed(warning)))
}

/// Null for a missing or blank file. Comments and trailing commas are allowed, as in Prime Agent's `models.json`.
pub(super) fn read_json(file: &Path) -> Result<Value, Left> {
    let mut text = if file.exists() { read_text(file, JSON_BYTES)? } else { String::new() };
    // Whatever is wrong is reported better by the parser.
    let _ = json_strip_comments::strip(&mut text);
    match serde_json::from_str::<Value>(&text) {
        _ if text.trim().is_empty() => Ok(Value::Null),
        Ok(value) if value.is_object() => Ok(value),
        Ok(_) => Err(Left::Failed("it must hold one JSON object, in { }".to_owned())),
        Err(error) => Err(Left::Failed(format!("it is not valid JSON: {error}"))),
    }
}

/// The error names the key and not its value, which may be a secret.
pub(super) fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, Left> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        Left::Failed(match error.path().iter().next() {
            Some(_) => format!("`{}` is incomplete, or has the wrong type", error.path()),
            None => "it is not an object with the usual keys".to_owned(),
        })
    })
}

/// The Markdown files in a folder and below it, by name. A skill's folder gives only its `SKILL.md`.
pub(super) fn markdown_under(folder: &Path) -> Result<Vec<PathBuf>, Left> {
    let walk = WalkDir::new(folder).follow_links(true).max_depth(DEPTH + 1).sort_by_file_name().into_iter();
    let mut walk = walk.filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "node_modules")
    });
    let mut found = Vec::new();
    for _ in 0..=ENTRIES {
        match walk.next() {
            None => return Ok(found),
            Some(Ok(entry)) if entry.path().join("SKILL.md").is_file() => {
                found.push(entry.path().join("SKILL.md"));
                walk.skip_current_dir();
            }
            Some(Ok(entry)) if entry.file_type().is_file() && is_markdown(entry.path()) => {
                found.push(entry.into_path())
            }
            Some(Err(error)) if !is_harmless(&error) => return Err(Left::Failed(error.to_string())),
            Some(_) => {}
        }
    }
    Err(Left::Failed(format!("it holds more than the limit of {ENTRIES} files; move the others away")))
}

/// A missing folder, a dangling link or a loop of links.
pub(super) fn is_harmless(error: &walkdir::Error) -> bool {
    error.io_error().is_none_or(|error| error.kind() == io::ErrorKind::NotFound)
}

pub(super) fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
}

pub(super) fn front_matter_has(text: &str, key: &str) -> bool {
    let front = text::split_front_matter(text).unwrap_or_default().0;
    front.lines().filter_map(|line| line.split_once(':')).any(|(name, _)| name.trim_end() == key)
}

pub(super) fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// A path as a setting gives it.
pub(super) fn resolve(given: &str, base: &Path, user_home: &Path) -> PathBuf {
    base.join(expand_home(given, Some(user_home)))
}

/// With the links resolved in as much of it as exists.
pub(super) fn real(path: &Path) -> PathBuf {
    let resolved = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolved).map_or_else(|| path.to_owned(), |real| real.components().collect())
}

/// Makes the folder that `path` is to be in.
pub(super) fn make_parent(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map(|()| folder)
}

/// A file beside `path` with this content, to be renamed to it.
pub(super) fn draft(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut draft = NamedTempFile::new_in(make_parent(path)?)?;
    if let Ok(old) = fs::metadata(path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all().map(|()| draft)
}

pub(super) fn unwritable(path: &Path, error: impl Into<io::Error>) -> String {
    format!("cannot write {}: {}", path.display(), error.into())
}
