//! Puts a prompt together from words, `@file` arguments and piped stdin.

use std::{
    fs::File,
    io::{self, BufRead, IsTerminal, Read},
    path::Path,
    time::Duration,
};

use tokio::{sync::oneshot, task::spawn_blocking, time::timeout};
use troupe_protocol::{limits::PROMPT_BYTES, text};

use crate::{
    failure::{Context, Exit, Result},
    folders, terminal,
};

const PICTURE: &str = include_str!("picture.md");
/// The argument that stands for stdin.
const STDIN: &str = "-";
/// How long stdin may be silent before the user is told what the command waits for.
const NOTICE_DELAY: Duration = Duration::from_secs(1);
/// How much longer to wait for stdin when stderr is not a terminal and the arguments hold a prompt.
const STDIN_TIMEOUT: Duration = Duration::from_secs(9);
/// UTF-16 takes up to twice the bytes of UTF-8, plus a byte-order mark.
const READ_BYTES: usize = 2 * PROMPT_BYTES + 2;

/// With no prompt, the goal is used as the prompt.
pub(crate) async fn assemble(arguments: Vec<String>, goal: Option<&str>) -> Result<String> {
    let asks_for_stdin = arguments.iter().any(|argument| argument == STDIN);
    // A file may be a pipe, and Ctrl-C must work while it is read.
    let mut parts = spawn_blocking(move || parts(&arguments)).await.context("cannot read the prompt")??;
    if asks_for_stdin || !io::stdin().is_terminal() {
        let is_optional =
            !asks_for_stdin && (!parts.is_empty() || goal.is_some()) && !io::stderr().is_terminal();
        parts.push(read_stdin(is_optional).await?);
    }
    if parts.iter().all(|part| part.trim().is_empty()) {
        parts.extend(goal.map(str::to_owned));
    }
    join(parts)
}

/// The argument itself, or all of stdin if it is `-`.
pub(crate) async fn text_or_stdin(argument: String) -> Result<String> {
    if argument == STDIN { read_stdin(false).await } else { Ok(argument) }
}

/// Appends each file in `folder` that the text mentions as `@path` or `@"a path"`, unless it holds files already.
pub(crate) fn with_mentioned_files(text: String, folder: &Path) -> Result<String> {
    if text.contains("<file name=") {
        return Ok(text);
    }
    let mut paths = Vec::new();
    for (at, _) in text.match_indices('@') {
        let name = match text[at + 1..].strip_prefix('"') {
            _ if text[..at].ends_with(|letter: char| !letter.is_whitespace()) => continue,
            Some(quoted) => quoted.split('"').next(),
            None => text[at + 1..].split(char::is_whitespace).next(),
        };
        let spellings = name
            .into_iter()
            .flat_map(|name| [name, name.trim_end_matches(['.', ',', ':', ';', '?', '!', ')'])]);
        let path = spellings.map(|name| folder.join(name)).find(|path| path.is_file());
        paths.extend(path.filter(|path| !paths.contains(path)));
    }
    if paths.is_empty() {
        return Ok(text);
    }
    let files = paths.iter().map(|path| quote_file(&path.to_string_lossy()));
    join([Ok(text)].into_iter().chain(files).collect::<Result<_>>()?)
}

/// The words as one sentence, then each file.
fn parts(arguments: &[String]) -> Result<Vec<String>> {
    let (mut words, mut parts) = (Vec::new(), Vec::new());
    for argument in arguments.iter().filter(|argument| *argument != STDIN) {
        match file_named_by(argument) {
            Some(path) => parts.push(quote_file(path)?),
            None => words.push(argument.as_str()),
        }
    }
    parts.insert(0, words.join(" "));
    parts.retain(|part| !part.trim().is_empty());
    Ok(parts)
}

/// A sentence such as `@override is missing` names no file.
fn file_named_by(argument: &str) -> Option<&str> {
    let path = argument.strip_prefix('@').filter(|path| !path.is_empty())?;
    (!path.contains(char::is_whitespace) || Path::new(path).exists()).then_some(path)
}

fn quote_file(path: &str) -> Result<String> {
    let bytes = File::open(path).and_then(|file| read_at_most(file, READ_BYTES + 1)).map_err(|error| {
        Exit::Usage.because(format!(
            "cannot read {path} for the prompt: {error}; an argument that starts with @ names a file"
        ))
    })?;
    if is_picture(&bytes) {
        return point_to_picture(path);
    }
    Ok(file_block(path, &decode(&bytes, path)?))
}

pub(crate) fn file_block(name: &str, text: &str) -> String {
    format!("<file name={name:?}>\n{}\n</file>", text.trim_end_matches(['\r', '\n']))
}

