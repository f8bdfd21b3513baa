//! Raft's clock cannot be turned off, so a node that is its group's only member stops raft until it is needed.

use std::time::Duration;

use tokio::time::timeout;

use crate::{Consensus, group::RaftRun};

/// Longer than a proposal may take.
const UNUSED_FOR: Duration = Duration::from_secs(10);

impl Consensus {
    pub(crate) async fn until_unneeded(&self, raft_run: &RaftRun) {
        while timeout(UNUSED_FOR, self.needed.notified()).await.is_ok() || !self.is_alone(raft_run) {}
    }

    /// Until a proposal, a peer's request, or a change of the stored group.
    pub(crate) fn rest(&self) -> impl Future<Output = ()> {
        let mut changes = self.store.changes();
        async move {
            tokio::select! {
                () = self.needed.notified() => {}
                _ = changes.changed() => {}
            }
        }
    }

    fn is_alone(&self, raft_run: &RaftRun) -> bool {
        let (view, metrics) = (self.view(), raft_run.raft.metrics());
        let metrics = metrics.borrow();
        view.state().members.len() == 1
            && !view.catching_up
            && view.unmerged.is_none()
            && metrics.state.is_leader()
            && metrics.membership_config.nodes().count() == 1
            && metrics.last_applied.map(|applied| applied.index) >= metrics.last_log_index
    }
}
