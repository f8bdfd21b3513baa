//! Folders as commits, and what nodes ask each other about worktrees.

use serde::{Deserialize, Serialize};

use crate::{AgentId, NodeId, Refusal, RefusalKind, agent::WorktreeSpec, changes::OnConflict};

/// The full id of a git object. It is only ever hex, so it is safe as an argument and as a file name.
#[derive(
    Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[serde(try_from = "String")]
pub struct ObjectId(String);

impl ObjectId {
    pub fn parse(text: &str) -> Option<Self> {
        let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex && matches!(text.len(), 40 | 64)).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ObjectId {
    type Error = Refusal;

    fn try_from(text: String) -> Result<Self, Refusal> {
        Self::parse(&text).ok_or_else(|| RefusalKind::Usage.because(format!("{text:?} is not a git id")))
    }
}

/// A root's files at the start or the end of a turn.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capture {
    pub location: Location,
    pub commit: ObjectId,
    /// The `HEAD` of the folder's own repository.
    pub head: Option<ObjectId>,
}

/// Where a folder's commits are kept. A root keeps its first, even if a repository is made around it later.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub store: String,
    /// The working folder, relative to the top of the commits.
    pub folder: String,
}

/// A change to a folder, as its commits before and after.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub from: ObjectId,
    pub to: ObjectId,
}

impl Edit {
    pub fn reversed(&self) -> Self {
        Self { from: self.to.clone(), to: self.from.clone() }
    }
}

/// Where an agent's worktree came from. With neither `parent` nor `folder`, it works in the user's own folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// Set if it has a copy of this agent's copy.
    pub parent: Option<AgentId>,
    /// What it is a copy of, directly or not.
    pub folder: Option<UserFolder>,
    /// See [`Changes::spawned_in`].
    pub spawned_in: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UserFolder {
    pub node: NodeId,
    pub top: String,
    /// The working folder, relative to `top`.
    pub folder: String,
    pub is_sandboxed: bool,
}

/// Commits that a store lacks, and what it has, which need not be sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    pub commits: Vec<ObjectId>,
    pub have: Vec<ObjectId>,
    /// Commits whose parents it does not have.
    pub shallow: Vec<ObjectId>,
}

/// A worktree's files as they were given or last merged, and as they are now.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub base: ObjectId,
    pub now: ObjectId,
    /// The agent's working folder, relative to the top.
    pub folder: String,
    /// Its agent's [`Site::spawned_in`](crate::agent::Site::spawned_in), which is where the changes belong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spawned_in: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum WorkspaceRequest {
    /// Answered with the `Chunk`s of a pack, then `Done`.
    Objects {
        from: Source,
        wanted: Wanted,
    },
    Ask {
        agent: AgentId,
        question: Question,
    },
}

/// About an agent's worktree. One that is not checked out yet answers with `Done`, except to `Origin` and `Sync`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Answered with `Diff`.
    Diff,
    /// Answered with `Origin`.
    Origin,
    /// Answered with `Changes`: those in these paths, which start at the working folder, or else all.
    Changes(Vec<String>),
    /// These changes have been merged. Answered with `Done`.
    Merged(Changes),
    /// Answered with `Changes`, from the commit that the agent began at to one that holds all its work.
    Branch,
    /// That work is on a branch now. Answered with `Done`.
    Branched,
    /// Merges the asker's capture into the worktree. Answered with `Merged`.
    Sync(Box<WorktreeSpec>, OnConflict),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Store(String),
    Worktree(AgentId),
}
