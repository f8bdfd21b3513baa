//! An agent's files on their way between nodes. A move's archive and a standby's manifest have the same layout.

/// The most that an agent's files may hold.
pub(crate) const BYTES: u64 = 8 * 1024 * 1024 * 1024;
/// The file behind its `context` variable.
pub(crate) const CONTEXT: &str = "context";
/// Its session folder.
pub(crate) const SESSION: &str = "session";
