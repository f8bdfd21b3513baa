//! Checking a harness for changes before a model request, without letting a slow or frozen node delay the request.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use troupe_protocol::{
    NodeId,
    harness::{Answer, Operation, Snapshot},
};

use super::{HarnessScope, Harnesses};

/// The timeout of a query to a peer, and so the longest that an agent's first request waits for its entries.
const QUESTION_LIFE: Duration = Duration::from_secs(3);
/// How long later requests wait for another node: when a change is known to exist, and when none is.
const FETCH_WAIT: Duration = Duration::from_secs(1);
const GLANCE_WAIT: Duration = Duration::from_millis(100);

/// What this node knows about the peers that hold harnesses.
#[derive(Default)]
pub(super) struct Holders(Mutex<HashMap<NodeId, Holder>>);

#[derive(Default)]
struct Holder {
    /// Timeouts count from here, so that an unresponsive peer does not delay every request.
    unanswered_since: Option<Instant>,
    /// From the peer's latest answer, even a late one. A family's revision is in its root's row instead.
    global_revision: u64,
}

impl Holders {
    fn with<T>(&self, holder: NodeId, act: impl FnOnce(&mut Holder) -> T) -> T {
        act(self.0.lock().entry(holder).or_default())
    }
}

impl Harnesses {
    /// None if the harness is still at revision `known`, or does not answer in time. A later request gets the change.
    pub(crate) async fn news(
        self: &Arc<Self>,
        scope: HarnessScope,
        known: u64,
        is_first: bool,
    ) -> Option<Snapshot> {
        let holder = self.get(scope).holder().ok()?;
        if holder == self.cluster.id {
            return self.changed(scope, known).await;
        }
        let now = Instant::now();
        let (since, global) =
            self.holders.with(holder, |it| (*it.unanswered_since.get_or_insert(now), it.global_revision));
        let latest = match scope {
            HarnessScope::Family(root) => {
                self.cluster.directory.get(root).map_or(0, |row| row.harness_revision)
            }
            HarnessScope::Home(_) => global,
        };
        let deadline = if is_first {
            now + QUESTION_LIFE
        } else {
            since + if latest > known { FETCH_WAIT } else { GLANCE_WAIT }
        };
        let question = tokio::spawn(self.clone().ask_peer(scope, holder, known));
        timeout_at(deadline, question).await.ok()?.ok()?
    }

    /// The query keeps running after the caller stops waiting.
    async fn ask_peer(self: Arc<Self>, scope: HarnessScope, holder: NodeId, known: u64) -> Option<Snapshot> {
        let snapshot = self.changed(scope, known).await;
        self.holders.with(holder, |it| {
            it.unanswered_since = None;
            if let (HarnessScope::Home(_), Some(snapshot)) = (scope, &snapshot) {
                it.global_revision = snapshot.revision;
            }
        });
        snapshot
    }

    async fn changed(&self, scope: HarnessScope, known: u64) -> Option<Snapshot> {
        match timeout(QUESTION_LIFE, self.get(scope).ask(Operation::Read { unless: Some(known) })).await {
            Ok(Ok(Answer::Snapshot(snapshot))) => Some(snapshot),
            _ => None,
        }
    }
}
