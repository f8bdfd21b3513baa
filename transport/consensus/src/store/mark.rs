//! Noticing that the file is a copy that was put back, even when no peer is up to say so.
//!
//! The file stores two times that no copy keeps: its own creation, and the last change of an empty file beside it.
//! The second catches a copy that is written over the original.

use std::{
    fs::OpenOptions,
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
    time::SystemTime,
};

use openraft::Vote;
use rusqlite::Connection;

use super::{BoxError, Slot, View};

type Mark = (Option<SystemTime>, i64, i64);

pub(super) fn check(db: &mut Connection, path: &Path) -> Result<(), BoxError> {
    let (found, stored) = (read(path)?, Slot::Mark.get::<Mark>(db)?);
    if stored == Some(found) {
        return Ok(());
    }
    let transaction = db.transaction()?;
    if let (Some(_), Some(mut view)) = (stored, Slot::View.get(&transaction)?) {
        tracing::warn!("{} is a copy, so this node does not vote until it has caught up", path.display());
        distrust(&transaction, &mut view)?;
        Slot::View.set(&transaction, &view)?;
    }
    Slot::Mark.set(&transaction, &found)?;
    Ok(transaction.commit()?)
}

fn read(path: &Path) -> io::Result<Mark> {
    let beside =
        OpenOptions::new().append(true).create(true).mode(0o600).open(path.with_extension("mark"))?;
    beside.sync_all()?;
    let beside = beside.metadata()?;
    Ok((path.metadata()?.created().ok(), beside.ctime(), beside.ctime_nsec()))
}

pub(super) fn distrust(db: &Connection, view: &mut View) -> Result<(), BoxError> {
    view.catching_up = true;
    // A leader would resume its old term, and write other entries under the numbers that it has used.
    let vote = Slot::Vote.get::<Vote<u64>>(db)?;
    vote.map_or(Ok(()), |vote| Slot::Vote.set(db, &Vote { committed: false, ..vote }))
}
