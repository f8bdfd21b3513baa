//! A starting node compares notes with its peers before it votes or runs an agent, since its home may have been restored
//! from an older copy. `relocation/rollback.rs` acts on what it learns.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::timeout;
use troupe_protocol::{
    AgentId, NodeId,
    peer::{Claims, Seen},
};

use super::{Cluster, directory::Row};

/// After this a node works without its peers, and makes the comparison when a link opens.
const LONGEST_WAIT: Duration = Duration::from_millis(1500);
/// Once one peer has answered, the others that are up soon do.
const AFTER_FIRST_ANSWER: Duration = Duration::from_millis(300);

pub(super) struct Progress {
    compared: HashSet<NodeId>,
    is_done: bool,
}

impl Progress {
    pub(super) fn new(is_alone: bool) -> Self {
        Self { compared: HashSet::new(), is_done: is_alone }
    }
}

impl Cluster {
    pub(crate) fn has_started(&self) -> bool {
        self.startup.borrow().is_done
    }

    pub(crate) async fn until_started(&self) {
        let _ = self.startup.subscribe().wait_for(|progress| progress.is_done).await;
    }

    pub(super) async fn finish_startup(&self) {
        let (mut progress, peers) = (self.startup.subscribe(), self.members.all().len() - 1);
        let answers = async {
            drop(progress.wait_for(|progress| progress.is_done || !progress.compared.is_empty()).await);
            let all = progress.wait_for(|progress| progress.is_done || progress.compared.len() >= peers);
            drop(timeout(AFTER_FIRST_ANSWER, all).await);
        };
        let _ = timeout(LONGEST_WAIT, answers).await;
        self.startup.send_modify(|progress| progress.is_done = true);
    }

    pub(crate) async fn until_compared_with(&self, peer: NodeId) {
        let _ = self.startup.subscribe().wait_for(|progress| progress.compared.contains(&peer)).await;
    }

    pub(super) fn note_compared(&self, peer: NodeId) {
        self.startup.send_modify(|progress| _ = progress.compared.insert(peer));
    }

    /// Answers a peer's [`PeerRequest::Seen`](troupe_protocol::peer::PeerRequest::Seen).
    pub(crate) fn seen_of(&self, peer: NodeId, Claims { agents, bucket }: Claims) -> Seen {
        let named: HashSet<AgentId> = agents.iter().map(|&(agent, ..)| agent).collect();
        let mut unnamed = bucket.map(|bucket| self.directory.bucket(peer, bucket)).unwrap_or_default();
        let mut rows: HashMap<AgentId, Row> = HashMap::new();
        for (agent, version, at) in agents {
            let Some(row) = self.directory.get(agent) else { continue };
            // A restored parent may not know all its children.
            if row.version > version || row.last_record > at {
                unnamed.extend(self.directory.children_with_tombstones(agent));
            }
            if (row.node, row.version, row.last_record) != (peer, version, at) {
                rows.insert(agent, row);
            }
        }
        rows.extend(unnamed.into_iter().filter(|row| !named.contains(&row.id)).map(|row| (row.id, row)));
        let rows = rows.into_values().filter(|row| row.is_born());
        Seen {
            rows: rows.map(Arc::unwrap_or_clone).collect(),
            entry: self.members.consensus.as_ref().and_then(|consensus| consensus.seen_of(peer)),
        }
    }
}
