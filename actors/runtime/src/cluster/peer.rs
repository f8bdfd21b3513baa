//! The link actor: one for each other member. It dials while there is no connection, serves the peer's
//! requests, and runs its feed.
//!
//! Both sides dial, so there may be two connections. Both are served, and requests take the newest.

use std::{sync::Arc, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef};

use troupe_net::Link;
use troupe_protocol::NodeId;

use super::{feed, serve};
use crate::{node::Shared, supervision::Tasks};

const FIRST_REDIAL: Duration = Duration::from_millis(100);
const LONGEST_REDIAL: Duration = Duration::from_secs(2);

pub(super) enum PeerMessage {
    Linked(Link),
    Lost(usize),
    /// The dialling has ended, after `Linked` if it got through.
    Dialled,
    /// It is no longer a member.
    Removed,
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
    dialling: bool,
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
        let mut peer = Peer {
            node,
            id,
            tasks: Tasks::new(myself.get_cell()),
            myself,
            links: Vec::new(),
            dialling: false,
        };
        peer.follow_links();
        let (node, myself) = (peer.node.clone(), peer.myself.clone());
        peer.tasks.spawn(async move {
            let mut members = node.cluster.members.changes();
            let removed = async {
                while node.cluster.members.get(id).is_some() {
                    let _ = members.changed().await;
                }
            };
            tokio::select! {
                () = feed::run(&node, id) => {}
                () = removed => drop(myself.cast(PeerMessage::Removed)),
            }
        });
        Ok(peer)
    }

    async fn handle(
        &self,
        myself: ActorRef<PeerMessage>,
        message: PeerMessage,
        peer: &mut Peer,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            PeerMessage::Linked(link) if peer.node.cluster.members.get(peer.id).is_none() => link.close(),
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
            PeerMessage::Dialled => peer.dialling = false,
            PeerMessage::Removed => peer.links.drain(..).for_each(|link| link.close()),
        }
        peer.follow_links();
        Ok(())
    }
}

impl Peer {
    /// Dials while there is no link, even if a relay serves meanwhile.
    fn follow_links(&mut self) {
        self.publish();
        if !self.dialling && self.links.is_empty() && self.node.cluster.members.get(self.id).is_some() {
            self.dialling = true;
            let (node, id, myself) = (self.node.clone(), self.id, self.myself.clone());
            self.tasks.spawn(async move {
                if let Some(link) = dial(&node, id).await {
                    let _ = myself.cast(PeerMessage::Linked(link));
                }
                let _ = myself.cast(PeerMessage::Dialled);
            });
        }
    }

    fn publish(&self) {
        self.node.cluster.routes.0.send_modify(|table| match self.links.last() {
            Some(link) => drop(table.links.insert(self.id, link.clone())),
            None => {
                table.links.remove(&self.id);
                table.node_stats.entry(self.id).and_modify(|node_stats| node_stats.neighbours.clear());
            }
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

/// Gives up once there is a link, but never in the middle of an attempt: the peer may have taken that one
/// and given up its own.
async fn dial(node: &Shared, peer: NodeId) -> Option<Link> {
    let members = &node.cluster.members;
    let (mut delay, mut last_fault) = (FIRST_REDIAL, String::new());
    while !node.cluster.neighbours().contains(&peer) {
        let member = members.get(peer)?;
        if let Some(endpoint) = &node.cluster.endpoint {
            let dialled = endpoint.dial(members.own(), &member).await;
            if let Err(fault) = &dialled {
                super::agreement::heed(members, fault).await;
            }
            match dialled.map_err(|error| error.to_string()) {
                Ok(link) => {
                    drop(members.learn(vec![link.peer().clone()]));
                    return Some(link);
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
    None
}
