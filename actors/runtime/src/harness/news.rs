//! Looking for a harness's changes before a model request, without letting a slow or frozen node hold that up.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use troupe_protocol::{
    NodeId,
    harness::{Answer, Operation, Snapshot},
};

use super::HarnessScope;
use crate::node::Shared;

/// How long a question stays open, which is how long an agent's first request waits for its entries.
const QUESTION_LIFE: Duration = Duration::from_secs(3);
/// How long later requests wait for another node: when a change is known to be there, and when none is.
const FETCH_WAIT: Duration = Duration::from_secs(1);
const GLANCE_WAIT: Duration = Duration::from_millis(100);

/// What this node has learned of the others that keep harnesses.
#[derive(Default)]
pub(crate) struct HarnessHolders(Mutex<HashMap<NodeId, HarnessHolder>>);

#[derive(Default)]
struct HarnessHolder {
    /// Waits count from here, so one silence is not waited out by every request anew.
    unanswered_since: Option<Instant>,
    /// From its latest answer, even one that came too late. A family's revision is in its root's row.
    global_revision: u64,
}

impl HarnessHolders {
    fn with<T>(&self, holder: NodeId, act: impl FnOnce(&mut HarnessHolder) -> T) -> T {
        act(self.0.lock().entry(holder).or_default())
    }
}

impl HarnessScope {
    /// None if it is at the revision `known`, or does not say in time. A later request then gets the news.
    pub(crate) async fn news(self, node: &Arc<Shared>, known: u64, is_first: bool) -> Option<Snapshot> {
        let holder = self.holder(node).ok()?;
        if holder == node.id {
            return self.changed(node, known).await;
        }
        let now = Instant::now();
        let (since, global) = node
            .harness_holders
            .with(holder, |it| (*it.unanswered_since.get_or_insert(now), it.global_revision));
        let latest = match self {
            Self::Family(root) => node.directory.get(root).map_or(0, |row| row.harness_revision),
            Self::Home(_) => global,
        };
        let deadline = if is_first {
            now + QUESTION_LIFE
        } else {
            since + if latest > known { FETCH_WAIT } else { GLANCE_WAIT }
        };
        let question = tokio::spawn(self.ask_afar(node.clone(), holder, known));
        timeout_at(deadline, question).await.ok()?.ok()?
    }

    /// It outlives the wait for it.
    async fn ask_afar(self, node: Arc<Shared>, holder: NodeId, known: u64) -> Option<Snapshot> {
        let snapshot = self.changed(&node, known).await;
        node.harness_holders.with(holder, |it| {
            it.unanswered_since = None;
            if let (Self::Home(_), Some(snapshot)) = (self, &snapshot) {
                it.global_revision = snapshot.revision;
            }
        });
        snapshot
    }

    async fn changed(self, node: &Arc<Shared>, known: u64) -> Option<Snapshot> {
        match timeout(QUESTION_LIFE, self.ask(node, Operation::Read { unless: Some(known) })).await {
            Ok(Ok(Answer::Snapshot(snapshot))) => Some(snapshot),
            _ => None,
        }
    }
}
