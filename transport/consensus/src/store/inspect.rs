//! Checks the file without changing it.

use std::path::Path;

use openraft::{LogId, Vote};
use rusqlite::{Connection, OpenFlags};

use super::{BoxError, FORMAT, Slot, StoreError, View, log, machine::StoredSnapshot};

/// Reads and checks a whole existing file. It is safe while the node is running.
pub fn inspect(path: &Path) -> Result<View, StoreError> {
    match read_all(path) {
        Ok((format, _)) if format > FORMAT => Err(StoreError::Newer { path: path.to_owned(), format }),
        Ok((_, view)) => Ok(view.unwrap_or_else(View::blank)),
        Err(cause) => Err(StoreError::Unusable { path: path.to_owned(), cause: cause.to_string() }),
    }
}

/// Also returns the file's format version. The view is `None` if the file is empty or newer.
fn read_all(path: &Path) -> Result<(u32, Option<View>), BoxError> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let format = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format != FORMAT {
        return Ok((format, None));
    }
    let outcome: String = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if outcome != "ok" {
        return Err(outcome.replace('\n', " ").into());
    }
    Slot::Vote.get::<Vote<u64>>(&db)?;
    Slot::Purged.get::<LogId<u64>>(&db)?;
    Slot::Snapshot.get::<StoredSnapshot>(&db)?;
    log::entries(&db, "SELECT entry FROM log", [])?;
    Ok((format, Slot::View.get(&db)?))
}
