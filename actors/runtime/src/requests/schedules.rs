//! Adding, listing and cancelling schedules. Each is in its agent's journal, so the agent's node answers for it.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use troupe_protocol::{
    CommandId, Refusal, RefusalKind,
    client::{Reply, Request},
    timers::{NewSchedule, TimerInfo, TimerKind},
};

use super::{Replies, everywhere, to_owner};
use crate::{cluster, directory::Row, node::Shared};

/// What one answer holds, which keeps it within a frame.
const LISTED: usize = 10_000;
const LISTED_TEXT_BYTES: usize = 3 * 1024 * 1024;
/// Sleeping agents that a listing wakes at a time.
const READ_AT_ONCE: usize = 16;

pub(super) async fn add_here(
    node: &Arc<Shared>,
    command: CommandId,
    agent: &str,
    schedule: NewSchedule,
) -> Result<Reply, Refusal> {
    let agent = node.agent(node.born_here(agent).await?);
    Ok(Reply::Timers { timers: vec![agent.act(move |step| step.add_schedule(command, schedule)).await?] })
}

pub(super) async fn list(
    node: &Arc<Shared>,
    agent: Option<String>,
    all: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if let Some(agent) = agent {
        let row = node.resolve(&agent)?;
        return to_owner(node, &row, Request::Schedules { agent: Some(row.id.to_string()), all }, replies)
            .await;
    }
    let mut timers = Vec::new();
    let request = Request::Schedules { agent: None, all };
    for (owner, answer) in everywhere::ask(node, request, |row| has_any(row, all), replies).await {
        match answer {
            Ok(Reply::Timers { timers: theirs }) => timers.extend(theirs),
            Ok(_) => return Err(cluster::unexpected_reply()),
            Err(refusal) if owner == node.id => return Err(refusal),
            Err(refusal) => {
                replies.remark(format!(
                    "the schedules on node {} are left out: {refusal}",
                    node.node_name(owner)
                ));
            }
        }
    }
    Ok(listing(timers, replies))
}

pub(super) async fn list_here(
    node: &Arc<Shared>,
    agent: Option<String>,
    all: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let is_shown =
        move |timer: &TimerInfo| all || (timer.kind == TimerKind::Schedule && !timer.status.has_ended());
    let read = |id| node.agent(id).read(move |agent| agent.timers().filter(is_shown).collect::<Vec<_>>());
    if let Some(agent) = agent {
        return Ok(listing(read(node.born_here(&agent).await?).await?, replies));
    }
    let mut rows = node.directory.all();
    rows.retain(|row| row.node == node.id && has_any(row, all));
    let reads: Vec<_> = rows.iter().map(|row| read(row.id)).collect();
    let answers: Vec<_> = stream::iter(reads).buffered(READ_AT_ONCE).collect().await;
    let mut timers = Vec::new();
    for (row, answer) in rows.iter().zip(answers) {
        match answer {
            Ok(own) => timers.extend(own),
            Err(refusal) if refusal.kind == RefusalKind::Restarting => return Err(refusal),
            Err(refusal) => replies.remark(format!("the schedules of {} are left out: {refusal}", row.name)),
        }
    }
    Ok(listing(timers, replies))
}

fn has_any(row: &Row, all: bool) -> bool {
    (if all { row.timers.kept } else { row.timers.schedules }) > 0
}

fn listing(mut timers: Vec<TimerInfo>, replies: &Replies) -> Reply {
    timers.sort_by_key(|timer| (timer.status.has_ended(), timer.created));
    let mut bytes = 0;
    let fitting = timers.iter().take(LISTED).take_while(|timer| {
        bytes += timer.prompt.len() + timer.when.len();
        bytes <= LISTED_TEXT_BYTES
    });
    let fitting = fitting.count();
    if fitting < timers.len() {
        replies.remark(format!(
            "only {fitting} of {} timers are listed; --agent narrows the list",
            timers.len()
        ));
        timers.truncate(fitting);
    }
    Reply::Timers { timers }
}

pub(super) async fn cancel_here(node: &Arc<Shared>, command: CommandId, id: &str) -> Result<Reply, Refusal> {
    let agent = node.agent(node.born_here(&locate(node, id)?.id.to_string()).await?);
    let (id, shown) = (id.trim().to_owned(), id.trim().to_owned());
    let cancelled = agent.act_then(
        move |step| step.once(command, |step| step.cancel_timer(None, &id).map(|_| Vec::new())),
        move |agent, _| agent.timers().filter(|timer| timer.id == shown).collect(),
    );
    Ok(Reply::Timers { timers: cancelled.await? })
}

/// The timer's agent.
pub(super) fn locate(node: &Shared, id: &str) -> Result<Row, Refusal> {
    let found = TimerInfo::agent_prefix(id.trim()).and_then(|prefix| {
        let fitting = node.directory.all().into_iter().filter(|row| row.id.to_string().starts_with(prefix));
        fitting.max_by_key(|row| row.timers.kept)
    });
    found.ok_or_else(|| {
        RefusalKind::NotFound
            .because(format!("there is no schedule {id:?}. `troupe schedule list` shows them."))
    })
}
