//! Reading the journal. A record that fails its check is reported as damage, never skipped.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;
use troupe_core::{Agent, Event, transcript};
use troupe_protocol::{
    AgentId, RELEASE, Timestamp,
    agent::Summary,
    transcript::{Entry, Item},
};

use super::{
    error::JournalError,
    fact::Fact,
    scan,
    schema::{checksum, key},
};

/// Waking an agent replays at most this many records.
pub(super) const RECORDS_PER_CHECKPOINT: u64 = 4096;
/// A page of transcript ends with the record that takes it past this.
const PAGE_BYTES: usize = 1024 * 1024;

pub(crate) struct Page {
    pub(crate) entries: Vec<Entry>,
    /// The last record read. It has not moved if there were no more.
    pub(crate) through: u64,
}

pub(crate) struct Tail {
    /// Oldest first.
    pub(crate) entries: Vec<Entry>,
    /// There are entries before these.
    pub(crate) earlier: bool,
    /// The newest record read.
    pub(crate) through: u64,
}

/// A record that has passed its check.
pub(super) struct Stored {
    pub(super) seq: u64,
    pub(super) at: Timestamp,
    pub(super) event: Event,
    bytes: usize,
}

pub(super) fn is_checkpoint_due(version: u64, appended: usize) -> bool {
    version % RECORDS_PER_CHECKPOINT < appended as u64
}

pub(super) fn agent(connection: &Connection, id: AgentId) -> Result<Agent, JournalError> {
    agent_at(connection, id, u64::MAX)
}

pub(super) fn agent_at(connection: &Connection, id: AgentId, seq: u64) -> Result<Agent, JournalError> {
    let mut agent =
        checkpoint(connection, id).filter(|agent| agent.version() < seq).unwrap_or_else(|| Agent::new(id));
    walk(connection, id, agent.version(), |record| {
        agent.apply(&record.event, record.at);
        record.seq < seq
    })?;
    Ok(agent)
}

pub(super) fn past_damage(
    connection: &Connection,
    id: AgentId,
    now: Timestamp,
) -> Result<Agent, JournalError> {
    let mut agent = checkpoint(connection, id).unwrap_or_else(|| Agent::new(id));
    let last = version(connection, id)?;
    loop {
        let walked = walk(connection, id, agent.version(), |record| {
            agent.apply(&record.event, record.at);
            true
        });
        match walked {
            Err(JournalError::Damaged(_)) if agent.version() < last => agent.apply(&Event::Lost, now),
            walked => return walked.map(|()| agent),
        }
    }
}

pub(super) fn page(
    connection: &Connection,
    agent: AgentId,
    after: u64,
    through: u64,
) -> Result<Page, JournalError> {
    let (mut page, mut bytes) = (Page { entries: Vec::new(), through: after }, 0);
    if after < through {
        walk(connection, agent, after, |record| {
            page.entries.extend(transcript::entry(record.seq, record.at, &record.event));
            page.through = record.seq;
            bytes += record.bytes;
            record.seq < through && bytes < PAGE_BYTES
        })?;
    }
    Ok(page)
}

/// Reads backwards, so that its cost does not grow with the transcript.
pub(super) fn tail(
    connection: &Connection,
    agent: AgentId,
    through: u64,
    last: usize,
) -> Result<Tail, JournalError> {
    let mut expected = version(connection, agent)?.min(through);
    let sql = "SELECT seq, at, checksum, body FROM records WHERE agent = ? AND seq <= ? ORDER BY seq DESC";
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query([key(agent), i64::try_from(through).unwrap_or(i64::MAX)])?;
    let (mut tail, mut bytes) = (Tail { entries: Vec::new(), earlier: false, through: 0 }, 0);
    while !tail.earlier {
        let stored = rows.next()?.map(|row| record(agent, row)).transpose()?;
        if stored.as_ref().map_or(0, |stored| stored.seq) < expected {
            return Err(JournalError::Damaged(format!("record {expected} of agent {agent} is missing")));
        }
        let Some(stored) = stored else { break };
        (tail.through, expected) = (tail.through.max(stored.seq), stored.seq.saturating_sub(1));
        let Some(entry) = transcript::entry(stored.seq, stored.at, &stored.event) else { continue };
        if tail.entries.len() < last && bytes < PAGE_BYTES {
            tail.entries.push(entry);
            bytes += stored.bytes;
        } else {
            tail.earlier = true;
        }
    }
    tail.entries.reverse();
    Ok(tail)
}

