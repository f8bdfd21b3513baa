//! Renewing this node's lease, and ending the work of its replicated agents when that fails.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;
use troupe_core::failover::{FailoverCommand, HeldLease};

use super::replication::Replication;
use crate::{
    agents::Agents,
    cluster::{Cluster, lease::Lease},
    support::{clock, settings::Settings},
};

const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(super) async fn run(replication: Arc<Replication>) {
    let Replication { lease, cluster, settings, agents, .. } = &*replication;
    tokio::join!(renew(lease, cluster, settings), stop_when_lapsed(lease, agents));
}

/// A node with no replicated agent renews nothing.
async fn renew(lease: &Lease, cluster: &Cluster, settings: &Settings) {
    cluster.until_started().await;
    loop {
        lease.until_due().await;
        let (proposed, length) = (clock::since_boot(), settings.current().config.cluster.failover_after);
        lease.update(|held| held.propose(proposed, length));
        let command =
            FailoverCommand::Renew { node: cluster.id, boot: lease.boot, millis: clock::millis(length) };
        match cluster.members.propose(command).await {
            Ok(()) => lease.update(|held| held.confirm(proposed, length)),
            // Try again at once, to be first when a lost quorum returns.
            Err(refusal) => {
                tracing::debug!("cannot renew the lease: {refusal}");
                sleep(RETRY_AFTER).await;
                continue;
            }
        }
        sleep(
            HeldLease::renewal_interval(length).saturating_sub(clock::since_boot().saturating_sub(proposed)),
        )
        .await;
    }
}

async fn stop_when_lapsed(lease: &Lease, agents: &Agents) {
    loop {
        lease.until_held().await;
        lease.until_lapsed().await;
        if lease.is_needed() {
            tracing::warn!("this node cannot renew its lease, so its replicated agents stop until it can");
            agents.stop_replicated();
        }
    }
}
