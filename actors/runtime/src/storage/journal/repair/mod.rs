//! Building a new journal from what can be read of a damaged one, which is kept.
//!
//! Nothing of the old journal changes until the new one is whole on disk under the name [`READY`]. From
//! then on the swap is certain: whoever next holds the home's lock finishes it.

mod mend;
mod pages;
mod rebuild;
mod salvage;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use troupe_core::Context;
use troupe_net::local::HomeLock;
use troupe_protocol::NodeId;

use self::pages::Pages;
use super::{
    error::JournalError,
    schema::{self, beside},
};
use crate::support::files;

/// The log is first. A node that is just exiting may still fold it into the file and delete it, and in
/// this order the copy misses nothing either way.
const PARTS: [&str; 3] = ["-wal", "-shm", ""];
/// A folder for unfinished work.
const WORKSHOP: &str = ".repairing";
pub(super) const READY: &str = ".repaired";

#[derive(Debug)]
pub(crate) struct Repair {
    /// The folder that holds the damaged files, if there were any.
    pub(crate) original: Option<PathBuf>,
    pub(crate) losses: Losses,
}

#[derive(Debug, Default)]
pub(crate) struct Losses {
    /// How many agents were recovered.
    pub(crate) saved: usize,
    /// Those of them that lost records, and how many.
    pub(crate) records: Vec<(String, u64)>,
    /// The agents whose birth record is lost. They count as deleted; their session folders stay.
    pub(crate) gone: Vec<String>,
    /// The roots whose families have no stored environment.
    pub(crate) environments: Vec<String>,
    /// The nodes that have agents in the directory, but are not known as members.
    pub(crate) members: Vec<NodeId>,
}

/// `context` is used to rebuild birth records. Returns None if an earlier repair only had to be finished.
pub(crate) fn repair(
    path: &Path,
    node: NodeId,
    context: Context<'_>,
    _lock: &HomeLock,
) -> Result<Option<Repair>, JournalError> {
    if awaits_swap(path) {
        finish_swap(path)?;
        return Ok(None);
    }
    schema::refuse_newer(Pages::open(path)?.user_version().unwrap_or(0))?;
    let workshop = beside(path, WORKSHOP);
    files::discard(&workshop);
    let prepared = prepare(path, &workshop, node, context);
    files::discard(&workshop);
    let repair = prepared?;
    finish_swap(path)?;
    Ok(Some(repair))
}

pub(super) fn awaits_swap(path: &Path) -> bool {
    beside(path, READY).exists()
}

/// The old log goes first, since SQLite would apply it to the new file.
pub(super) fn finish_swap(path: &Path) -> io::Result<()> {
    if !awaits_swap(path) {
        return Ok(());
    }
    for part in ["-wal", "-shm"] {
        unless_absent(fs::remove_file(beside(path, part)))?;
    }
    path.parent().map_or(Ok(()), |home| File::open(home)?.sync_all())?;
    files::move_durably(&beside(path, READY), path)
}

fn prepare(path: &Path, workshop: &Path, node: NodeId, context: Context<'_>) -> Result<Repair, JournalError> {
    let (copies, built) = (workshop.join("original"), workshop.join("new.db"));
    let copy = copies.join(path.file_name().unwrap_or_default());
    files::create_private_dir(&copies)?;
    let mut has_original = false;
    for part in PARTS {
        has_original |= copy_durably(&beside(path, part), &beside(&copy, part))?;
    }

    let mut connection = schema::open_or_create(&built, true)?;
    let transaction = connection.transaction()?;
    let salvaged = salvage::salvage(&Pages::open(&copy)?, &transaction)?;
    let losses = rebuild::rebuild(&transaction, salvaged, node, context)?;
    transaction.commit()?;
    // Closing would do this too, but would not say if it failed.
    schema::empty_log(&connection)?;
    drop(connection);

    let original = has_original.then(|| dated_name(path));
    if let Some(folder) = &original {
        files::move_durably(&copies, folder)?;
    }
    files::move_durably(&built, &beside(path, READY))?;
    Ok(Repair { original, losses })
}

/// Returns whether there was such a file.
fn copy_durably(from: &Path, to: &Path) -> io::Result<bool> {
    let Some(mut source) = unless_absent(File::open(from))? else { return Ok(false) };
    let mut copy = files::private().open(to)?;
    io::copy(&mut source, &mut copy)?;
    copy.sync_all().map(|()| true)
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn dated_name(path: &Path) -> PathBuf {
    beside(path, &format!(".damaged-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")))
}
