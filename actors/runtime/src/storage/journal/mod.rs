//! The journal: one SQLite file with every agent's records, the directory, and the node's own facts.
//!
//! One thread writes. Whatever queued up during a commit goes into the next, so many agents share an fsync.

mod activity;
mod error;
mod fact;
mod history;
mod inspect;
mod read;
mod readers;
mod repair;
mod scan;
mod schema;
mod shelf;
mod shelving;
mod spending;
mod tally;
#[cfg(test)]
mod tests;
mod write;

use std::{path::PathBuf, sync::Arc};

use rusqlite::Connection;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;
use troupe_core::{Agent, Event};
use troupe_protocol::{AgentId, NodeId, Timestamp, agent::Summary, replica, transcript::Entry};

pub(crate) use self::{
    error::JournalError,
    fact::Fact,
    history::Search,
    inspect::{Inspection, inspect},
    read::Page,
    repair::{Repair, repair},
    shelf::Shelf,
    tally::{Tallies, Tally},
    write::Writer,
};
use self::{
    readers::Readers,
    write::{Change, Queue},
};
use crate::support::{files::blocking, supervision::ChildSpec};

/// One event, ready to store.
#[derive(Debug, Clone)]
pub(crate) struct Record {
    seq: u64,
    at: Timestamp,
    body: String,
}

impl Record {
    pub(crate) fn new(seq: u64, at: Timestamp, event: &Event) -> Self {
        Self { seq, at, body: to_json(event) }
    }

    /// A whole history.
    pub(crate) fn all(events: impl IntoIterator<Item = (Timestamp, Event)>) -> Vec<Self> {
        (1..).zip(events).map(|(seq, (at, event))| Self::new(seq, at, &event)).collect()
    }

    pub(crate) fn for_standby(&self) -> replica::Record {
        replica::Record { at: self.at, body: self.body.clone() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.body.len()
    }
}

/// A cheap handle. Changes wait in its queue while the [`Writer`] restarts.
#[derive(Clone)]
pub(crate) struct Journal(Arc<Inner>);

struct Inner {
    path: PathBuf,
    queue: Queue,
    readers: Readers,
}

impl Journal {
    /// Checks the file and its version. Unless `may_create`, a missing or empty file is damage, because
    /// this home has had a journal. The caller holds the home's lock.
    pub(crate) fn open(path: PathBuf, may_create: bool) -> Result<Self, JournalError> {
        repair::finish_swap(&path)?;
        let connection = schema::open_or_create(&path, may_create)?;
        Ok(Self(Arc::new(Inner { path, queue: Queue::default(), readers: Readers::new(connection) })))
    }

    /// The actor that writes it.
    pub(crate) fn spec(&self) -> ChildSpec {
        let journal = self.clone();
        ChildSpec::actor("journal", || Writer, move || journal.clone())
    }

    /// Preallocates the write-ahead log, since a sync that grows a file is 50% slower. Call only before the [`Writer`]
    /// starts.
    pub(crate) fn reserve_log(&self) {
        // If this fails, commits grow the log as needed.
        let _ = schema::lengthen_log(&self.0.path);
    }

    /// Stores the records that brought `agent` to its present state, and its row in the directory.
    pub(crate) async fn append(&self, agent: &Agent, records: Vec<Record>) -> Result<(), JournalError> {
        let checkpoint = read::is_checkpoint_due(agent.version(), records.len());
        self.commit(Change::append(agent, records, agent.is_busy(), checkpoint)).await
    }

    /// As [`Self::append`], but they reach the disk only with the next commit or [`Self::sync`].
    pub(crate) async fn append_unsynced(
        &self,
        agent: &Agent,
        records: Vec<Record>,
    ) -> Result<(), JournalError> {
        let checkpoint = read::is_checkpoint_due(agent.version(), records.len());
        let append = Change::append(agent, records, agent.is_busy(), checkpoint);
        self.commit(Change::Unsynced(Box::new(append))).await
    }

    /// Leaves no deleted text in the write-ahead log. SQLite removes that only if its last connection closes alone.
    pub(crate) async fn empty_log(&self) -> Result<(), JournalError> {
        self.commit(Change::EmptyLog).await
    }

    /// Returns once all that has been appended is on disk, which is nearly always at once.
    pub(crate) async fn sync(&self) -> Result<(), JournalError> {
        if self.0.queue.is_synced() { Ok(()) } else { self.commit(Change::Nothing).await }
    }

    /// Replaces all the records of `agent` with those that give its present state.
    pub(crate) async fn replace(&self, agent: &Agent, records: Vec<Record>) -> Result<(), JournalError> {
        let append = Change::append(agent, records, agent.is_busy(), false);
        self.commit(Change::Together(vec![Change::Evict(agent.id()), append])).await
    }

