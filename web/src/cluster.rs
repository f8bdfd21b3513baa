//! One copy of the node's view of the cluster, from which each page is sent what it lacks.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use serde::Serialize;
use tokio::sync::watch;
use troupe_protocol::{
    AgentId,
    client::{AgentInfo, ClusterChange, NodeInfo, Reply, Request},
};
use troupe_runtime::{ClientError, new_command};

use crate::Node;

pub(crate) const RECONNECT_DELAY: Duration = Duration::from_millis(250);
/// Past this, pages are sent everything again instead.
const KEPT_DELETIONS: usize = 10_000;

/// Versions can be compared only within an epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub epoch: u64,
    pub version: u64,
}

#[derive(Default)]
pub(crate) struct Mirror {
    /// All zero until the node has answered or failed.
    cursor: Cursor,
    /// Each with the version that last changed it.
    agents: HashMap<AgentId, (u64, AgentInfo)>,
    deleted: Vec<(u64, AgentId)>,
    shelved: usize,
    nodes: Vec<NodeInfo>,
    /// Why the node cannot be reached.
    fault: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Update<'a> {
    /// The page should forget the agents that it knew.
    first: bool,
    agents: Vec<&'a AgentInfo>,
    deleted: Vec<AgentId>,
    shelved: usize,
    nodes: &'a [NodeInfo],
    fault: Option<&'a str>,
}

impl Mirror {
    pub(crate) fn cursor(&self) -> Cursor {
        self.cursor
    }

    pub(crate) fn since(&self, seen: Cursor) -> Update<'_> {
        let is_other_epoch = seen.epoch != self.cursor.epoch;
        let after = if is_other_epoch { 0 } else { seen.version };
        Update {
            first: is_other_epoch,
            agents: self.agents.values().filter(|(version, _)| *version > after).map(|(_, it)| it).collect(),
            deleted: self.deleted.iter().filter(|(version, _)| *version > after).map(|(_, id)| *id).collect(),
            shelved: self.shelved,
            nodes: &self.nodes,
            fault: self.fault.as_deref(),
        }
    }

    fn apply(&mut self, change: ClusterChange) {
        if change.first {
            self.agents.clear();
        }
        if change.first || self.deleted.len() > KEPT_DELETIONS {
            self.cursor.epoch = new_command().0;
            self.deleted.clear();
        }
        self.cursor.version += 1;
        let version = self.cursor.version;
        self.agents.extend(change.agents.into_iter().map(|agent| (agent.id, (version, agent))));
        for id in change.deleted {
            self.agents.remove(&id);
            self.deleted.push((version, id));
        }
        (self.shelved, self.nodes, self.fault) = (change.shelved, change.nodes, None);
    }

    /// Whether that is news.
    fn fail(&mut self, fault: String) -> bool {
        let is_news = self.fault.is_none();
        self.cursor.version += u64::from(is_news);
        self.fault = Some(fault);
        is_news
    }
}

pub(crate) async fn follow(node: &Node, mirror: &watch::Sender<Mirror>) -> Infallible {
    loop {
        let Err(error) = watch_once(node, mirror).await;
        mirror.send_if_modified(|mirror| mirror.fail(error.to_string()));
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
}

async fn watch_once(node: &Node, mirror: &watch::Sender<Mirror>) -> Result<Infallible, ClientError> {
    let mut client = node.connect().await?;
    client.send(&Request::WatchCluster).await?;
    loop {
        if let Reply::Cluster { change } = client.next().await? {
            mirror.send_modify(|mirror| mirror.apply(change));
        }
    }
}
