//! The node's checks on mail, beyond the sender's own: inbox capacity and the limit on running siblings.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{sync::watch, task::unconstrained};
use troupe_core::Recipient;
use troupe_protocol::{AgentId, limits::WAITING_MESSAGES, mail::Relation};

use super::Mail;
use crate::cluster::directory::Row;

/// The receivers that letters from this node are on their way to.
#[derive(Default)]
pub(super) struct Inboxes(Mutex<HashMap<AgentId, Senders>>);

#[derive(Default)]
struct Senders {
    /// Senders that hold a [`Pass`], granted or not.
    count: usize,
    limiter: Arc<InboxLimiter>,
}

#[derive(Default)]
struct InboxLimiter {
    /// A fair lock, so waiting letters keep their order.
    line: tokio::sync::Mutex<()>,
    /// The letters that the receiver's row may not count yet.
    underway: watch::Sender<usize>,
}

/// Held until the letter has its receipt.
pub(crate) struct Pass<'a> {
    inboxes: &'a Inboxes,
    receiver: AgentId,
    is_granted: bool,
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let mut inboxes = self.inboxes.0.lock();
        let senders = inboxes.entry(self.receiver).or_default();
        senders.limiter.underway.send_modify(|letters| *letters -= usize::from(self.is_granted));
        senders.count -= 1;
        if senders.count == 0 {
            inboxes.remove(&self.receiver);
        }
    }
}

impl Mail {
    /// Waits while letters in flight could fill the inbox, so that this letter is checked against an accurate row.
    pub(crate) async fn pass(&self, receiver: AgentId) -> Pass<'_> {
        let limiter = {
            let mut inboxes = self.inboxes.0.lock();
            let senders = inboxes.entry(receiver).or_default();
            senders.count += 1;
            senders.limiter.clone()
        };
        let mut pass = Pass { inboxes: &self.inboxes, receiver, is_granted: false };
        let waiting = || self.cluster.directory.get(receiver).map_or(0, |row| row.waiting);
        // Yielding to the scheduler here would let a later letter overtake.
        unconstrained(async {
            let _first_in_line = limiter.line.lock().await;
            let mut underway = limiter.underway.subscribe();
            drop(underway.wait_for(|&letters| letters == 0 || letters + waiting() < WAITING_MESSAGES).await);
            limiter.underway.send_modify(|letters| *letters += 1);
        })
        .await;
        pass.is_granted = true;
        pass
    }

    /// In the order of their ids, so that two broadcasts never wait for each other.
    pub(crate) async fn passes(&self, receivers: BTreeSet<AgentId>) -> Vec<Pass<'_>> {
        let mut passes = Vec::new();
        for receiver in receivers {
            passes.push(self.pass(receiver).await);
        }
        passes
    }

    /// The receiver as the directory has it now.
    pub(crate) fn recipient(&self, known: &Row, relation: Option<Relation>) -> Recipient {
        let row = self.cluster.directory.get(known.id).unwrap_or_else(|| known.clone());
        let parent = row.parent.filter(|_| row.settled).and_then(|parent| self.cluster.directory.get(parent));
        let queues = parent.is_some_and(|parent| {
            let must_ask = match relation {
                // The parent counts its own running children, but an unreachable child must not count toward the limit.
                Some(Relation::Child) => !self.cluster.is_up(row.node),
                _ => self.cluster.is_up(parent.node),
            };
            must_ask
                && self
                    .cluster
                    .directory
                    .has_more_children_than(parent.id, self.settings.current().config.children.max_concurrent)
        });
        Recipient { queues, ..Recipient::new(&row, relation) }
    }
}
