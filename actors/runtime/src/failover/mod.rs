//! Replicated families: a second copy of each agent on a standby, which takes over if their node is lost.
//!
//! [`troupe_core::failover`] holds the rules. On the owner, `lease` renews and fences, each worker copies its
//! records through a [`Replica`], and a `ward` for each family finds the standby and sends it files. On the
//! standby, `standby` stores all that, and `takeover` watches the lease. `surrender` is for the owner's return.

mod files;
mod lease;
mod manifest;
mod replica;
mod standby;
mod store;
mod succession;
mod surrender;
mod takeover;
mod ward;

use std::sync::{Arc, atomic::AtomicU64};

use dashmap::DashMap;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::watch, time::timeout};
use troupe_core::failover::{Group, Guard};
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::Summary,
    peer::{Json, PeerReply, PeerRequest},
    replica::{ReplicaReply, ReplicaRequest, Standby},
};

use self::{lease::Lease, store::Store, ward::Ward};
pub(crate) use self::{
    replica::{Replica, Unsecured},
    standby::{answer, store_chunks},
    succession::{heir, rehome},
    surrender::{keep_workspace, unreplicated},
};
use crate::{
    Home, clock,
    cluster::{self, Route},
    node::Shared,
    supervision::{self, ChildSpec, Plan, Port, Supervisor},
};

/// A node that is frozen still looks up for a few seconds.
const CANVASS_WAIT: std::time::Duration = std::time::Duration::from_secs(3);
/// Losing one of fewer leaves no majority.
const FEWEST_NODES: usize = 3;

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
    pub(crate) fn new(home: &Home) -> Self {
        Self {
            lease: Lease::new(),
            wards: DashMap::new(),
            warded: watch::Sender::default(),
            generations: AtomicU64::new(0),
            store: Store::new(home.replicas_path()),
            claimed: DashMap::new(),
            written: DashMap::new(),
        }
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
            ChildSpec::routine("lease", crate::node::with(&node, lease::run)),
            ChildSpec::routine("standbys", crate::node::with(&node, ward::run_all)),
            ChildSpec::routine("takeovers", crate::node::with(&node, takeover::run)),
            ChildSpec::routine("successions", crate::node::with(&node, succession::run)),
        ];
        Plan { policy: supervision::NODE, children, port: Port::default() }
    })
}

/// Refuses a replicated family on `home` that could not fail over.
pub(crate) async fn admit(node: &Shared, home: NodeId, model: &str) -> Result<(), Refusal> {
    let members = node.cluster.members.all();
    if members.len() < FEWEST_NODES {
        return Err(RefusalKind::Usage.because(format!(
            "--replicas 2 needs a cluster of three nodes or more, and this has {}: after a loss, a majority must be left to agree on who goes on. `troupe node invite` adds a node.",
            members.len()
        )));
    }
    let no_majority = || {
        RefusalKind::Failed.because(
        "--replicas 2 needs most of the cluster's voters to answer, and another node that is not draining. `troupe node list` shows them.",
    )
    };
    let voters: Vec<_> = members.iter().filter(|member| node.cluster.members.is_voter(member.id)).collect();
    if 2 * voters.iter().filter(|voter| node.cluster.is_up(voter.id)).count() <= voters.len() {
        return Err(no_majority());
    }
    // This node has just shown that it can serve the model.
    let standby = if home == node.id { canvass(node, model, None).await } else { Some((node.id, true)) };
    let Some((_, serves)) = standby else { return Err(no_majority()) };
    if serves {
        return Ok(());
    }
    Err(RefusalKind::Config.because(format!(
        "--replicas 2 needs a standby that can reach {model}, and no other node that is up has that provider and its key. Keys never travel: configure the provider on another node, and run `troupe login` or export the key there."
    )))
}

/// The first node to say that it serves the model, or else any that answers.
async fn canvass(node: &Shared, model: &str, except: Option<NodeId>) -> Option<(NodeId, bool)> {
    let members = &node.cluster.members;
    let open = members
        .all()
        .into_iter()
        .filter(|member| Some(member.id) != except && !members.is_draining(member.id));
    let ask = async |route: Route| Some((route.peer(), serves(&route, model).await?));
    let mut answers: FuturesUnordered<_> =
        open.filter_map(|member| node.cluster.route(member.id)).map(ask).collect();
    let mut best = None;
    while !matches!(best, Some((_, true)))
        && let Some(answer) = answers.next().await
    {
        best = answer.or(best);
    }
    best
}

/// None if it does not answer.
async fn serves(route: &Route, model: &str) -> Option<bool> {
    match timeout(CANVASS_WAIT, ask(route, ReplicaRequest::Serves { model: model.to_owned() })).await {
        Ok(Ok(ReplicaReply::Serves(serves))) => Some(serves),
        _ => None,
    }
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

fn route(node: &Shared, standby: NodeId) -> Result<Route, Refusal> {
    let down = || RefusalKind::Unreachable.because(format!("node {} is down", node.node_name(standby)));
    node.cluster.route(standby).ok_or_else(down)
}
