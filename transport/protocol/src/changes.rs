//! What an agent has changed in its folder: its turns, their diffs, and undoing or merging them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Stat {
    pub files: usize,
    /// Lines.
    pub added: u64,
    pub removed: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FileStat {
    /// From the top of the repository.
    pub path: String,
    pub added: u64,
    pub removed: u64,
    pub binary: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Diff {
    pub files: Vec<FileStat>,
    pub patch: String,
    /// The patch is cut at 4 MiB. `files` is whole.
    pub truncated: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TurnInfo {
    pub turn: u64,
    pub at: Timestamp,
    /// The first line of the message that began it.
    pub prompt: String,
    /// None while it goes on, and if its folder has no checkpoint.
    pub changes: Option<Stat>,
    pub undone: Option<UndoScope>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum UndoScope {
    #[default]
    All,
    Files,
    /// With the variables.
    Conversation,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnConflict {
    /// Nothing is changed.
    #[default]
    Refuse,
    /// Both sides are written, and all else is merged.
    Markers,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct MergeOptions {
    /// Files or folders. With none, every change is taken.
    pub paths: Vec<String>,
    pub conflicts: OnConflict,
}

/// Its paths start at the working folder.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Merged {
    pub paths: Vec<String>,
    /// The files that were left for someone to resolve.
    pub conflicts: Vec<String>,
}

impl UndoScope {
    pub fn has_files(self) -> bool {
        self != Self::Conversation
    }

    pub fn has_conversation(self) -> bool {
        self != Self::Files
    }
}

impl Diff {
    pub fn stat(&self) -> Stat {
        Stat {
            files: self.files.len(),
            added: self.files.iter().map(|file| file.added).sum(),
            removed: self.files.iter().map(|file| file.removed).sum(),
        }
    }
}

impl fmt::Display for Stat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { files: 0, .. } => f.write_str("no files changed"),
            Self { files, added, removed } => {
                write!(f, "{} changed, +{added} -{removed}", crate::text::count(files, "file"))
            }
        }
    }
}
