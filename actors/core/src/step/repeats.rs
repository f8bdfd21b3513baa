//! The guard against an agent that makes the same calls over and over.

use troupe_protocol::{agent::Outcome, mail::LetterKind};

use super::Step;
use crate::Event;

const NOTE: &str = include_str!("../../prompts/repeats.md").trim_ascii();

/// How many times in a row earn a note, and how many end the turn. A call that works may be doing
/// something that its result does not show, so it gets longer.
const FAILING: (u32, u32) = (5, 20);
const WORKING: (u32, u32) = (32, 64);
/// A silent call shows nothing of what it does, so it also gets this part of `max_steps` if that is more.
const SILENT_PART: u32 = 4;

impl Step<'_> {
    /// Before each request. Returns whether it has ended the turn.
    pub(super) fn check_repeats(&mut self) -> bool {
        let repeats = &self.agent.drive.repeats;
        let count = repeats.count;
        let (note_at, limit) = match self.context.limits.max_steps / SILENT_PART {
            _ if repeats.is_error => FAILING,
            part if repeats.is_silent && part > WORKING.1 => (part / 2, part),
            _ => WORKING,
        };
        if count >= note_at && !repeats.noted {
            self.emit(Event::RepeatNoted);
            let note = NOTE.replace("{count}", &count.to_string()).replace("{limit}", &limit.to_string());
            self.tell_model(LetterKind::Note, note);
        } else if count >= limit {
            let reason = format!(
                "it repeated one call, or the same few, {count} times with the same results. Send a message that tells it what to do instead."
            );
            self.end_turn(Outcome::Limited { reason });
            return true;
        }
        false
    }
}
