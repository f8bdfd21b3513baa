//! The link actor: one for each other member. It dials while there is no connection, serves the peer's
//! requests, and keeps the peer's members and directory up to date.
//!
//! Both sides dial, so there may be two connections. Both are served, and requests take the newest.

use std::{sync::Arc, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::task::AbortHandle;
use troupe_net::Link;
use troupe_protocol::{
    NodeId, Refusal,
    peer::{Json, PeerRequest},
};

use super::serve;
use crate::{node::Shared, supervision::Tasks};

const FIRST_REDIAL: Duration = Duration::from_millis(100);
const LONGEST_REDIAL: Duration = Duration::from_secs(2);
const ROWS_PER_REQUEST: usize = 1000;
/// Lets the changes of a busy agent merge.
const FEED_PAUSE: Duration = Duration::from_millis(10);

pub(super) enum PeerMessage {
    Linked(Link),
    Lost(usize),
}

#[derive(Clone, Copy)]
pub(super) struct PeerActor;

pub(super) struct Peer {
    node: Arc<Shared>,
    id: NodeId,
    myself: ActorRef<PeerMessage>,
    tasks: Tasks,
    /// Oldest first.
    links: Vec<Link>,
    /// Dials while there is no link, and feeds the newest while there is one.
    duty: Option<AbortHandle>,
}

impl Actor for PeerActor {
    type Msg = PeerMessage;
    type State = Peer;
    type Arguments = (Arc<Shared>, NodeId);

    async fn pre_start(
        &self,
        myself: ActorRef<PeerMessage>,
        (node, id): Self::Arguments,
    ) -> Result<Peer, ActorProcessingErr> {
        node.cluster.peer(id).open(myself.clone());
        let mut peer =
            Peer { node, id, tasks: Tasks::new(myself.get_cell()), myself, links: Vec::new(), duty: None };
        peer.take_up_duty();
        Ok(peer)
    }

    async fn handle(
        &self,
        myself: ActorRef<PeerMessage>,
        message: PeerMessage,
        peer: &mut Peer,
    ) -> Result<(), ActorProcessingErr> {
        let newest = peer.links.last().map(Link::id);
        match message {
            PeerMessage::Linked(link) => {
                peer.links.push(link.clone());
                let node = peer.node.clone();
                peer.tasks.spawn(async move {
                    let loss = serve::requests(&node, &link).await;
                    tracing::info!("lost a link to {}: {loss}", link.peer().name);
                    let _ = myself.cast(PeerMessage::Lost(link.id()));
                });
            }
            PeerMessage::Lost(id) => peer.links.retain(|link| link.id() != id),
        }
        if peer.links.last().map(Link::id) != newest {
            peer.take_up_duty();
        }
        Ok(())
    }
}

impl Peer {
    fn take_up_duty(&mut self) {
        let (node, id, myself) = (self.node.clone(), self.id, self.myself.clone());
        let duty = match self.links.last().cloned() {
            Some(link) => self.tasks.spawn(async move {
                if let Err(refusal) = inform(&node, &link).await {
                    tracing::info!("cannot keep {} informed: {refusal}", link.peer().name);
                    link.close();
                }
            }),
            None => {
                self.tasks.spawn(async move { drop(myself.cast(PeerMessage::Linked(dial(&node, id).await))) })
            }
        };
        self.duty.replace(duty).iter().for_each(AbortHandle::abort);
        self.publish();
    }

    fn publish(&self) {
        self.node.cluster.links.send_modify(|links| match self.links.last() {
            Some(link) => drop(links.insert(self.id, link.clone())),
            None => drop(links.remove(&self.id)),
        });
        self.node.directory.touch();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.links.drain(..).for_each(|link| link.close());
        self.publish();
    }
}

async fn dial(node: &Shared, peer: NodeId) -> Link {
    let members = &node.cluster.members;
    let (mut delay, mut last_fault) = (FIRST_REDIAL, String::new());
    loop {
        if let Some((endpoint, member)) = node.cluster.endpoint.as_ref().zip(members.get(peer)) {
            match endpoint.dial(members.own(), &member).await.map_err(|error| error.to_string()) {
                Ok(link) => {
                    drop(members.learn(vec![link.peer().clone()]));
                    return link;
                }
                Err(fault) if fault != last_fault => {
                    tracing::info!("no link to {}: {fault}", member.name);
                    last_fault = fault;
                }
                Err(_) => {}
            }
        }
        tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        delay = (delay * 2).min(LONGEST_REDIAL);
    }
}

/// Sends all that this node knows, then each change, one request at a time so that they arrive in order.
async fn inform(node: &Shared, link: &Link) -> Result<(), Refusal> {
    let feed = node.directory.feed();
    let mut members = node.cluster.members.changes();
    members.mark_changed();
    loop {
        let request = tokio::select! {
            biased;
            _ = members.changed() => PeerRequest::Members(Json(node.cluster.members.all())),
            rows = node.directory.next_rows(&feed, ROWS_PER_REQUEST) => PeerRequest::Directory(Json(rows)),
        };
        super::call(link, &request).await?;
        tokio::time::sleep(FEED_PAUSE).await;
    }
}