    /// Takes the history of an agent that has moved here, in the place of its [`Fact::Arrival`]. Its earlier records are in
    /// `staged`, and `latest` follow them.
    pub(crate) async fn import(
        &self,
        agent: &Agent,
        staged: Option<PathBuf>,
        latest: Vec<Record>,
    ) -> Result<(), JournalError> {
        let (id, checkpoint) = (agent.id(), agent.version() >= read::RECORDS_PER_CHECKPOINT);
        let mut changes =
            vec![Change::Evict(id), Change::Fact { fact: Fact::Arrival, key: id.to_string(), value: None }];
        changes.extend(staged.map(|file| Change::Import(id, file)));
        changes.push(Change::append(agent, latest, true, checkpoint));
        self.commit(Change::Together(changes)).await
    }

    pub(crate) async fn forget(&self, deleted: Vec<AgentId>) -> Result<(), JournalError> {
        self.commit(Change::Forget(deleted)).await
    }

    /// Whether the agent's record `seq` is here, and was not made later than `latest`.
    pub(crate) async fn has_record(
        &self,
        agent: AgentId,
        seq: u64,
        latest: Timestamp,
    ) -> Result<bool, JournalError> {
        self.read(move |connection| {
            let mut has = false;
            read::walk(connection, agent, seq.saturating_sub(1), |record| {
                // Format 1 gave rows no time, and a repair gives its own time to a lost record.
                has = record.at <= latest || latest == Timestamp::default() || record.event == Event::Lost;
                false
            })?;
            Ok(has)
        })
        .await
    }

    /// Drops the records of an agent that has moved away, and keeps the row that says where it is.
    pub(crate) async fn evict(&self, agent: AgentId, row: Option<&Summary>) -> Result<(), JournalError> {
        let rows = row.into_iter().cloned().collect();
        self.commit(Change::Together(vec![Change::Evict(agent), Change::Rows(rows)])).await
    }

    pub(crate) async fn records(&self, agent: AgentId) -> Result<Vec<(Timestamp, Event)>, JournalError> {
        self.read(move |connection| {
            let mut records = Vec::new();
            read::walk(connection, agent, 0, |record| {
                records.push((record.at, record.event));
                true
            })?;
            Ok(records)
        })
        .await
    }

    /// The next few megabytes of records, for a standby that holds the first `after`.
    pub(crate) async fn copies(
        &self,
        agent: AgentId,
        after: u64,
    ) -> Result<Vec<replica::Record>, JournalError> {
        const PAGE_BYTES: usize = 2 * 1024 * 1024;
        self.read(move |connection| {
            let (mut records, mut bytes) = (Vec::new(), 0);
            read::walk(connection, agent, after, |record| {
                let body = to_json(&record.event);
                bytes += body.len();
                records.push(replica::Record { at: record.at, body });
                bytes < PAGE_BYTES
            })?;
            Ok(records)
        })
        .await
    }

    /// Drops all of an agent but the tombstone in the directory.
    pub(crate) async fn purge(&self, agent: AgentId) -> Result<(), JournalError> {
        self.commit(Change::Purge(agent)).await
    }

    /// Keeps other nodes' rows, to show them after a restart. Their owners send them again, so no one waits.
    pub(crate) fn remember_rows<'a>(&self, rows: impl Iterator<Item = &'a Summary>) {
        let rows: Vec<_> = rows.cloned().collect();
        if !rows.is_empty() {
            self.0.queue.push(Change::Rows(rows), None);
        }
    }

    pub(crate) fn shelf(&self) -> Result<Shelf, JournalError> {
        Shelf::open(&self.0.path)
    }

    /// Takes the rows of whole families out of those that a start reads. The change is queued at the call.
    pub(crate) fn shelve(
        &self,
        rows: Vec<Arc<Summary>>,
        here: NodeId,
    ) -> impl Future<Output = Result<(), JournalError>> + use<> {
        self.commit(Change::Shelve { rows, here })
    }

    /// Call only before the directory is opened.
    pub(crate) async fn empty_shelf(&self) -> Result<(), JournalError> {
        self.commit(Change::EmptyShelf).await
    }

    /// Whether the agent's records are here, be it shelved or not.
    pub(crate) async fn is_resident(&self, agent: AgentId) -> Result<bool, JournalError> {
        self.read(move |connection| read::is_resident(connection, agent)).await
    }

