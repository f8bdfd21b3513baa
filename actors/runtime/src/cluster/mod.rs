//! This node's view of the cluster: the members, the routes to them, and a row for every agent.
//!
//! It carries peers' requests and does not know what they mean: a [`PeerRequests`] from above answers them.

mod catch_up;
pub(crate) mod directory;
mod feed;
mod free_memory;
mod invites;
mod join;
pub(crate) mod lease;
mod link;
mod members;
mod ownership;
mod raft;
mod ring;
mod routes;
mod serve;
mod startup;
#[cfg(test)]
mod tests;
pub(crate) mod transfer;
mod view;

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::watch;
use troupe_net::{Endpoint, Link};
use troupe_protocol::{
    NodeId, RELEASE, Refusal, RefusalKind, Timestamp,
    agent::Summary,
    peer::{Member, NodeStats},
};

use self::directory::Directory;
pub(crate) use self::{
    free_memory::ENOUGH_MEMORY,
    join::{join, listen},
    members::{Members, check_node_name},
    routes::{PeerError, Route, next_reply, unexpected_reply},
    serve::PeerRequests,
};
use crate::support::{
    clock,
    supervision::{self, ChildSpec, Port, SupervisorMessage},
    watching,
};

pub(crate) struct Cluster {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) started: Timestamp,
    pub(crate) members: Arc<Members>,
    pub(crate) directory: Arc<Directory>,
    /// None for a node that is alone and does not listen.
    pub(crate) endpoint: Option<Endpoint>,
    routes: watch::Sender<routes::Table>,
    links: DashMap<NodeId, Port<link::Message>>,
    startup: watch::Sender<startup::Progress>,
    cores: usize,
    /// As the peers know it.
    free_memory: watch::Sender<Option<u64>>,
}

impl Cluster {
    pub(crate) fn new(members: Arc<Members>, endpoint: Option<Endpoint>, directory: Directory) -> Self {
        let directory = Arc::new(directory);
        let (id, name) = (members.own_id(), members.own().name.clone());
        let (routes, links) = Default::default();
        let startup = watch::Sender::new(startup::Progress::new(members.all().len() == 1));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let free_memory = watch::Sender::new(troupe_kernel::available_memory());
        Self {
            id,
            name,
            started: clock::now(),
            members,
            directory,
            endpoint,
            routes,
            links,
            startup,
            cores,
            free_memory,
        }
    }

    /// Its subtree: raft, the listener, the watch on the next node, and one link actor for each peer.
    pub(crate) fn spec(self: &Arc<Self>, requests: Arc<dyn PeerRequests>) -> ChildSpec {
        let cluster = self.clone();
        ChildSpec::supervisor("cluster", supervision::NODE, move |port| {
            vec![
                ChildSpec::routine("raft", cluster.clone(), raft::run),
                ChildSpec::routine("listener", cluster.clone(), Self::accept),
                ChildSpec::routine("ring", cluster.clone(), ring::watch_next),
                ChildSpec::routine("free memory", cluster.clone(), free_memory::measure),
                ChildSpec::routine(
                    "members",
                    (cluster.clone(), requests.clone(), port.clone()),
                    link_members,
                ),
            ]
        })
    }

    /// None while the node is down.
    pub(crate) fn route(&self, node: NodeId) -> Option<Route> {
        let link = self.routes.borrow().link_towards(node).filter(|_| node != self.id).cloned();
        link.map(|link| Route::new(self.id, node, link))
    }

    pub(crate) fn route_to_node(&self, node: NodeId) -> Result<Route, PeerError> {
        self.route(node)
            .ok_or_else(|| PeerError::unreachable(format!("node {} is down", self.node_name(node))))
    }

    /// The route to an agent's node.
    pub(crate) fn route_to(&self, agent: &Summary) -> Result<Route, Refusal> {
        self.require_not_lost(agent)?;
        self.route(agent.node).ok_or_else(|| {
            RefusalKind::Unreachable.because(format!(
                "{} is on node {}, which is down. Try again when `troupe node list` shows it up.",
                agent.name,
                self.node_name(agent.node)
            ))
        })
    }

