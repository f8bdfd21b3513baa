//! Paths as the protocol carries them, and which roots belong to a folder.

use std::{cmp::Reverse, io, path::Path};

use troupe_protocol::client::AgentInfo;

/// Resolves symlinks, so the path must exist.
pub(crate) fn absolute(path: &Path) -> io::Result<String> {
    let path = path.canonicalize()?.into_os_string();
    path.into_string().map_err(|_| io::Error::other("its path is not UTF-8"))
}

/// The user's own folder, even if the agent works in a copy.
pub(crate) fn of(agent: &AgentInfo) -> &str {
    agent.began_in.as_ref().unwrap_or(&agent.cwd)
}

/// The latest comes first.
pub(crate) fn roots_in(mut agents: Vec<AgentInfo>, folder: &str) -> Vec<AgentInfo> {
    agents.retain(|agent| agent.parent.is_none() && of(agent) == folder);
    agents.sort_by_key(|root| Reverse((root.updated, root.created)));
    agents
}
