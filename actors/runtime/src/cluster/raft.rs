//! Runs raft over the routes to the other members.

use std::{future::pending, sync::Arc, time::Duration};

use troupe_consensus::{Call, Change, Consensus, Contact, Peers};
use troupe_net::NetError;
use troupe_protocol::{
    NodeId, RefusalKind,
    peer::{PeerReply, PeerRequest},
};

use super::{Cluster, members::Members};

const PROPOSAL_PAUSE: Duration = Duration::from_secs(1);
/// Keeps a full disk from using up the restart budget of the whole cluster subtree. Mail works without raft.
const FAILURE_PAUSE: Duration = Duration::from_secs(10);

struct OverRoutes(Arc<Cluster>);

impl Peers for OverRoutes {
    fn call(&self, node: NodeId, request: Vec<u8>) -> Call<'_> {
        Box::pin(async move {
            match self.0.route_to_node(node)?.call(&PeerRequest::Raft(request)).await? {
                PeerReply::Raft(reply) => Ok(reply),
                _ => Err(super::unexpected_reply()),
            }
        })
    }

    fn is_up(&self, node: NodeId) -> bool {
        self.0.is_up(node)
    }

    fn contact(&self, node: NodeId) -> Option<Contact> {
        let routes = self.0.routes.borrow();
        let stats = routes.node_stats.get(&node).filter(|stats| !stats.is_catching_up)?;
        Some(Contact { link: routes.link_towards(node)?.id(), started: stats.started })
    }
}

/// Ends only if raft fails, for its supervisor to start it again.
pub(super) async fn run(cluster: Arc<Cluster>) {
    cluster.finish_startup().await;
    let members = &cluster.members;
    let Some(consensus) = &members.consensus else { return pending().await };
    let taking_part = async {
        if members.all().len() == 1 {
            consensus.found().await?;
        }
        consensus.run(Arc::new(OverRoutes(cluster.clone()))).await
    };
    let ending = tokio::select! {
        ending = taking_part => ending,
        never = publish_own_record(members, consensus) => match never {},
    };
    if let Err(failure) = ending {
        tracing::error!("{failure}");
        return tokio::time::sleep(FAILURE_PAUSE).await;
    }
    tracing::warn!("this node runs alone: {}", troupe_consensus::was_removed(&cluster.name));
    pending().await
}

/// Peers already have the record from this node's hello. Raft needs it to keep names unique and choose voters.
async fn publish_own_record(members: &Members, consensus: &Consensus) -> std::convert::Infallible {
    let (own, mut changes) = (members.own(), members.changes());
    loop {
        if members.agreed(|state| state.members.get(&own.id).is_some_and(|old| old.revision < own.revision)) {
            if consensus.propose(Change::Revise(own.clone())).await.is_err() {
                tokio::time::sleep(PROPOSAL_PAUSE).await;
            }
        } else {
            let _ = changes.changed().await;
        }
    }
}

/// A node that was removed while down learns of it from the first member that rejects it.
pub(super) async fn note_removal(members: &Members, fault: &NetError) {
    if matches!(fault, NetError::Refused(refusal) if refusal.kind == RefusalKind::Removed)
        && let Some(consensus) = &members.consensus
        && let Err(error) = consensus.dismiss().await
    {
        tracing::error!("{error}");
    }
}
