//! An agent's first step on its standby, and the word that its old node sends on its return.

use troupe_protocol::{
    AgentId, NodeId, Timestamp,
    agent::Workspace,
    mail::{Body, LetterKind},
};

use super::{Step, moved_folder, own_letter};
use crate::Event;

/// How an agent comes to its standby.
#[derive(Debug, Clone)]
pub struct Takeover<'a> {
    pub node: NodeId,
    pub epoch: u64,
    /// The name of the node that was lost.
    pub lost: &'a str,
    pub workspace: Workspace,
    /// When its files were last copied.
    pub copied: Timestamp,
}

impl Step<'_> {
    /// It starts nothing. The worker then recovers the agent as after any restart.
    pub fn take_over(
        mut self,
        Takeover { node, epoch, lost, workspace, copied }: Takeover<'_>,
    ) -> Vec<Event> {
        let Some(profile) = &self.agent.profile else { return Vec::new() };
        let session_dir = format!("{}/{}", self.context.session_root, moved_folder(self.agent.id, epoch));
        let (old, new) = (&profile.cwd, workspace.cwd(&session_dir));
        let files = match (&profile.spec.workspace, &workspace) {
            (Workspace::Folder(_), Workspace::Empty) => {
                format!("which is empty, because `{old}` could not be copied")
            }
            _ => format!("a copy of `{old}` made {} s ago", self.context.now.millis_since(copied) / 1000),
        };
        let note = format!(
            "Your node `{lost}` was lost, and you now run on node `{}`, in its environment. Your working folder is `{new}`, {files}. Not carried over: later changes, files that git ignores, files outside that folder, and running processes. Paths that you stored may be out of date.",
            self.context.node_name,
        );
        self.emit(Event::TakenOver { epoch });
        self.emit(Event::Arrived { node, workspace, session_dir });
        self.tell_model(LetterKind::Note, note);
        self.decision.events
    }

    /// For a desk. The agent reads it with its next turn.
    pub fn leave_note(&mut self, agent: AgentId, text: String) {
        let letter = own_letter(LetterKind::Note, text);
        self.post(agent, Body::Letter { letter });
    }
}