    pub(crate) fn is_up(&self, node: NodeId) -> bool {
        node == self.id || self.routes.borrow().link_towards(node).is_some()
    }

    /// The members that have no route.
    pub(crate) fn down(&self) -> Vec<Member> {
        self.members.all().into_iter().filter(|member| !self.is_up(member.id)).collect()
    }

    /// Whether most voters are up, and fit to vote.
    pub(crate) fn has_quorum(&self) -> bool {
        let (able, unable) = self.voters();
        able.len() > unable.len()
    }

    /// Those that can vote now, and those that cannot.
    fn voters(&self) -> (Vec<Member>, Vec<Member>) {
        let voters = self.members.all().into_iter().filter(|member| self.members.is_voter(member.id));
        voters.partition(|voter| {
            self.is_up(voter.id) && !self.node_stats(voter.id).is_some_and(|stats| stats.is_catching_up)
        })
    }

    pub(crate) fn quorum_warning(&self) -> Option<String> {
        let (able, unable) = self.voters();
        let describe = |voter: &Member| match self.is_up(voter.id) {
            true => format!("{} was restored or copied, and must first catch up", voter.name),
            false => format!("{} is down", voter.name),
        };
        (!unable.is_empty() && able.len() <= unable.len()).then(|| format!(
            "the cluster has no quorum: {}. Joins, moves and removals are refused, and replicated families pause. Bring back the voters that are down, or if they are gone for good, run `troupe node remove NODE... --force`.",
            unable.iter().map(describe).collect::<Vec<_>>().join("; ")
        ))
    }

    pub(crate) async fn wait_for_route(&self, node: NodeId) -> Route {
        self.until(|| self.route(node)).await
    }

    /// Marks each link that opens or closes, and each restart of a peer.
    pub(crate) fn route_changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.routes.subscribe()
    }

    pub(crate) fn node_name(&self, node: NodeId) -> String {
        self.members.name_of(node).unwrap_or_else(|| node.to_string())
    }

    /// What a node last reported of itself.
    pub(crate) fn node_stats(&self, of: NodeId) -> Option<NodeStats> {
        if of == self.id {
            Some(NodeStats { free_memory: troupe_kernel::available_memory(), ..self.own_stats() })
        } else {
            self.routes.borrow().node_stats.get(&of).cloned()
        }
    }

    fn own_stats(&self) -> NodeStats {
        NodeStats {
            started: self.started,
            release: RELEASE.to_owned(),
            is_catching_up: self.members.is_catching_up(),
            neighbours: self.neighbours(),
            cores: self.cores,
            free_memory: *self.free_memory.borrow(),
        }
    }

    async fn until<T>(&self, probe: impl FnMut() -> Option<T>) -> T {
        watching::until(self.routes.subscribe(), probe).await
    }

    fn neighbours(&self) -> Vec<NodeId> {
        self.routes.borrow().neighbours()
    }

    fn link(&self, node: NodeId) -> Port<link::Message> {
        self.links.entry(node).or_default().clone()
    }

    async fn accept(self: Arc<Self>) {
        if let Some(endpoint) = self.endpoint.as_ref().filter(|endpoint| endpoint.local_address().is_some()) {
            let cluster = self.clone();
            let linked = move |link: Link| {
                // A newcomer may dial before its link actor has started.
                let port = cluster.link(link.peer().id);
                tokio::spawn(async move { drop(port.actor().await.cast(link::Message::Linked(link))) });
            };
            endpoint.accept(self.members.clone(), linked).await;
        }
        std::future::pending().await
    }
}

async fn link_members(
    (cluster, requests, supervisor): (Arc<Cluster>, Arc<dyn PeerRequests>, Port<SupervisorMessage>),
) {
    let mut changes = cluster.members.changes();
    loop {
        for member in cluster.members.all().into_iter().filter(|member| member.id != cluster.id) {
            let link = link::spec(cluster.clone(), requests.clone(), member.id);
            let _ = supervisor.actor().await.cast(SupervisorMessage::Add(link));
        }
        // Mail for a user outbox waits for its node to become known.
        cluster.directory.touch();
        let _ = changes.changed().await;
    }
}
