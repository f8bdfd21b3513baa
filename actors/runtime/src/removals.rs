//! What follows a node's removal: its agents have failed, and whoever waits for them must hear so.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use troupe_core::Input;
use troupe_protocol::{
    AgentId, NodeId, Refusal,
    agent::{Status, Summary},
};

use crate::{failover, journal::Fact, node::Shared};

const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Why this agent or user outbox will never answer, if its node has been removed. The cluster's record of a move
/// comes before a row, which may be older than the removal.
pub(crate) fn fate(node: &Shared, agent: AgentId) -> Option<String> {
    let home = removed_home(node, agent)?;
    let name = node.node_name(home);
    Some(match node.cluster.members.is_out() {
        true => format!("it is on {name}, and this node was removed from that cluster"),
        false => format!("its node, {name}, was removed from the cluster"),
    })
}

fn removed_home(node: &Shared, agent: AgentId) -> Option<NodeId> {
    let members = &node.cluster.members;
    let as_user_outbox = || Some(NodeId(agent.0)).filter(|&id| members.name_of(id).is_some());
    let listed = node.directory.get(agent).map(|row| row.node).or_else(as_user_outbox)?;
    let home = members.owner(agent).map_or(listed, |owner| owner.node);
    let is_covered = || node.directory.get(agent).is_some_and(|row| failover::is_covered(node, &row));
    (home != node.id && listed != node.id && members.is_removed(home) && !is_covered()).then_some(home)
}

/// Such an agent cannot delete itself, so any node may write its tombstone.
pub(crate) fn bury(node: &Shared, row: &Summary) {
    if fate(node, row.id).is_some() {
        leave_tombstone(node, row);
    }
}

/// It outranks whatever rows the agent's lost node had yet to send.
pub(crate) fn leave_tombstone(node: &Shared, row: &Summary) {
    let version = row.version + 1_000_000;
    let tombstone = Summary { status: Status::Deleted, activity: String::new(), version, ..row.clone() };
    node.journal.remember_rows([&tombstone].into_iter());
    node.directory.publish(tombstone);
}

/// Tells this node's agents of each removal, once. One that writes to a lost agent later finds out by itself.
pub(crate) async fn run(node: Arc<Shared>) {
    let mut changes = node.cluster.members.changes();
    loop {
        match tell_all(&node).await {
            Ok(()) => drop(changes.changed().await),
            Err(refusal) => {
                tracing::warn!("cannot tell agents of a node's removal: {refusal}");
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
}

async fn tell_all(node: &Arc<Shared>) -> Result<(), Refusal> {
    let rows = node.directory.all();
    let removed: BTreeSet<NodeId> = rows.iter().filter_map(|row| removed_home(node, row.id)).collect();
    for home in removed {
        if node.journal.get::<bool>(Fact::Removal, home.to_string()).await?.is_some() {
            continue;
        }
        let lost: Vec<_> = rows.iter().filter(|row| removed_home(node, row.id) == Some(home)).collect();
        let related = |row: &Summary| {
            lost.iter().any(|lost| {
                lost.parent == Some(row.id) || lost.parent == row.parent || row.parent == Some(lost.id)
            })
        };
        let listeners = rows.iter().filter(|row| row.node == node.id && row.version > 0 && related(row));
        let inputs: Vec<Input> = lost
            .iter()
            .filter_map(|row| Some(Input::Vanished { agent: row.id, reason: fate(node, row.id)? }))
            .collect();
        for listener in listeners
            .map(|row| row.id)
            .chain([node.id.user_outbox()])
            .filter(|&id| node.agents.damage(id).is_none())
        {
            let inputs = inputs.clone();
            let tell = node.agent(listener).act(move |step| {
                inputs.into_iter().for_each(|input| step.input(input));
                Ok(())
            });
            tell.await?;
        }
        node.journal.set(Fact::Removal, home.to_string(), Some(&true)).await?;
    }
    Ok(())
}
