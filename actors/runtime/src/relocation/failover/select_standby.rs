//! Asking the other nodes whether one could be a family's standby.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;
use troupe_protocol::{
    NodeId, Refusal, RefusalKind,
    peer::Member,
    replica::{ReplicaReply, ReplicaRequest},
};

use crate::{
    cluster::{Cluster, Route},
    relocation::send::ask,
};

/// A node that is frozen still looks up for a few seconds.
const ANSWER_WAIT: Duration = Duration::from_secs(3);
/// With fewer nodes, losing one leaves no majority.
const FEWEST_NODES: usize = 3;

/// Refuses a replicated family on `home` that could not fail over.
pub(crate) async fn admit(cluster: &Cluster, home: NodeId, model: &str) -> Result<(), Refusal> {
    let mut members = cluster.members.all();
    members.retain(Member::is_server);
    if members.len() < FEWEST_NODES {
        return Err(RefusalKind::Usage.because(format!(
            "--replicas 2 needs a cluster of three nodes or more that are not clients, and this has {}: after a loss, a majority must be left to agree on who goes on. `troupe node invite` adds a node.",
            members.len()
        )));
    }
    let no_majority = || {
        RefusalKind::Failed.because(
        "--replicas 2 needs most of the cluster's voters to answer, and another node that is not draining. `troupe node list` shows them.",
    )
    };
    if !cluster.has_quorum() {
        return Err(no_majority());
    }
    // This node has just shown that it can serve the model.
    let standby = if home == cluster.id || !cluster.members.own().is_server() {
        select_standby(cluster, model, Some(home)).await
    } else {
        Some((cluster.id, true))
    };
    let Some((_, serves)) = standby else { return Err(no_majority()) };
    if serves {
        return Ok(());
    }
    Err(RefusalKind::Config.because(format!(
        "--replicas 2 needs a standby that can reach {model}, and no other node that is up has that provider and its key. Keys never travel: configure the provider on another node, and run `troupe login` or export the key there."
    )))
}

/// The first node to say that it serves the model, or else any that answers.
pub(super) async fn select_standby(
    cluster: &Cluster,
    model: &str,
    except: Option<NodeId>,
) -> Option<(NodeId, bool)> {
    let members = &cluster.members;
    let open =
        members.all().into_iter().filter(|member| Some(member.id) != except && members.is_open(member));
    let ask = async |route: Route| Some((route.peer(), serves(&route, model).await?));
    let mut answers: FuturesUnordered<_> =
        open.filter_map(|member| cluster.route(member.id)).map(ask).collect();
    let mut best = None;
    while !matches!(best, Some((_, true)))
        && let Some(answer) = answers.next().await
    {
        best = answer.or(best);
    }
    best
}

/// None if the node does not answer.
pub(crate) async fn serves(route: &Route, model: &str) -> Option<bool> {
    match timeout(ANSWER_WAIT, ask(route, ReplicaRequest::Serves { model: model.to_owned() })).await {
        Ok(Ok(ReplicaReply::Serves(serves))) => Some(serves),
        _ => None,
    }
}
