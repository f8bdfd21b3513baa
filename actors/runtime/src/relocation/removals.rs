//! After a node's removal: its agents have failed, and the agents that wait for them must be told.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::StreamExt;
use troupe_core::Input;
use troupe_protocol::{AgentId, NodeId, Refusal, Timestamp, agent::Summary};

use crate::{
    agents::{Agents, harness::Harnesses},
    cluster::{Cluster, directory::Row},
    storage::journal::{Fact, Journal},
};

const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Tells this node's agents of each removal, once. An agent that later writes to a lost agent finds out then.
pub(crate) async fn run(
    (cluster, journal, agents, harnesses): (Arc<Cluster>, Journal, Arc<Agents>, Arc<Harnesses>),
) {
    let mut changes = cluster.members.changes();
    loop {
        match harnesses.adopt_removed().await.and(tell_all(&cluster, &journal, &agents).await) {
            Ok(()) => drop(changes.changed().await),
            Err(refusal) => {
                tracing::warn!("cannot tell agents of a node's removal: {refusal}");
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
}

async fn tell_all(cluster: &Cluster, journal: &Journal, agents: &Agents) -> Result<(), Refusal> {
    let mut rows = cluster.directory.in_memory();
    for node in cluster.directory.shelved().by_node().into_keys() {
        let is_removed = node != cluster.id && cluster.members.is_removed(node);
        if is_removed && journal.get::<bool>(Fact::Removal, node.to_string()).await?.is_none() {
            rows.extend(shelved_with(cluster, node, &rows).await);
        }
    }
    let removed: BTreeSet<NodeId> = rows.iter().filter_map(|row| cluster.lost_with(row.id)).collect();
    for home in removed {
        if journal.get::<bool>(Fact::Removal, home.to_string()).await?.is_some() {
            continue;
        }
        let lost: Vec<_> = rows.iter().filter(|row| cluster.lost_with(row.id) == Some(home)).collect();
        let related = |row: &Summary| {
            lost.iter().any(|lost| {
                lost.parent == Some(row.id) || lost.parent == row.parent || row.parent == Some(lost.id)
            })
        };
        let listeners = rows.iter().filter(|row| row.node == cluster.id && row.is_born() && related(row));
        let inputs: Vec<Input> = lost
            .iter()
            .filter_map(|row| Some(Input::AgentGone { agent: row.id, reason: cluster.fate(row.id)? }))
            .collect();
        for listener in listeners
            .map(|row| row.id)
            .chain([cluster.id.user_outbox()])
            .filter(|&id| agents.damage(id).is_none())
        {
            let inputs = inputs.clone();
            agents
                .get(listener)
                .tell(move |step| inputs.into_iter().for_each(|input| step.input(input)))
                .await?;
        }
        journal.set(Fact::Removal, home.to_string(), Some(&true)).await?;
    }
    Ok(())
}

/// The families with an agent on `node`, but for the rows that are `known`.
async fn shelved_with(cluster: &Cluster, node: NodeId, known: &[Row]) -> Vec<Row> {
    let known: BTreeSet<AgentId> = known.iter().map(|row| row.id).collect();
    let (mut parts, mut found) = (cluster.directory.scan(Timestamp::default()).skip(1), Vec::new());
    while let Some(rows) = parts.next().await {
        let roots: BTreeSet<AgentId> =
            rows.iter().filter(|row| row.node == node).map(|row| row.root).collect();
        found.extend(rows.into_iter().filter(|row| roots.contains(&row.root) && !known.contains(&row.id)));
    }
    found
}
