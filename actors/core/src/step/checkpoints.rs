//! Decides when a root's folder is captured, and records what the runtime finds.

use troupe_protocol::{
    AgentId,
    agent::PathList,
    mail::{LetterKind, Sender},
    workspace::Edit,
};

use super::Step;
use crate::{Captured, Event};

impl Step<'_> {
    /// Just before a turn begins.
    pub(super) fn make_checkpoint(&mut self) {
        let keep = self.context.limits.checkpoints;
        if keep == 0 || self.agent.parent().is_some() {
            return;
        }
        let is_continued = self.decision.events.iter().any(|event| matches!(event, Event::Continued { .. }));
        let is_news = self.agent.inbox.iter().map(|(_, waiting)| &waiting.letter).all(|letter| {
            letter.kind == LetterKind::Note || matches!(letter.from, Sender::Agent { .. } | Sender::Troupe)
        });

        self.emit(Event::CheckpointMade { keep, follows_on: is_news && !is_continued });
    }

    pub(super) fn close_turn_if_done(&mut self) {
        let agent = &*self.agent;
        if agent.turn.is_none()
            && !agent.shares_its_folder()
            && agent.undo_due().is_none()
            && agent.departure.is_none()
        {
            self.close_turn();
        }
    }

    /// Later changes no longer count as the open turn's.
    pub fn close_turn(&mut self) {
        let checkpoints = &self.agent.checkpoints;
        if checkpoints.open.is_some() && checkpoints.capturing.is_none() && self.require_alive().is_ok() {
            self.emit(Event::CaptureBegan);
        }
    }

    pub(super) fn take_capture(&mut self, ticket: u64, result: Result<Captured, String>) {
        if self.agent.capture_ticket() != Some(ticket) {
            return;
        }
        let checkpoints = &self.agent.checkpoints;
        self.emit(match result {
            Ok(Captured { capture, stat, by_others }) => {
                let changed = checkpoints.open.as_ref().map(|(turn, _)| *turn).zip(stat);
                Event::Captured { capture: Some(capture), changed, by_others, warning: None }
            }
            Err(cause) => {
                let warning = format!(
                    "the folder of {} gets no checkpoints, so its changes cannot be shown or undone: {cause}",
                    self.agent.name()
                );
                Event::Captured {
                    capture: None,
                    changed: None,
                    by_others: None,
                    warning: Some(warning).filter(|_| !checkpoints.has_warned),
                }
            }
        });
    }

    /// So that an undo of this turn leaves the child's work unmerged again.
    pub fn note_merge(&mut self, child: AgentId, edit: Edit) {
        if self.require_alive().is_ok() && self.agent.parent().is_none() {
            self.emit(Event::ChildMerged { child, edit });
        }
    }

    /// Something other than the agent has changed its worktree, or merged it.
    pub fn note_worktree_change(&mut self) {
        if self.agent.has_worktree() && self.require_alive().is_ok() {
            self.emit(Event::WorktreeChanged);
        }
    }

    /// Its parent's newer files have been merged into its worktree.
    pub fn note_sync(&mut self, paths: PathList, conflicts: PathList) {
        self.note_worktree_change();
        if !paths.is_empty() && self.require_alive().is_ok() {
            let mut note = format!("Your parent brought its newer files into your folder: {paths}.");
            if !conflicts.is_empty() {
                note += &format!(" Resolve the conflicts in {conflicts}, where OURS is your side.");
            }
            self.tell_model(LetterKind::Note, note);
        }
    }

    pub(super) fn take_unmerged(&mut self, ticket: u64, paths: PathList) {
        if self.agent.unmerged_ticket() == Some(ticket) {
            self.emit(Event::UnmergedListed { paths });
        }
    }
}
