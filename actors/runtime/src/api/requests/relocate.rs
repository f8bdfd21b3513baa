//! `move`.

use std::{path::Path, time::Duration};

use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    client::{Reply, Request},
    host::Placement,
};

use super::{ClientApi, ending, routing::Replies, wait};
use crate::{cluster::directory::Row, support::clock};

/// How long a running cell or request has to finish, unless the request says.
const GRACE_MILLIS: u64 = 10_000;
const LINKS_AFTER_START: Duration = Duration::from_secs(4);
/// Once the cluster has decided, the move cannot be cancelled, but the new node may be down for a while.
const ARRIVAL_WAIT: Duration = Duration::from_secs(60);

pub(super) async fn move_agent(
    api: &ClientApi,
    row: &Row,
    to: Placement,
    timeout_millis: Option<u64>,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let is_there = matches!(&to, Placement::Name(name) if *name == api.cluster.node_name(row.node));
    if !is_there {
        let reservation = api.placer.choose(Some(&to))?;
        move_to(api, row.id, reservation.node, timeout_millis, replies).await?;
        let mut sharing = api.directory.subtree(row.id);
        sharing.retain(|other| {
            other.id != row.id
                && !other.settled
                && other.node == row.node
                && Path::new(&other.cwd).starts_with(&row.cwd)
        });
        if reservation.node != row.node && !sharing.is_empty() {
            let names: Vec<&str> = sharing.iter().map(|other| other.name.as_str()).collect();
            replies.remark(format!(
                "these go on editing {} on node {}, which {} no longer sees: {}. Move children before their parent, so that it can merge their work.",
                row.cwd, api.cluster.node_name(row.node), row.name, names.join(", ")
            ));
        }
    }
    Ok(api.agent_reply(&*api.cluster.row(row.id)?))
}

pub(super) async fn move_to(
    api: &ClientApi,
    agent: AgentId,
    to: NodeId,
    timeout_millis: Option<u64>,
    replies: &Replies,
) -> Result<(), Refusal> {
    let mut row = api.cluster.row(agent)?;
    if row.node != api.cluster.id {
        api.cluster.route_to(&row)?;
    }
    let (before, request) = (
        row.version,
        Request::Move {
            agent: agent.to_string(),
            to: Placement::Name(api.cluster.node_name(to)),
            timeout_millis,
        },
    );
    while row.node != to {
        let sent = tokio::select! {
            sent = api.ask_owner(&row, request.clone(), replies) => sent,
            never = ending::show_saves(api, std::slice::from_ref(&agent), replies) => match never {},
        };
        match sent {
            Ok(_) => break,
            // The old node goes on with the move by itself when it is back.
            Err(refusal) if refusal.kind.is_transient() => wait::for_owner(api, agent, replies).await?,
            Err(refusal) => return Err(refusal),
        }
        row = api.cluster.row(agent)?;
    }
    let has_arrived = || {
        let row = api.directory.get(agent)?;
        let is_from_new_node = api.cluster.members.get(to).is_none() || !row.moving;
        (row.node == to && row.version >= before && is_from_new_node).then_some(())
    };
    tokio::time::timeout(ARRIVAL_WAIT, api.directory.until(has_arrived)).await.map_err(|_| {
        RefusalKind::Failed.because(format!(
            "{} now belongs to node {}, and goes on when that is up",
            row.name,
            api.cluster.node_name(to)
        ))
    })
}

/// On the agent's own node. Returns once the cluster has decided.
pub(super) async fn send_off(
    api: &ClientApi,
    agent: AgentId,
    to: &Placement,
    timeout_millis: Option<u64>,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let Placement::Name(to) = to else { return Err(RefusalKind::Usage.because("the move names no node")) };
    let target = api.cluster.members.named(to)?.id;
    let cannot = |reason: String| {
        RefusalKind::Failed.because(format!("the agent stays on node {}: {reason}", api.cluster.name))
    };
    if target == api.cluster.id {
        return Ok(Reply::Done);
    }
    // After a restart the move may already be under way while the links are still coming up.
    if api.agents.get(agent).read(|agent| agent.departure().is_none()).await? {
        let patience = LINKS_AFTER_START
            .saturating_sub(Duration::from_millis(clock::now().millis_since(api.cluster.started)));
        let _ = tokio::time::timeout(patience, api.cluster.wait_for_route(target)).await;
        if !api.cluster.is_up(target) {
            return Err(cannot(format!("node {to} is down")));
        }
        // Checked first, so that the agent is not left waiting for one.
        api.cluster.members.require_quorum().await.map_err(|refusal| cannot(refusal.message))?;
    }

    if let Some(row) = api.directory.get(agent).filter(|row| !row.jobs.is_empty()) {
        let commands: Vec<_> = row.jobs.iter().map(|job| format!("`{}`", job.command)).collect();
        replies.remark(format!(
            "the move ends the jobs of {}, which is told so: {}",
            row.name,
            commands.join(", ")
        ));
    }
    api.agents
        .get(agent)
        .act(move |step| step.begin_leaving(target, timeout_millis.unwrap_or(GRACE_MILLIS)))
        .await?;
    let stayed = api
        .agents
        .get(agent)
        .until(|agent| agent.departure().is_none().then(|| agent.why_it_stayed().to_owned()));
    match stayed.await {
        Ok(reason) => Err(cannot(reason)),
        Err(_) if api.directory.get(agent).is_some_and(|row| row.node == target) => Ok(Reply::Done),
        Err(error) => Err(error.into()),
    }
}
