//! Detects when a whole family is done, with no state shared between agents.
//!
//! An agent's work comes in numbered runs. Whoever gives it work stays unsettled until the ack names the
//! run that will do it, and passes that number up to their common parent. So the parent always expects a
//! run before the agent that caused it can settle, whatever the order in which reports arrive.

use troupe_protocol::{
    agent::Outcome,
    budget::Meter,
    mail::{Body, Report},
};

use super::Step;
use crate::{Event, state::Life};

impl Step<'_> {
    pub(super) fn wake_if_needed(&mut self) {
        if !self.agent.run.open && self.has_work() {
            self.wake();
        }
    }

    pub(super) fn wake(&mut self) {
        self.emit(Event::Woke);
        self.tell_parent(Body::Woke { run: self.agent.run.number });
    }

    /// Repeats the last report, for a parent whose journal may have lost it.
    pub(super) fn report_again(&mut self) {
        if let Some(outcome) = self.agent.settled_outcome().cloned() {
            let report = Report { quiet: true, ..self.report(outcome) };
            self.tell_parent(Body::Settled { report });
        }
    }

    pub(super) fn settle_if_done(&mut self) {
        // Whoever hears that it has settled must find its changes counted.
        let is_counting = self.agent.life == Life::Active && self.agent.awaits_its_files();
        if !self.agent.run.open || self.has_work() || is_counting {
            return;
        }
        // It was only waiting for a job from a user's cell.
        if self.agent.outcome.is_none() && self.agent.is_blank() && self.agent.run.number > 1 {
            return self.emit(Event::Settled);
        }
        let outcome = self.agent.outcome.clone().unwrap_or_else(|| {
            let reason = "its task was lost to damage in the journal. Send it the task again.".to_owned();
            self.end_turn(Outcome::Failed { reason: reason.clone() });
            Outcome::Failed { reason }
        });
        let agent = &*self.agent;
        let told = agent.run.last_cell_wrote_to_parent && matches!(outcome, Outcome::Answered { .. });
        let quiet = told || !agent.run.concluded;
        let hops = if self.is_at_hop_limit() { agent.inbox.hops() } else { self.next_hops() };
        let report = Report { quiet, hops, woke: agent.run.woke_siblings.clone(), ..self.report(outcome) };
        if self.agent.run.concluded {
            self.record_end(&report.outcome);
        }
        self.emit(Event::Settled);
        self.tell_parent(Body::Settled { report });
    }

    fn report(&self, outcome: Outcome) -> Report {
        let [spent, cost] = [Meter::Tokens, Meter::Cost].map(|meter| self.agent.family_spent(meter));
        Report {
            spent,
            cost,
            cache_read: self.agent.family_cache_read(),
            unmerged: self.agent.unmerged.paths.clone(),
            restored_run: self.agent.run.restored_as,
            ..Report::new(self.agent.run.number, outcome)
        }
    }

    fn has_work(&self) -> bool {
        let agent = &*self.agent;
        match agent.life {
            Life::Queued => true,
            Life::Unborn | Life::Halted | Life::Stopped | Life::Deleted => false,
            Life::Active => {
                agent.turn.is_some()
                    || ((agent.inbox.is_worth_a_turn() || agent.due().is_some()) && !self.is_at_hop_limit())
                    || !agent.asks.open.is_empty()
                    || agent.children.unsettled() > 0
                    || agent.jobs.tasks().next().is_some()
                    || agent.mail.pending().any(|to| agent.awaits_ack_from(to))
            }
        }
    }
}
