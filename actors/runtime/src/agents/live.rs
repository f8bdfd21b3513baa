//! What followers of an agent see as it happens. None of it is needed: a reader that falls behind loses
//! deltas and catches up from the journal.

use dashmap::DashMap;
use tokio::sync::broadcast;
use troupe_protocol::{AgentId, conversation::Delta};

const BACKLOG: usize = 256;

#[derive(Debug, Clone)]
pub(crate) enum Live {
    Delta(Delta),
    /// The journal holds this many of its records.
    Committed(u64),
    Deleted,
    Moved,
}

/// Only an agent that someone follows has an entry.
#[derive(Default)]
pub(crate) struct Feeds(DashMap<AgentId, broadcast::Sender<Live>>);

impl Feeds {
    pub(crate) fn follow(&self, agent: AgentId) -> broadcast::Receiver<Live> {
        self.0.retain(|_, feed| feed.receiver_count() > 0);
        self.0.entry(agent).or_insert_with(|| broadcast::channel(BACKLOG).0).subscribe()
    }

    pub(super) fn publish(&self, agent: AgentId, live: Live) {
        if let Some(feed) = self.0.get(&agent) {
            let _ = feed.send(live);
        }
    }
}
