//! Every node keeps a copy of each peer's global harness. Agents read it while that peer is down, a restored peer gets
//! it back, and its entries join the node's own when the peer is removed.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::sleep;
use troupe_protocol::{
    NodeId, Refusal,
    harness::{Answer, Operation, Scope, Snapshot},
    peer::{Json, PeerReply, PeerRequest},
};

use super::{Harnesses, global};
use crate::{
    cluster::Route,
    storage::journal::{Fact, JournalError},
};

const RETRY_AFTER: Duration = Duration::from_secs(5);

impl Harnesses {
    pub(super) async fn copy_of(&self, node: NodeId) -> Result<Option<Snapshot>, JournalError> {
        self.journal.get(Fact::HarnessCopy, node.to_string()).await
    }

    pub(crate) async fn keep_copy(&self, node: NodeId, snapshot: Snapshot) -> Result<Answer, Refusal> {
        match self.copy_of(node).await? {
            Some(kept) if kept.revision > snapshot.revision => return Ok(Answer::Snapshot(kept)),
            _ if snapshot.revision == 0 => {}
            _ => self.journal.set(Fact::HarnessCopy, node.to_string(), Some(&snapshot)).await?,
        }
        Ok(Answer::Unchanged)
    }

    /// Keeps the peers' copies up to date.
    pub(crate) async fn replicate(self: Arc<Self>) {
        let (mut revised, mut routes) = (self.revised.subscribe(), self.cluster.route_changes());
        loop {
            let peers: Vec<Route> = self
                .cluster
                .members
                .all()
                .iter()
                .filter_map(|member| self.cluster.route(member.id))
                .collect();
            let sent = join_all(peers.iter().map(|peer| self.send_copy(peer))).await;
            tokio::select! {
                _ = revised.changed() => {}
                _ = routes.changed() => {}
                () = sleep(RETRY_AFTER), if sent.iter().any(Result::is_err) => {}
            }
        }
    }

    async fn send_copy(&self, peer: &Route) -> Result<(), Refusal> {
        let snapshot = match self.ask_global(global::Job::Serve(Operation::Read { unless: Some(0) })).await? {
            Answer::Snapshot(snapshot) => snapshot,
            _ => Snapshot { scope: Scope::Global, revision: 0, entries: Vec::new() },
        };
        if let PeerReply::Harness(Json(Answer::Snapshot(newer))) =
            peer.call(&PeerRequest::HarnessCopy(Json(snapshot))).await?
        {
            self.ask_global(global::Job::Restore(newer, self.cluster.started)).await?;
        }
        Ok(())
    }

    /// Takes the entries of removed nodes into this node's own harness.
    pub(crate) async fn adopt_removed(&self) -> Result<(), Refusal> {
        let members = &self.cluster.members;
        for node in members.removed().into_iter().filter(|_| !members.is_self_removed()) {
            if let Some(snapshot) = self.copy_of(node).await? {
                self.ask_global(global::Job::Adopt(snapshot, self.cluster.node_name(node))).await?;
                self.journal.set::<Snapshot>(Fact::HarnessCopy, node.to_string(), None).await?;
            }
        }
        Ok(())
    }
}
