//! Opening the file: its settings, its tables and its format version.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags};
use troupe_protocol::AgentId;

use super::error::JournalError;
use crate::support::files;

/// Covers the tables and the JSON in them. It is SQLite's `user_version`.
pub(super) const FORMAT: u32 = 2;
/// What format 2 added.
const SHELF: &str = include_str!("shelf.sql");
/// Fixed, so that a repair needs no header to find the pages.
pub(super) const PAGE_BYTES: usize = 4096;
/// Just past the 1,000 pages at which SQLite starts the log anew.
pub(super) const USUAL_LOG_BYTES: u64 = 4 << 20;
const BUSY_LIMIT: Duration = Duration::from_secs(10);
/// How long the writer waits for readers to finish before it gives up emptying the log.
const READER_GRACE: Duration = Duration::from_millis(100);

pub(super) fn open_or_create(path: &Path, may_create: bool) -> Result<Connection, JournalError> {
    if may_create {
        // SQLite gives the files beside it the same mode.
        files::private().open(path)?;
    } else {
        require_content(path)?;
    }
    let connection = connect(path)?;
    if may_create && format(&connection)? == 0 {
        connection.pragma_update(None, "page_size", PAGE_BYTES)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        let tables = include_str!("schema.sql");
        connection
            .execute_batch(&format!("BEGIN; {tables} {SHELF} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
    }
    require_known_format(&connection, path)?;
    if format(&connection)? == 1 {
        connection.execute_batch(&format!("BEGIN; {SHELF} PRAGMA user_version = 2; COMMIT;"))?;
    }
    Ok(connection)
}

/// It never changes the journal, not even to fold the log into it.
pub(super) fn open_read_only(path: &Path) -> Result<Connection, JournalError> {
    require_content(path)?;
    let connection = open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    require_known_format(&connection, path)?;
    if format(&connection)? == 1 {
        // An empty shelf in memory, so that the same queries serve.
        connection.pragma_update(None, "temp_store", "MEMORY")?;
        connection.execute_batch(&SHELF.replace("CREATE TABLE", "CREATE TEMP TABLE"))?;
    }
    Ok(connection)
}

pub(super) fn connect(path: &Path) -> Result<Connection, JournalError> {
    let connection = open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // Before the settings, which read tables that a newer release may spell in a way this one cannot.
    refuse_newer(format(&connection)?)?;
    // `fullfsync` is for macOS, where a plain fsync stops at the drive's cache. `secure_delete` takes a
    // deleted agent's text out of the file, and leaves no stale page for a repair to mistake.
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
         PRAGMA journal_size_limit = 16777216;",
    )?;
    Ok(connection)
}

/// Whether this connection's commits wait for the disk. Either way, a power cut leaves a prefix of them.
pub(super) fn sync_commits(connection: &Connection, syncs: bool) -> rusqlite::Result<()> {
    connection.execute_batch(if syncs { "PRAGMA synchronous = FULL" } else { "PRAGMA synchronous = NORMAL" })
}

/// Rewrites the first page unchanged.
pub(super) fn touch(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "user_version", format(connection)?)
}

fn open(path: &Path, access: OpenFlags) -> Result<Connection, JournalError> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_LIMIT)?;
    Ok(connection)
}

/// Opening an empty file would delete the write-ahead log beside it, which may hold everything.
fn require_content(path: &Path) -> Result<(), JournalError> {
    // SQLite counts a file of one byte as empty too.
    if path.metadata().is_ok_and(|file| file.len() > 1) { Ok(()) } else { Err(emptied(path)) }
}

fn require_known_format(connection: &Connection, path: &Path) -> Result<(), JournalError> {
    match format(connection)? {
        0 => Err(emptied(path)),
        found => refuse_newer(found),
    }
}

pub(super) fn refuse_newer(found: u32) -> Result<(), JournalError> {
    if found > FORMAT { Err(JournalError::Newer { found, known: FORMAT }) } else { Ok(()) }
}

fn format(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

fn emptied(path: &Path) -> JournalError {
    JournalError::Damaged(format!("{} is missing or empty, though this home has had one", path.display()))
}

/// Folds the write-ahead log into the file and empties it, since it holds earlier states of pages.
pub(super) fn empty_log(connection: &Connection) -> rusqlite::Result<()> {
    connection.busy_timeout(READER_GRACE)?;
    let emptied = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
    connection.busy_timeout(BUSY_LIMIT).and(emptied)
}

/// Pads the log with zeros, which SQLite takes for its end. Nothing may be writing to it.
pub(super) fn lengthen_log(path: &Path) -> io::Result<()> {
    let mut log = File::options().append(true).open(beside(path, "-wal"))?;
    let length = log.metadata()?.len();
    let mut zeros = io::repeat(0).take(USUAL_LOG_BYTES.saturating_sub(length));
    // On a full disk, undo the padding: other files need the space more.
    io::copy(&mut zeros, &mut log).map(drop).or_else(|_| log.set_len(length))
}

/// The file whose name is the journal's with this added.
pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// SQLite's integers are signed.
pub(super) fn key(agent: AgentId) -> i64 {
    agent.0.cast_signed()
}

pub(super) fn agent_of(key: i64) -> AgentId {
    AgentId(key.cast_unsigned())
}

/// Covers the row's keys too, so that a valid row in the wrong place is detected.
pub(super) fn checksum(numbers: &[i64], json: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    numbers.iter().for_each(|number| hasher.update(&number.to_le_bytes()));
    hasher.update(json);
    hasher.finalize()
}
