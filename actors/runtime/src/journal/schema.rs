//! Opening the file: its settings, its tables and its format version.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags};
use troupe_protocol::AgentId;

use super::JournalError;
use crate::files;

/// Covers the tables and the JSON in them. It is SQLite's `user_version`.
const FORMAT: u32 = 1;

pub(super) fn open_or_create(path: &Path, may_create: bool) -> Result<Connection, JournalError> {
    let emptied = || {
        JournalError::Damaged(format!("{} is missing or empty, though this home has had one", path.display()))
    };
    if may_create {
        files::private().open(path).map_err(|error| JournalError::Unusable(error.to_string()))?;
    } else if path.metadata().map_or(true, |file| file.len() == 0) {
        // Opening an empty file would delete the write-ahead log beside it, which may hold everything.
        return Err(emptied());
    }
    let connection = connect(path)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        FORMAT => {}
        0 if may_create => {
            connection.pragma_update(None, "journal_mode", "WAL")?;
            let tables = include_str!("schema.sql");
            connection.execute_batch(&format!("BEGIN; {tables} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
        }
        0 => return Err(emptied()),
        found => return Err(JournalError::Newer { found, known: FORMAT }),
    }
    Ok(connection)
}

pub(super) fn connect(path: &Path) -> Result<Connection, JournalError> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    // `fullfsync` is for macOS, where a plain fsync stops at the drive's cache.
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216;",
    )?;
    Ok(connection)
}

/// SQLite's integers are signed.
pub(super) fn key(agent: AgentId) -> i64 {
    agent.0.cast_signed()
}

pub(super) fn agent_of(key: i64) -> AgentId {
    AgentId(key.cast_unsigned())
}

pub(super) fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}
