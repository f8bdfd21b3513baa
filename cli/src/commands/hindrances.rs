//! Which of a family's retries and waits are worth a line on a stderr that is no terminal.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use crate::terminal::text;

/// How long a line is remembered, so that a long outage still shows signs of life.
const MEMORY: Duration = Duration::from_secs(60);
/// Lines of one kind in that time. Each kind has its own, so that retries never crowd out a parked request.
const LINES: usize = 3;

/// For each kind, which is a hindrance's first word, the causes that were shown and when.
#[derive(Default)]
pub(super) struct Hindrances(HashMap<String, VecDeque<(Instant, String)>>);

impl Hindrances {
    /// The lines to show, given the name and hindrance of each hindered agent.
    pub(super) fn news(&mut self, hindered: &[(&str, &str)], now: Instant) -> Vec<String> {
        let mut lines = Vec::new();
        for &(name, hindrance) in hindered {
            let (kind, cause) = gist(hindrance);
            let shown = self.0.entry(kind.to_owned()).or_default();
            shown.retain(|(at, _)| now.duration_since(*at) < MEMORY);
            if shown.len() >= LINES || shown.iter().any(|(_, known)| known == cause) {
                continue;
            }
            shown.push_back((now, cause.to_owned()));
            lines.push(match hindered.iter().filter(|(_, other)| gist(other) == (kind, cause)).count() - 1 {
                0 => format!("{name}: {hindrance}"),
                others => format!("{name} and {}: {hindrance}", text::count(others, "other")),
            });
        }
        lines
    }
}

/// Leaves out what differs from one attempt to the next, as the delay in `retrying in 0.7 s: CAUSE`.
fn gist(hindrance: &str) -> (&str, &str) {
    let kind = hindrance.split([' ', ':']).next().unwrap_or_default();
    (kind, hindrance.split_once(": ").map_or(hindrance, |(_, cause)| cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_cause_is_one_line_a_minute_for_the_whole_family() {
        let (mut hindrances, now) = (Hindrances::default(), Instant::now());
        let hindered = [("a", "retrying in 0.5 s: 429"), ("b", "retrying in 0.7 s: 429")];
        assert_eq!(hindrances.news(&hindered, now), ["a and 1 other: retrying in 0.5 s: 429"]);
        assert_eq!(hindrances.news(&hindered[1..], now + MEMORY / 2), [""; 0]);
        assert_eq!(hindrances.news(&hindered[1..], now + MEMORY), ["b: retrying in 0.7 s: 429"]);
    }

    #[test]
    fn causes_that_never_repeat_neither_flood_nor_hide_another_kind() {
        let (mut hindrances, now) = (Hindrances::default(), Instant::now());
        let retry = |id| hindrances.news(&[("a", &format!("retrying in 1 s: request {id} failed"))], now);
        assert_eq!((0..100).flat_map(retry).count(), LINES);
        assert_eq!(hindrances.news(&[("a", "parked: 503")], now), ["a: parked: 503"]);
    }
}
