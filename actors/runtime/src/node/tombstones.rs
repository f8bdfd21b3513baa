//! Dropping what is left of deleted agents: their rows, and raft's records of their owners.
//!
//! A node that has missed a deletion would bring the agent back, so this waits until every member is up.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;
use troupe_protocol::{Refusal, Timestamp, agent::Status};

use crate::{agents::Agents, cluster::Cluster, storage::journal::Journal, support::clock};

const EVERY: Duration = Duration::from_secs(600);
/// Long enough that a node restored from last night's backup still learns of the deletion.
const KEPT_FOR: Duration = Duration::from_secs(48 * 3600);
/// Long enough for the nodes to exchange their rows.
const UP_FOR: Duration = Duration::from_secs(60);

pub(super) async fn run((cluster, journal, agents): (Arc<Cluster>, Journal, Arc<Agents>)) {
    loop {
        let routes = cluster.route_changes();
        if cluster.members.all().len() > 1 {
            sleep(UP_FOR).await;
        }
        if !cluster.down().is_empty() || routes.has_changed().unwrap_or(true) {
            continue;
        }
        if let Err(refusal) = collect(&cluster, &journal, &agents).await {
            tracing::warn!("cannot drop the rows of deleted agents: {refusal}");
        }
        sleep(EVERY).await;
    }
}

async fn collect(cluster: &Cluster, journal: &Journal, agents: &Agents) -> Result<(), Refusal> {
    let (directory, deleted_before) =
        (&cluster.directory, Timestamp(clock::now().0.saturating_sub(clock::millis(KEPT_FOR))));
    for parent in directory.in_memory().iter().filter(|row| row.node == cluster.id) {
        if let Some((before, usage)) = directory.to_forget(parent, deleted_before) {
            let known = parent.forgotten;
            // If it is damaged or moving, its children's rows just stay for now.
            let _ = agents.get(parent.id).tell(move |step| step.forget_children(before, usage, known)).await;
        }
    }
    // Listing the residents reads every stored row, which most passes can do without.
    if directory
        .outline()
        .in_memory
        .iter()
        .any(|row| row.status == Status::Deleted && row.updated < deleted_before)
    {
        let residents = journal.residents().await?.into_iter().map(|(id, _)| id).collect();
        let collected = directory.collect(deleted_before, &residents);
        if !collected.is_empty() {
            journal.forget(collected).await?;
        }
    }
    let mut unknown = cluster.members.moved_agents();
    unknown.retain(|&agent| directory.get(agent).is_none());
    if unknown.is_empty() || cluster.members.is_self_removed() {
        Ok(())
    } else {
        cluster.members.forget_owners(unknown).await
    }
}
