//! This node's lease on its replicated agents: renewing it, and ending their work before it runs out.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};
use troupe_core::failover::{FailoverCommand, HeldLease};

use crate::{agents, clock, node::Shared};

/// A timer does not notice that the machine has slept.
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Lease {
    pub(super) boot: u64,
    held_lease: watch::Sender<HeldLease>,
}

impl Lease {
    pub(super) fn new() -> Self {
        Self { boot: clock::random_id(), held_lease: watch::Sender::default() }
    }

    /// While it is, this node has also applied every takeover of its agents.
    pub(super) fn is_held(&self) -> bool {
        self.held_lease.borrow().is_held(clock::since_boot())
    }

    pub(super) async fn until_held(&self) {
        let _ =
            self.held_lease.subscribe().wait_for(|held_lease| held_lease.is_held(clock::since_boot())).await;
    }
}

/// A node with no replicated agent renews nothing.
pub(super) async fn run(node: Arc<Shared>) {
    let mut warded = node.failover.warded.subscribe();
    loop {
        let _ = warded.wait_for(|()| !node.failover.replications.is_empty()).await;
        tokio::select! {
            () = renew(&node) => {}
            () = fence(&node) => {}
        }
    }
}

async fn renew(node: &Shared) {
    let lease = &node.failover.lease;
    while !node.failover.replications.is_empty() {
        let (proposed, length) = (clock::since_boot(), node.settings.current().config.cluster.failover_after);
        lease.held_lease.send_modify(|held_lease| held_lease.propose(proposed, length));
        let failover_command =
            FailoverCommand::Renew { node: node.id, boot: lease.boot, millis: clock::millis(length) };
        match node.cluster.members.put_forward(failover_command).await {
            Ok(()) => lease.held_lease.send_modify(|held_lease| held_lease.confirm(proposed, length)),
            Err(refusal) => tracing::debug!("cannot renew the lease: {refusal}"),
        }
        sleep(
            HeldLease::renewal_interval(length).saturating_sub(clock::since_boot().saturating_sub(proposed)),
        )
        .await;
    }
}

async fn fence(node: &Shared) {
    let lease = &node.failover.lease;
    loop {
        lease.until_held().await;
        while lease.is_held() {
            sleep(LOOK_EVERY).await;
        }
        tracing::warn!("this node cannot renew its lease, so its replicated agents stop until it can");
        agents::fence(node);
    }
}
