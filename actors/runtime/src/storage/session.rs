//! An agent's session folder, and where things are in it.

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use troupe_core::Profile;
use troupe_kernel::{Folder, JobFiles};
use troupe_protocol::{CommandId, agent::Summary, workspace::ObjectId};
use troupe_workspace::Worktree;

use crate::support::files;

/// Marks the session folder of an agent that has left, whose workspace other agents still use.
const LEFT_BEHIND: &str = ".left-behind";
/// Holds the commit of a shared folder as it was when the agent's parent left it, or last merged it.
const PARENT_LEFT: &str = "parent-left";
/// Written once the workspace is set up. It holds the session folder's path, which changes with each move and takeover.
pub(crate) const SET_UP: &str = "set-up";
pub(crate) const WORKSPACE: &str = "workspace";
pub(crate) const TRANSCRIPT: &str = "transcript.jsonl";
/// A kernel puts a child's `context` here for the node to take.
pub(crate) const OUTGOING: &str = "outgoing";
/// A sandboxed kernel's temporary folder.
pub(crate) const TEMPORARY: &str = "tmp";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SessionDir(PathBuf);

impl SessionDir {
    pub(crate) fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub(crate) fn of(profile: &Profile) -> Self {
        Self::new(&profile.session_dir)
    }

    /// None for an agent that is not born yet.
    pub(crate) fn of_row(row: &Summary) -> Option<Self> {
        (!row.session_dir.is_empty()).then(|| Self::new(&row.session_dir))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// The folder that it used to be in, if it is now found in `session_root`.
    pub(crate) fn moved_from(&self, session_root: &Path) -> Option<String> {
        let (former, name) = self.0.parent().zip(self.0.file_name())?;
        let is_elsewhere = || {
            session_root
                .join(name)
                .canonicalize()
                .is_ok_and(|found| self.0.canonicalize().ok() != Some(found))
        };
        (former != session_root && is_elsewhere()).then(|| former.to_string_lossy().into_owned())
    }

    /// The agent's own copy of a project, or the empty folder that it began with.
    pub(crate) fn workspace(&self) -> PathBuf {
        self.0.join(WORKSPACE)
    }

    /// What that undo took back.
    pub(crate) fn undo_patch(&self, undo: CommandId) -> PathBuf {
        self.path().join(format!("undo-{undo}.patch"))
    }

    /// Where a worktree is checked out before it is moved in. It is outside, so that no sandboxed process can lay
    /// links in its way.
    pub(crate) fn checkout_site(&self) -> PathBuf {
        self.0.with_extension("checkout")
    }

    /// The folders that may go once the family has long been idle.
    pub(crate) fn artifacts(&self) -> [PathBuf; 4] {
        ["output", "results", OUTGOING, JobFiles::FOLDER].map(|name| self.0.join(name))
    }

    pub(crate) fn is_left_behind(&self) -> bool {
        self.0.join(LEFT_BEHIND).exists()
    }

    pub(crate) fn mark_left_behind(&self) -> io::Result<()> {
        Folder::open(&self.0)?.create(LEFT_BEHIND).map(drop)
    }

    pub(crate) fn parent_left_at(&self) -> Option<ObjectId> {
        let file = Folder::open(&self.0).and_then(|folder| folder.read(PARENT_LEFT)).ok()?;
        ObjectId::parse(&io::read_to_string(file.take(64)).ok()?)
    }

    pub(crate) fn set_parent_left_at(&self, commit: &str) -> io::Result<()> {
        files::create_private_dir(&self.0)?;
        let mut file = Folder::open(&self.0)?.create(PARENT_LEFT)?;
        file.write_all(commit.as_bytes()).and_then(|()| file.sync_all())
    }

    /// Removes it, with what a crash left of a checkout. With `keeps_workspace`, that stays for the agents that
    /// share it. It blocks.
    pub(crate) fn discard(&self, keeps_workspace: bool) {
        Worktree::leftover_paths(&self.checkout_site()).iter().for_each(|path| files::discard(path));
        if !(keeps_workspace && self.workspace().exists()) {
            return files::discard(&self.0);
        }
        files::entries(&self.0)
            .filter(|path| !path.ends_with(WORKSPACE) && !path.ends_with(SET_UP))
            .for_each(|path| files::discard(&path));
        let _ = self.mark_left_behind();
    }
}
