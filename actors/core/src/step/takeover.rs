//! An agent's first step on its standby, and the note that its old node sends when it comes back.

use troupe_protocol::{
    AgentId, NodeId, Timestamp,
    agent::{Outcome, Workspace},
    mail::{Body, Letter, LetterKind, Sender},
};

use super::{Step, moved_folder};
use crate::{Event, state::RecentCell};

const NAMED_FILES: usize = 10;

#[derive(Debug, Clone)]
pub struct Takeover<'a> {
    pub node: NodeId,
    pub epoch: u64,
    /// The name of the node that was lost.
    pub lost: &'a str,
    pub workspace: Workspace,
    /// When its files were last copied.
    pub copied: Timestamp,
    pub unreadable: Unreadable,
}

/// What could not be read from a standby's damaged copy.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Unreadable {
    pub records: usize,
    /// Relative to the session folder.
    pub files: Vec<String>,
    /// The manifest is damaged, so every file is lost.
    pub all_files: bool,
}

impl Unreadable {
    fn note(&self) -> Option<String> {
        let named = self.files[..self.files.len().min(NAMED_FILES)].join("`, `");
        let files = match self.files.len() {
            _ if self.all_files => Some("all your files and variables".to_owned()),
            0 => None,
            1..=NAMED_FILES => Some(format!("`{named}` from your session folder")),
            count => Some(format!("{count} files from your session folder, among them `{named}`")),
        };
        let records = (self.records > 0).then(|| format!("{} of the records of your history", self.records));
        let lost: Vec<String> = records.into_iter().chain(files).collect();
        (!lost.is_empty()).then(|| format!(" The copy was damaged, and has lost {}.", lost.join(", and ")))
    }
}

impl Step<'_> {
    /// It starts nothing. The worker then recovers the agent as after any restart.
    pub fn take_over(
        mut self,
        Takeover { node, epoch, lost, workspace, copied, unreadable }: Takeover<'_>,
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
        let mut note = format!(
            "Your node `{lost}` was lost, and you now run on node `{}`, in its environment. Your working folder is `{new}`, {files}. Not carried over: files that git ignores, files outside that folder, and running processes. Paths that you stored may be out of date.",
            self.context.node_name,
        );
        let cells = &self.agent.cells;
        let is_uncopied =
            |cell: &&RecentCell| cell.ended.map_or(cell.number > cells.last_finished, |ended| ended > copied);
        let uncopied: Vec<_> = cells.recent.iter().filter(is_uncopied).collect();
        note += &unreadable.note().unwrap_or_default();
        if let Some(first) = uncopied.first() {
            note += "\nWhat these cells did to files may be missing:";
            if first.number > 1 && cells.recent.front() == Some(first) {
                note += "\n- perhaps earlier cells too";
            }
            note.extend(uncopied.iter().map(|cell| cell.list_item()));
        }
        self.emit(Event::TakenOver { epoch, uncopied: uncopied.iter().map(|cell| cell.number).collect() });
        self.emit(Event::Arrived { node, workspace, session_dir });
        self.tell_model(LetterKind::Note, note);
        // A lost record may have been a stop, so the agent waits for the user.
        if unreadable.records > 0 {
            let reason = format!(
                "its node was lost, and its copy on {} is damaged in {} of its records. Send it a message to go on without them.",
                self.context.node_name, unreadable.records
            );
            self.halt(Outcome::Failed { reason });
        }
        self.decision.events
    }

    /// For a user outbox. The agent reads it with its next turn.
    pub fn leave_note(&mut self, agent: AgentId, text: String) {
        let letter = Letter::new(Sender::Troupe, LetterKind::Note, text);
        self.post(agent, Body::Letter { letter });
    }
}
