//! Moving an agent to another node.
//!
//! The old node seals the agent and the new one stores a whole copy. Then the cluster agrees on who owns
//! the move's epoch: the old node proposes the new one, or itself to call the move off. Both act only on
//! that one answer, and look for it again after a crash, so there is always exactly one owner.

pub(crate) mod arrival;
pub(crate) mod departure;
pub(crate) mod move_archive;

use std::path::Path;

use troupe_protocol::AgentId;

use crate::{files, node::Shared};

/// Marks the session folder of an agent that has left, whose workspace others still use.
pub(crate) const LEFT_BEHIND: &str = ".left-behind";

/// The epoch in a name from [`troupe_core::moved_folder`]. The folder that an agent is born with counts as 0.
pub(crate) fn folder_epoch(folder: &Path) -> Option<u64> {
    folder.extension().map_or(Some(0), |epoch| epoch.to_str()?.parse().ok())
}

/// Other agents work inside this session folder, as its agent's children may.
fn has_workspace_sharers(node: &Shared, agent: AgentId, session_dir: &Path) -> bool {
    node.directory.all().iter().any(|row| row.id != agent && Path::new(&row.cwd).starts_with(session_dir))
}

/// Removes the folders that were left behind, once no agent works in them. It blocks.
pub(crate) fn sweep_left_behind(node: &Shared) {
    for folder in files::entries(&node.session_root()) {
        if folder.join(LEFT_BEHIND).exists() && !has_workspace_sharers(node, node.id.user_outbox(), &folder) {
            files::discard(&folder);
        }
    }
}
