//! This node's lease: while it lasts, no standby takes over its replicated agents. `relocation/failover` renews it.

use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::{sync::watch, time::Instant};
use troupe_core::failover::HeldLease;
use troupe_protocol::AgentId;

use crate::support::clock;

#[derive(Clone)]
pub(crate) struct Lease {
    /// Identifies this boot of the node, so that proposals from an earlier boot cannot take effect later.
    pub(crate) boot: u64,
    held: watch::Sender<HeldLease>,
    /// No renewal is proposed before this.
    withheld_until: watch::Sender<Option<Instant>>,
    /// The roots of the families that need it, once for each [`LeaseNeed`].
    needs: watch::Sender<Vec<AgentId>>,
}

/// The lease is renewed for as long as one of these exists.
pub(crate) struct LeaseNeed(Lease, AgentId);

impl Lease {
    pub(crate) fn new() -> Self {
        Self {
            boot: clock::random_id(),
            held: watch::Sender::default(),
            withheld_until: watch::Sender::default(),
            needs: watch::Sender::default(),
        }
    }

    /// While the lease is held, this node has also applied every takeover of its agents.
    pub(crate) fn is_held(&self) -> bool {
        self.held.borrow().is_held(clock::since_boot())
    }

    pub(crate) fn changes(&self) -> watch::Receiver<HeldLease> {
        self.held.subscribe()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut HeldLease)) {
        self.held.send_modify(change);
    }

    pub(crate) async fn until_held(&self) {
        let _ = self.changes().wait_for(|held| held.is_held(clock::since_boot())).await;
    }

    pub(crate) async fn until_lapsed(&self) {
        let mut changes = self.changes();
        while self.is_held() {
            let end = changes.borrow_and_update().end();
            tokio::select! {
                () = clock::sleep_until_since_boot(end) => {}
                _ = changes.changed() => {}
            }
        }
    }

    /// Waits while this node has agents of a replicated family and no lease.
    pub(crate) async fn until_may_act(&self, root: AgentId) {
        if self.needs.borrow().contains(&root) {
            self.until_held().await;
        }
    }

    pub(crate) fn need(&self, root: AgentId) -> LeaseNeed {
        self.needs.send_modify(|roots| roots.push(root));
        LeaseNeed(self.clone(), root)
    }

    pub(crate) fn is_needed(&self) -> bool {
        !self.needs.borrow().is_empty()
    }

    /// Lets the lease lapse, so that the standbys take over.
    pub(crate) fn withhold(&self, time: Duration) {
        self.withheld_until.send_replace(Some(Instant::now() + time));
    }

    pub(crate) async fn until_due(&self) {
        let _ = self.needs.subscribe().wait_for(|roots| !roots.is_empty()).await;
        let withheld_until = *self.withheld_until.borrow();
        OptionFuture::from(withheld_until.map(tokio::time::sleep_until)).await;
    }
}

impl Drop for LeaseNeed {
    fn drop(&mut self) {
        self.0.needs.send_modify(|roots| {
            roots.iter().position(|root| *root == self.1).map(|place| roots.swap_remove(place));
        });
    }
}
