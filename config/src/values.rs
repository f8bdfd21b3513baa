//! The kinds of value that keys take.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use itertools::Itertools;
use serde_json::Value;
use strum::VariantArray;
use troupe_protocol::{environment::Environment, limits::NAME_CHARS};
use url::Url;

/// A failure holds what was expected, worded to follow "must be".
pub(crate) type Parsed<T> = Result<T, String>;

const MAX_MODEL_CHARS: usize = 512;

/// Says what was found too, but never repeats text, which may be a secret.
fn mismatch(expected: &str, found: &Value) -> String {
    match found {
        Value::String(_) => format!("{expected}, not text in quotes"),
        Value::Array(_) => format!("{expected}, not a list"),
        Value::Object(_) => format!("{expected}, not a section"),
        Value::Null | Value::Bool(_) | Value::Number(_) => format!("{expected}, not {found}"),
    }
}

pub(crate) fn flag(value: &Value) -> Parsed<bool> {
    value.as_bool().ok_or_else(|| mismatch("true or false", value))
}

pub(crate) fn count<T: TryFrom<u32>>(range: RangeInclusive<u32>) -> impl Fn(&Value) -> Parsed<T> {
    let (least, most) = (f64::from(*range.start()), f64::from(*range.end()));
    move |value| {
        let number = value.as_f64().filter(|number| number.fract() == 0.0 && (least..=most).contains(number));
        let number = number.and_then(|number| T::try_from(number as u32).ok());
        number.ok_or_else(|| mismatch(&format!("a whole number from {least} to {most}"), value))
    }
}

pub(crate) fn amount(unit: &str, range: RangeInclusive<f64>) -> impl Fn(&Value) -> Parsed<f64> {
    let expected = format!("a number of {unit} from {} to {}", range.start(), range.end());
    move |value| {
        value.as_f64().filter(|number| range.contains(number)).ok_or_else(|| mismatch(&expected, value))
    }
}

pub(crate) fn duration(
    unit: &str,
    seconds: f64,
    range: RangeInclusive<f64>,
) -> impl Fn(&Value) -> Parsed<Duration> {
    let amount = amount(unit, range);
    move |value| amount(value).map(|units| Duration::from_secs_f64(units * seconds))
}

pub(crate) fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&Value) -> Parsed<T> {
    move |value| {
        let given = value.as_str().unwrap_or_default().trim();
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(given));
        let names = choices.iter().map(|(name, _)| format!("\"{name}\""));
        chosen.map(|&(_, choice)| choice).ok_or_else(|| format!("one of {}", names.format(", ")))
    }
}

pub(crate) fn variant<T: VariantArray + Copy + Into<&'static str>>(value: &Value) -> Parsed<T> {
    one_of(&T::VARIANTS.iter().map(|&choice| (choice.into(), choice)).collect_vec())(value)
}

pub(crate) fn list<T>(parse: impl Fn(&Value) -> Parsed<T>) -> impl Fn(&Value) -> Parsed<Vec<T>> {
    move |value| {
        let items = value.as_array().ok_or_else(|| mismatch("a list in [ ]", value))?;
        let parse = |(item, place)| {
            parse(item).map_err(|expected| format!("a list whose item {place} is {expected}"))
        };
        items.iter().zip(1_usize..).map(parse).collect()
    }
}

/// A list without its repeats.
pub(crate) fn distinct<T: PartialEq>(
    parse: impl Fn(&Value) -> Parsed<T>,
) -> impl Fn(&Value) -> Parsed<Vec<T>> {
    move |value| {
        let mut kept = Vec::new();
        for item in list(&parse)(value)? {
            if !kept.contains(&item) {
                kept.push(item);
            }
        }
        Ok(kept)
    }
}

/// Text exactly as it is given.
pub(crate) fn any_text(value: &Value) -> Parsed<String> {
    value.as_str().map(str::to_owned).ok_or_else(|| mismatch("text in quotes", value))
}

/// Applies `parse` to one trimmed line of text.
pub(crate) fn text<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&Value) -> Parsed<T> {
    move |value| match value.as_str().map(str::trim) {
        None => Err(mismatch("text in quotes", value)),
        Some("") => Err("filled in, or left out".to_owned()),
        Some(text) if text.contains(char::is_control) => Err("one line of plain text".to_owned()),
        Some(text) if text.contains('\u{fffd}') => Err("Unicode text: save the file as UTF-8".to_owned()),
        Some(text) => parse(text),
    }
}

/// Resolves the paths in a file: `~` is the user's home folder, and a relative path starts at Troupe's home.
#[derive(Clone, Copy)]
pub(crate) struct Paths<'a> {
    pub(crate) home: &'a Path,
    pub(crate) environment: &'a Environment,
}

