//! Listing what agents keep in their journals: one agent's, one node's, or the whole cluster's.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{StreamExt, future::join_all, stream};
use troupe_core::Agent;
use troupe_protocol::{
    NodeId, Refusal, RefusalKind,
    client::{Reply, Request},
};

use super::{Replies, at_owner, to_owner};
use crate::{cluster, directory::Row, node::Shared, removals};

/// Sleeping agents that a listing wakes at a time.
const READ_AT_ONCE: usize = 16;

/// Something that can be listed. With `all`, those that are over count too.
pub(super) trait Listed: Sized + Send + 'static {
    const PLURAL: &str;

    fn request(agent: Option<String>, all: bool) -> Request;

    /// Whether the agent has any, going by its row.
    fn is_in(row: &Row, all: bool) -> bool;

    fn of(agent: &Agent, all: bool) -> Vec<Self>;

    /// In order, and no more than a frame holds.
    fn into_reply(items: Vec<Self>, replies: &Replies) -> Reply;

    fn from_reply(reply: Reply) -> Option<Vec<Self>>;
}

pub(super) async fn list<T: Listed>(
    node: &Arc<Shared>,
    agent: Option<String>,
    all: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if let Some(agent) = agent {
        let row = node.resolve(&agent)?;
        return to_owner(node, &row, T::request(Some(row.id.to_string()), all), replies).await;
    }
    let mut rows = node.directory.all();
    rows.retain(|row| removals::fate(node, row.id).is_none());
    // Rows may lag, so every node with an agent is asked, whatever its rows say.
    let owners: BTreeSet<NodeId> = rows.iter().map(|row| row.node).collect();
    let answers =
        join_all(owners.iter().map(|&owner| ask(node, owner, T::request(None, all), replies))).await;
    let mut items = Vec::new();
    for (owner, answer) in owners.into_iter().zip(answers) {
        match answer {
            Ok(reply) => items.extend(T::from_reply(reply).ok_or_else(cluster::unexpected_reply)?),
            Err(_) if !rows.iter().any(|row| row.node == owner && T::is_in(row, all)) => {}
            Err(refusal) if owner == node.id => return Err(refusal),
            Err(refusal) => {
                let name = node.node_name(owner);
                replies.remark(format!("the {} on node {name} are left out: {refusal}", T::PLURAL));
            }
        }
    }
    Ok(T::into_reply(items, replies))
}

pub(super) async fn list_here<T: Listed>(
    node: &Arc<Shared>,
    agent: Option<String>,
    all: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let read = |id| node.agent(id).read(move |agent| T::of(agent, all));
    if let Some(agent) = agent {
        return Ok(T::into_reply(read(node.born_here(&agent).await?).await?, replies));
    }
    let mut rows = node.directory.all();
    rows.retain(|row| row.node == node.id && T::is_in(row, all));
    let reads: Vec<_> = rows.iter().map(|row| read(row.id)).collect();
    let answers: Vec<_> = stream::iter(reads).buffered(READ_AT_ONCE).collect().await;
    let mut items = Vec::new();
    for (row, answer) in rows.iter().zip(answers) {
        match answer {
            Ok(own) => items.extend(own),
            Err(refusal) if refusal.kind == RefusalKind::Restarting => return Err(refusal),
            Err(refusal) => {
                replies.remark(format!("the {} of {} are left out: {refusal}", T::PLURAL, row.name))
            }
        }
    }
    Ok(T::into_reply(items, replies))
}

async fn ask(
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
