//! Views of the node that change nothing: status, listings and the supervision tree.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::StreamExt;
use troupe_protocol::{
    AgentId, NodeId, RELEASE, Refusal, Timestamp,
    agent::{KernelState, Status},
    client::{ActorInfo, AgentInfo, ClusterChange, NodeInfo, NodeStatus, Reply},
};

use super::{ClientApi, routing::Replies};
use crate::{cluster::directory::Row, storage::unreplicated::Unreplicated, support::supervision};

/// A watcher gets at most one tree in this time.
const WATCH_INTERVAL: Duration = Duration::from_millis(80);
/// A node's free memory and route change without a directory event, so they are polled.
const NODES_INTERVAL: Duration = Duration::from_secs(2);
const AGENTS_PER_REPLY: usize = 2000;

pub(super) async fn status(api: &ClientApi) -> Reply {
    let mut rows = api.directory.in_memory();
    rows.retain(|row| row.node == api.cluster.id);
    let quorum_warning = api.cluster.quorum_warning().filter(|_| api.cluster.has_started());
    let shelved = api.directory.shelved().by_node().remove(&api.cluster.id).unwrap_or_default();
    let status = NodeStatus {
        name: api.cluster.name.clone(),
        pid: std::process::id(),
        version: RELEASE.to_owned(),
        home: api.home.path().to_string_lossy().into_owned(),
        listen: api.cluster.members.own().address.clone(),
        started: api.cluster.started,
        unreplicated: Unreplicated::of(&api.settings).notes(),
        lacks_quorum: quorum_warning.is_some(),
        warnings: api.telemetry.faults().await.into_iter().chain(quorum_warning).collect(),
        kept: api.kept,
        agents: rows.len() + usize::try_from(shelved.agents).unwrap_or(0),
        running: rows.iter().filter(|row| row.status == Status::Running).count(),
        kernels: rows.iter().filter(|row| row.kernel == KernelState::Live).count(),
    };
    Reply::Status { status }
}

pub(super) async fn list(api: &ClientApi, all: bool, replies: &Replies) -> Reply {
    api.cluster.until_started().await;
    let down: Vec<String> = api.cluster.down().into_iter().map(|member| member.name).collect();
    if !down.is_empty() {
        replies.remark(format!(
            "these nodes are down, so their agents are listed as last seen: {}",
            down.join(", ")
        ));
    }
    // Counted before and after, since a family may be shelved or come back in between.
    let (before, rows) = (api.directory.count_shelved(), api.directory.in_memory());
    let shelved = before.max(api.directory.count_shelved());
    if all && shelved > 0 {
        return list_in_parts(api, replies).await;
    }
    if shelved > 0 {
        replies.remark(format!(
            "the families that have slept longest are left out ({shelved} agents). `troupe list --all` shows them."
        ));
    }
    let runs_alone = api.cluster.members.is_self_removed();
    let is_current = |row: &Row| row.status != Status::Stopped && (row.node == api.cluster.id || !runs_alone);
    let shown: HashSet<AgentId> =
        rows.iter().filter(|row| all || is_current(row)).map(|row| row.root).collect();
    Reply::Agents {
        agents: rows
            .iter()
            .filter(|row| shown.contains(&row.root))
            .map(|row| api.cluster.describe(row))
            .collect(),
    }
}

/// All of them would fit neither a frame nor the node's memory.
async fn list_in_parts(api: &ClientApi, replies: &Replies) -> Reply {
    let mut parts = api.directory.scan(Timestamp::default());
    while let Some(mut rows) = parts.next().await {
        rows.retain(|row| row.status != Status::Deleted);
        for rows in rows.chunks(AGENTS_PER_REPLY) {
            replies
                .send(Reply::Tree { agents: rows.iter().map(|row| api.cluster.describe(row)).collect() })
                .await;
        }
    }
    Reply::Agents { agents: Vec::new() }
}

pub(super) async fn roots(api: &ClientApi, folder: &str) -> Reply {
    api.cluster.until_started().await;
    Reply::Agents {
        agents: api.directory.latest_roots(folder).iter().map(|root| api.cluster.describe(root)).collect(),
    }
}

pub(super) async fn watch(api: &ClientApi, top: AgentId, replies: &Replies) -> Result<Reply, Refusal> {
    let mut changes = api.directory.changes();
    let mut shown: Option<Vec<AgentInfo>> = None;
    loop {
        changes.mark_unchanged();
        let agents: Vec<AgentInfo> =
            api.directory.subtree(top).iter().map(|row| api.cluster.describe(row)).collect();
        if shown.as_ref() != Some(&agents) {
            shown = Some(agents.clone());
            replies.send(Reply::Tree { agents }).await;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
        let _ = changes.changed().await;
    }
}

/// Only the rows that have changed are described and sent.
pub(super) async fn watch_cluster(api: &ClientApi, replies: &Replies) -> Result<Reply, Refusal> {
    let mut changes = api.directory.changes();
    let mut shown: HashMap<AgentId, (Row, Status)> = HashMap::new();
    let mut shown_nodes: Vec<NodeInfo> = Vec::new();
    loop {
        changes.mark_unchanged();
        let nodes = api.placer.nodes();
        let health = |node: &NodeInfo| (node.name.clone(), node.status);
        let is_same_cluster = nodes.iter().map(health).eq(shown_nodes.iter().map(health));
        let (mut before, mut agents) = (std::mem::take(&mut shown), Vec::new());
        for row in api.directory.in_memory() {
            let status = api.cluster.status_of(&row);
            let is_same =
                before.remove(&row.id).is_some_and(|old| Arc::ptr_eq(&old.0, &row) && old.1 == status);
            if !(is_same && is_same_cluster) {
                agents.push(api.cluster.describe(&row));
            }
            shown.insert(row.id, (row, status));
        }
        let (mut agents, mut deleted) = (agents.into_iter(), before.into_keys().collect::<Vec<_>>());
        let shelved = api.directory.count_shelved();
        while agents.len() > 0 || !deleted.is_empty() || nodes != shown_nodes {
            let change = ClusterChange {
                first: shown_nodes.is_empty(),
                agents: agents.by_ref().take(AGENTS_PER_REPLY).collect(),
                deleted: std::mem::take(&mut deleted),
                nodes: nodes.clone(),
                shelved,
            };
            shown_nodes.clone_from(&nodes);
            replies.send(Reply::Cluster { change }).await;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
        let _ = tokio::time::timeout(NODES_INTERVAL, changes.changed()).await;
    }
}

pub(super) async fn actors(api: &ClientApi) -> Reply {
    let root = api.root.latest().map(|root| root.get_cell());
    let mut tree = supervision::describe(format!("node {}", api.cluster.name), 0, root).await;
    name_by_id(api, &mut tree);
    Reply::Actors { tree }
}

/// Supervisors know agents and peers by id, since names change.
fn name_by_id(api: &ClientApi, actor: &mut ActorInfo) {
    if let Ok(id) = actor.name.parse::<AgentId>() {
        actor.name = match (api.directory.get(id), api.cluster.members.name_of(NodeId(id.0))) {
            (Some(row), _) => format!("agent {} ({id})", row.name),
            (None, _) if id == api.cluster.id.user_outbox() => "user outbox".to_owned(),
            (None, Some(peer)) => format!("link to {peer}"),
            (None, None) => format!("agent {id}"),
        };
    }
    actor.children.iter_mut().for_each(|child| name_by_id(api, child));
}
