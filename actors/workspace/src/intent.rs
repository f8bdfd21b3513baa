//! The record of a merge that is being written, from which one that a kill has cut short is finished.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use troupe_protocol::{AgentId, workspace::ObjectId};

/// A store has one at most, since merges hold its lock.
pub(crate) const FILE: &str = "merge.json";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MergeIntent {
    /// The agent that asked for it, within whose bounds it is finished.
    pub agent: AgentId,
    pub cwd: PathBuf,
    pub(crate) from: ObjectId,
    pub(crate) to: ObjectId,
}

impl MergeIntent {
    pub(crate) fn read(store: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(store.join(FILE)).ok()?).ok()
    }
}