impl Paths<'_> {
    pub(crate) fn folder(self) -> impl Fn(&Value) -> Parsed<PathBuf> {
        text(move |path| self.resolve(path))
    }

    pub(crate) fn file(self) -> impl Fn(&Value) -> Parsed<PathBuf> {
        text(move |path| match path.rsplit('/').next() {
            Some("" | "." | ".." | "~") => Err("the path of a file, not of a folder".to_owned()),
            _ => self.resolve(path),
        })
    }

    fn resolve(self, path: &str) -> Parsed<PathBuf> {
        match path.strip_prefix('~') {
            None => Ok(self.home.join(path)),
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                let user = self.environment.get("HOME").ok_or("a path without `~` while HOME is not set")?;
                Ok(self.home.join(user).join(rest.trim_start_matches('/')))
            }
            Some(_) => Err("a full path or one that starts with `~/`; `~user` is not expanded".to_owned()),
        }
    }
}

pub(crate) fn model_id(text: &str) -> Parsed<String> {
    if text.contains(char::is_control) || text.chars().count() > MAX_MODEL_CHARS {
        return Err(format!("one line of at most {MAX_MODEL_CHARS} characters"));
    }
    Ok(text.to_owned())
}

pub(crate) fn provider_name(text: &str) -> Parsed<String> {
    let plain = text == text.trim() && !text.contains(|c: char| c == '/' || c.is_control());
    if !plain || !(1..=NAME_CHARS).contains(&text.chars().count()) {
        return Err(format!("a name of 1 to {NAME_CHARS} characters with no `/` and no space at either end"));
    }
    Ok(text.to_owned())
}

pub(crate) fn harness_name(text: &str) -> Parsed<String> {
    if text.chars().count() > NAME_CHARS {
        return Err(format!("a name of at most {NAME_CHARS} characters"));
    }
    Ok(text.to_owned())
}

pub(crate) fn variable_name(text: &str) -> Parsed<String> {
    let well_formed = !text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !well_formed || looks_like_a_key(text) {
        return Err("the name of an environment variable, such as MY_API_KEY, with no `$`. \
                    The key itself goes in that variable, never in this file"
            .to_owned());
    }
    Ok(text.to_owned())
}

/// Some API keys are valid variable names. A long run of mixed case or digits gives them away.
fn looks_like_a_key(text: &str) -> bool {
    let kinds = [char::is_ascii_digit, char::is_ascii_lowercase, char::is_ascii_uppercase];
    let mixed = |part: &str| kinds.iter().filter(|kind| part.chars().any(|c| kind(&c))).count() > 1;
    text.starts_with("AIza") || text.split('_').any(|part| part.len() >= 20 && mixed(part))
}

pub(crate) fn web_url(text: &str) -> Parsed<Url> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.fragment().is_none())
        .filter(|_| !text.contains(char::is_whitespace));
    Ok(url.ok_or("a URL that starts with http:// or https://, such as http://localhost:8080/v1")?)
}

/// As in `HTTPS_PROXY`, `http://` may be left out. Empty text asks for no proxy at all.
pub(crate) fn proxy(value: &Value) -> Parsed<String> {
    let url = match any_text(value)?.trim() {
        "" => return Ok(String::new()),
        url if url.contains("://") => url.to_owned(),
        address => format!("http://{address}"),
    };
    match web_url(&url) {
        Ok(_) => Ok(url),
        Err(_) => Err("the URL of an HTTP or HTTPS proxy, such as http://localhost:3128".to_owned()),
    }
}

/// The API's root with no trailing slash, and with `/v1` if its path names no version.
pub(crate) fn base_url(text: &str) -> Parsed<String> {
    let mut url = web_url(text)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL with no user name or password; a key goes in an environment variable".to_owned());
    }
    let path = url.path().trim_end_matches('/');
    // Azure names its version in the query.
    let is_azure =
        path.contains("/openai/deployments/") || url.query_pairs().any(|(key, _)| key == "api-version");
    let is_whole = |root: &str| is_azure || root.split('/').any(is_version);
    let root = match path.rsplit_once('/') {
        Some((root, "messages" | "responses")) if is_whole(root) => root,
        _ => path.strip_suffix("/chat/completions").unwrap_or(path),
    };
    let version = if is_whole(root) && !root.is_empty() { "" } else { "/v1" };
    url.set_path(&format!("{root}{version}"));
    Ok(url.into())
}

fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v' | b'V', b'0'..=b'9', ..])
}