    /// The change is queued at the call, so changes commit in the order of the calls. None removes the fact.
    pub(crate) fn set<T: Serialize>(
        &self,
        fact: Fact,
        key: String,
        value: Option<&T>,
    ) -> impl Future<Output = Result<(), JournalError>> + use<T> {
        self.commit(Change::Fact { fact, key, value: value.map(to_json) })
    }

    /// As [`Self::set`], for a fact that matters only together with a later commit, which also syncs it.
    pub(crate) fn set_unsynced<T: Serialize>(
        &self,
        fact: Fact,
        key: String,
        value: &T,
    ) -> impl Future<Output = Result<(), JournalError>> + use<T> {
        self.commit(Change::Unsynced(Box::new(Change::Fact { fact, key, value: Some(to_json(value)) })))
    }

    pub(crate) async fn get<T: DeserializeOwned + Send + 'static>(
        &self,
        fact: Fact,
        key: String,
    ) -> Result<Option<T>, JournalError> {
        self.read(move |connection| read::fact(connection, fact, &key)).await
    }

    /// Those that are damaged are left out, so that the node can start.
    pub(crate) async fn all<T: DeserializeOwned + Send + 'static>(
        &self,
        fact: Fact,
    ) -> Result<Vec<T>, JournalError> {
        self.read(move |connection| read::facts(connection, fact)).await
    }

    /// The rows that are not shelved. Damaged ones are left out. Their agents' records, or their own nodes, give them again.
    pub(crate) async fn directory(&self) -> Result<Vec<Summary>, JournalError> {
        self.read(read::directory).await
    }

    /// The agents whose records are here, but for the shelved, and whether each has work that goes on without further input.
    pub(crate) async fn residents(&self) -> Result<Vec<(AgentId, bool)>, JournalError> {
        self.read(read::residents).await
    }

    /// Replays an agent. One with no records is unborn.
    pub(crate) async fn load(&self, agent: AgentId) -> Result<Agent, JournalError> {
        // A killed worker may have left a commit in the queue. Wait for it, whether it succeeds or not.
        let _ = self.commit(Change::Nothing).await;
        self.read(move |connection| read::agent(connection, agent)).await
    }

    /// The agent as it was at one of its records.
    pub(crate) async fn load_at(&self, agent: AgentId, seq: u64) -> Result<Agent, JournalError> {
        self.read(move |connection| read::agent_at(connection, agent, seq)).await
    }

    /// Replays the user outbox past its damaged records. Every command needs it, and it holds nothing but mail
    /// on its way.
    pub(crate) async fn load_past_damage(
        &self,
        user_outbox: AgentId,
        now: Timestamp,
    ) -> Result<Agent, JournalError> {
        self.read(move |connection| read::past_damage(connection, user_outbox, now)).await
    }

    /// The next part of the transcript, from the records in `after + 1..=through`.
    pub(crate) async fn page(&self, agent: AgentId, after: u64, through: u64) -> Result<Page, JournalError> {
        self.read(move |connection| read::page(connection, agent, after, through)).await
    }

    pub(crate) fn page_blocking(
        &self,
        agent: AgentId,
        after: u64,
        through: u64,
    ) -> Result<Page, JournalError> {
        self.read_blocking(|connection| read::page(connection, agent, after, through))
    }

    /// The `last` entries up to the record `through`.
    pub(crate) async fn tail(
        &self,
        agent: AgentId,
        through: u64,
        last: usize,
    ) -> Result<read::Tail, JournalError> {
        self.read(move |connection| read::tail(connection, agent, through, last)).await
    }

    /// The transcript's last messages, oldest first.
    pub(crate) async fn recent(&self, agent: AgentId, limit: usize) -> Result<Vec<Entry>, JournalError> {
        self.read(move |connection| read::recent(connection, agent, limit)).await
    }

    fn commit(&self, change: Change) -> impl Future<Output = Result<(), JournalError>> + use<> {
        let (reply, committed) = oneshot::channel();
        self.0.queue.push(change, Some(reply));
        async { committed.await.unwrap_or(Err(JournalError::Interrupted)) }
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, JournalError> + Send + 'static,
    ) -> Result<T, JournalError> {
        let journal = self.clone();
        blocking(move || journal.read_blocking(query)).await
    }

    fn read_blocking<T>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, JournalError>,
    ) -> Result<T, JournalError> {
        self.0.readers.with(&self.0.path, query)
    }
}

/// How a report names an agent.
fn label(id: AgentId, row: Option<&Summary>) -> String {
    row.map_or_else(|| id.to_string(), |row| format!("{} ({id})", row.name))
}

fn to_json<T: Serialize>(value: &T) -> String {
    serde_json::to_string(value).expect("stored types have only text keys and cannot fail to serialize")
}
