//! Waiting until an agent has settled.

use std::{sync::Arc, time::Duration};

use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{Outcome, Status},
    client::{Reply, Request},
};

use super::{Replies, to_owner};
use crate::{directory::Row, node::Shared, removals};

const RETRY_OWNER_AFTER: Duration = Duration::from_millis(100);

pub(super) async fn wait(node: &Arc<Shared>, row: &Row, replies: &Replies) -> Result<Reply, Refusal> {
    let (id, request) = (row.id, Request::Wait { agent: row.id.to_string() });
    if removals::fate(node, id).is_none() {
        until_user_mail_has_landed(node, id).await?;
    }
    loop {
        node.directory
            .until(|| (is_quiet(node, id) || removals::fate(node, id).is_some()).then_some(()))
            .await;
        match to_owner(node, &node.row(id)?, request.clone(), replies).await {
            Err(refusal) if is_passing(&refusal) => for_owner(node, id, replies).await?,
            answer => return answer,
        }
    }
}

/// Waits until the agent's node is up or removed, however long that takes. The agent may move meanwhile.
pub(super) async fn for_owner(node: &Shared, agent: AgentId, replies: &Replies) -> Result<(), Refusal> {
    node.require_running()?;
    tokio::time::sleep(RETRY_OWNER_AFTER).await;
    let row = node.row(agent)?;
    let is_worth_asking = || {
        node.directory.get(agent).is_some_and(|row| node.cluster.is_up(row.node))
            || removals::fate(node, agent).is_some()
    };
    if !is_worth_asking() {
        replies.remark(format!(
            "{} is on node {}, which is down; waiting for it",
            row.name,
            node.node_name(row.node)
        ));
    }
    node.directory.until(|| is_worth_asking().then_some(())).await;
    Ok(())
}

pub(super) fn is_passing(refusal: &Refusal) -> bool {
    matches!(refusal.kind, RefusalKind::Unreachable | RefusalKind::Restarting)
}

/// A `send` may have returned `queued` with its letter still at the user outbox, and that letter is waiting mail.
async fn until_user_mail_has_landed(node: &Arc<Shared>, top: AgentId) -> Result<(), Refusal> {
    let mut family: Vec<AgentId> = node.directory.subtree(top).iter().map(|row| row.id).collect();
    family.retain(|&id| node.agents.damage(id).is_none());
    node.user_outbox()
        .until(move |user_outbox| family.iter().all(|&id| !user_outbox.has_unacked_letter(id)).then_some(()))
        .await
}

/// On the agent's own node.
pub(super) async fn outcome(node: &Arc<Shared>, agent: AgentId) -> Result<Reply, Refusal> {
    loop {
        until_quiet(node, agent).await;
        let settled = node.agent(agent).until(|agent| match agent.settled_outcome() {
            _ if agent.is_deleted() => Some(Err(RefusalKind::NotFound.because("the agent was deleted"))),
            // A root that has had no task yet.
            None if agent.summary().is_some_and(|row| row.settled) => {
                Some(Ok(Outcome::Answered { answer: String::new() }))
            }
            outcome => outcome.cloned().map(Ok),
        });
        let outcome = settled.await??;
        if is_quiet(node, agent) {
            return Ok(Reply::Settled { outcome });
        }
    }
}

async fn until_quiet(node: &Shared, top: AgentId) {
    node.directory.until(|| is_quiet(node, top).then_some(())).await;
}

/// The agent's own word is exact for the work that it caused. A descendant that a user woke may not have
/// told it yet, so the directory gets a say too, about those whose rows are current.
fn is_quiet(node: &Shared, top: AgentId) -> bool {
    let is_current = |row: &Row| node.cluster.is_up(row.node) && row.status != Status::Deleted;
    if node.directory.get(top).is_some_and(|row| is_current(&row) && !row.settled) {
        return false;
    }
    let has_news = |row: &Row| {
        let parent_can_hear = || {
            row.parent
                .and_then(|id| node.directory.get(id))
                .is_some_and(|parent| is_current(&parent) && node.agents.damage(parent.id).is_none())
        };
        row.reporting && parent_can_hear()
    };
    node.directory
        .subtree(top)
        .iter()
        .skip(1)
        .filter(|row| is_current(row))
        .all(|row| row.settled && !has_news(row))
}
