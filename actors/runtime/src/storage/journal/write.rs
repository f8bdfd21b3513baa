//! The one writer, and its group commit.

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

use parking_lot::{Condvar, Mutex};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef};
use rusqlite::{Connection, TransactionBehavior, params};
use tokio::sync::oneshot;
use troupe_core::Agent;
use troupe_protocol::{
    AgentId, NodeId, RELEASE,
    agent::{Status, Summary},
};

use super::{
    Journal, Record,
    error::JournalError,
    fact::Fact,
    schema::{self, checksum, key},
    shelving, to_json,
};
use crate::storage::{sqlite, staging};

pub(super) enum Change {
    Append {
        agent: AgentId,
        version: u64,
        records: Vec<Record>,
        summary: Option<String>,
        busy: bool,
        checkpoint: Option<String>,
    },
    /// Drops an agent's records.
    Evict(AgentId),
    /// Drops an agent's records and, for a root, its family's environment.
    Purge(AgentId),
    /// Adds the first records of an agent, from a file of [`staging::RECORDS`].
    Import(AgentId, PathBuf),
    /// Drops the rows of deleted agents.
    Forget(Vec<AgentId>),
    /// All or none.
    Together(Vec<Change>),
    Rows(Vec<Summary>),
    Shelve {
        rows: Vec<Arc<Summary>>,
        here: NodeId,
    },
    EmptyShelf,
    Fact {
        fact: Fact,
        key: String,
        value: Option<String>,
    },
    /// Written without a sync. Any later commit makes it durable, since the log is one file that is synced whole.
    Unsynced(Box<Change>),
    /// Empties the write-ahead log, which holds earlier states of pages.
    EmptyLog,
    /// Completes once everything queued before it is on disk.
    Nothing,
}

impl Change {
    fn frees_space(&self) -> bool {
        match self {
            Self::Evict(_) | Self::Purge(_) | Self::Forget(_) => true,
            Self::Together(changes) => changes.iter().any(Self::frees_space),
            _ => false,
        }
    }

    pub(super) fn append(agent: &Agent, records: Vec<Record>, busy: bool, with_checkpoint: bool) -> Self {
        Self::Append {
            agent: agent.id(),
            version: agent.version(),
            records,
            summary: agent.summary().as_ref().map(to_json),
            busy,
            checkpoint: with_checkpoint.then(|| to_json(agent)),
        }
    }
}

type Reply = oneshot::Sender<Result<(), JournalError>>;

/// Each worker waits for its commit before it makes another, which bounds the queue.
#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Vec<(Change, Option<Reply>)>>,
    filled: Condvar,
    /// False while the log may end in changes that a power cut would undo, as it may after a crash.
    is_synced: AtomicBool,
}

impl Queue {
    pub(super) fn push(&self, change: Change, reply: Option<Reply>) {
        self.waiting.lock().push((change, reply));
        self.filled.notify_one();
    }

    pub(super) fn is_synced(&self) -> bool {
        self.is_synced.load(Ordering::SeqCst)
    }

    /// Everything that waits. Empty only once the writer is closing.
    fn take(&self, closing: &AtomicBool) -> Vec<(Change, Option<Reply>)> {
        let mut waiting = self.waiting.lock();
        self.filled
            .wait_while(&mut waiting, |waiting| waiting.is_empty() && !closing.load(Ordering::Relaxed));
        std::mem::take(&mut *waiting)
    }
}

/// The actor that owns the writing thread. Changes go straight to the thread, which saves each commit a hop.
pub(crate) struct Writer;

