//! Views of the node that change nothing: status, listings and the supervision tree.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use troupe_protocol::{
    AgentId, NodeId, RELEASE, Refusal,
    agent::{KernelState, Status},
    client::{ActorInfo, AgentInfo, ClusterChange, NodeInfo, NodeStatus, Reply},
};

use super::Replies;
use crate::{directory::Row, failover, node::Shared, placement, supervision};

/// A watcher gets at most one tree in this time.
const WATCH_INTERVAL: Duration = Duration::from_millis(80);
/// A node's free memory and its route change with no word to the directory.
const NODES_INTERVAL: Duration = Duration::from_secs(2);
const AGENTS_PER_REPLY: usize = 2000;

pub(super) async fn status(node: &Shared) -> Reply {
    let mut rows = node.directory.all();
    rows.retain(|row| row.node == node.id);
    let status = NodeStatus {
        name: node.name.clone(),
        pid: std::process::id(),
        version: RELEASE.to_owned(),
        home: node.home.path().to_string_lossy().into_owned(),
        listen: node.cluster.members.own().address.clone(),
        started: node.started,
        unreplicated: failover::unreplicated(node),
        warnings: node.telemetry.faults().await,
        kept: node.kept,
        agents: rows.len(),
        running: rows.iter().filter(|row| row.status == Status::Running).count(),
        kernels: rows.iter().filter(|row| row.kernel == KernelState::Live).count(),
    };
    Reply::Status { status }
}

pub(super) fn list(node: &Shared, all: bool) -> Reply {
    let rows = node.directory.all();
    let runs_alone = node.cluster.members.is_out();
    let is_current = |row: &Row| row.status != Status::Stopped && (row.node == node.id || !runs_alone);
    let shown: HashSet<AgentId> =
        rows.iter().filter(|row| all || is_current(row)).map(|row| row.root).collect();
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

/// Only the rows that have changed are described and sent.
pub(super) async fn watch_cluster(node: &Shared, replies: &Replies) -> Result<Reply, Refusal> {
    let mut changes = node.directory.changes();
    let mut shown: HashMap<AgentId, (Row, Status)> = HashMap::new();
    let mut shown_nodes: Vec<NodeInfo> = Vec::new();
    loop {
        changes.mark_unchanged();
        let nodes = placement::nodes(node);
        let health = |node: &NodeInfo| (node.name.clone(), node.status);
        let is_same_cluster = nodes.iter().map(health).eq(shown_nodes.iter().map(health));
        let (mut before, mut agents) = (std::mem::take(&mut shown), Vec::new());
        for row in node.directory.all() {
            let status = node.status_of(&row);
            let is_same =
                before.remove(&row.id).is_some_and(|old| Arc::ptr_eq(&old.0, &row) && old.1 == status);
            if !(is_same && is_same_cluster) {
                agents.push(node.describe(&row));
            }
            shown.insert(row.id, (row, status));
        }
        let (mut agents, mut deleted) = (agents.into_iter(), before.into_keys().collect::<Vec<_>>());
        while agents.len() > 0 || !deleted.is_empty() || nodes != shown_nodes {
            let change = ClusterChange {
                first: shown_nodes.is_empty(),
                agents: agents.by_ref().take(AGENTS_PER_REPLY).collect(),
                deleted: std::mem::take(&mut deleted),
                nodes: nodes.clone(),
            };
            shown_nodes.clone_from(&nodes);
            replies.send(Reply::Cluster { change }).await;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
        let _ = tokio::time::timeout(NODES_INTERVAL, changes.changed()).await;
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
            (None, _) if id == node.id.user_outbox() => "desk".to_owned(),
            (None, Some(peer)) => format!("link to {peer}"),
            (None, None) => format!("agent {id}"),
        };
    }
    actor.children.iter_mut().for_each(|child| name_by_id(node, child));
}