/// Shows `visit` each record past `after`, for as long as it returns true. A gap is damage, and so is an
/// end before the version in the agent's row.
pub(super) fn walk(
    connection: &Connection,
    id: AgentId,
    after: u64,
    mut visit: impl FnMut(Stored) -> bool,
) -> Result<(), JournalError> {
    let Ok(bound) = i64::try_from(after) else { return Ok(()) };
    let expected = version(connection, id)?;
    let sql = "SELECT seq, at, checksum, body FROM records WHERE agent = ? AND seq > ? ORDER BY seq";
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query([key(id), bound])?;
    for seq in after + 1.. {
        let missing = || JournalError::Damaged(format!("record {seq} of agent {id} is missing"));
        let stored = match rows.next().map_err(JournalError::from) {
            Ok(Some(row)) => record(id, row)?,
            Ok(None) if seq > expected => break,
            Ok(None) => return Err(missing()),
            // Reading past the agent's last record hit damage in the next agent's pages.
            Err(JournalError::Damaged(_)) if expected > 0 && seq > expected => break,
            Err(JournalError::Damaged(_)) => return Err(unreadable(id, seq)),
            Err(error) => return Err(error),
        };
        if stored.seq != seq {
            return Err(missing());
        }
        if !visit(stored) {
            break;
        }
    }
    Ok(())
}

/// 0 if the agent's row is absent or damaged. Its records can be read without it.
fn version(connection: &Connection, id: AgentId) -> Result<u64, JournalError> {
    match stored_version(connection, id).map_err(JournalError::from) {
        Err(JournalError::Damaged(_)) => Ok(0),
        found => found,
    }
}

pub(super) fn stored_version(connection: &Connection, id: AgentId) -> rusqlite::Result<u64> {
    let sql = "SELECT coalesce((SELECT version FROM agents WHERE id = ?1), (SELECT version FROM shelf WHERE id = ?1), 0)";
    connection.prepare_cached(sql)?.query_row([key(id)], |row| row.get(0))
}

pub(super) fn is_resident(connection: &Connection, id: AgentId) -> Result<bool, JournalError> {
    match stored_version(connection, id).map_err(JournalError::from) {
        Err(JournalError::Damaged(_)) => {
            Ok(connection.prepare("SELECT 1 FROM records WHERE agent = ?")?.exists([key(id)])?)
        }
        found => Ok(found? > 0),
    }
}

/// A checkpoint is only a cache, so an unreadable one is ignored.
pub(super) fn checkpoint(connection: &Connection, id: AgentId) -> Option<Agent> {
    let sql = "SELECT checksum, state FROM checkpoints WHERE agent = ? AND release = ?";
    let mut statement = connection.prepare_cached(sql).ok()?;
    statement.query_row(params![key(id), RELEASE], |row| Ok(checked(row, 0, &[key(id)]))).ok()?
}

/// Takes the columns `seq, at, checksum, body`.
pub(super) fn record(agent: AgentId, row: &Row<'_>) -> Result<Stored, JournalError> {
    let (seq, at): (u64, u64) = (row.get(0)?, row.get(1)?);
    let event = checked(row, 2, &[key(agent), seq.cast_signed(), at.cast_signed()]);
    let bytes = row.get_ref(3)?.as_bytes().map_or(0, <[u8]>::len);
    Ok(Stored { seq, at: Timestamp(at), event: event.ok_or_else(|| unreadable(agent, seq))?, bytes })
}

fn unreadable(agent: AgentId, seq: u64) -> JournalError {
    JournalError::Damaged(format!("record {seq} of agent {agent} is unreadable"))
}

/// The JSON in the column after the checksum at `column`.
fn checked<T: DeserializeOwned>(row: &Row<'_>, column: usize, numbers: &[i64]) -> Option<T> {
    let json = row.get_ref(column + 1).ok()?.as_bytes().ok()?;
    (row.get::<_, u32>(column).ok()? == checksum(numbers, json)).then(|| serde_json::from_slice(json).ok())?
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
        let Stored { seq, at, event, .. } = record(agent, row)?;
        let is_message = |entry: &Entry| match entry.item {
            Item::Heard(_) | Item::Reply { .. } | Item::Compacted(_) => true,
            Item::Result { .. } => matches!(event, Event::CallClosed { .. }),
            _ => false,
        };
        entries.extend(transcript::entry(seq, at, &event).filter(is_message));
    }
    entries.reverse();
    Ok(entries)
}

pub(super) fn directory(connection: &Connection) -> Result<Vec<Summary>, JournalError> {
    let rows = scan::rows(connection)?.noting_damage("the directory");
    Ok(rows.into_iter().filter_map(|row| row.summary).collect())
}

pub(super) fn residents(connection: &Connection) -> Result<Vec<(AgentId, bool)>, JournalError> {
    let rows = scan::rows(connection)?;
    let mut residents: BTreeMap<AgentId, bool> = BTreeMap::new();
    if !rows.is_whole {
        // Only a replay can tell whether an agent without its row has work.
        residents.extend(scan::authors(connection)?.found.into_iter().map(|id| (id, true)));
    }
    residents.extend(rows.found.into_iter().filter(|row| row.version > 0).map(|row| (row.id, row.busy)));
    Ok(residents.into_iter().collect())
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
    let scan = scan::facts(connection, fact, |json| serde_json::from_slice(json).ok())?;
    Ok(scan.noting_damage(&format!("the stored {}s", fact.as_str())))
}

fn parse_fact<T: DeserializeOwned>(fact: Fact, value: &str) -> Result<T, JournalError> {
    serde_json::from_str(value)
        .map_err(|_| JournalError::Damaged(format!("a stored {} is unreadable", fact.as_str())))
}