pub(crate) struct WriterThread {
    journal: Journal,
    closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Actor for Writer {
    type Msg = ();
    type State = WriterThread;
    type Arguments = Journal;

    async fn pre_start(
        &self,
        myself: ActorRef<()>,
        journal: Journal,
    ) -> Result<WriterThread, ActorProcessingErr> {
        let mut connection = schema::connect(&journal.0.path)?;
        let closing = Arc::new(AtomicBool::new(false));
        let (source, is_closing) = (journal.clone(), closing.clone());
        let thread = thread::Builder::new().name("journal".into()).spawn(move || {
            let _tie = KillOnDrop(myself.get_cell());
            let queue = &source.0.queue;
            while let group @ [_, ..] = queue.take(&is_closing).as_mut_slice() {
                commit_group(&mut connection, &queue.is_synced, group);
            }
        })?;
        Ok(WriterThread { journal, closing, thread: Some(thread) })
    }
}

impl Drop for WriterThread {
    fn drop(&mut self) {
        let queue = &self.journal.0.queue;
        // Under the lock, so that the thread cannot miss it between its check and its wait.
        let waiting = queue.waiting.lock();
        self.closing.store(true, Ordering::Relaxed);
        drop(waiting);
        queue.filled.notify_all();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Turns the thread's panic into the actor's crash.
struct KillOnDrop(ActorCell);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill();
    }
}

fn commit_group(connection: &mut Connection, is_synced: &AtomicBool, group: &mut [(Change, Option<Reply>)]) {
    let result = commit(connection, is_synced, group.iter().map(|(change, _)| change));
    if result.is_err() && group.len() > 1 {
        // A change that hits a damaged page must not fail the others.
        return group.chunks_mut(1).for_each(|alone| commit_group(connection, is_synced, alone));
    }
    if result.is_ok() {
        let has = |test: fn(&Change) -> bool| group.iter().any(|(change, _)| test(change));
        // Failing only leaves the space in use, or the text there until the log is next written over.
        let shrank = has(Change::frees_space) && sqlite::shrink(connection).unwrap_or(true);
        if shrank || has(|change| matches!(change, Change::Purge(_) | Change::EmptyLog)) {
            let _ = schema::empty_log(connection);
        }
    }
    for reply in group.iter_mut().filter_map(|(_, reply)| reply.take()) {
        let _ = reply.send(result.clone());
    }
}

fn commit<'a>(
    connection: &mut Connection,
    is_synced: &AtomicBool,
    mut changes: impl Iterator<Item = &'a Change> + Clone,
) -> Result<(), JournalError> {
    let was_synced = is_synced.load(Ordering::SeqCst);
    if was_synced && changes.clone().all(|change| matches!(change, Change::Nothing)) {
        return Ok(());
    }
    let syncs = changes.clone().any(|change| !matches!(change, Change::Unsynced(_)));
    is_synced.store(was_synced && syncs, Ordering::SeqCst);
    if !(was_synced && syncs) {
        schema::sync_commits(connection, syncs)?;
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    changes.clone().try_for_each(|change| write(&transaction, change))?;
    // SQLite syncs only a commit that alters a page, and only a new record is sure to alter one.
    let adds_records =
        |change: &Change| matches!(change, Change::Append { records, .. } if !records.is_empty());
    if syncs && !was_synced && !changes.any(adds_records) {
        schema::touch(&transaction)?;
    }
    transaction.commit()?;
    is_synced.store(syncs, Ordering::SeqCst);
    Ok(())
}

pub(super) fn write(connection: &Connection, change: &Change) -> rusqlite::Result<()> {
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| {
        connection.prepare_cached(sql)?.execute(values).map(drop)
    };
    match change {
        Change::Append { agent, version, records, summary, busy, checkpoint } => {
            records.iter().try_for_each(|record| insert(connection, *agent, record))?;
            let agent = key(*agent);
            if let Some(state) = checkpoint {
                let values = params![agent, RELEASE, checksum(&[agent], state.as_bytes()), state];
                run("REPLACE INTO checkpoints VALUES (?, ?, ?, ?)", values)?;
            }
            run("REPLACE INTO agents VALUES (?, ?, ?, ?)", params![agent, version, busy, summary])
        }
        Change::Evict(agent) => {
            shelving::copy_back(connection, *agent)?;
            run("DELETE FROM records WHERE agent = ?", params![key(*agent)])?;
            run("DELETE FROM checkpoints WHERE agent = ?", params![key(*agent)])?;
            run("UPDATE agents SET version = 0, busy = 0 WHERE id = ?", params![key(*agent)])
        }
        Change::Purge(agent) => {
            write(connection, &Change::Evict(*agent))?;
            shelving::remove(connection, *agent)?;
            write(connection, &Change::Fact { fact: Fact::Environment, key: agent.to_string(), value: None })
        }
        Change::Import(agent, file) => {
            let unreadable = |error: io::Error| rusqlite::Error::ToSqlConversionFailure(error.into());
            (1..).zip(staging::records(file).map_err(unreadable)?).try_for_each(|(seq, record)| {
                let (at, event) = record.map_err(unreadable)?;
                insert(connection, *agent, &Record::new(seq, at, &event))
            })
        }
        Change::Forget(agents) => agents.iter().try_for_each(|agent| {
            run("DELETE FROM agents WHERE id = ? AND version = 0", params![key(*agent)])
        }),
        Change::Rows(rows) => rows.iter().try_for_each(|row| {
            shelving::copy_back(connection, row.id)?;
            if row.status == Status::Deleted {
                shelving::remove(connection, row.id)?;
            }
            // While an agent that has left still has records here, its row must agree with them.
            let sql =
                "INSERT INTO agents VALUES (?, 0, 0, ?) ON CONFLICT DO UPDATE SET summary = excluded.summary
                WHERE version = 0 OR excluded.summary ->> 'status' = 'deleted'";
            run(sql, params![key(row.id), to_json(row)])
        }),
        Change::Shelve { rows, here } => {
            rows.iter().try_for_each(|row| shelving::shelve(connection, row, *here))
        }
        Change::EmptyShelf => shelving::empty(connection),
        Change::Fact { fact, key, value: Some(value) } => {
            run("REPLACE INTO facts VALUES (?, ?, ?)", params![fact.as_str(), key, value])
        }
        Change::Fact { fact, key, value: None } => {
            run("DELETE FROM facts WHERE kind = ? AND key = ?", params![fact.as_str(), key])
        }
        Change::Together(changes) => changes.iter().try_for_each(|change| write(connection, change)),
        Change::Unsynced(change) => write(connection, change),
        Change::EmptyLog | Change::Nothing => Ok(()),
    }
}

/// The primary key refuses a second writer's record.
pub(super) fn insert(connection: &Connection, agent: AgentId, record: &Record) -> rusqlite::Result<()> {
    let (agent, seq, at) = (key(agent), record.seq.cast_signed(), record.at.0.cast_signed());
    let values = params![agent, seq, at, checksum(&[agent, seq, at], record.body.as_bytes()), record.body];
    connection.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?, ?)")?.execute(values).map(drop)
}
