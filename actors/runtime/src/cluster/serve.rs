//! Serving a peer's requests, and passing a client's request to the node that owns its agent.

use std::sync::Arc;

use tokio::{sync::mpsc, task::JoinSet};
use troupe_net::{Incoming, Link, NetError, Responder};
use troupe_protocol::{
    NodeId, Refusal, RefusalKind,
    client::{Reply, Request},
    peer::{Json, PeerReply, PeerRequest},
};

use super::{Route, next_reply};
use crate::{
    contexts, courier, failover, models,
    moves::{arrival, departure},
    node::Shared,
    requests::{self, Replies},
    transfer, worktrees,
};

/// Runs until the link closes, and says why it did. QUIC's stream limit bounds the requests in progress.
pub(super) async fn requests(node: &Arc<Shared>, link: &Link) -> NetError {
    let mut serving = JoinSet::new();
    loop {
        match link.incoming().await {
            Ok(incoming) => drop(serving.spawn(serve(node.clone(), link.clone(), incoming))),
            Err(loss) => return loss,
        }
        while serving.try_join_next().is_some() {}
    }
}

async fn serve(node: Arc<Shared>, link: Link, incoming: Incoming) {
    let (request, mut responder) = match incoming.read().await {
        Ok(read) => read,
        Err(error) => return tracing::warn!("cannot read a request from {}: {error}", link.peer().name),
    };
    let abandoned = responder.abandoned();
    let answering = async {
        match request {
            PeerRequest::Via { to, .. } if to != node.id => relay(&node, to, &request, &mut responder).await,
            PeerRequest::Via { from, request, .. } if node.cluster.members.get(from).is_some() => {
                answer(&node, &Route::new(node.id, from, link), *request.0, &mut responder).await
            }
            request => {
                answer(&node, &Route::new(node.id, link.peer().id, link), request, &mut responder).await
            }
        }
    };
    let reply = tokio::select! {
        reply = answering => reply,
        () = abandoned => return,
    };
    let _ = responder.send(&reply.unwrap_or_else(|refusal| PeerReply::Refused(Json(refusal)))).await;
}

/// Passes a request on over a link of our own, and all its replies back. Returns the last.
async fn relay(
    node: &Shared,
    to: NodeId,
    request: &PeerRequest,
    responder: &mut Responder,
) -> Result<PeerReply, Refusal> {
    let link = node.cluster.routes.0.borrow().links.get(&to).cloned();
    let down = || {
        RefusalKind::Unreachable.because(format!(
            "node {} has lost its link to {}",
            node.name,
            node.node_name(to)
        ))
    };
    let mut replies = link.ok_or_else(down)?.request(request).await?;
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

async fn answer(
    node: &Arc<Shared>,
    route: &Route,
    request: PeerRequest,
    responder: &mut Responder,
) -> Result<PeerReply, Refusal> {
    match request {
        PeerRequest::Members(members) => {
            // A record that misses the disk comes again with the next link.
            drop(node.cluster.members.learn(members.0));
            Ok(PeerReply::Done)
        }
        PeerRequest::Directory(rows) => {
            super::absorb(node, rows.0, Some(route.peer()));
            Ok(PeerReply::Done)
        }
        PeerRequest::Deliver { parcel, rows } => courier::receive(node, route, parcel.0, rows.0).await,
        PeerRequest::Context(agent) => transfer::upload(&contexts::path(&node.home, agent), responder).await,
        PeerRequest::NodeStats(Json(node_stats)) => {
            let mut links_changed = false;
            node.cluster.routes.0.send_if_modified(|table| {
                let old = table.node_stats.insert(route.peer(), node_stats.clone());
                links_changed = old.is_none_or(|old| {
                    (old.started, old.neighbours) != (node_stats.started, node_stats.neighbours)
                });
                links_changed
            });
            if links_changed {
                node.directory.touch();
            }
            Ok(PeerReply::Done)
        }
        PeerRequest::Via { .. } => {
            Err(RefusalKind::NotFound.because("that request comes from no member of this cluster"))
        }
        PeerRequest::Raft(request) => {
            super::agreement::answer(&node.cluster.members, route.peer(), &request).await
        }
        PeerRequest::Complete(request) => models::serve(node, request.0, responder).await,
        PeerRequest::Terms(Json(wanted)) => {
            Ok(PeerReply::Terms(Json(Box::pin(models::terms_from(node, wanted, None)).await)))
        }
        PeerRequest::Models { root, query } => {
            let models = models::offered_here(node, root, &query).await?;
            Ok(PeerReply::Client(Json(Reply::Models { models })))
        }
        PeerRequest::Replica(request) => {
            failover::answer(node, route, request.0).await.map(|reply| PeerReply::Replica(Json(reply)))
        }
        PeerRequest::ReplicaChunks { root, agent, chunks } => {
            failover::store_chunks(node, route, root, agent, chunks).await
        }
        PeerRequest::Take(handover) => arrival::take(node, route, handover.0).await,
        PeerRequest::MoveArchive { agent, epoch } => {
            transfer::upload(&departure::archive(&node.home, agent, epoch), responder).await
        }
        PeerRequest::Harness(request) => {
            Ok(PeerReply::Harness(Json(crate::harness::serve(node, request.0).await?)))
        }
        PeerRequest::Workspace(request) => worktrees::serve(node, request.0, responder).await,
        PeerRequest::Skill { digest } => crate::skills::serve(node, &digest, responder).await,
        PeerRequest::Recent { agent, limit } => {
            Ok(PeerReply::Entries(Json(node.journal.recent(agent, limit as usize).await?)))
        }
        PeerRequest::Client(request) => {
            let (replies, mut stream) = mpsc::channel(requests::WAITING_REPLIES);
            let relay = async {
                while let Some(reply) = stream.recv().await {
                    responder.send(&PeerReply::Client(Json(reply))).await?;
                }
                Ok(())
            };
            let answer = async move { requests::at_owner(node, request.0, &Replies::new(replies)).await };
            Ok(PeerReply::Client(Json(tokio::try_join!(answer, relay)?.0)))
        }
    }
}

/// Streams the owner's replies into `replies`, and returns its last.
pub(crate) async fn forward(route: &Route, request: Request, replies: &Replies) -> Result<Reply, Refusal> {
    let mut stream = route.request(&PeerRequest::Client(Json(request))).await?;
    loop {
        match next_reply(&mut stream).await? {
            PeerReply::Client(Json(reply)) if reply.is_last() => return Ok(reply),
            PeerReply::Client(Json(reply)) => replies.send(reply).await,

            _ => return Err(super::unexpected_reply()),
        }
    }
}
