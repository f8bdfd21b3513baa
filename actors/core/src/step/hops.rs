//! Limits chains of mail between agents that no user takes part in. Each letter counts its hops.
//!
//! An agent that has a letter past the limit reads no mail at all, which keeps each sender's order. It settles
//! as `Limited`. Its notice is past the limit too, so each ancestor does the same, up to the root.

use troupe_protocol::{agent::Outcome, mail::Body};

use super::Step;
use crate::{Event, state::Life};

impl Step<'_> {
    pub(super) fn is_at_hop_limit(&self) -> bool {
        self.agent.inbox.hops() > self.context.limits.max_hops
    }

    /// The hop count of the next letter that it sends.
    pub(super) fn next_hops(&self) -> u32 {
        self.agent.hops.saturating_add(1)
    }

    pub(super) fn end_run_at_hop_limit(&mut self) {
        let agent = &*self.agent;
        if agent.life != Life::Active || agent.turn.is_some() || !self.is_at_hop_limit() {
            return;
        }
        let reason = format!(
            "mail has passed between agents {} times with no word from you, which is the limit (`max_message_hops`), and is now held. Your next message to this agent releases it.",
            self.context.limits.max_hops
        );
        let outcome = Outcome::Limited { reason };
        if agent.outcome.as_ref() != Some(&outcome) {
            if !agent.run.open {
                self.wake();
            }
            self.end_turn(outcome);
        }
    }

    pub(super) fn release(&mut self) {
        if self.agent.inbox.hops() > 0 {
            self.emit(Event::Released);
        }
        let limited = self.agent.children().into_iter().filter(|child| child.is_at_a_limit());
        for child in limited.map(|child| child.id).collect::<Vec<_>>() {
            self.post(child, Body::Release);
        }
    }
}