/// PNG, JPEG, GIF or WebP, whatever the file is called.
fn is_picture(bytes: &[u8]) -> bool {
    let marks: [&[u8]; 4] = [b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a"];
    marks.iter().any(|mark| bytes.starts_with(mark))
        || (bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WEBP"))
}

/// Refers to the picture by absolute path, since the kernel opens it later from another folder.
fn point_to_picture(path: &str) -> Result<String> {
    let file = folders::absolute(Path::new(path)).ok().filter(|file| Path::new(file).is_file());
    let file = file.ok_or_else(|| {
        Exit::Usage
            .because(format!("the picture {path} must be a regular file with a UTF-8 path; save it first"))
    })?;
    // A JSON string is a Python string too.
    Ok(PICTURE.trim_end().replace("{path}", &serde_json::Value::from(file).to_string()))
}

fn join(mut parts: Vec<String>) -> Result<String> {
    parts.retain(|part| !part.trim().is_empty());
    let prompt = parts.join("\n\n");
    match prompt.len() {
        0 => Err(Exit::Usage.because("the prompt is empty; give it as arguments, as @FILE or on stdin")),
        1..=PROMPT_BYTES => Ok(prompt),
        _ => Err(too_large("the prompt")),
    }
}

/// A slow writer and an unused inherited pipe look the same, so the user is told about the wait.
async fn read_stdin(is_optional: bool) -> Result<String> {
    let (began, mut beginning) = oneshot::channel();
    let reader = spawn_blocking(move || {
        let mut stdin = io::stdin().lock();
        if stdin.fill_buf()?.is_empty() || began.send(()).is_err() {
            return Ok(Vec::new());
        }
        read_at_most(stdin, READ_BYTES + 1)
    });
    if timeout(NOTICE_DELAY, &mut beginning).await.is_err() {
        terminal::note("waiting for text on stdin; if there is none, run the command with </dev/null");
        if is_optional && timeout(STDIN_TIMEOUT, &mut beginning).await.is_err() {
            terminal::warn("going on without stdin, which stayed silent; the argument - waits for it");
            return Ok(String::new());
        }
    }
    decode(&reader.await.context("cannot read stdin")?.context("cannot read stdin")?, "stdin")
}

pub(crate) fn read_at_most(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn decode(bytes: &[u8], source: &str) -> Result<String> {
    if bytes.len() > READ_BYTES {
        return Err(too_large(source));
    }
    let decoded = text::decode(bytes);
    if decoded.text.contains('\0') {
        return Err(
            Exit::Usage.because(format!("{source} is not text; give the agent a path to read instead"))
        );
    }
    decoded.warning(source).iter().for_each(|warning| terminal::warn(warning));
    Ok(decoded.text.into_owned())
}

fn too_large(what: &str) -> crate::failure::Failure {
    let limit = PROMPT_BYTES >> 20;
    Exit::Usage.because(format!("{what} is larger than {limit} MiB; pass large text with --context FILE"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assembled(arguments: &[&str], stdin: &str) -> Result<String> {
        let mut parts = parts(&arguments.iter().map(ToString::to_string).collect::<Vec<_>>())?;
        parts.push(stdin.to_owned());
        join(parts)
    }

    #[test]
    fn words_come_first_then_files_then_stdin() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("my notes.txt").display().to_string();
        std::fs::write(&path, "\u{feff}one\r\n").unwrap();
        assert_eq!(
            assembled(&["sum", &format!("@{path}"), "up", "-"], "two\n").unwrap(),
            format!("sum up\n\n<file name=\"{path}\">\none\n</file>\n\ntwo\n")
        );
    }

    #[test]
    fn a_picture_is_known_by_its_content_and_named_by_its_full_path() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().canonicalize().unwrap().display().to_string();
        let path = format!("{folder}/my \"图\"");
        for start in [&b"\x89PNG\r\n\x1a\n"[..], b"\xff\xd8\xff\xe0", b"GIF89a", b"RIFF\0\0\0\0WEBP"] {
            std::fs::write(&path, [start, &vec![0; READ_BYTES]].concat()).unwrap();
            let prompt = assembled(&["look", &format!("@{path}")], "").unwrap();
            assert!(prompt.contains(&format!(r#"await attach_image("{folder}/my \"图\"")"#)), "{prompt}");
        }
    }

    #[test]
    fn a_sentence_may_start_with_an_at_sign() {
        assert_eq!(assembled(&["@override is missing", "@"], "").unwrap(), "@override is missing @");
    }

    #[test]
    fn an_empty_missing_or_huge_prompt_is_bad_usage() {
        let huge = "x".repeat(PROMPT_BYTES + 1);
        for (argument, cause) in [(" ", "empty"), ("@no-such-file", "no-such-file"), (&huge, "--context")] {
            let failure = assembled(&[argument], "\n").unwrap_err();
            assert!(failure.exit == Exit::Usage && failure.message.contains(cause), "{failure}");
        }
    }

    #[test]
    fn utf16_is_text_and_binary_is_not() {
        let units = || "\u{feff}né 界".encode_utf16();
        assert_eq!(decode(&units().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), "f").unwrap(), "né 界");
        assert_eq!(decode(&units().flat_map(u16::to_be_bytes).collect::<Vec<_>>(), "f").unwrap(), "né 界");
        assert!(decode(b"\x89PNG\0", "logo.png").unwrap_err().message.contains("logo.png"));
    }
}
