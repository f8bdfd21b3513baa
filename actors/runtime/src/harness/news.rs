//! Looking for a harness's changes before a model request, without letting a slow or frozen node hold that up.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use troupe_protocol::{
    NodeId,
    harness::{Answer, Operation, Snapshot},
};

use super::Shelf;
use crate::node::Shared;

/// How long a question stays open, which is how long an agent's first request waits for its entries.
const QUESTION_LIFE: Duration = Duration::from_secs(3);
/// How long later requests wait for another node: when a change is known to be there, and when none is.
const FETCH_WAIT: Duration = Duration::from_secs(1);
const GLANCE_WAIT: Duration = Duration::from_millis(100);

/// What this node has learned of the others that keep harnesses.
#[derive(Default)]
pub(crate) struct Keepers(Mutex<HashMap<NodeId, Keeper>>);

#[derive(Default)]
struct Keeper {
    /// Waits count from here, so one silence is not waited out by every request anew.
    unanswered_since: Option<Instant>,
    /// From its latest answer, even one that came too late. A family's revision is in its root's row.
    global_revision: u64,
}

impl Keepers {
    fn with<T>(&self, keeper: NodeId, act: impl FnOnce(&mut Keeper) -> T) -> T {
        act(self.0.lock().entry(keeper).or_default())
    }
}

impl Shelf {
    /// None if it is at the revision `known`, or does not say in time. A later request then gets the news.
    pub(crate) async fn news(self, node: &Arc<Shared>, known: u64, is_first: bool) -> Option<Snapshot> {
        let keeper = self.keeper(node).ok()?;
        if keeper == node.id {
            return self.changed(node, known).await;
        }
        let now = Instant::now();
        let (since, global) =
            node.keepers.with(keeper, |it| (*it.unanswered_since.get_or_insert(now), it.global_revision));
        let latest = match self {
            Self::Family(root) => node.directory.get(root).map_or(0, |row| row.harness_revision),
            Self::Home(_) => global,
        };
        let deadline = if is_first {
            now + QUESTION_LIFE
        } else {
            since + if latest > known { FETCH_WAIT } else { GLANCE_WAIT }
        };
        let question = tokio::spawn(self.ask_afar(node.clone(), keeper, known));
        timeout_at(deadline, question).await.ok()?.ok()?
    }

    /// It outlives the wait for it.
    async fn ask_afar(self, node: Arc<Shared>, keeper: NodeId, known: u64) -> Option<Snapshot> {
        let snapshot = self.changed(&node, known).await;
        node.keepers.with(keeper, |it| {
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
