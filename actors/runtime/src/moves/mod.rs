//! Moving an agent to another node.
//!
//! The old node seals the agent and the new one stores a whole copy. Then the cluster agrees on who owns
//! the move's epoch: the old node proposes the new one, or itself to call the move off. Both act only on
//! that one answer, and look for it again after a crash, so there is always exactly one owner.

pub(crate) mod arrival;
pub(crate) mod departure;
mod luggage;

use std::path::Path;

use troupe_protocol::AgentId;

use crate::node::Shared;

/// Other agents of this node work inside this agent's session folder, as its children may.
fn has_lodgers(node: &Shared, agent: AgentId, session_dir: &Path) -> bool {
    let rows = node.directory.all();
    rows.iter()
        .any(|row| row.node == node.id && row.id != agent && Path::new(&row.cwd).starts_with(session_dir))
}
