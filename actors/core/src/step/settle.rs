//! Knowing when a family is done, with no shared view of it.
//!
//! An agent's work comes in numbered runs. Whoever gives it work stays unsettled until the ack names the
//! run that will do it, and passes that number up to their common parent. So the parent always expects a
//! run before the agent that caused it can settle, whatever the order in which reports arrive.

use troupe_protocol::{
    agent::Outcome,
    mail::{Body, Report},
};

use super::Step;
use crate::{Event, state::Life};

impl Step<'_> {
    pub(super) fn wake_if_needed(&mut self) {
        if !self.agent.run.open && self.has_work() {
            self.emit(Event::Woke);
            self.tell_parent(Body::Woke { run: self.agent.run.number });
        }
    }

    pub(super) fn settle_if_done(&mut self) {
        let agent = &*self.agent;
        if !agent.run.open || self.has_work() {
            return;
        }
        let outcome = agent.outcome.clone().unwrap_or(Outcome::Interrupted);
        let told = agent.run.last_cell_wrote_to_parent && matches!(outcome, Outcome::Answered { .. });
        let quiet = told || !agent.run.concluded;
        let report = Report { run: agent.run.number, outcome, quiet, woke: agent.run.woke_siblings.clone() };
        self.emit(Event::Settled);
        self.tell_parent(Body::Settled { report });
    }

    fn has_work(&self) -> bool {
        let agent = &*self.agent;
        let in_the_family = |to| agent.is_sibling(to) || agent.children.get(to).is_some();
        match agent.life {
            Life::Queued => true,
            Life::Unborn | Life::Halted | Life::Deleted => false,
            Life::Active => {
                agent.turn.is_some()
                    || agent.inbox.is_worth_a_turn()
                    || agent.children.unsettled() > 0
                    || agent.post.pending().any(|to| in_the_family(to) && agent.post.has_unacked_letter(to))
            }
        }
    }
}
