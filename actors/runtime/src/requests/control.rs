//! Interrupting, stopping, deleting, renaming and changing the model. Each travels as mail, so it reaches a
//! node that is down once that returns.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::timeout;
use troupe_protocol::{
    AgentId, CommandId, Refusal, RefusalKind,
    agent::{KernelState, Status, Summary},
    client::Reply,
    mail::Control,
    timers::{TimerInfo, TimerKind},
};

use super::{
    Replies, ending,
    listing::{self, Listed},
};
use crate::{agents, directory::Row, node::Shared, removals, worktrees::unmerged};

/// A stop is not held up for longer than this to name its timers.
const LISTING_WAIT: Duration = Duration::from_secs(2);
/// How much of a cancelled timer's text is shown.
const PROMPT_CHARS: usize = 200;

/// As [`control`], and tells the client what it waits for, cancels and keeps.
pub(super) async fn control_aloud(
    node: &Arc<Shared>,
    command: CommandId,
    agent: &str,
    order: Control,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let is_final = matches!(order, Control::Stop | Control::Delete);
    let family = node
        .resolve(agent)
        .ok()
        .filter(|_| is_final)
        .map(|top| node.directory.subtree(top.id))
        .unwrap_or_default();
    let ids: Vec<AgentId> = family.iter().map(|row| row.id).collect();
    let timers =
        if order == Control::Stop { timers_to_cancel(node, &family, false, replies).await } else { None };
    let (reply, remarks) = tokio::select! {
        done = carry_out(node, command, agent, order) => done?,
        never = ending::show_saves(node, &ids, replies) => match never {},
    };
    for text in timers.into_iter().chain(remarks) {
        replies.send(Reply::Remark { text }).await;
    }
    Ok(reply)
}

