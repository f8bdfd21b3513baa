//! A record of a merge in progress, so that the merge can be finished after a crash.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use troupe_protocol::{AgentId, workspace::ObjectId};

/// At most one for each store, because a merge holds the store's lock.
pub(crate) const FILE: &str = "merge.json";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MergeIntent {
    /// The agent that asked for the merge. Its sandbox also applies when the merge is finished after a crash.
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
