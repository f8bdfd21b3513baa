//! Going on after the agent's home was restored from an older copy, or moved to another path.

use troupe_protocol::{
    AgentId, Timestamp,
    agent::Outcome,
    conversation::CellStatus,
    mail::{Body, LetterKind},
};

use super::{Step, turn::synthetic_result};
use crate::{
    Effect, Event,
    state::{Life, Phase},
};

const MAY_HAVE_RUN: &str =
    "This cell may have run before your node was restored from a backup, and is not run again.";

/// What is known of the work that a restore has lost.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rollback {
    /// The latest epoch that a peer has seen.
    pub epoch: u64,
    /// The latest rollback that the peer has seen. If the agent has had a later one, it knows of this loss.
    pub rolled_back: Timestamp,
    /// When a peer last saw the agent make a record.
    pub last_seen: Option<Timestamp>,
    /// The user had stopped or deleted it.
    pub was_ended: bool,
    /// Its children on other nodes, as the cluster knows them.
    pub children: Vec<(AgentId, String)>,
    pub deleted_children: Vec<AgentId>,
}

impl Step<'_> {
    pub(super) fn roll_back(&mut self, rollback: Rollback) {
        if self.require_alive().is_err() {
            return;
        }
        if self.agent.rolled_back <= rollback.rolled_back || self.agent.epoch < rollback.epoch {
            self.drop_lost_work(&rollback);
        }
        self.catch_up_on_children(rollback.children, rollback.deleted_children);
        if rollback.was_ended {
            self.halt(Outcome::Stopped);
        }
    }

    fn drop_lost_work(&mut self, rollback: &Rollback) {
        // A new epoch makes a standby drop its copy, which has other records under the same numbers.
        let is_replicated = self.agent.profile().is_some_and(|profile| profile.spec.replicated);
        let epoch = self.agent.epoch.max(rollback.epoch) + u64::from(is_replicated);
        let (was_open, seconds) =
            (self.agent.run.open, |seen: Timestamp| seen.millis_since(self.agent.updated).div_ceil(1000));
        let span = rollback.last_seen.map(seconds).filter(|&seconds| seconds > 0);
        let span = span.map(|seconds| format!(", for about {seconds} s,")).unwrap_or_default();
        let note = format!(
            "Your node was restored from a backup. What you did and received after it{span} is missing from this conversation and from your variables, but its effects elsewhere stand. Check your files, and whatever else you were about to change, before you repeat anything."
        );
        if matches!(self.agent.phase(), Some(Phase::Asking(_))) {
            self.cancel_request();
        }
        if matches!(self.agent.phase(), Some(Phase::Running(_))) {
            self.effect(Effect::InterruptCells);
        }
        while self.agent.conversation.next_call().is_some() {
            self.close_next_call(synthetic_result(CellStatus::Interrupted, MAY_HAVE_RUN.to_owned()));
        }
        self.emit(Event::RolledBack { epoch });
        self.tell_model(LetterKind::Note, note);
        if was_open {
            self.tell_parent(Body::Woke { run: self.agent.run.number });
        } else if self.agent.parent().is_some() && self.agent.life != Life::Stopped {
            // Its parent may be waiting for the answer to a message that is now lost.
            self.wake();
            let reason = "its node was restored from a backup, so it has lost its latest work and messages. Send again what it should do.";
            self.end_turn(Outcome::Failed { reason: reason.to_owned() });
        }
    }

    fn catch_up_on_children(&mut self, children: Vec<(AgentId, String)>, deleted: Vec<AgentId>) {
        deleted.into_iter().for_each(|child| self.forget_deleted_child(child));
        for (child, name) in children {
            if self.agent.children.get(child).is_none() && !self.agent.mail.has_ordered_deletion(child) {
                self.tell_model(
                    LetterKind::Note,
                    format!("You had spawned the child `{name}` ({child}), which still exists."),
                );
                self.emit(Event::ChildAdmitted { child, name, queued: false });
            }
        }
        self.ask_children_to_report();
    }

    pub(super) fn relocate(&mut self, from: String) {
        let to = self.context.session_root.to_owned();
        let note = format!(
            "The session folders have moved from `{from}` to `{to}`. Paths that you stored may be out of date."
        );
        self.emit(Event::Relocated { from, to });
        self.tell_model(LetterKind::Note, note);
    }
}
