//! Serving a peer's requests: each gets a task, and is relayed to a third node or given to the handler.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;
use troupe_net::{Incoming, Link, NetError, Responder};
use troupe_protocol::{
    NodeId, Refusal, RefusalKind,
    peer::{Json, Member, NodeStats, PeerReply, PeerRequest},
};

use super::{
    Cluster,
    routes::{PeerError, Route, next_reply},
};

/// Answers peers' requests.
pub(crate) trait PeerRequests: Send + Sync {
    /// Returns the last reply. Earlier ones go to `responder`.
    fn answer<'a>(
        &'a self,
        from: &'a Route,
        request: PeerRequest,
        responder: &'a mut Responder,
    ) -> BoxFuture<'a, Result<PeerReply, Refusal>>;

    /// Runs on each new route, before this node's rows can replace what the peer has seen of it. Returns whether
    /// it must run again later.
    fn compare_with<'a>(&'a self, peer: &'a Route) -> BoxFuture<'a, Result<bool, Refusal>>;
}

/// Runs until the link closes, and says why it did. QUIC's stream limit bounds the requests in progress.
pub(super) async fn requests(
    cluster: &Arc<Cluster>,
    handler: &Arc<dyn PeerRequests>,
    link: &Link,
    on_panic: impl Fn(String),
) -> NetError {
    let mut serving = JoinSet::new();
    loop {
        tokio::select! {
                    incoming = link.incoming() => match incoming {
                        Ok(incoming) => drop(serving.spawn(serve(cluster.clone(), handler.clone(), link.clone(), incoming))),
                        Err(loss) => return loss,
                    },
                    Some(served) = serving.join_next() => served.unwrap_or_else(|panic| on_panic(panic.to_string())),
        }
    }
}

async fn serve(cluster: Arc<Cluster>, handler: Arc<dyn PeerRequests>, link: Link, incoming: Incoming) {
    let (request, mut responder) = match incoming.read().await {
        Ok(read) => read,
        Err(error) => return tracing::warn!("cannot read a request from {}: {error}", link.peer().name),
    };
    let abandoned = responder.abandoned();
    let answering = async {
        let (from, request) = match request {
            PeerRequest::Via { to, .. } if to != cluster.id => {
                return relay(&cluster, to, &request, &mut responder).await;
            }
            PeerRequest::Via { from, request, .. } if cluster.members.get(from).is_some() => {
                (from, *request.0)
            }
            request => (link.peer().id, request),
        };
        handler.answer(&Route::new(cluster.id, from, link), request, &mut responder).await
    };
    let reply = tokio::select! {
        reply = answering => reply,
        () = abandoned => return,
    };
    let _ = responder.send(&reply.unwrap_or_else(|refusal| PeerReply::Refused(Json(refusal)))).await;
}

/// Passes a request on over a link of our own, and all its replies back. Returns the last.
async fn relay(
    cluster: &Cluster,
    to: NodeId,
    request: &PeerRequest,
    responder: &mut Responder,
) -> Result<PeerReply, Refusal> {
    let link = cluster.routes.borrow().links.get(&to).cloned();
    let down = || {
        RefusalKind::Unreachable.because(format!(
            "node {} has lost its link to {}",
            cluster.name,
            cluster.node_name(to)
        ))
    };
    let mut replies = link.ok_or_else(down)?.request(request).await.map_err(PeerError::from)?;
    loop {
        let reply = next_reply(&mut replies).await?;
        if reply.is_last() {
            return Ok(reply);
        }
        if matches!(reply, PeerReply::Chunk(_)) {
            responder.set_bulk();
        }
        responder.send(&reply).await?;
    }
}

impl Cluster {
    /// A record that fails to save is sent again on the next link.
    pub(crate) fn hear_members(&self, members: Vec<Member>) {
        drop(self.members.learn(members));
    }

    pub(crate) fn hear_stats(&self, from: NodeId, stats: NodeStats) {
        let links_changed = self.routes.send_if_modified(|table| {
            let old = table.node_stats.insert(from, stats.clone());
            old.is_none_or(|old| (old.started, old.neighbours) != (stats.started, stats.neighbours))
        });
        if links_changed {
            self.directory.touch();
        }
    }

    pub(crate) async fn answer_raft(&self, from: NodeId, request: &[u8]) -> Result<PeerReply, Refusal> {
        self.members.group()?.answer(from, request).await.map(PeerReply::Raft)
    }
}
