//! Decoding users' files, and cutting text without splitting a character.

use std::{borrow::Cow, fmt::Display};

/// Text without its byte-order mark. Invalid bytes have become U+FFFD.
#[derive(Debug)]
pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    /// The encoding that it was read as, if some bytes were not valid in it.
    invalid_as: Option<&'static str>,
}

/// Reads UTF-8, or the UTF-16 that a byte-order mark announces.
pub fn decode(bytes: &[u8]) -> Decoded<'_> {
    let (text, encoding, had_errors) = encoding_rs::UTF_8.decode(bytes);
    Decoded { text, invalid_as: had_errors.then(|| encoding.name()) }
}

impl Decoded<'_> {
    /// What to tell the user, if some of `file` could not be read.
    pub fn warning(&self, file: impl Display) -> Option<String> {
        if self.text.contains('\0') {
            return Some(format!(
                "{file} has NUL characters, as UTF-32 does, or UTF-16 with no byte-order mark. If it is text, save it as UTF-8."
            ));
        }
        let encoding = self.invalid_as?;
        let line = self.text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count() + 1;
        Some(format!(
            "{file} is not valid {encoding}, first in line {line}, so those bytes read as \u{fffd}. Save it as UTF-8."
        ))
    }

    /// The text with `\n` for every kind of line end.
    pub fn with_plain_line_ends(&self) -> String {
        self.text.replace("\r\n", "\n").replace('\r', "\n")
    }
}

/// The front matter of a Markdown file, with its two `---` lines, and the rest. The first is empty if there is none.
/// None if it has no end.
pub fn split_front_matter(text: &str) -> Option<(&str, &str)> {
    let mut lines = text.trim_start().split_inclusive('\n');
    if lines.next().map(str::trim_end) != Some("---") {
        return Some(("", text));
    }
    lines.find(|line| matches!(line.trim_end(), "---" | "..."))?;
    Some(text.split_at(text.len() - lines.map(str::len).sum::<usize>()))
}

/// The longest start of `text` that fits in `bytes`.
pub fn head(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// The longest end of `text` that fits in `bytes`.
pub fn tail(text: &str, bytes: usize) -> &str {
    (text.len().saturating_sub(bytes)..).find_map(|start| text.get(start..)).unwrap_or_default()
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// For the lower-case name after a Markdown fence. Highlighters know languages by their files' extension.
pub fn extension_of_language(language: &str) -> &str {
    match language {
        "python" | "python3" | "ipython" => "py",
        "rust" => "rs",
        "javascript" | "jsx" | "mjs" => "js",
        "typescript" => "ts",
        "shell" | "zsh" => "sh",
        "golang" => "go",
        "csharp" | "c#" => "cs",
        "kotlin" => "kt",
        "haskell" => "hs",
        "jsonl" | "jsonc" => "json",
        "latex" => "tex",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_chooses_the_encoding_and_is_dropped() {
        let marked = "\u{feff}né 界";
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [&little, &big, marked.as_bytes(), "né 界".as_bytes()] {
            let decoded = decode(bytes);
            assert_eq!((decoded.warning("f"), &*decoded.text), (None, "né 界"));
        }
    }

    #[test]
    fn invalid_bytes_get_a_warning_with_the_file_and_line() {
        let decoded = decode(b"name\nZo\xeb");
        assert_eq!(decoded.text, "name\nZo\u{fffd}");
        assert!(decoded.warning("a.csv").unwrap().starts_with("a.csv is not valid UTF-8, first in line 2,"));
        assert!(decode(b"a\0b\0").warning("a.csv").unwrap().starts_with("a.csv has NUL characters"));
    }
}
