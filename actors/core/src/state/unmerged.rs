//! The files in an agent's worktree that wait to be merged.

use serde::{Deserialize, Serialize};
use troupe_protocol::agent::{PathList, Workspace};

use super::{Agent, Life};
use crate::Event;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unmerged {
    pub(crate) paths: PathList,
    /// The latest record after which `paths` may be out of date.
    stale_since: Option<u64>,
}

impl Agent {
    pub(super) fn apply_to_unmerged(&mut self, event: &Event) {
        match event {
            Event::CallClosed { .. }
            | Event::ExecEnded { .. }
            | Event::JobEnded { .. }
            | Event::ChildSettled { .. }
            | Event::UndoEnded { .. }
            | Event::WorktreeChanged
                if self.has_worktree() =>
            {
                self.unmerged.stale_since = Some(self.version)
            }
            Event::UnmergedListed { paths } => {
                self.unmerged = Unmerged { paths: paths.clone(), stale_since: None }
            }
            _ => {}
        }
    }

    pub(crate) fn has_worktree(&self) -> bool {
        self.profile.as_ref().is_some_and(|profile| matches!(profile.spec.workspace, Workspace::Worktree(_)))
    }

    /// Set while the runtime is to list them anew.
    pub fn unmerged_ticket(&self) -> Option<u64> {
        self.unmerged
            .stale_since
            .filter(|_| !self.needs_kernel() && self.life != Life::Deleted && self.departure.is_none())
    }
}
