//! The link actor: one for each other member. It dials while there is no connection, serves the peer's
//! requests, and runs its feed.
//!
//! Both sides dial, so there may be two connections. Both are served, and requests take the newest.

use std::{sync::Arc, time::Duration};

use troupe_net::Link;
use troupe_protocol::NodeId;

use super::{
    Cluster, feed, raft,
    serve::{self, PeerRequests},
};
use crate::support::{
    supervision::{ChildSpec, Context, Handler},
    watching,
};

const FIRST_REDIAL: Duration = Duration::from_millis(100);
const LONGEST_REDIAL: Duration = Duration::from_secs(2);

pub(super) enum Message {
    Linked(Link),
    Lost(usize),
    /// The dialling has ended, with a link if it got through.
    Dialled(Option<Link>),
    /// The peer is no longer a member.
    Removed,
}

struct Peer {
    cluster: Arc<Cluster>,
    requests: Arc<dyn PeerRequests>,
    id: NodeId,
    context: Context<Message>,
    /// Oldest first.
    links: Vec<Link>,
    dialling: bool,
}

pub(super) fn spec(cluster: Arc<Cluster>, requests: Arc<dyn PeerRequests>, id: NodeId) -> ChildSpec {
    ChildSpec::handler(id.to_string(), &cluster.link(id), move |mut context| {
        let (fed, handler) = (cluster.clone(), requests.clone());
        context.run(async move {
            let removed =
                watching::until(fed.members.changes(), || fed.members.get(id).is_none().then_some(()));
            tokio::select! {
                () = feed::run(&fed, &*handler, id) => {}
                () = removed => {}
            }
            Message::Removed
        });
        let (cluster, requests) = (cluster.clone(), requests.clone());
        let mut peer = Peer { cluster, requests, id, context, links: Vec::new(), dialling: false };
        peer.follow_links();
        peer
    })
}

impl Handler for Peer {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        match message {
            Message::Linked(link) => self.serve(link),
            Message::Lost(id) => self.links.retain(|link| link.id() != id),
            Message::Dialled(link) => {
                self.dialling = false;
                link.into_iter().for_each(|link| self.serve(link));
            }
            Message::Removed => self.links.drain(..).for_each(|link| link.close()),
        }
        self.follow_links();
    }
}

impl Peer {
    fn serve(&mut self, link: Link) {
        if self.cluster.members.get(self.id).is_none() {
            return link.close();
        }
        // The peer may have dialled because it has lost them.
        self.links.iter().for_each(Link::check);
        self.links.push(link.clone());
        let (cluster, requests) = (self.cluster.clone(), self.requests.clone());
        // The link stays up, or a peer that repeats the request would use up the restarts of the whole subtree.
        let on_panic = self.context.crash_reporter(format!("request from {}", link.peer().name));
        self.context.run(async move {
            let loss = serve::requests(&cluster, &requests, &link, on_panic).await;
            tracing::info!("lost a link to {}: {loss}", link.peer().name);
            Message::Lost(link.id())
        });
    }

    /// Dials while there is no link, even if a relay serves meanwhile.
    fn follow_links(&mut self) {
        self.publish();
        if !self.dialling && self.links.is_empty() && self.cluster.members.get(self.id).is_some() {
            self.dialling = true;
            let (cluster, id) = (self.cluster.clone(), self.id);
            self.context.run(async move { Message::Dialled(dial(&cluster, id).await) });
        }
    }

    fn publish(&self) {
        self.cluster.routes.send_modify(|table| match self.links.last() {
            Some(link) => drop(table.links.insert(self.id, link.clone())),
            None => {
                table.links.remove(&self.id);
                table.node_stats.entry(self.id).and_modify(|node_stats| node_stats.neighbours.clear());
            }
        });
        self.cluster.directory.touch();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.links.drain(..).for_each(|link| link.close());
        self.publish();
    }
}

/// Stops once there is a link, but never during an attempt: the peer may have accepted that connection and dropped its
/// own.
async fn dial(cluster: &Cluster, peer: NodeId) -> Option<Link> {
    let members = &cluster.members;
    let (mut delay, mut last_fault) = (FIRST_REDIAL, String::new());
    while !cluster.neighbours().contains(&peer) {
        let mut changes = members.changes();
        let member = members.get(peer)?;
        if member.address.is_none() {
            let _ = changes.changed().await;
            continue;
        }
        if let Some(endpoint) = &cluster.endpoint {
            let dialled = endpoint.dial(members.own(), &member).await;
            if let Err(fault) = &dialled {
                raft::note_removal(members, fault).await;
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
