//! `move`, `node drain` and `node remove`.

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use futures_util::StreamExt;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    client::{Reply, Request},
    host::Placement,
};

use super::{Replies, ending, to_owner, wait};
use crate::{clock, cluster::Ownership, directory::Row, failover, node::Shared, placement};

const MOVES_AT_ONCE: usize = 4;
const LINKS_AFTER_START: Duration = Duration::from_secs(4);
/// After the cluster's decision the move can only finish, but the new node may be down for now.
const ARRIVAL_WAIT: Duration = Duration::from_secs(60);

pub(super) async fn move_agent(
    node: &Arc<Shared>,
    row: &Row,
    to: Placement,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let is_there = matches!(&to, Placement::Name(name) if *name == node.node_name(row.node));
    if !is_there {
        let seat = placement::choose(node, Some(&to))?;
        move_to(node, row.id, seat.node, replies).await?;
        let mut sharing = node.directory.subtree(row.id);
        sharing.retain(|other| {
            other.id != row.id
                && !other.settled
                && other.node == row.node
                && Path::new(&other.cwd).starts_with(&row.cwd)
        });
        if seat.node != row.node && !sharing.is_empty() {
            let names: Vec<&str> = sharing.iter().map(|other| other.name.as_str()).collect();
            replies.remark(format!(
                "these go on editing {} on node {}, which {} no longer sees: {}. Move children before their parent, so that it can merge their work.",
                row.cwd, node.node_name(row.node), row.name, names.join(", ")
            ));
        }
    }
    Ok(Reply::Agent { agent: Box::new(node.describe(&*node.row(row.id)?)) })
}

async fn move_to(node: &Arc<Shared>, agent: AgentId, to: NodeId, replies: &Replies) -> Result<(), Refusal> {
    let mut row = node.row(agent)?;
    if row.node != node.id {
        node.route_to(&row)?;
    }
    let (before, request) =
        (row.version, Request::Move { agent: agent.to_string(), to: Placement::Name(node.node_name(to)) });
    while row.node != to {
        let sent = tokio::select! {
            sent = to_owner(node, &row, request.clone(), replies) => sent,
            never = ending::show_saves(node, std::slice::from_ref(&agent), replies) => match never {},
        };
        match sent {
            Ok(_) => break,
            // The old node goes on with the move by itself when it is back.
            Err(refusal) if wait::is_passing(&refusal) => wait::for_owner(node, agent, replies).await?,
            Err(refusal) => return Err(refusal),
        }
        row = node.row(agent)?;
    }
    let has_arrived = || {
        let row = node.directory.get(agent)?;
        let is_its_own_word = node.cluster.members.get(to).is_none() || !row.moving;
        (row.node == to && row.version >= before && is_its_own_word).then_some(())
    };
    tokio::time::timeout(ARRIVAL_WAIT, node.directory.until(has_arrived)).await.map_err(|_| {
        RefusalKind::Failed.because(format!(
            "{} now belongs to node {}, and goes on when that is up",
            row.name,
            node.node_name(to)
        ))
    })
}

/// On the agent's own node. Returns once the cluster has decided.
pub(super) async fn send_off(node: &Arc<Shared>, agent: AgentId, to: &str) -> Result<Reply, Refusal> {
    let target = node.cluster.members.named(to)?.id;
    let cannot = |reason: String| {
        RefusalKind::Failed.because(format!("the agent stays on node {}: {reason}", node.name))
    };
    if target == node.id {
        return Ok(Reply::Done);
    }
    // After a restart the move may be under way already, and the links are a moment behind.
    if node.agent(agent).read(|agent| agent.departure().is_none()).await? {
        let patience =
            LINKS_AFTER_START.saturating_sub(Duration::from_millis(clock::now().millis_since(node.started)));
        let _ = tokio::time::timeout(patience, node.cluster.wait_for_route(target)).await;
        if !node.cluster.is_up(target) {
            return Err(cannot(format!("node {to} is down")));
        }
        // A claim that changes nothing shows that there is a quorum, before the agent is made to wait for one.
        let probe = node.cluster.members.claim(agent, Ownership { node: node.id, epoch: 0 });
        probe.await.map_err(|refusal| cannot(refusal.message))?;
    }

    node.agent(agent).act(move |step| step.begin_leaving(target)).await?;
    let stayed = node
        .agent(agent)
        .until(|agent| agent.departure().is_none().then(|| agent.why_it_stayed().to_owned()));
    match stayed.await {
        Ok(reason) => Err(cannot(reason)),
        Err(_) if node.directory.get(agent).is_some_and(|row| row.node == target) => Ok(Reply::Done),
        Err(refusal) => Err(refusal),
    }
}

pub(super) async fn drain(
    node: &Arc<Shared>,
    name: &str,
    cancel: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let members = &node.cluster.members;
    let id = members.named(name)?.id;
    if cancel {
        return members.set_draining(id, false).await.map(|()| Reply::Done);
    }
    if !node.cluster.is_up(id) {
        return Err(RefusalKind::Failed.because(format!(
            "node {name} is down, so its agents cannot be moved. If it is lost for good, run `troupe node remove {name}`."
        )));
    }
    if !members
        .all()
        .iter()
        .any(|other| other.id != id && node.cluster.is_up(other.id) && !members.is_draining(other.id))
    {
        return Err(RefusalKind::Failed
            .because(format!("no other node is up to take the agents of {name}. Start or invite one.")));
    }
    members.set_draining(id, true).await?;

    let (mut stuck, mut reasons) = (HashSet::new(), String::new());
    // Its agents may spawn more while they wait for their turn.
    loop {
        let mut rows = node.directory.all();
        rows.retain(|row| row.node == id && !stuck.contains(&row.id));
        // Children first, so that a parent's copy holds all that they wrote in its folder.
        let Some(deepest) = rows.iter().map(|row| row.depth).max() else { break };
        let moves =
            rows.into_iter().filter(|row| row.depth == deepest).map(|row| move_anywhere(node, row, replies));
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
        "node {name} takes no new agents, but these did not move. Mend that and drain again:{reasons}"
    )))
}

/// Returns the agent and the reason if it did not move.
async fn move_anywhere(node: &Arc<Shared>, row: Row, replies: &Replies) -> Option<(Row, Refusal)> {
    let moved = async {
        let seat = placement::choose(node, Some(&placement::anywhere()))?;
        move_to(node, row.id, seat.node, replies).await?;
        replies.remark(format!("moved {} to {}", row.name, node.node_name(seat.node)));
        Ok(())
    };
    let refusal: Refusal = moved.await.err()?;
    // One that was deleted meanwhile needs no moving.
    node.row(row.id).is_ok().then_some((row, refusal))
}

pub(super) async fn remove(node: &Arc<Shared>, name: &str, replies: &Replies) -> Result<Reply, Refusal> {
    let id = node.cluster.members.named(name)?.id;
    let agents =
        node.directory.all().iter().filter(|row| row.node == id && !failover::is_covered(node, row)).count();
    node.cluster.members.remove(id).await?;
    if agents > 0 {
        replies.remark(format!(
            "the agents that were on {name} ({agents}) count as failed, and their parents are told"
        ));
    }
    Ok(Reply::Done)
}
