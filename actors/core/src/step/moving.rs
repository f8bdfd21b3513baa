//! An agent's side of a move. It comes to rest, is sealed, and then either arrives elsewhere or stays.
//!
//! A sealed agent makes no record, so the copy that the other node takes is whole. Which of the two goes
//! on is not decided here: the cluster agrees on one owner for each epoch.

use troupe_protocol::{AgentId, NodeId, Refusal, RefusalKind, agent::Workspace, mail::LetterKind};

use super::Step;
use crate::{Effect, Event, prompt, state::Phase};

/// The name of a moved agent's session folder. It is new for each move, so two nodes that share a
/// `session_dir` never both claim one folder.
pub fn moved_folder(agent: AgentId, epoch: u64) -> String {
    format!("{agent}.{epoch}")
}

impl Step<'_> {
    /// From now on it starts no request or cell. Returns the epoch of this attempt.
    pub fn begin_leaving(&mut self, to: NodeId, grace_millis: u64) -> Result<u64, Refusal> {
        if let Some(departure) = self.agent.departure {
            let busy = || {
                RefusalKind::Failed.because("the agent is moving to another node already. Wait until it has.")
            };
            return if departure.to == to { Ok(departure.epoch) } else { Err(busy()) };
        }
        self.require_alive()?;
        let epoch = self.agent.epoch + 1;
        self.emit(Event::Leaving { to, epoch, deadline: self.context.now.plus_millis(grace_millis) });
        Ok(epoch)
    }

    /// Ends what it has not finished in time. A request is sent again later; a cell is not.
    pub fn cut_short(&mut self) {
        self.effect(Effect::InterruptCells);
        self.abandon_compaction(true);
        if matches!(self.agent.phase(), Some(Phase::Asking(_) | Phase::Restoring)) {
            self.cancel_request();
        }
    }

    /// Call this once the agent is at rest and its kernel has ended.
    pub fn seal(&mut self) -> Result<(), Refusal> {
        self.require_alive()?;
        if self.agent.has_pending_spawn() {
            let message = "one of its children has not reached its node yet, and needs files from this one";
            return Err(RefusalKind::Failed.because(message));
        }
        self.emit(Event::Sealed);
        Ok(())
    }

    pub fn stay(&mut self, reason: String) {
        self.emit(Event::Stayed { reason });
    }

    /// The first step on the new node, which starts nothing. `workspace` replaces a folder that stayed behind.
    pub fn arrive(mut self, node: NodeId, workspace: Option<Workspace>) -> Vec<Event> {
        let Some(profile) = &self.agent.profile else { return Vec::new() };
        let session_dir =
            format!("{}/{}", self.context.session_root, moved_folder(self.agent.id, self.agent.epoch));
        let (old, name) = (&profile.cwd, self.context.node_name);
        let (workspace, origin) = match (workspace, &profile.spec.workspace) {
            (Some(copy), _) if profile.spec.parent.is_some() => (
                copy,
                format!(
                    "a copy of `{old}`. Your parent gets your further edits only by `merge()`, so tell it"
                ),
            ),
            (Some(copy), _) => (copy, format!("a copy of `{old}`")),
            (None, Workspace::Folder(_)) => {
                (Workspace::Empty, format!("which is empty, because `{old}` no longer exists"))
            }
            (None, own) => (own.clone(), format!("a copy of `{old}`")),
        };
        let mut note = format!(
            "The user moved you to node `{name}`. Your working folder is now `{}`, {origin}. Paths that you stored may be out of date.",
            workspace.cwd(&session_dir),
        );
        if matches!(profile.spec.workspace, Workspace::Folder(_)) {
            note += &prompt::left_behind(&workspace);
        }
        if self.agent.children.len() > 0 {
            note.push_str(" Children that shared your folder still use the old one, so you do not see their further edits.");
        }
        self.emit(Event::Arrived { node, workspace, session_dir });
        self.tell_model(LetterKind::Note, note);
        self.decision.events
    }

    /// Points the agent at a new path for the user's folder. Its kernel is restarted there.
    pub fn change_folder(&mut self, folder: String) -> Result<(), Refusal> {
        let profile = self.require_alive()?;
        let note = format!(
            "Your working folder `{}` no longer exists, and the user resumed you in `{folder}`. Paths that you stored may be out of date.",
            profile.cwd
        );
        let (node, session_dir) = (profile.spec.node, profile.session_dir.clone());
        if self.agent.departure.is_none() {
            self.close_kernel();
            self.emit(Event::Arrived { node, workspace: Workspace::Folder(folder), session_dir });
            self.tell_model(LetterKind::Note, note);
        }
        Ok(())
    }

    pub(super) fn require_unsealed(&self) -> Result<(), Refusal> {
        if self.agent.is_sealed() {
            return Err(RefusalKind::Unreachable
                .because("the agent is moving to another node. Try again in a moment."));
        }
        Ok(())
    }
}
