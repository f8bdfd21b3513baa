//! Listing and resolving reviews. Each is in its agent's journal, so the agent's node answers for it.

use std::sync::Arc;

use troupe_protocol::{
    CommandId, Refusal, RefusalKind,
    agent::Status,
    client::{Reply, Request},
    tools::Review,
};

use super::{Replies, everywhere, to_owner};
use crate::{cluster, directory::Row, node::Shared};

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
    let mut reviews = Vec::new();
    let request = Request::Reviews { agent: None, all };
    for (owner, answer) in everywhere::ask(node, request, |row| has_any(row, all), replies).await {
        match answer {
            Ok(Reply::Reviews { reviews: theirs }) => reviews.extend(theirs),
            Ok(_) => return Err(cluster::unexpected_reply()),
            Err(refusal) => {
                replies
                    .remark(format!("the reviews on node {} are left out: {refusal}", node.node_name(owner)));
            }
        }
    }
    Ok(listing(reviews, replies))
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
