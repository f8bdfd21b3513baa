//! Escaping of untrusted text, and short forms of numbers and durations.

use std::time::Duration;

pub(crate) use troupe_protocol::text::count;
use troupe_protocol::{Timestamp, replica::Standby};

use crate::clock;

/// Escapes control and bidirectional characters. It uses JSON's `\uXXXX`, so escaped JSON is still valid.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\r' if characters.peek() == Some(&'\n') => {}
            '\r' | '\n' => escaped.push('\n'),
            '\t' => escaped.push('\t'),
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                escaped += &format!("\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Escaped, with each run of white space as one space.
pub(crate) fn one_line(text: &str) -> String {
    escape(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Drops the start of a text that has grown past `bytes`.
pub(crate) fn keep_end(text: &mut String, bytes: usize) {
    text.drain(..text.len() - troupe_protocol::text::tail(text, bytes).len());
}

/// The standby's node, and how far its files lag.
pub(crate) fn standby(standby: &Standby) -> String {
    match &standby.node {
        Some(node) => format!("{} +{:.1}s", one_line(node), standby.lag_millis as f64 / 1000.0),
        None => "none".to_owned(),
    }
}

pub(crate) fn tokens(number: u64) -> String {
    match number {
        0..1_000 => number.to_string(),
        1_000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

pub(crate) fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ 0..60 => format!("{seconds}s"),
        seconds @ 60..3_600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ 3_600..86_400 => format!("{}h {}m", seconds / 3_600, seconds % 3_600 / 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3_600),
    }
}

pub(crate) fn time_since(moment: Timestamp) -> String {
    duration(Duration::from_millis(clock::now().millis_since(moment)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_drives_a_terminal_is_left() {
        assert_eq!(escape("a\x1b[2J\u{9b}\x07\u{202e}界"), r"a\u001b[2J\u009b\u0007\u202e界");
        assert_eq!(escape("a\r\nb\rc\td"), "a\nb\nc\td");
        assert_eq!(one_line(" a\n\tb \x08"), r"a b \u0008");
    }

    #[test]
    fn escaped_json_means_the_same() {
        let text = "\x1b\x7f\u{9b}\u{2066}\r";
        let json = escape(&serde_json::to_string(text).unwrap());
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn numbers_are_short() {
        assert_eq!([999, 1_000, 999_999].map(tokens), ["999", "1.0k", "1.0M"]);
        assert_eq!([59, 61, 90_000].map(Duration::from_secs).map(duration), ["59s", "1m 1s", "1d 1h"]);
    }
}
