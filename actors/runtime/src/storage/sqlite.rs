//! Giving a database's free pages back to the disk, and copying one that is in use.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

/// Less free space than this is not worth a rewrite.
const LEAST_FREED: u64 = 4 << 20;

/// Rewrites the file once a quarter of it is free, so the cost stays in proportion to what was deleted. Returns whether
/// it did. The file gets smaller at the next checkpoint.
pub(super) fn shrink(connection: &Connection) -> rusqlite::Result<bool> {
    let number = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u64>(0));
    let free = number("freelist_count")?;
    let is_due = 4 * free >= number("page_count")? && free * number("page_size")? >= LEAST_FREED;
    if is_due {
        connection.execute_batch("VACUUM")?;
    }
    Ok(is_due)
}

/// Copies one committed state, and holds up no writer.
pub(super) fn copy(from: &Path, to: &Path) -> rusqlite::Result<()> {
    let source = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    source.execute("VACUUM INTO ?", [to.to_string_lossy()])?;
    Connection::open(to)?.pragma_update(None, "journal_mode", "WAL")
}
