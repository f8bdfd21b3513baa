//! Interrupting, stopping, deleting, renaming and changing the model. Each travels as mail, so it reaches a
//! node that is down once that returns.

use std::{sync::Arc, time::Duration};

use troupe_protocol::{
    AgentId, CommandId, Refusal, RefusalKind,
    agent::{KernelState, Status, Summary},
    client::Reply,
    mail::Control,
};

use super::Replies;
use crate::{agents, directory::Row, node::Shared, removals};

/// How long a forced shutdown waits for its stops to land. Any that have not, land at the next start.
const FORCED_WAIT: Duration = Duration::from_secs(1);

pub(crate) async fn control(
    node: &Arc<Shared>,
    command: CommandId,
    agent: &str,
    control: Control,
) -> Result<Reply, Refusal> {
    // A name no longer resolves once its agent has been renamed or deleted.
    let earlier = node
        .desk()
        .read(move |desk| desk.command(command).and_then(|posted| posted.first().copied()))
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
    let post = node.desk().act(move |desk| {
        desk.once(command, |desk| match order {
            Control::Stop => Ok(desk.stop_family(&targets)),
            _ => targets.iter().map(|&target| desk.control(target, order.clone())).collect(),
        })
    });
    let posted = post.await?;

    let ids: Vec<AgentId> = affected.iter().map(|row| row.id).collect();
    let mut pending = match &control {
        Control::Stop => node.until_reached(&ids, is_stopped).await,
        Control::Delete => node.until_reached(&ids, |row| row.status == Status::Deleted).await,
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
    Ok(Reply::Controlled { agent: Box::new(node.describe(&row)), pending })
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

fn is_stopped(row: &Summary) -> bool {
    matches!(row.status, Status::Stopped | Status::Deleted) && row.kernel != KernelState::Live
}

/// Stops the families rooted here, ahead of a shutdown. The node goes down even if that fails.
pub(super) async fn stop_families(node: &Arc<Shared>, force: bool, replies: &Replies) {
    let roots = node.directory.children(None).into_iter().filter(|root| root.node == node.id);
    let families = roots.map(|root| node.directory.subtree(root.id));
    let active: Vec<Vec<Row>> = families.filter(|family| !family.iter().all(|row| is_stopped(row))).collect();
    let active: Vec<Vec<AgentId>> =
        active.iter().map(|family| family.iter().map(|row| row.id).collect()).collect();
    let everyone = active.concat();

    let post = node.desk().act(move |desk| {
        active.iter().for_each(|family| drop(desk.stop_family(family)));
        Ok(())
    });
    if let Err(refusal) = post.await {
        return replies.remark(format!(
            "the families were not stopped, and go on when the node next starts: {refusal}"
        ));
    }
    if force {
        let stopped = node.until_reached(&everyone, |row| row.status == Status::Stopped);
        let _ = tokio::time::timeout(FORCED_WAIT, stopped).await;
        return node.skip_saves();
    }
    let pending = node.until_reached(&everyone, is_stopped).await;
    if !pending.is_empty() {
        replies.remark(format!(
            "these agents stop once their nodes and this one are up together: {}",
            pending.join(", ")
        ));
    }
}
