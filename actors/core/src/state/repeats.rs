//! Detects a model that repeats the same calls with the same results.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use troupe_protocol::conversation::{CellResult, CellStatus};

/// A call is new if it is not among this many of the latest distinct calls.
const REMEMBERED: usize = 32;
/// A cell that takes this long counts as waiting for something, and not as a repeat.
const LONG_MILLIS: u64 = 10_000;
/// The same, for a cell whose code contains `sleep`.
const SLEEP_MILLIS: u64 = 100;
/// A cell that prints nothing and contains one of these changes state each time, so it is not a repeat.
const UPDATES: [&str; 4] = ["+=", "-=", "*=", ".append("];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repeats {
    /// Digests of calls with their results, the latest first.
    recent: VecDeque<u64>,
    /// How many calls in a row have brought nothing new, in this turn and with no mail between.
    pub(crate) count: u32,
    /// All the repeated calls failed.
    pub(crate) is_error: bool,
    /// At least one of the repeated calls printed nothing.
    #[serde(default)]
    pub(crate) is_silent: bool,
    pub(crate) noted: bool,
}

impl Repeats {
    /// Returns whether the call was worth making: it or its result is new, or it waited.
    pub(super) fn see(&mut self, arguments: &str, result: &CellResult) -> bool {
        let digest = digest(arguments, &result.output);
        let place = self.recent.iter().position(|&known| known == digest);
        self.recent.retain(|&known| known != digest);
        self.recent.push_front(digest);
        self.recent.truncate(REMEMBERED);

        let waited =
            result.millis >= LONG_MILLIS || (result.millis >= SLEEP_MILLIS && arguments.contains("sleep"));
        let is_error = result.status != CellStatus::Ok;
        let is_silent = !is_error && result.output.is_empty();
        let accumulates = is_silent && UPDATES.iter().any(|update| arguments.contains(update));
        let counts = !waited && !accumulates;
        if place.is_none() || (place != Some(0) && !counts) {
            self.reset();
        }
        self.is_error = is_error && (self.count == 0 || self.is_error);
        self.is_silent = is_silent || (self.count > 0 && self.is_silent);
        self.count += u32::from(counts);
        place.is_none() || result.millis >= LONG_MILLIS
    }

    pub(super) fn reset(&mut self) {
        (self.count, self.noted) = (0, false);
    }
}

/// FNV-1a, which is stable across releases. Cell numbers in the output are skipped, since they always differ.
fn digest(arguments: &str, output: &str) -> u64 {
    let pieces =
        output.split("cell").enumerate().map(|(place, piece)| match piece.strip_prefix([' ', '-']) {
            Some(numbered) if place > 0 => numbered.trim_start_matches(|c: char| c.is_ascii_digit()),
            _ => piece,
        });
    let bytes = arguments.bytes().chain(pieces.flat_map(|piece| piece.bytes().chain([0])));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
