//! Capturing a root's folder, and listing a worktree's unmerged files, when the agent's state asks for it.

use troupe_core::Input;

use super::Worker;
use crate::agents::kernel;

impl Worker {
    pub(super) fn update_capture(&mut self) {
        let due = self.capturing.due(self.agent.capture_ticket()).and_then(|_| self.agent.capture_due());
        let Some((due, profile)) = due.zip(self.agent.profile().cloned()) else { return };
        let (deps, slot, ticket) = (self.deps.clone(), self.slot.clone(), due.ticket);
        let task = self.context.spawn(async move {
            if due.is_halted {
                kernel::until_quiet(&slot).await;
            }
            let result = deps.worktrees.checkpoint(&profile, due).await.map_err(|refusal| refusal.message);
            // A capture that the node's end cut short has not failed. It is made at the next start.
            if result.is_ok() || deps.shutdown.require_running().is_ok() {
                slot.input(Input::Captured { ticket, result });
            }
        });
        self.capturing.set(ticket, task);
    }

    pub(super) fn update_unmerged(&mut self) {
        let due = self.listing_unmerged.due(self.agent.unmerged_ticket());
        let Some((ticket, profile)) = due.zip(self.agent.profile().cloned()) else { return };
        let (deps, slot) = (self.deps.clone(), self.slot.clone());
        let task = self.context.spawn(async move {
            slot.input(Input::UnmergedListed { ticket, paths: deps.worktrees.changed_paths(&profile).await });
        });
        self.listing_unmerged.set(ticket, task);
    }
}
