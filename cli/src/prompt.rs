//! Puts a prompt together from words, `@file` arguments and piped stdin.

use std::{
    io::{self, BufRead, IsTerminal, Read},
    path::Path,
    time::Duration,
};

use tokio::{sync::oneshot, task::spawn_blocking, time::timeout};
use troupe_protocol::{conversation::Image, limits::PROMPT_BYTES, text};

use crate::{
    attachments::{Attachment, Content},
    failure::{Context, Exit, Result},
    folders, os, terminal,
};

/// The argument that stands for stdin.
const STDIN: &str = "-";
/// How long stdin may be silent before the user is told what the command waits for.
const NOTICE_DELAY: Duration = Duration::from_secs(1);
/// How much longer to wait for stdin when stderr is not a terminal and the arguments hold a prompt.
const STDIN_TIMEOUT: Duration = Duration::from_secs(9);
/// UTF-16 takes up to twice the bytes of UTF-8, plus a byte-order mark.
pub(crate) const READ_BYTES: usize = 2 * PROMPT_BYTES + 2;

#[derive(Debug, Default)]
pub(crate) struct Prompt {
    pub text: String,
    pub images: Vec<Image>,
}

/// With no prompt, the goal is used as the prompt.
pub(crate) async fn assemble(arguments: Vec<String>, goal: Option<&str>) -> Result<Prompt> {
    let asks_for_stdin = arguments.iter().any(|argument| argument == STDIN);
    // A file may be a pipe, and Ctrl-C must work while it is read.
    let (mut parts, images) =
        spawn_blocking(move || parts(&arguments)).await.context("cannot read the prompt")??;
    if asks_for_stdin || !io::stdin().is_terminal() {
        let is_optional =
            !asks_for_stdin && (!parts.is_empty() || goal.is_some()) && !io::stderr().is_terminal();
        parts.push(read_stdin(is_optional).await?);
    }
    if parts.iter().all(|part| part.trim().is_empty()) {
        parts.extend(goal.map(str::to_owned));
    }
    Ok(Prompt { text: join(parts)?, images })
}

/// The argument itself, or all of stdin if it is `-`.
pub(crate) async fn text_or_stdin(argument: String) -> Result<String> {
    if argument == STDIN { read_stdin(false).await } else { Ok(argument) }
}

/// The words as one sentence, then each file.
fn parts(arguments: &[String]) -> Result<(Vec<String>, Vec<Image>)> {
    let (mut words, mut parts, mut images) = (Vec::new(), Vec::new(), Vec::new());
    for argument in arguments.iter().filter(|argument| *argument != STDIN) {
        let Some(name) = file_named_by(argument) else {
            words.push(argument.as_str());
            continue;
        };
        let attachment =
            Attachment::find(name, Path::new("")).unwrap_or_else(|| Attachment::file(name.into()));
        match attachment.read()? {
            Content::Text(block) => parts.push(block),
            Content::Picture(image) => {
                let path = folders::absolute(&attachment.path).unwrap_or_else(|_| name.to_owned());
                parts.push(format!("@\"{path}\""));
                images.push(image);
            }
        }
    }
    parts.insert(0, words.join(" "));
    parts.retain(|part| !part.trim().is_empty());
    Ok((parts, images))
}

/// A sentence such as `@override is missing` names no file.
fn file_named_by(argument: &str) -> Option<&str> {
    let path = argument.strip_prefix('@').filter(|path| !path.is_empty())?;
    (!path.contains(char::is_whitespace) || Attachment::find(path, Path::new("")).is_some()).then_some(path)
}

pub(crate) fn file_block(name: &str, text: &str) -> String {
    format!("<file name={name:?}>\n{}\n</file>", text.trim_end_matches(['\r', '\n']))
}

pub(crate) fn join(mut parts: Vec<String>) -> Result<String> {
    parts.retain(|part| !part.trim().is_empty());
    let prompt = parts.join("\n\n");
    match prompt.len() {
        0 => Err(Exit::Usage.because("the prompt is empty; give it as arguments, as @FILE or on stdin")),
        1..=PROMPT_BYTES => Ok(prompt),
        _ => Err(too_large("the prompt")),
    }
}

/// A slow writer and an unused inherited pipe can look the same, so the user is told about the wait.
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
        if is_optional
            && !os::is_stdin_fed_by_a_command()
            && timeout(STDIN_TIMEOUT, &mut beginning).await.is_err()
        {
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
        let mut parts = parts(&arguments.iter().map(ToString::to_string).collect::<Vec<_>>())?.0;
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
