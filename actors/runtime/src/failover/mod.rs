//! Replicated families: a second copy of each agent on a standby, which takes over if their node is lost.
//!
//! [`troupe_core::failover`] holds the rules.
//!
//! - On the owner, `lease` renews the lease, and each worker copies its records through a [`Replica`].
//!   `replication` keeps each family's standby complete, and `select_standby` chooses it. `file_syncs` decides
//!   when files are due, and `upload` sends them.
//! - On the standby, `standby` stores all that. `takeover` starts when the owner's lease lapses, and `restore`
//!   makes agents of the copies.
//! - After a takeover, every node runs `redirect`, and the old owner runs `step_down` when it returns.

mod file_syncs;
mod lease;
mod manifest;
mod redirect;
mod replica;
mod replication;
mod restore;
mod select_standby;
mod standby;
mod step_down;
mod store;
mod takeover;
mod upload;

use std::sync::{Arc, atomic::AtomicU64};

use dashmap::DashMap;
use tokio::sync::watch;
use troupe_core::failover::{Group, StandbyAssignment};
use troupe_protocol::{
    AgentId, NodeId, Refusal,
    agent::Summary,
    peer::{Json, PeerReply, PeerRequest},
    replica::{ReplicaReply, ReplicaRequest, Standby},
};

use self::{lease::Lease, replication::ReplicationGroup, store::Store};
pub(crate) use self::{
    redirect::{new_owner, rehome},
    replica::{Replica, Unsecured},
    select_standby::admit,
    standby::{answer, store_chunks},
    step_down::{keep_workspace, restore_shared_folder, unreplicated},
};
use crate::{
    Home, clock,
    cluster::{self, Route},
    node::Shared,
    supervision::{self, ChildSpec, Plan, Port, Supervisor},
};

pub(crate) struct Failover {
    lease: Lease,
    /// The replicated families with agents here, by root.
    replications: DashMap<AgentId, Arc<ReplicationGroup>>,
    /// A replication group has been added.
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
            replications: DashMap::new(),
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
        if self.replications.contains_key(&root) {
            self.lease.until_held().await;
        }
    }
}

pub(crate) fn spec(node: &Arc<Shared>) -> ChildSpec {
    let node = node.clone();
    ChildSpec::actor("failover", Supervisor, move || {
        let children = vec![
            node.routine("lease", lease::run),
            node.routine("standbys", replication::run_all),
            node.routine("takeovers", takeover::run),
            node.routine("successions", redirect::run),
        ];
        Plan { policy: supervision::NODE, children, port: Port::default() }
    })
}

pub(crate) fn describe(node: &Shared, row: &Summary) -> Option<Standby> {
    row.replicated.then(|| Standby {
        node: assignment(node, Group { owner: row.node, root: row.root })
            .filter(|assignment| !assignment.taken)
            .map(|assignment| node.node_name(assignment.standby)),
        lag_millis: row.behind_since.map_or(0, |since| clock::now().millis_since(since)),
    })
}

/// The agent has a standby in the cluster, so the removal of its own node does not fail it.
pub(crate) fn is_covered(node: &Shared, row: &Summary) -> bool {
    let assignment =
        row.replicated.then(|| assignment(node, Group { owner: row.node, root: row.root })).flatten();
    assignment.is_some_and(|assignment| {
        !node.cluster.members.is_removed(assignment.standby)
            && (!assignment.taken || new_owner(node, row.root, row.id, row.node).is_some())
    })
}

fn assignment(node: &Shared, group: Group) -> Option<StandbyAssignment> {
    node.cluster.members.assignments(|assignments| assignments.assignment(group))
}

async fn ask(route: &Route, request: ReplicaRequest) -> Result<ReplicaReply, Refusal> {
    match route.call(&PeerRequest::Replica(Json(request))).await? {
        PeerReply::Replica(Json(reply)) => Ok(reply),
        _ => Err(cluster::unexpected_reply()),
    }
}
