//! Replays a journal that has lost a record, by inferring what it said from the records around it.

use troupe_protocol::{Timestamp, mail::Body};

use super::{Agent, Life, Phase};
use crate::{Event, prompt, text};

impl Agent {
    pub(super) fn lose_record(&mut self, repaired: Timestamp) {
        self.repaired = true;
        // The lost record may have used a sequence number, and receivers drop numbers that they have seen.
        // The time in milliseconds is higher than any number that a lane has reached.
        self.mail.raise_floor(repaired.0);
        // The record may have started the next call's cell, which must then never run again.
        if let (Some(Phase::Ready), Some(call)) = (self.phase(), self.conversation.next_call()) {
            let (cell, code) = (self.cells.last_started + 1, prompt::code_of(call).unwrap_or_default());
            self.cells.start(cell, text::cell_headline(&code), false);
            self.enter(Phase::Running(cell));
        }
    }

    /// Makes the changes that must have come before this event. In an undamaged journal there are none.
    pub(super) fn fill_gap_before(&mut self, event: &Event) {
        match event {
            Event::TurnBegan if self.life != Life::Unborn => self.life = Life::Active,
            Event::Posted { to, envelope } => match &envelope.body {
                Body::Woke { run } => (self.run.number, self.run.open) = (*run, true),
                Body::Spawn { spec, queued, .. }
                    if spec.parent.is_some() && self.children.get(*to).is_none() =>
                {
                    self.children.admit(*to, spec.name.clone(), *queued, self.version - 1);
                }
                _ => {}
            },
            Event::CellStarted { .. } if matches!(self.phase(), Some(Phase::Running(_))) => {
                self.conversation.close_call_with_lost_result();
            }
            Event::CallClosed { call_id, .. } => self.close_calls_before(Some(call_id)),
            Event::Restoring | Event::Asked | Event::Replied { .. } => {
                self.turn.get_or_insert_default();
                self.compaction.running = None;
                self.close_calls_before(None);
            }
            Event::Heard { .. } | Event::TurnEnded { .. } | Event::Halted { .. } => {
                self.close_calls_before(None)
            }
            _ => {}
        }
    }

    fn close_calls_before(&mut self, call_id: Option<&String>) {
        while self.conversation.next_call().is_some_and(|call| Some(&call.id) != call_id) {
            self.conversation.close_call_with_lost_result();
        }
    }
}