/// A remark that names the timers which a stop of these agents ends.
pub(super) async fn timers_to_cancel(
    node: &Arc<Shared>,
    agents: &[Row],
    keeps_schedules: bool,
    replies: &Replies,
) -> Option<String> {
    let with_timers = agents.iter().filter(|row| row.timers.kept > 0 && node.cluster.is_up(row.node));
    let listings = with_timers.map(|row| {
        timeout(LISTING_WAIT, listing::list::<TimerInfo>(node, Some(row.id.to_string()), true, replies))
    });
    let listed =
        join_all(listings).await.into_iter().flatten().flatten().filter_map(TimerInfo::from_reply).flatten();
    let ended = listed
        .filter(|timer| !(timer.status.has_ended() || keeps_schedules && timer.kind == TimerKind::Schedule));
    let lines: Vec<String> = ended
        .map(|timer| {
            let kind = if timer.kind == TimerKind::Schedule { "schedule" } else { "heartbeat" };
            let text: String = timer.prompt.chars().take(PROMPT_CHARS).collect();
            format!("cancelled the {kind} {} of {} ({}): {text:?}", timer.id, timer.agent_name, timer.when)
        })
        .collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

pub(crate) async fn control(
    node: &Arc<Shared>,
    command: CommandId,
    agent: &str,
    control: Control,
) -> Result<Reply, Refusal> {
    Ok(carry_out(node, command, agent, control).await?.0)
}

/// Also returns remarks for the user.
async fn carry_out(
    node: &Arc<Shared>,
    command: CommandId,
    agent: &str,
    control: Control,
) -> Result<(Reply, Vec<String>), Refusal> {
    // A name no longer resolves once its agent has been renamed or deleted.
    let earlier = node
        .user_outbox()
        .read(move |user_outbox| user_outbox.command(command).and_then(|posted| posted.first().copied()))
        .await?;
    let top = match earlier.and_then(|posted| node.directory.get(posted.to)) {
        Some(row) => row,
        None => node.resolve(agent)?,
    };
    if let Some(fate) = removals::fate(node, top.id)
        && !matches!(control, Control::Stop | Control::Delete)
    {
        return Err(RefusalKind::Failed.because(format!("{} is lost: {fate}", top.name)));
    }
    if let Control::Rename { name } = &control
        && top.parent.is_some()
        && node.directory.children_named(top.parent, name).iter().any(|sibling| sibling.id != top.id)
    {
        return Err(RefusalKind::Usage
            .because(format!("{} has a sibling named {name:?}. Choose another name.", top.name)));
    }

    let control = match control {
        Control::Retune { model: Some(name), thinking } => {
            Control::Retune { model: Some(check_model(node, &top, &name).await?), thinking }
        }
        other => other,
    };
    let affected = match control {
        Control::Stop | Control::Delete => node.directory.subtree(top.id),
        Control::Interrupt | Control::Rename { .. } | Control::Retune { .. } | Control::Pursue { .. } => {
            vec![top.clone()]
        }
    };
    let targets = targets(node, &top, &affected, &control).await?;
    let order = control.clone();
    let post = node.user_outbox().act(move |user_outbox| {
        user_outbox.once(command, |user_outbox| match order {
            Control::Stop => Ok(user_outbox.stop_family(&targets, false)),
            _ => targets.iter().map(|&target| user_outbox.control(target, order.clone())).collect(),
        })
    });
    let posted = post.await?;

    let ids: Vec<AgentId> = affected.iter().map(|row| row.id).collect();
    let mut remarks = Vec::new();
    let mut pending = match &control {
        Control::Stop => until_stopped(node, &ids).await,
        Control::Delete => {
            let deletion = unmerged::await_deletion(node, &ids).await;
            remarks = deletion.remarks;
            deletion.pending
        }
        Control::Rename { name } => node.until_reached(&ids, |row| row.name == *name).await,
        Control::Interrupt | Control::Retune { .. } | Control::Pursue { .. } => Vec::new(),
    };
    if let (Control::Interrupt | Control::Retune { .. } | Control::Pursue { .. }, Some(&id)) =
        (&control, posted.first())
        && !node.until_acknowledged(id).await
    {
        pending.push(top.name.clone());
    }
    let row = node.directory.get(top.id).unwrap_or(top);
    Ok((Reply::Controlled { agent: Box::new(node.describe(&row)), pending }, remarks))
}

/// Spells the name out. An agent of another node may have providers that this one lacks.
async fn check_model(node: &Shared, agent: &Row, name: &str) -> Result<String, Refusal> {
    let providers = node.providers(agent.root).await?;
    let checked = providers
        .spell_out(Some(name), Some(&agent.model))
        .and_then(|model| providers.usable(&model).map(|_| model));
    match checked {
        Err(_) if agent.node != node.id && name.contains('/') => Ok(name.to_owned()),
        checked => checked,
    }
}

/// An agent passes a deletion down to its children. One that is damaged or out of reach cannot,
/// so they get theirs from here.
async fn targets(
    node: &Arc<Shared>,
    top: &Row,
    affected: &[Row],
    control: &Control,
) -> Result<Vec<AgentId>, Refusal> {
    let is_silent = |id: AgentId| {
        node.agents.damage(id).is_some()
            || node.directory.get(id).is_some_and(|row| !node.cluster.is_up(row.node))
    };
    // A replicated agent answers nothing while it lacks its lease or its standby.
    if top.node == node.id && top.version > 0 && top.status != Status::Deleted && !top.replicated {
        let woken = node.agent(top.id).read(|_| ()).await;
        if !matches!(control, Control::Stop | Control::Delete) {
            woken?;
        }
    }
    let mut targets: Vec<AgentId> = affected
        .iter()
        .filter(|row| row.id == top.id || *control == Control::Stop || row.parent.is_some_and(is_silent))
        .map(|row| row.id)
        .collect();
    if *control == Control::Delete {
        affected.iter().for_each(|row| removals::bury(node, row));
        for row in affected.iter().filter(|row| node.agents.damage(row.id).is_some()) {
            agents::delete_damaged(node, row).await?;
        }
    }
    targets.retain(|&id| node.agents.damage(id).is_none());
    Ok(targets)
}

pub(super) fn is_stopped(row: &Summary) -> bool {
    matches!(row.status, Status::Stopped | Status::Deleted) && row.kernel != KernelState::Live
}

/// Waits for as long as one of them is saving. Returns the names of those that the stop has yet to reach.
pub(super) async fn until_stopped(node: &Shared, agents: &[AgentId]) -> Vec<String> {
    let is_saving =
        |row: Row| row.blocked_reason.as_deref() == Some(agents::SAVING) && node.cluster.is_up(row.node);
    loop {
        let pending = node.until_reached(agents, is_stopped).await;
        if pending.is_empty() || !agents.iter().filter_map(|&id| node.directory.get(id)).any(is_saving) {
            return pending;
        }
    }
}
