//! An agent on its way between nodes: the layout of the folder that it is unpacked in.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
};

use troupe_core::Event;
use troupe_protocol::Timestamp;

/// The most that an agent's files may hold.
pub(crate) const BYTES: u64 = 8 * 1024 * 1024 * 1024;
/// The file behind its `context` variable.
pub(crate) const CONTEXT: &str = "context";
/// Its session folder.
pub(crate) const SESSION: &str = "session";

/// Its records, as one line of JSON each.
pub(crate) const RECORDS: &str = "records.jsonl";

/// Reads a file of [`RECORDS`], one record at a time.
pub(crate) fn records(
    file: &Path,
) -> io::Result<impl Iterator<Item = io::Result<(Timestamp, Event)>> + use<>> {
    Ok(BufReader::new(File::open(file)?).lines().map(|line| Ok(serde_json::from_str(&line?)?)))
}
