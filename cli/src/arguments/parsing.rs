//! What clap does not do alone: prompts that look like options or commands, and mistyped commands.

use std::{convert::Infallible, env, ffi::OsString, time::Duration};

use clap::{
    CommandFactory, FromArgMatches,
    builder::{PossibleValuesParser, TypedValueParser},
    error::ErrorKind,
};
use troupe_config::APIS;
use troupe_protocol::{conversation::Thinking, host::Placement, models::Api};

use super::Arguments;

/// Hides the leading hyphen of a text from clap. No real argument can hold this character.
const TEXT_MARK: &str = "\0";

/// The process's arguments. On bad usage or `--help` it prints and exits.
pub(crate) fn parse() -> Arguments {
    parse_from(env::args_os().collect()).unwrap_or_else(|error| error.exit())
}

fn parse_from(mut words: Vec<OsString>) -> Result<Arguments, clap::Error> {
    let first = words.get(1).and_then(|word| word.to_str()).unwrap_or_default().to_owned();
    // After `--` nothing is taken for an option.
    let options = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let print_flag = words[..options].iter().position(|word| word == "-p" || word == "--print");
    // `mcp` takes no prompt, and its `-H'Name: value'` must stay an option.
    if first != "mcp" {
        words[..options].iter_mut().for_each(mark_text);
    }

    match (by_grammar(&words), print_flag) {
        (Ok(arguments), _) if arguments.root.mode != super::RunMode::Text => Ok(arguments),
        (Ok(arguments), _) if arguments.print || arguments.command.is_some() => Ok(arguments),
        // A near miss such as `troupe stpo it` is refused, not sent to a model. Longer text is taken as a prompt.
        (Ok(arguments), _) => {
            mistyped(&first).filter(|_| arguments.root.prompt.len() <= 3).map_or(Ok(arguments), Err)
        }
        // In `troupe list the tests -p` the first word only looks like a command.
        (Err(error), Some(position))
            if error.use_stderr() && position > 1 && !is_command(&words, position) =>
        {
            words[1..=position].rotate_right(1);
            by_grammar(&words)
        }
        (Err(error), None) if error.use_stderr() => Err(mistyped(&first).unwrap_or(error)),
        (Err(error), _) => Err(error),
    }
}

/// Whether a line with a stray `-p`, such as `troupe diff lead -p`, was meant as a command.
fn is_command(words: &[OsString], print_flag: usize) -> bool {
    let without_flag = [&words[..print_flag], &words[print_flag + 1..]].concat();
    words[1] == "spawn"
        || words[1] == "mcp"
        || by_grammar(&without_flag).is_ok_and(|parsed| parsed.command.is_some())
}

fn by_grammar(words: &[OsString]) -> Result<Arguments, clap::Error> {
    let mut grammar = super::help::in_groups(Arguments::command());
    let mut matches = grammar.try_get_matches_from_mut(words)?;
    Arguments::from_arg_matches_mut(&mut matches).map_err(|error| error.format(&mut grammar))
}

/// No option's name holds a space, so `- first item` is text.
fn mark_text(word: &mut OsString) {
    let name = word.to_str().and_then(|word| word.split('=').next()).unwrap_or_default();
    if name.starts_with('-') && name.contains(char::is_whitespace) {
        *word = OsString::from_iter([TEXT_MARK.as_ref(), word.as_os_str()]);
    }
}

fn mistyped(word: &str) -> Option<clap::Error> {
    let grammar = Arguments::command();
    let (distance, nearest) = grammar
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .map(|command| (strsim::damerau_levenshtein(word, command.get_name()), command.get_name()))
        .min()?;
    let is_close = (1..=2).contains(&distance) && 2 * distance < nearest.len() && !word.starts_with('-');
    let message = format!(
        "there is no command {word:?}; did you mean `troupe {nearest}`?\nTo use it as a prompt, add -p or put -- before it.\n"
    );
    is_close.then(|| clap::Error::raw(ErrorKind::MissingSubcommand, message))
}

pub(super) fn text(word: &str) -> Result<String, Infallible> {
    Ok(word.strip_prefix(TEXT_MARK).unwrap_or(word).to_owned())
}

pub(super) fn positive(word: &str) -> Result<u64, &'static str> {
    let number = word.trim().replace('_', "").parse().ok();
    number.filter(|&number| number > 0).ok_or("expected a positive whole number")
}

pub(super) fn seconds(word: &str) -> Result<Duration, &'static str> {
    let seconds = word.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, such as 30 or 0.5")
}

/// A time ago, such as `12h` or `2 days`, or a date or time in this machine's zone.
pub(super) fn since(word: &str) -> Result<troupe_protocol::Timestamp, &'static str> {
    let now = jiff::Zoned::now();
    let ago = word
        .trim()
        .parse::<jiff::Span>()
        .and_then(|span| now.checked_sub(span.abs()))
        .map(|then| then.timestamp());
    let local = |_| {
        Ok::<_, jiff::Error>(
            word.trim().parse::<jiff::civil::DateTime>()?.to_zoned(now.time_zone().clone())?.timestamp(),
        )
    };
    let moment = ago.or_else(|_| word.trim().parse::<jiff::Timestamp>()).or_else(local);
    let moment = moment
        .map_err(|_| "expected a time ago such as 30m, 12h or 2d, or a date such as 2026-01-31T08:00")?;
    Ok(troupe_protocol::Timestamp(moment.as_millisecond().try_into().unwrap_or(0)))
}

