//! What nodes ask each other about worktrees.

use serde::{Deserialize, Serialize};

use crate::{AgentId, Refusal, RefusalKind};

/// The full id of a git object. It is only ever hex, so it is safe as an argument and as a file name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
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

/// About an agent's worktree. One that is not checked out yet answers each with `Done`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Answered with `Patch`.
    Diff,
    /// Answered with `Changes`.
    Changes,
    /// These changes have been merged into the parent's files. Answered with `Done`.
    Merged(Changes),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Store(String),
    Worktree(AgentId),
}
