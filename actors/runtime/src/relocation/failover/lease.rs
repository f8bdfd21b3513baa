//! Renewing this node's lease, and ending the work of its replicated agents when that fails.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use troupe_core::failover::{FailoverCommand, HeldLease};
use troupe_kernel::keeper::KeeperLink;
use troupe_protocol::NodeId;

use super::replication::Replication;
use crate::{
    agents::Agents,
    cluster::{Cluster, lease::Lease},
    support::{clock, settings::Settings},
};

const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(super) async fn run(replication: Arc<Replication>) {
    let Replication { lease, cluster, settings, agents, .. } = &*replication;
    tokio::join!(renew(lease, cluster, settings, &agents.keeper), stop_when_lapsed(lease, agents));
}

/// A node with no replicated agent renews nothing.
async fn renew(lease: &Lease, cluster: &Cluster, settings: &Settings, keeper: &KeeperLink) {
    cluster.until_started().await;
    loop {
        lease.until_needed().await;
        if lease.is_withheld() {
            until_taken_over(cluster, settings).await;
            lease.withheld.send_replace(false);
        }
        let (proposed, length) = (clock::since_boot(), settings.current().config.cluster.failover_after);
        // The keeper may hold a longer lease from the last node.
        keeper.shorten_lease(HeldLease::end_of(proposed, length));
        lease.update(|held| held.propose(proposed, length));
        let command =
            FailoverCommand::Renew { node: cluster.id, boot: lease.boot, millis: clock::millis(length) };
        let mut withheld = lease.withheld.subscribe();
        let renewed = tokio::select! {
            renewed = cluster.members.propose(command) => renewed,
            _ = withheld.wait_for(|&is_withheld| is_withheld) => continue,
        };
        match renewed {
            Ok(()) => {
                // The keeper first, so that it has the lease before any kernel that counts on it.
                keeper.set_lease(HeldLease::end_of(proposed, length));
                lease.update(|held| held.confirm(proposed, length));
            }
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

/// Also returns if the standbys have had their time and did nothing, as when their copies are gone.
async fn until_taken_over(cluster: &Cluster, settings: &Settings) {
    const TAKEOVER_TIME: Duration = Duration::from_secs(10);
    const POLL: Duration = Duration::from_secs(1);
    let (members, mut able_since) = (&cluster.members, Instant::now());
    loop {
        let has_quorum = members.require_quorum().await.is_ok();
        let standbys: Vec<NodeId> = members.assignments(|assignments| {
            let own = assignments
                .all()
                .filter(|(group, assignment)| group.owner == cluster.id && !assignment.taken);
            own.map(|(_, assignment)| assignment.standby).filter(|&node| !members.is_removed(node)).collect()
        });
        if !has_quorum || !standbys.iter().all(|&standby| cluster.is_up(standby)) {
            able_since = Instant::now();
        } else if standbys.is_empty()
            || able_since.elapsed() > settings.current().config.cluster.failover_after + TAKEOVER_TIME
        {
            return;
        }
        sleep(POLL).await;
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
