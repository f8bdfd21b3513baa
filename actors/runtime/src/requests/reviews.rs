//! Listing and resolving reviews. Each is in its agent's journal, so the agent's node answers for it.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::future::join_all;
use troupe_protocol::{
    CommandId, NodeId, Refusal, RefusalKind,
    agent::Status,
    client::{Reply, Request},
    tools::Review,
};

use super::{Replies, to_owner};
use crate::{cluster, directory::Row, node::Shared, removals};

/// What one answer holds, which keeps it within a frame.
const LISTED: usize = 2_000;

pub(super) async fn list(
    node: &Arc<Shared>,
    agent: Option<String>,
    all: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if let Some(agent) = agent {
        let row = node.resolve(&agent)?;
        return to_owner(node, &row, Request::Reviews { agent: Some(row.id.to_string()), all }, replies)
            .await;
    }
    // Rows may lag, so every node with an agent is asked, whatever its rows say.
    let mut rows = node.directory.all();
    rows.retain(|row| row.status != Status::Deleted && removals::fate(node, row.id).is_none());
    let owners: BTreeSet<NodeId> = rows.iter().map(|row| row.node).collect();
    let answers = join_all(owners.iter().map(|&owner| ask(node, owner, all, replies))).await;

    let mut reviews = Vec::new();
    for (owner, answer) in owners.into_iter().zip(answers) {
        match answer {
            Ok(Reply::Reviews { reviews: theirs }) => reviews.extend(theirs),
            Ok(_) => return Err(cluster::unexpected_reply()),
            Err(refusal) if rows.iter().any(|row| row.node == owner && has_any(row, all)) => {
                replies
                    .remark(format!("the reviews on node {} are left out: {refusal}", node.node_name(owner)));
            }
            Err(_) => {}
        }
    }
    Ok(listing(reviews, replies))
}

async fn ask(node: &Arc<Shared>, owner: NodeId, all: bool, replies: &Replies) -> Result<Reply, Refusal> {
    if owner == node.id {
        return list_here(node, None, all, replies).await;
    }
    let route = node.cluster.route(owner).ok_or_else(|| RefusalKind::Unreachable.because("it is down"))?;
    cluster::forward(&route, Request::Reviews { agent: None, all }, replies).await
}

pub(super) async fn list_here(
    node: &Arc<Shared>,
    agent: Option<String>,
    all: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let read = |id| {
        node.agent(id).read(move |agent| {
            agent.reviews().filter(|review| all || review.resolution.is_none()).collect::<Vec<_>>()
        })
    };
    if let Some(agent) = agent {
        return Ok(listing(read(node.born_here(&agent).await?).await?, replies));
    }
    let mut reviews = Vec::new();
    for row in node.directory.all().iter().filter(|row| row.node == node.id && has_any(row, all)) {
        match read(row.id).await {
            Ok(own) => reviews.extend(own),
            Err(refusal) if refusal.kind == RefusalKind::Restarting => return Err(refusal),
            Err(refusal) => replies.remark(format!("the reviews of {} are left out: {refusal}", row.name)),
        }
    }
    Ok(listing(reviews, replies))
}

fn has_any(row: &Row, all: bool) -> bool {
    row.status != Status::Deleted && (row.open_reviews > 0 || (all && row.resolved_reviews > 0))
}

fn listing(mut reviews: Vec<Review>, replies: &Replies) -> Reply {
    if reviews.len() > LISTED {
        replies.remark(format!("only {LISTED} of {} reviews are listed, open ones first", reviews.len()));
        reviews.sort_by_key(|review| (review.resolution.is_some(), review.opened));
        reviews.truncate(LISTED);
    }
    reviews.sort_by_key(|review| review.opened);
    Reply::Reviews { reviews }
}

pub(super) async fn resolve(
    node: &Arc<Shared>,
    command: CommandId,
    id: String,
    note: String,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let (row, _) = locate(node, &id)?;
    to_owner(node, &row, Request::ResolveReview { command, id, note }, replies).await
}

pub(super) async fn resolve_here(
    node: &Arc<Shared>,
    command: CommandId,
    id: &str,
    note: String,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let (row, number) = locate(node, id)?;
    let agent = node.agent(node.born_here(&row.id.to_string()).await?);
    let review = agent.act(move |step| step.resolve_review(command, number, &note)).await?;
    if row.status == Status::Stopped {
        replies.remark(format!("{} is stopped, and hears of this once `troupe send` resumes it", row.name));
    }
    Ok(Reply::Reviews { reviews: vec![review] })
}

/// The review's agent, and its number there.
fn locate(node: &Shared, id: &str) -> Result<(Row, u64), Refusal> {
    let found = Review::split_id(id.trim()).and_then(|(prefix, number)| {
        let rows = node.directory.all().into_iter();
        let fitting =
            rows.filter(|row| row.status != Status::Deleted && row.id.to_string().starts_with(prefix));
        Some((fitting.max_by_key(|row| row.open_reviews)?, number))
    });
    found.ok_or_else(|| {
        RefusalKind::NotFound
            .because(format!("there is no review {id:?}. `troupe review list` shows the open ones."))
    })
}
