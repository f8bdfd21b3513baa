//! Views of the node that change nothing: status, listings and the supervision tree.

use std::{collections::HashSet, time::Duration};

use troupe_protocol::{
    AgentId, NodeId, RELEASE, Refusal,
    agent::{KernelState, Status},
    client::{ActorInfo, AgentInfo, NodeStatus, Reply},
};

use super::Replies;
use crate::{node::Shared, supervision};

/// A watcher gets at most one tree in this time.
const WATCH_INTERVAL: Duration = Duration::from_millis(80);

pub(super) fn status(node: &Shared) -> Reply {
    let mut rows = node.directory.all();
    rows.retain(|row| row.node == node.id);
    let status = NodeStatus {
        name: node.name.clone(),
        pid: std::process::id(),
        version: RELEASE.to_owned(),
        home: node.home.path().to_string_lossy().into_owned(),
        listen: node.cluster.members.own().address.clone(),
        started: node.started,
        kept: node.kept,
        agents: rows.len(),
        running: rows.iter().filter(|row| row.status == Status::Running).count(),
        kernels: rows.iter().filter(|row| row.kernel == KernelState::Live).count(),
    };
    Reply::Status { status }
}

pub(super) fn list(node: &Shared, all: bool) -> Reply {
    let rows = node.directory.all();
    let shown: HashSet<AgentId> =
        rows.iter().filter(|row| all || row.status != Status::Stopped).map(|row| row.root).collect();
    Reply::Agents {
        agents: rows.iter().filter(|row| shown.contains(&row.root)).map(|row| node.describe(row)).collect(),
    }
}

pub(super) async fn watch(node: &Shared, top: AgentId, replies: &Replies) -> Result<Reply, Refusal> {
    let mut changes = node.directory.changes();
    let mut shown: Option<Vec<AgentInfo>> = None;
    loop {
        changes.mark_unchanged();
        let agents: Vec<AgentInfo> =
            node.directory.subtree(top).iter().map(|row| node.describe(row)).collect();
        if shown.as_ref() != Some(&agents) {
            shown = Some(agents.clone());
            replies.send(Reply::Tree { agents }).await;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
        let _ = changes.changed().await;
    }
}

pub(super) async fn actors(node: &Shared) -> Reply {
    let root = node.root.latest().map(|root| root.get_cell());
    let mut tree = supervision::describe(format!("node {}", node.name), 0, root).await;
    name_by_id(node, &mut tree);
    Reply::Actors { tree }
}

/// Supervisors know agents and peers by id, since names change.
fn name_by_id(node: &Shared, actor: &mut ActorInfo) {
    if let Ok(id) = actor.name.parse::<AgentId>() {
        actor.name = match (node.directory.get(id), node.cluster.members.name_of(NodeId(id.0))) {
            (Some(row), _) => format!("agent {} ({id})", row.name),
            (None, _) if id == node.id.desk() => "desk".to_owned(),
            (None, Some(peer)) => format!("link to {peer}"),
            (None, None) => format!("agent {id}"),
        };
    }
    actor.children.iter_mut().for_each(|child| name_by_id(node, child));
}
