//! `move`, `node drain` and `node remove`.

use std::{collections::HashSet, path::Path, time::Duration};

use futures_util::StreamExt;
use troupe_consensus::Ownership;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    client::{Reply, Request},
    host::Placement,
};

use super::{ClientApi, ending, routing::Replies, wait};
use crate::{cluster::directory::Row, relocation::placement, support::clock};

const MOVES_AT_ONCE: usize = 4;
const LINKS_AFTER_START: Duration = Duration::from_secs(4);
/// Once the cluster has decided, the move cannot be cancelled, but the new node may be down for a while.
const ARRIVAL_WAIT: Duration = Duration::from_secs(60);

pub(super) async fn move_agent(
    api: &ClientApi,
    row: &Row,
    to: Placement,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let is_there = matches!(&to, Placement::Name(name) if *name == api.cluster.node_name(row.node));
    if !is_there {
        let reservation = api.placer.choose(Some(&to))?;
        move_to(api, row.id, reservation.node, replies).await?;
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

async fn move_to(api: &ClientApi, agent: AgentId, to: NodeId, replies: &Replies) -> Result<(), Refusal> {
    let mut row = api.cluster.row(agent)?;
    if row.node != api.cluster.id {
        api.cluster.route_to(&row)?;
    }
    let (before, request) = (
        row.version,
        Request::Move { agent: agent.to_string(), to: Placement::Name(api.cluster.node_name(to)) },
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
pub(super) async fn send_off(api: &ClientApi, agent: AgentId, to: &Placement) -> Result<Reply, Refusal> {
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
        // A no-op claim checks for a quorum first, so that the agent is not left waiting for one.
        let probe = api.cluster.members.claim(agent, Ownership { node: api.cluster.id, epoch: 0 });
        probe.await.map_err(|refusal| cannot(refusal.message))?;
    }

    api.agents.get(agent).act(move |step| step.begin_leaving(target)).await?;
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

pub(super) async fn drain(
    api: &ClientApi,
    name: &str,
    cancel: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let members = &api.cluster.members;
    let id = members.named(name)?.id;
    if cancel {
        return members.set_draining(id, false).await.map(|()| Reply::Done);
    }
    if !api.cluster.is_up(id) {
        return Err(RefusalKind::Failed.because(format!(
            "node {name} is down, so its agents cannot be moved. If it is lost for good, run `troupe node remove {name}`."
        )));
    }
    if !members
        .all()
        .iter()
        .any(|other| other.id != id && api.cluster.is_up(other.id) && !members.is_draining(other.id))
    {
        return Err(RefusalKind::Failed
            .because(format!("no other node is up to take the agents of {name}. Start or invite one.")));
    }
    members.set_draining(id, true).await?;

    let (mut stuck, mut reasons) = (HashSet::new(), String::new());
    // The node's agents may spawn more children while they wait to be moved.
    loop {
        let mut rows = api.directory.all();
        rows.retain(|row| row.node == id && !stuck.contains(&row.id));
        // Children first, so that a parent's copy holds all that they wrote in its folder.
        let Some(deepest) = rows.iter().map(|row| row.depth).max() else { break };
        let moves =
            rows.into_iter().filter(|row| row.depth == deepest).map(|row| move_anywhere(api, row, replies));
        let failures: Vec<_> =
            futures_util::stream::iter(moves).buffer_unordered(MOVES_AT_ONCE).collect().await;
        for (row, refusal) in failures.into_iter().flatten() {
            stuck.insert(row.id);
            reasons += &format!("\n  {}: {refusal}", row.name);
        }
    }
    if stuck.is_empty() {
        return Ok(Reply::Done);
    }
    Err(RefusalKind::Failed.because(format!(
        "node {name} takes no new agents, but these did not move. Fix that and drain again:{reasons}"
    )))
}

/// Returns the agent and the reason if it did not move.
async fn move_anywhere(api: &ClientApi, row: Row, replies: &Replies) -> Option<(Row, Refusal)> {
    let moved = async {
        let reservation = api.placer.choose(Some(&placement::anywhere()))?;
        move_to(api, row.id, reservation.node, replies).await?;
        replies.remark(format!("moved {} to {}", row.name, api.cluster.node_name(reservation.node)));
        Ok(())
    };
    let refusal: Refusal = moved.await.err()?;
    // An agent that was deleted meanwhile needs no move.
    api.cluster.row(row.id).is_ok().then_some((row, refusal))
}

pub(super) async fn remove(api: &ClientApi, name: &str, replies: &Replies) -> Result<Reply, Refusal> {
    let id = api.cluster.members.named(name)?.id;
    let agents =
        api.directory.all().iter().filter(|row| row.node == id && !api.cluster.has_standby(row)).count();
    api.cluster.members.remove(id).await?;
    if agents > 0 {
        replies.remark(format!(
            "the agents that were on {name} ({agents}) count as failed, and their parents are told"
        ));
    }
    Ok(Reply::Done)
}
