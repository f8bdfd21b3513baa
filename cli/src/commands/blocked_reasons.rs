//! Rate-limits the lines about retries and waits that are printed when stderr is not a terminal.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use crate::terminal::text;

/// The same line is repeated after this long, so that a long outage still prints something.
const REPEAT_AFTER: Duration = Duration::from_secs(60);
/// The most lines of one kind in that time. The limit is per kind, so retries cannot hide a parked request.
const LINES: usize = 3;

/// The causes already shown and when, by kind. The kind is the reason's first word.
#[derive(Default)]
pub(super) struct BlockedReasons(HashMap<String, VecDeque<(Instant, String)>>);

impl BlockedReasons {
    /// The lines to show, given the name and blocked reason of each blocked agent.
    pub(super) fn new_lines(&mut self, blocked: &[(&str, &str)], now: Instant) -> Vec<String> {
        let mut lines = Vec::new();
        for &(name, blocked_reason) in blocked {
            let (kind, cause) = kind_and_cause(blocked_reason);
            let shown = self.0.entry(kind.to_owned()).or_default();
            shown.retain(|(at, _)| now.duration_since(*at) < REPEAT_AFTER);
            if shown.len() >= LINES || shown.iter().any(|(_, known)| known == cause) {
                continue;
            }
            shown.push_back((now, cause.to_owned()));
            lines.push(
                match blocked.iter().filter(|(_, other)| kind_and_cause(other) == (kind, cause)).count() - 1 {
                    0 => format!("{name}: {blocked_reason}"),
                    others => format!("{name} and {}: {blocked_reason}", text::count(others, "other")),
                },
            );
        }
        lines
    }
}

/// Drops the part that changes with each attempt, such as the delay in `retrying in 0.7 s: CAUSE`.
fn kind_and_cause(blocked_reason: &str) -> (&str, &str) {
    let kind = blocked_reason.split([' ', ':']).next().unwrap_or_default();
    (kind, blocked_reason.split_once(": ").map_or(blocked_reason, |(_, cause)| cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_cause_is_one_line_a_minute_for_the_whole_family() {
        let (mut blocked_reasons, now) = (BlockedReasons::default(), Instant::now());
        let blocked = [("a", "retrying in 0.5 s: 429"), ("b", "retrying in 0.7 s: 429")];
        assert_eq!(blocked_reasons.new_lines(&blocked, now), ["a and 1 other: retrying in 0.5 s: 429"]);
        assert_eq!(blocked_reasons.new_lines(&blocked[1..], now + REPEAT_AFTER / 2), [""; 0]);
        assert_eq!(
            blocked_reasons.new_lines(&blocked[1..], now + REPEAT_AFTER),
            ["b: retrying in 0.7 s: 429"]
        );
    }

    #[test]
    fn causes_that_never_repeat_neither_flood_nor_hide_another_kind() {
        let (mut blocked_reasons, now) = (BlockedReasons::default(), Instant::now());
        let retry =
            |id| blocked_reasons.new_lines(&[("a", &format!("retrying in 1 s: request {id} failed"))], now);
        assert_eq!((0..100).flat_map(retry).count(), LINES);
        assert_eq!(blocked_reasons.new_lines(&[("a", "parked: 503")], now), ["a: parked: 503"]);
    }
}
