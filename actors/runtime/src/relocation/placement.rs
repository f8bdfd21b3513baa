//! Choosing the node for a new or moving agent.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use troupe_protocol::{
    NodeId, Refusal, RefusalKind,
    client::{NodeHealth, NodeInfo},
    host::Placement,
    peer::Member,
};

use crate::cluster::{Cluster, ENOUGH_MEMORY};

const ANY: &str = "any";

pub(crate) struct Placer {
    cluster: Arc<Cluster>,
    /// Agents that have been given a node and are not in the directory yet, so that a burst spreads.
    reserved: Mutex<HashMap<NodeId, usize>>,
}

/// Counts towards its node's load until it is dropped.
pub(crate) struct Reservation<'a> {
    pub(crate) node: NodeId,
    placer: &'a Placer,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.placer.reserved.lock().entry(self.node).and_modify(|count| *count -= 1);
    }
}

#[derive(Default, Clone, Copy)]
struct Load {
    at_work: usize,
    agents: usize,
}

impl Placer {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, reserved: Mutex::default() }
    }

    /// With no placement given, this node. A named node may be down: the agent then waits for it.
    pub(crate) fn choose(&self, wish: Option<&Placement>) -> Result<Reservation<'_>, Refusal> {
        let members = &self.cluster.members;
        let mut reserved = self.reserved.lock();
        let chosen = match wish {
            None => self.cluster.id,
            Some(Placement::Name(name)) if name != ANY => {
                let id = members.named(name)?.id;
                if members.is_draining(id) {
                    return Err(RefusalKind::Usage.because(format!(
                    "node {name} is draining and takes no agents. Choose another, or run `troupe node drain {name} --cancel`."
                )));
                }
                id
            }
            Some(Placement::Name(_)) => self.least_loaded(&BTreeMap::new(), &reserved)?,
            Some(Placement::Labels(labels)) => self.least_loaded(labels, &reserved)?,
        };
        *reserved.entry(chosen).or_default() += 1;
        Ok(Reservation { node: chosen, placer: self })
    }

    fn least_loaded(
        &self,
        labels: &BTreeMap<String, String>,
        reserved: &HashMap<NodeId, usize>,
    ) -> Result<NodeId, Refusal> {
        let mut fitting = self.cluster.members.all();
        fitting.retain(|member| member.has_labels(labels));
        if fitting.is_empty() {
            let message = format!(
                "no node has the labels {labels:?}. `await rlm.nodes()` lists the nodes and their labels."
            );
            return Err(RefusalKind::NotFound.because(message));
        }
        let loads = self.loads();
        let rank = |member: &&Member| {
            let node_stats = self.cluster.node_stats(member.id);
            let (load, waiting) = (
                loads.get(&member.id).copied().unwrap_or_default(),
                reserved.get(&member.id).copied().unwrap_or(0),
            );
            let is_short = node_stats
                .as_ref()
                .and_then(|node_stats| node_stats.free_memory)
                .is_some_and(|free| free < ENOUGH_MEMORY);
            let per_core =
                (load.at_work + waiting) * 1000 / node_stats.map_or(1, |node_stats| node_stats.cores.max(1));
            (is_short, per_core, load.agents + waiting, member.id != self.cluster.id)
        };
        let open =
            fitting.iter().filter(|member| member.is_server() && self.health(member.id) == NodeHealth::Up);
        open.min_by_key(rank).map(|member| member.id).ok_or_else(|| {
            let names: Vec<&str> = fitting.iter().map(|member| member.name.as_str()).collect();
            RefusalKind::Unreachable.because(format!(
                "every node that fits is down or draining, or is a client: {}.",
                names.join(", ")
            ))
        })
    }

    fn loads(&self) -> HashMap<NodeId, Load> {
        let mut loads: HashMap<NodeId, Load> = HashMap::new();
        for (node, shelved) in self.cluster.directory.shelved().by_node() {
            loads.entry(node).or_default().agents = shelved.agents.try_into().unwrap_or(0);
        }
        for row in self.cluster.directory.in_memory() {
            let load = loads.entry(row.node).or_default();
            load.at_work += usize::from(!row.settled);
            load.agents += 1;
        }
        loads
    }

    fn health(&self, id: NodeId) -> NodeHealth {
        match (self.cluster.is_up(id), self.cluster.members.is_draining(id)) {
            (false, _) => NodeHealth::Down,
            (true, true) => NodeHealth::Draining,
            (true, false) => NodeHealth::Up,
        }
    }

    /// Sorted by name.
    pub(crate) fn nodes(&self) -> Vec<NodeInfo> {
        let loads = self.loads();
        let info = |member: Member| {
            let load = loads.get(&member.id).copied().unwrap_or_default();
            let node_stats = self.cluster.node_stats(member.id).filter(|_| self.cluster.is_up(member.id));
            NodeInfo {
                status: self.health(member.id),
                role: member.role,
                version: node_stats.as_ref().map(|node_stats| node_stats.release.clone()),
                voter: self.cluster.members.is_voter(member.id),
                current: member.id == self.cluster.id,
                via: self
                    .cluster
                    .route(member.id)
                    .and_then(|route| route.relay())
                    .map(|relay| self.cluster.node_name(relay)),
                agents: load.agents,
                running: load.at_work,
                cores: node_stats.as_ref().map(|node_stats| node_stats.cores),
                free_memory: node_stats.and_then(|node_stats| node_stats.free_memory),
                name: member.name,
                labels: member.labels,
                address: member.address,
            }
        };
        let mut nodes: Vec<NodeInfo> = self.cluster.members.all().into_iter().map(info).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }
}

/// The labels that a placement asks for.
pub(crate) fn labels_of(placement: &Placement) -> BTreeMap<String, String> {
    match placement {
        Placement::Labels(labels) => labels.clone(),
        Placement::Name(_) => BTreeMap::new(),
    }
}

pub(crate) fn anywhere() -> Placement {
    Placement::Name(ANY.to_owned())
}
