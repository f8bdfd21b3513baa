//! Taking a node out: `node drain` and `node remove`.

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    time::Duration,
};

use futures_util::StreamExt;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind, Timestamp, agent::Status, client::Reply, host::Placement, peer::Member,
};

use super::{ClientApi, relocate, routing::Replies};
use crate::{cluster::directory::Row, support::clock};

const MOVES_AT_ONCE: usize = 4;
const DRAIN_MILLIS: u64 = 30 * 60 * 1000;
/// A longer wait for a cell is shown.
const UNREMARKED: Duration = Duration::from_secs(1);

pub(super) async fn drain(
    api: &ClientApi,
    name: &str,
    cancel: bool,
    timeout_millis: Option<u64>,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let members = &api.cluster.members;
    let id = members.named(name)?.id;
    if cancel {
        return members.set_draining(id, false).await.map(|()| Reply::Done);
    }
    api.cluster.until_started().await;
    if !api.cluster.is_up(id) {
        return Err(RefusalKind::Failed.because(format!(
            "node {name} is down, so its agents cannot be moved. If it is lost for good, run `troupe node remove {name}`."
        )));
    }
    if !members
        .all()
        .iter()
        .any(|other| other.id != id && api.cluster.is_up(other.id) && members.is_open(other))
    {
        return Err(RefusalKind::Failed.because(format!(
            "no other node is up to take the agents of {name}. Start or invite one that is not a client."
        )));
    }
    members.set_draining(id, true).await?;
    let deadline = clock::now().plus_millis(timeout_millis.unwrap_or(DRAIN_MILLIS));
    let (mut stuck, mut reasons) = (HashSet::new(), String::new());
    // The node's agents may spawn more children while they wait to be moved.
    loop {
        if !members.is_draining(id) {
            return Err(RefusalKind::Failed.because(format!("the drain of {name} was cancelled")));
        }
        let mut rows = api.directory.search(|row| row.node == id && !stuck.contains(&row.id)).await;
        // Children first, so that a parent's copy holds all that they wrote in its folder.
        let Some(deepest) = rows.iter().map(|row| row.depth).max() else { break };
        rows.sort_by_key(|row| row.status == Status::Running);
        let moves = rows
            .into_iter()
            .filter(|row| row.depth == deepest)
            .map(|row| move_away(api, row, deadline, replies));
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
async fn move_away(
    api: &ClientApi,
    row: Row,
    deadline: Timestamp,
    replies: &Replies,
) -> Option<(Row, Refusal)> {
    let moved = async {
        if !api.cluster.members.is_draining(row.node) {
            return Ok(());
        }
        // Its labels no longer count once the user has moved it to a node without them.
        let is_placed = api.cluster.members.get(row.node).is_some_and(|node| node.has_labels(&row.labels));
        let labels = if is_placed { row.labels.clone() } else { BTreeMap::new() };
        let reservation = api.placer.choose(Some(&Placement::Labels(labels)))?;
        let patience = Some(deadline.millis_since(clock::now()));
        tokio::select! {
            moved = relocate::move_to(api, row.id, reservation.node, patience, replies) => moved?,
            never = show_wait(api, row.id, replies) => match never {},
        }
        replies.remark(format!("moved {} to {}", row.name, api.cluster.node_name(reservation.node)));
        Ok(())
    };
    let refusal: Refusal = moved.await.err()?;
    // An agent that was deleted meanwhile needs no move.
    api.cluster.row(row.id).is_ok().then_some((row, refusal))
}

async fn show_wait(api: &ClientApi, agent: AgentId, replies: &Replies) -> Infallible {
    tokio::time::sleep(UNREMARKED).await;
    if let Some(row) = api.directory.get(agent).filter(|row| row.moving && row.activity != "moving") {
        let work = if row.status == Status::Running { &row.activity } else { "a user's cell" };
        replies.remark(format!("waiting for {}: {work}", row.name));
    }
    std::future::pending().await
}

pub(super) async fn remove(
    api: &ClientApi,
    names: Vec<String>,
    force: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let cluster = &api.cluster;
    let leaving: Vec<Member> =
        names.iter().map(|name| cluster.members.named(name)).collect::<Result<_, _>>()?;
    cluster.until_started().await;
    let rows = api.directory.search(|row| leaving.iter().any(|member| member.id == row.node)).await;
    let mut remarks = Vec::new();
    for Member { id, name, .. } in &leaving {
        let agents = || rows.iter().filter(|row| row.node == *id);
        if !force && cluster.is_up(*id) && agents().next().is_some() {
            return Err(RefusalKind::Usage.because(format!(
                "node {name} is up and has agents ({}), which would be lost to the cluster. Move them first with `troupe node drain {name}`, or add --force.",
                agents().count()
            )));
        }
        let failing = agents().filter(|row| !cluster.has_standby(row)).count();
        remarks.extend((failing > 0).then(|| {
            format!("the agents that were on {name} ({failing}) count as failed, and their parents are told")
        }));
    }
    cluster.members.remove(&leaving, force, |node| cluster.is_up(node)).await?;
    remarks.into_iter().for_each(|remark| replies.remark(remark));
    Ok(Reply::Done)
}
