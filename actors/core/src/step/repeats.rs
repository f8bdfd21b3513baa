//! The guard against an agent that makes the same calls over and over.

use troupe_protocol::{agent::Outcome, mail::LetterKind};

use super::Step;
use crate::Event;

const NOTE: &str = include_str!("../../prompts/repeats.md").trim_ascii();

/// After how many repeats the model is warned, and after how many its turn ends. Successful calls get more,
/// since they may have effects that their results do not show.
const FAILING: (u32, u32) = (5, 20);
const WORKING: (u32, u32) = (32, 64);
/// A call that prints nothing may repeat up to `max_steps` divided by this, if that is more.
const SILENT_PART: u32 = 4;

impl Step<'_> {
    /// Before each request. Returns whether it has ended the turn.
    pub(super) fn check_repeats(&mut self) -> bool {
        let repeats = &self.agent.continuation.repeats;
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