pub(super) fn host(word: &str) -> Result<String, String> {
    word.parse::<troupe_config::HostRule>()
        .map(|_| word.trim().to_owned())
        .map_err(|expected| format!("expected {expected}"))
}

pub(super) fn thinking() -> impl TypedValueParser<Value = Thinking> {
    PossibleValuesParser::new(Thinking::ALL.map(Thinking::as_str)).try_map(|level| level.parse::<Thinking>())
}

pub(super) fn api() -> impl TypedValueParser<Value = Api> {
    let named = |word: String| APIS.into_iter().find(|(name, _)| *name == word).unwrap_or_default().1;
    PossibleValuesParser::new(APIS.map(|(name, _)| name)).map(named)
}

pub(super) fn label(word: &str) -> Result<(String, String), &'static str> {
    match word.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.trim().into())),
        _ => Err("expected KEY=VALUE, such as gpu=a100"),
    }
}

pub(super) fn placement(word: &str) -> Result<Placement, &'static str> {
    if word.contains('=') {
        word.split(',').map(label).collect::<Result<_, _>>().map(Placement::Labels)
    } else {
        Ok(Placement::Name(word.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arguments::{ClientCommand, Command, McpServers};

    fn parse(words: &[&str]) -> Result<Arguments, clap::Error> {
        parse_from(["troupe"].iter().chain(words).map(OsString::from).collect())
    }

    fn prompt(words: &[&str]) -> String {
        let arguments = parse(words).unwrap();
        assert!(arguments.print && arguments.command.is_none(), "{words:?}");
        arguments.root.prompt.join("|")
    }

    fn refusal(words: &[&str]) -> String {
        let error = parse(words).unwrap_err();
        assert_eq!(error.exit_code(), 2);
        error.to_string()
    }

    #[test]
    fn print_is_a_flag_anywhere() {
        assert_eq!(prompt(&["-p", "fix", "--name", "a", "it"]), "fix|it");
        assert_eq!(prompt(&["fix it", "-p"]), "fix it");
        assert_eq!(prompt(&["-p", "status"]), "status");
        assert_eq!(prompt(&["list", "the", "tests", "-p"]), "list|the|tests");
    }

    #[test]
    fn a_stray_print_flag_does_not_make_a_command_a_prompt() {
        assert!(refusal(&["diff", "lead", "-p"]).contains("'-p'"));
        assert!(refusal(&["delete", "-p", "lead"]).contains("'-p'"));
        let docker = parse(&["mcp", "add", "db", "docker", "run", "-p", "5432:5432", "image"]);
        assert!(docker.ok().is_none_or(|parsed| parsed.command.is_some()));
    }

    #[test]
    fn text_may_start_with_a_hyphen() {
        assert_eq!(prompt(&["-p", "- one\n- two", "--name", "a"]), "- one\n- two");
        assert_eq!(prompt(&["-p", "--", "--force"]), "--force");
        for text in ["-5", "-p", "--verbose is broken"] {
            let Some(Command::ClientCommand(ClientCommand::Send(send))) =
                parse(&["send", "a", text, "--all"]).unwrap().command
            else {
                panic!("{text} was not sent");
            };
            assert_eq!((send.text.as_str(), send.all), (text, true));
        }
        let root = parse(&["-p", "hi", "--system-prompt=be brief"]).unwrap().root;
        assert_eq!(root.system_prompt.as_deref(), Some("be brief"));
    }

    #[test]
    fn a_servers_arguments_and_headers_stay_as_they_were_typed() {
        let add = |words: &[&str]| match parse(&[&["mcp", "add", "shop"], words].concat()).unwrap().command {
            Some(Command::ClientCommand(ClientCommand::Mcp(McpServers::Add(server)))) => server,
            other => panic!("{other:?}"),
        };
        assert_eq!(add(&["--", "java", "-Dtitle a b"]).command, ["java", "-Dtitle a b"]);
        assert_eq!(add(&["--url", "http://localhost", "-HAccept: a b"]).header, ["Accept: a b"]);
    }

    #[test]
    fn anything_else_gets_guidance() {
        assert!(parse(&[]).is_ok() && parse(&["fix the build"]).is_ok() && parse(&["--", "lsit"]).is_ok());
        assert!(parse(&["test"]).is_ok(), "half of a short word is no slip of the finger");
        assert!(refusal(&["atach", "lead"]).contains("`troupe attach`"));
        assert!(refusal(&["lsit", "--json"]).contains("`troupe list`"));
        assert!(refusal(&["stauts"]).contains("`troupe status`"));
        assert!(refusal(&["-p", "hi", "--colour"]).contains("--colour"));
        assert!(refusal(&["wait", "a", "--timeout", "NaN"]).contains("seconds"));
        assert!(refusal(&["serve", "--label", "gpu"]).contains("KEY=VALUE"));
    }
}
