//! This node among others: who the members are, and the links to them.

mod join;
mod members;
mod peer;
mod serve;

use std::{collections::HashMap, sync::Arc};

use dashmap::DashMap;
use tokio::sync::watch;
use troupe_net::{Endpoint, Link};
use troupe_protocol::{
    NodeId, Refusal, RefusalKind,
    agent::Summary,
    client::{NodeHealth, NodeInfo},
    peer::{PeerReply, PeerRequest},
};

pub(crate) use self::{
    join::{join, listen},
    members::Members,
    serve::forward,
};
use crate::{
    node::Shared,
    supervision::{self, ChildSpec, Plan, Port, Supervisor, SupervisorMessage},
};

pub(crate) struct Cluster {
    pub(crate) members: Arc<Members>,
    /// None for a node that is alone and does not listen.
    pub(crate) endpoint: Option<Endpoint>,
    /// The link that requests take, for each peer that is up.
    links: watch::Sender<HashMap<NodeId, Link>>,
    peers: DashMap<NodeId, Port<peer::PeerMessage>>,
}

impl Cluster {
    pub(crate) fn new(members: Arc<Members>, endpoint: Option<Endpoint>) -> Self {
        Self { members, endpoint, links: watch::Sender::default(), peers: DashMap::new() }
    }

    pub(crate) fn link(&self, node: NodeId) -> Option<Link> {
        self.links.borrow().get(&node).cloned()
    }

    pub(crate) fn is_up(&self, node: NodeId) -> bool {
        node == self.members.own_id() || self.links.borrow().contains_key(&node)
    }

    pub(crate) async fn wait_for_link(&self, node: NodeId) -> Link {
        let mut changes = self.links.subscribe();
        loop {
            if let Some(link) = self.link(node) {
                return link;
            }
            let _ = changes.changed().await;
        }
    }

    pub(crate) fn nodes(&self) -> Vec<NodeInfo> {
        let info = |member: troupe_protocol::peer::Member| NodeInfo {
            status: if self.is_up(member.id) { NodeHealth::Up } else { NodeHealth::Down },
            voter: false,
            current: member.id == self.members.own_id(),
            name: member.name,
            labels: member.labels,
            address: member.address,
        };
        let mut nodes: Vec<NodeInfo> = self.members.all().into_iter().map(info).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }

    fn peer(&self, node: NodeId) -> Port<peer::PeerMessage> {
        self.peers.entry(node).or_default().clone()
    }
}

/// The cluster's subtree: the listener, and one link actor for each peer.
pub(crate) fn spec(node: &Arc<Shared>) -> ChildSpec {
    let node = node.clone();
    ChildSpec::actor("cluster", Supervisor, move || {
        let port = Port::default();
        let (for_listener, for_members, supervisor) = (node.clone(), node.clone(), port.clone());
        let children = vec![
            ChildSpec::routine("listener", move || accept(for_listener.clone())),
            ChildSpec::routine("members", move || link_members(for_members.clone(), supervisor.clone())),
        ];
        Plan { policy: supervision::NODE, children, port }
    })
}

async fn accept(node: Arc<Shared>) {
    if let Some(endpoint) =
        node.cluster.endpoint.as_ref().filter(|endpoint| endpoint.local_address().is_some())
    {
        let owner = node.clone();
        let linked = move |link: Link| {
            // A newcomer may dial before its link actor has started.
            let peer = owner.cluster.peer(link.peer().id);
            tokio::spawn(async move { drop(peer.actor().await.cast(peer::PeerMessage::Linked(link))) });
        };
        endpoint.accept(node.cluster.members.clone(), linked).await;
    }
    std::future::pending().await
}

async fn link_members(node: Arc<Shared>, supervisor: Port<SupervisorMessage>) {
    let mut changes = node.cluster.members.changes();
    loop {
        for member in node.cluster.members.all().into_iter().filter(|member| member.id != node.id) {
            let node = node.clone();
            let link =
                ChildSpec::actor(member.id.to_string(), peer::PeerActor, move || (node.clone(), member.id));
            let _ = supervisor.actor().await.cast(SupervisorMessage::Add(link));
        }
        // Mail for a desk waits for its node to become known.
        node.directory.touch();
        let _ = changes.changed().await;
    }
}

/// One request and its reply, with the peer's refusal as an error.
pub(crate) async fn call(link: &Link, request: &PeerRequest) -> Result<PeerReply, Refusal> {
    match link.call(request).await? {
        PeerReply::Refused(refusal) => Err(refusal.0),
        reply => Ok(reply),
    }
}

pub(crate) fn unexpected_reply() -> Refusal {
    RefusalKind::Version
        .because("the other node's reply does not fit the request. Run the same release on every node.")
}

/// Takes rows from a peer. `feed_of` names the peer if they come in order from its own feed.
pub(crate) fn absorb(node: &Shared, rows: impl IntoIterator<Item = Summary>, feed_of: Option<NodeId>) {
    // Of our own agents a peer knows nothing new, except that one has been admitted.
    let foreign = rows.into_iter().filter(|row| row.node != node.id || row.version == 0);
    let news: Vec<_> = foreign
        .filter_map(|row| {
            let from_its_owner = Some(row.node) == feed_of;
            node.directory.merge(row, from_its_owner)
        })
        .collect();
    node.journal.remember_rows(news.iter().map(Arc::as_ref).filter(|row| row.node != node.id));
}
