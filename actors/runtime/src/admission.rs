//! What a node adds to a sender's own checks: room in the receiver's inbox, and among its running siblings.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{sync::watch, task::unconstrained};
use troupe_core::Recipient;
use troupe_protocol::{AgentId, limits::WAITING_MESSAGES, mail::Relation};

use crate::{directory::Row, node::Shared};

/// The receivers that letters from this node are on their way to.
#[derive(Default)]
pub(crate) struct InboxLimiters(Mutex<HashMap<AgentId, Arc<InboxLimiter>>>);

#[derive(Default)]
struct InboxLimiter {
    /// Fair, so letters that wait keep their order.
    line: tokio::sync::Mutex<()>,
    /// The letters that the receiver's row may not count yet.
    underway: watch::Sender<usize>,
}

/// Held until the letter has its receipt.
pub(crate) struct Pass<'a> {
    inbox_limiters: &'a InboxLimiters,
    receiver: AgentId,
    limiter: Arc<InboxLimiter>,
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.limiter.underway.send_modify(|letters| *letters -= 1);
        let mut inbox_limiters = self.inbox_limiters.0.lock();
        let is_last = Arc::strong_count(&self.limiter) == 2;
        if is_last {
            inbox_limiters.remove(&self.receiver);
        }
    }
}

/// Waits while the letters under way could fill the inbox, so that the row which decides on this one is true.
pub(crate) async fn pass(node: &Shared, receiver: AgentId) -> Pass<'_> {
    let limiter = node.inbox_limiters.0.lock().entry(receiver).or_default().clone();
    let waiting = || node.directory.get(receiver).map_or(0, |row| row.waiting);
    // Yielding to the scheduler here would let a later letter overtake.
    unconstrained(async {
        let _first_in_line = limiter.line.lock().await;
        let mut underway = limiter.underway.subscribe();
        drop(underway.wait_for(|&letters| letters == 0 || letters + waiting() < WAITING_MESSAGES).await);
        limiter.underway.send_modify(|letters| *letters += 1);
    })
    .await;
    Pass { inbox_limiters: &node.inbox_limiters, receiver, limiter }
}

/// In the order of their ids, so that two broadcasts never wait for each other.
pub(crate) async fn passes(node: &Shared, receivers: BTreeSet<AgentId>) -> Vec<Pass<'_>> {
    let mut passes = Vec::new();
    for receiver in receivers {
        passes.push(pass(node, receiver).await);
    }
    passes
}

/// The receiver as the directory has it now.
pub(crate) fn recipient(node: &Shared, known: &Row, relation: Option<Relation>) -> Recipient {
    let row = node.directory.get(known.id).unwrap_or_else(|| known.clone());
    let parent = row.parent.filter(|_| row.settled).and_then(|parent| node.directory.get(parent));
    let queues = parent.is_some_and(|parent| {
        let must_ask = match relation {
            // The parent counts for itself, but a child that cannot be reached is to hold no place.
            Some(Relation::Child) => !node.cluster.is_up(row.node),
            _ => node.cluster.is_up(parent.node),
        };
        must_ask
            && node
                .directory
                .has_more_children_than(parent.id, node.settings.current().config.children.max_concurrent)
    });
    Recipient { queues, ..Recipient::new(&row, relation) }
}
