//! Reading the journal. Whatever fails its check is reported as damage, never skipped.

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;
use troupe_core::{Agent, Event, transcript};
use troupe_protocol::{
    AgentId, RELEASE, Timestamp,
    agent::Summary,
    transcript::{Entry, Item},
};

use super::{
    Fact, JournalError,
    schema::{agent_of, checksum, key},
};

/// Waking an agent replays at most this many records.
const RECORDS_PER_CHECKPOINT: u64 = 4096;
/// A page of transcript ends with the record that takes it past this.
const PAGE_BYTES: usize = 1024 * 1024;

pub(crate) struct Page {
    pub(crate) entries: Vec<Entry>,
    /// The last record read. It has not moved if there were no more.
    pub(crate) through: u64,
}

pub(super) fn is_checkpoint_due(version: u64, appended: usize) -> bool {
    version % RECORDS_PER_CHECKPOINT < appended as u64
}

pub(super) fn agent(connection: &Connection, id: AgentId) -> Result<Agent, JournalError> {
    let mut agent = checkpoint(connection, id).unwrap_or_else(|| Agent::new(id));
    let sql = "SELECT seq, at, checksum, body FROM records WHERE agent = ? AND seq > ? ORDER BY seq";
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(params![key(id), agent.version()])?;
    while let Some(row) = rows.next()? {
        let (seq, at, event) = record(id, row)?;
        if seq != agent.version() + 1 {
            break;
        }
        agent.apply(&event, at);
    }
    let mut statement = connection.prepare_cached("SELECT version FROM agents WHERE id = ?")?;
    let expected: u64 = statement.query_row([key(id)], |row| row.get(0)).optional()?.unwrap_or(0);
    if agent.version() < expected {
        return Err(JournalError::Damaged(format!(
            "record {} of agent {id} is missing",
            agent.version() + 1
        )));
    }
    Ok(agent)
}

/// A checkpoint is only a cache, so one that cannot be read is as good as none.
fn checkpoint(connection: &Connection, id: AgentId) -> Option<Agent> {
    let sql = "SELECT checksum, state FROM checkpoints WHERE agent = ? AND release = ?";
    let mut statement = connection.prepare_cached(sql).ok()?;
    statement.query_row(params![key(id), RELEASE], |row| Ok(checked(row, 0))).ok()?
}

/// Takes the columns `seq, at, checksum, body`.
pub(super) fn record(agent: AgentId, row: &Row<'_>) -> Result<(u64, Timestamp, Event), JournalError> {
    let seq = row.get(0)?;
    let event = checked(row, 2)
        .ok_or_else(|| JournalError::Damaged(format!("record {seq} of agent {agent} is unreadable")))?;
    Ok((seq, Timestamp(row.get(1)?), event))
}

/// The JSON in the column after the checksum at `column`.
fn checked<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Option<T> {
    let json = row.get_ref(column + 1).ok()?.as_bytes().ok()?;
    (row.get::<_, u32>(column).ok()? == checksum(json)).then(|| serde_json::from_slice(json).ok())?
}

pub(super) fn page(
    connection: &Connection,
    agent: AgentId,
    after: u64,
    through: u64,
) -> Result<Page, JournalError> {
    let sql =
        "SELECT seq, at, checksum, body FROM records WHERE agent = ? AND seq > ? AND seq <= ? ORDER BY seq";
    let mut statement = connection.prepare_cached(sql)?;
    let bound = |seq: u64| i64::try_from(seq).unwrap_or(i64::MAX);
    let mut rows = statement.query(params![key(agent), bound(after), bound(through)])?;
    let (mut page, mut bytes) = (Page { entries: Vec::new(), through: after }, 0);
    while bytes < PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        let (seq, at, event) = record(agent, row)?;
        bytes += row.get_ref(3)?.as_bytes().map_or(0, <[u8]>::len);
        page.entries.extend(transcript::entry(seq, at, &event));
        page.through = seq;
    }
    Ok(page)
}

pub(super) fn recent(
    connection: &Connection,
    agent: AgentId,
    limit: usize,
) -> Result<Vec<Entry>, JournalError> {
    let sql = "SELECT seq, at, checksum, body FROM records WHERE agent = ? ORDER BY seq DESC";
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query([key(agent)])?;
    let mut entries = Vec::new();
    while entries.len() < limit
        && let Some(row) = rows.next()?
    {
        let (seq, at, event) = record(agent, row)?;
        let is_message = |entry: &Entry| !matches!(entry.item, Item::TurnEnded { .. });
        let in_the_conversation = !matches!(event, Event::ExecStarted { .. } | Event::ExecEnded { .. });
        entries.extend(
            transcript::entry(seq, at, &event).filter(|entry| in_the_conversation && is_message(entry)),
        );
    }
    entries.reverse();
    Ok(entries)
}

/// An unreadable row is left out. Its agent's records, or its own node, give it again.
pub(super) fn directory(connection: &Connection) -> Result<Vec<Summary>, JournalError> {
    let mut statement = connection.prepare("SELECT summary FROM agents WHERE summary IS NOT NULL")?;
    let rows = statement.query_map([], |row| {
        Ok(serde_json::from_slice(row.get_ref(0)?.as_bytes().unwrap_or_default()).ok())
    })?;
    Ok(rows.filter_map(Result::transpose).collect::<Result<_, _>>()?)
}

pub(super) fn residents(connection: &Connection) -> Result<Vec<(AgentId, bool)>, JournalError> {
    let mut statement = connection.prepare("SELECT id, busy FROM agents WHERE version > 0")?;
    let rows = statement.query_map([], |row| Ok((agent_of(row.get(0)?), row.get(1)?)))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

pub(super) fn fact<T: DeserializeOwned>(
    connection: &Connection,
    fact: Fact,
    key: &str,
) -> Result<Option<T>, JournalError> {
    let mut statement = connection.prepare_cached("SELECT value FROM facts WHERE kind = ? AND key = ?")?;
    let value: Option<String> = statement.query_row([fact.as_str(), key], |row| row.get(0)).optional()?;
    value.map(|value| parse_fact(fact, &value)).transpose()
}

pub(super) fn facts<T: DeserializeOwned>(
    connection: &Connection,
    fact: Fact,
) -> Result<Vec<T>, JournalError> {
    let mut statement = connection.prepare("SELECT value FROM facts WHERE kind = ?")?;
    let values = statement.query_map([fact.as_str()], |row| row.get::<_, String>(0))?;
    values.map(|value| parse_fact(fact, &value?)).collect()
}

fn parse_fact<T: DeserializeOwned>(fact: Fact, value: &str) -> Result<T, JournalError> {
    serde_json::from_str(value)
        .map_err(|_| JournalError::Damaged(format!("a stored {} is unreadable", fact.as_str())))
}
