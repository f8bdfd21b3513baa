//! Putting one request to every node that has agents, for a listing of the whole cluster.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::future::join_all;
use troupe_protocol::{
    NodeId, Refusal, RefusalKind,
    client::{Reply, Request},
};

use super::{Replies, at_owner};
use crate::{cluster, directory::Row, node::Shared, removals};

/// Rows may lag, so every node with an agent is asked, whatever its rows say. A refusal is returned only
/// for a node with a row that `has_any` of what is listed.
pub(super) async fn ask(
    node: &Arc<Shared>,
    request: Request,
    has_any: impl Fn(&Row) -> bool,
    replies: &Replies,
) -> Vec<(NodeId, Result<Reply, Refusal>)> {
    let mut rows = node.directory.all();
    rows.retain(|row| removals::fate(node, row.id).is_none());
    let owners: BTreeSet<NodeId> = rows.iter().map(|row| row.node).collect();
    let answers = join_all(owners.iter().map(|&owner| ask_one(node, owner, request.clone(), replies))).await;
    let is_missed = |owner: NodeId| rows.iter().any(|row| row.node == owner && has_any(row));
    owners.into_iter().zip(answers).filter(|(owner, answer)| answer.is_ok() || is_missed(*owner)).collect()
}

async fn ask_one(
    node: &Arc<Shared>,
    owner: NodeId,
    request: Request,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if owner == node.id {
        return at_owner(node, request, replies).await;
    }
    let route = node.cluster.route(owner).ok_or_else(|| RefusalKind::Unreachable.because("it is down"))?;
    cluster::forward(&route, request, replies).await
}
