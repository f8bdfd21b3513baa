//! This node among others: who the members are, and the links to them.

mod agreement;
mod feed;
mod invites;
mod join;
mod members;
mod peer;
mod routes;
mod serve;

use std::sync::Arc;

use dashmap::DashMap;

pub(crate) use troupe_consensus::Ownership;
use troupe_net::{Endpoint, Link};
use troupe_protocol::{NodeId, Refusal, RefusalKind, agent::Summary, peer::NodeStats};

pub(crate) use self::{
    join::{join, listen},
    members::Members,
    routes::{Route, next_reply},
    serve::forward,
};
use crate::{
    failover,
    node::Shared,
    supervision::{self, ChildSpec, Plan, Port, Supervisor, SupervisorMessage},
    watching,
};

pub(crate) struct Cluster {
    pub(crate) members: Arc<Members>,
    /// None for a node that is alone and does not listen.
    pub(crate) endpoint: Option<Endpoint>,
    routes: routes::Routes,
    peers: DashMap<NodeId, Port<peer::PeerMessage>>,
}

impl Cluster {
    pub(crate) fn new(members: Arc<Members>, endpoint: Option<Endpoint>) -> Self {
        Self { members, endpoint, routes: routes::Routes::default(), peers: DashMap::new() }
    }

    /// None while the node is down.
    pub(crate) fn route(&self, node: NodeId) -> Option<Route> {
        let own = self.members.own_id();
        let link = self.routes.0.borrow().link_towards(node).filter(|_| node != own).cloned();
        link.map(|link| Route::new(own, node, link))
    }

    pub(crate) fn is_up(&self, node: NodeId) -> bool {
        node == self.members.own_id() || self.routes.0.borrow().link_towards(node).is_some()
    }

    pub(crate) async fn wait_for_route(&self, node: NodeId) -> Route {
        self.until(|| self.route(node)).await
    }

    /// Looks again whenever a link or a peer's statistics change.
    async fn until<T>(&self, probe: impl FnMut() -> Option<T>) -> T {
        watching::until(self.routes.0.subscribe(), probe).await
    }

    fn neighbours(&self) -> Vec<NodeId> {
        self.routes.0.borrow().neighbours()
    }

    fn node_stats_of(&self, node: NodeId) -> Option<NodeStats> {
        self.routes.0.borrow().node_stats.get(&node).cloned()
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
        let (for_members, supervisor) = (node.clone(), port.clone());
        let children = vec![
            node.routine("raft", agreement::run),
            node.routine("listener", accept),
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
        // Mail for a user outbox waits for its node to become known.
        node.directory.touch();
        let _ = changes.changed().await;
    }
}

/// A node's latest word on itself.
pub(crate) fn node_stats(node: &Shared, of: NodeId) -> Option<NodeStats> {
    if of == node.id { Some(feed::node_stats(node)) } else { node.cluster.node_stats_of(of) }
}

pub(crate) fn unexpected_reply() -> Refusal {
    RefusalKind::Version
        .because("the other node's reply does not fit the request. Run the same release on every node.")
}

/// Takes rows from a peer. `feed_of` names the peer if they come in order from its own feed.
pub(crate) fn absorb(node: &Shared, rows: impl IntoIterator<Item = Summary>, feed_of: Option<NodeId>) {
    // Of our own agents a peer knows nothing new, except that one has been admitted.
    let foreign = rows.into_iter().filter(|row| row.node != node.id || row.version == 0);
    let is_deposed = |row: &Summary| {
        row.replicated && row.version > 0 && failover::new_owner(node, row.root, row.id, row.node).is_some()
    };
    let news: Vec<_> = foreign
        .filter(|row| !is_deposed(row))
        .filter_map(|row| {
            let from_its_owner = Some(row.node) == feed_of;
            node.directory.merge(row, from_its_owner)
        })
        .collect();
    node.journal.remember_rows(news.iter().map(Arc::as_ref).filter(|row| row.node != node.id));
}
