//! This node's lease: while it lasts, no standby takes over its replicated agents. `relocation/failover` renews it.

use tokio::sync::watch;
use troupe_core::failover::HeldLease;
use troupe_protocol::AgentId;

use crate::support::clock;

#[derive(Clone)]
pub(crate) struct Lease {
    /// Identifies this boot of the node, so that proposals from an earlier boot cannot take effect later.
    pub(crate) boot: u64,
    held: watch::Sender<HeldLease>,
    /// The standbys may have more than this node, which therefore lets the lease lapse and sends them nothing.
    pub(crate) withheld: watch::Sender<bool>,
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
            withheld: watch::Sender::default(),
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

    pub(crate) fn is_withheld(&self) -> bool {
        *self.withheld.borrow()
    }

    pub(crate) async fn until_needed(&self) {
        let _ = self.needs.subscribe().wait_for(|roots| !roots.is_empty()).await;
    }
}

impl Drop for LeaseNeed {
    fn drop(&mut self) {
        self.0.needs.send_modify(|roots| {
            roots.iter().position(|root| *root == self.1).map(|place| roots.swap_remove(place));
        });
    }
}
