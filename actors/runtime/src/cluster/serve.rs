//! Serving a peer's requests, and passing a client's request to the node that owns its agent.

use std::sync::Arc;

use tokio::{sync::mpsc, task::JoinSet};
use troupe_net::{Incoming, Link, NetError, Responder};
use troupe_protocol::{
    Refusal, RefusalKind,
    client::{Reply, Request},
    peer::{Json, PeerReply, PeerRequest},
};

use crate::{
    contexts, courier,
    node::Shared,
    requests::{self, Replies},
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
    let reply = answer(&node, &link, request, &mut responder).await;
    let _ = responder.send(&reply.unwrap_or_else(|refusal| PeerReply::Refused(Json(refusal)))).await;
}

async fn answer(
    node: &Arc<Shared>,
    link: &Link,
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
            super::absorb(node, rows.0, Some(link.peer().id));
            Ok(PeerReply::Done)
        }
        PeerRequest::Deliver { parcel, rows } => courier::receive(node, link, parcel.0, rows.0).await,
        PeerRequest::Context(agent) => contexts::serve(&node.home, agent, responder).await,
        PeerRequest::Recent { agent, limit } => {
            Ok(PeerReply::Entries(Json(node.journal.recent(agent, limit as usize).await?)))
        }
        PeerRequest::Client(request) => {
            let (replies, mut stream) = mpsc::channel(requests::WAITING_REPLIES);
            let abandoned = responder.abandoned();
            let relay = async {
                while let Some(reply) = stream.recv().await {
                    responder.send(&PeerReply::Client(Json(reply))).await?;
                }
                Ok(())
            };
            let answer = async move { requests::at_owner(node, request.0, &Replies::new(replies)).await };
            tokio::select! {
                done = async { tokio::try_join!(answer, relay) } => Ok(PeerReply::Client(Json(done?.0))),
                () = abandoned => Err(RefusalKind::Unreachable.because("the request was abandoned")),
            }
        }
    }
}

/// Streams the owner's replies into `replies`, and returns its last.
pub(crate) async fn forward(link: &Link, request: Request, replies: &Replies) -> Result<Reply, Refusal> {
    let mut stream = link.request(&PeerRequest::Client(Json(request))).await?;
    loop {
        match stream.next().await?.ok_or(NetError::NoReply)? {
            PeerReply::Client(Json(reply)) if reply.is_last() => return Ok(reply),
            PeerReply::Client(Json(reply)) => replies.send(reply).await,
            PeerReply::Refused(refusal) => return Err(refusal.0),
            _ => return Err(super::unexpected_reply()),
        }
    }
}
