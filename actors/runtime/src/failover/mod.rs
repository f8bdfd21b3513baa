//! Replicated families: a second copy of each agent on a standby, which takes over if their node is lost.
//!
//! [`troupe_core::failover`] holds the rules. On the owner, `lease` renews and fences, each worker copies its
//! records through a [`Replica`], and a `ward` for each family finds the standby by a `canvass`. Files go when
//! `mirrors` says, by `upload`. On the standby, `standby` stores all that, `takeover` watches the lease, and
//! `estate` makes agents of the copies. `succession` is every node's part in a takeover, and `surrender` the old
//! owner's.

mod canvass;
mod estate;
mod lease;
mod manifest;
mod mirrors;
mod replica;
mod standby;
mod store;
mod succession;
mod surrender;
mod takeover;
mod upload;
mod ward;

use std::sync::{Arc, atomic::AtomicU64};

use dashmap::DashMap;
use tokio::sync::watch;
use troupe_core::failover::{Group, Guard};
use troupe_protocol::{
    AgentId, NodeId, Refusal,
    agent::Summary,
    peer::{Json, PeerReply, PeerRequest},
    replica::{ReplicaReply, ReplicaRequest, Standby},
};

pub(crate) use self::{
    canvass::admit,
    replica::{Replica, Unsecured},
    standby::{answer, store_chunks},
    succession::{heir, rehome},
    surrender::{keep_workspace, restore_shared_folder, unreplicated},
};
use self::{lease::Lease, store::Store, ward::Ward};
use crate::{
    Home, clock,
    cluster::{self, Route},
    node::Shared,
    supervision::{self, ChildSpec, Plan, Port, Supervisor},
};

pub(crate) struct Failover {
    lease: Lease,
    /// The replicated families with agents here, by root.
    wards: DashMap<AgentId, Arc<Ward>>,
    /// A ward has been added.
    warded: watch::Sender<()>,
    generations: AtomicU64,
    store: Store,
    /// The groups that this node has moved to take over, and after which of their owner's renewals.
    claimed: DashMap<Group, u64>,
    /// When each group's owner last sent something.
    written: DashMap<Group, tokio::time::Instant>,
}

impl Failover {
    pub(crate) fn new(home: &Home) -> Result<Self, Refusal> {
        Ok(Self {
            lease: Lease::new(),
            wards: DashMap::new(),
            warded: watch::Sender::default(),
            generations: AtomicU64::new(0),
            store: Store::new(home.replicas_path())?,
            claimed: DashMap::new(),
            written: DashMap::new(),
        })
    }

    /// This node has moved to take over the family's agents from `owner`.
    pub(crate) fn has_claimed(&self, owner: NodeId, root: AgentId) -> bool {
        self.claimed.contains_key(&Group { owner, root })
    }

    /// Waits while this node has agents of the family and no lease.
    pub(crate) async fn until_entitled(&self, root: AgentId) {
        if self.wards.contains_key(&root) {
            self.lease.until_held().await;
        }
    }
}

pub(crate) fn spec(node: &Arc<Shared>) -> ChildSpec {
    let node = node.clone();
    ChildSpec::actor("failover", Supervisor, move || {
        let children = vec![
            node.routine("lease", lease::run),
            node.routine("standbys", ward::run_all),
            node.routine("takeovers", takeover::run),
            node.routine("successions", succession::run),
        ];
        Plan { policy: supervision::NODE, children, port: Port::default() }
    })
}

pub(crate) fn describe(node: &Shared, row: &Summary) -> Option<Standby> {
    row.replicated.then(|| Standby {
        node: guard(node, Group { owner: row.node, root: row.root })
            .filter(|guard| !guard.taken)
            .map(|guard| node.node_name(guard.standby)),
        lag_millis: row.behind_since.map_or(0, |since| clock::now().millis_since(since)),
    })
}

/// The agent has a standby in the cluster, so the removal of its own node does not fail it.
pub(crate) fn is_covered(node: &Shared, row: &Summary) -> bool {
    let guard = row.replicated.then(|| guard(node, Group { owner: row.node, root: row.root })).flatten();
    guard.is_some_and(|guard| {
        !node.cluster.members.is_removed(guard.standby)
            && (!guard.taken || heir(node, row.root, row.id, row.node).is_some())
    })
}

fn guard(node: &Shared, group: Group) -> Option<Guard> {
    node.cluster.members.guards(|guards| guards.guard(group))
}

async fn ask(route: &Route, request: ReplicaRequest) -> Result<ReplicaReply, Refusal> {
    match route.call(&PeerRequest::Replica(Json(request))).await? {
        PeerReply::Replica(Json(reply)) => Ok(reply),
        _ => Err(cluster::unexpected_reply()),
    }
}
