//! The connections that reads share.

use std::path::Path;

use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;

use super::{error::JournalError, schema};

/// Further reads wait. Each connection has a cache of pages, and SQLite keeps a closed one's descriptor for as
/// long as the process holds any lock on the file.
pub(super) const READERS: usize = 6;

pub(super) struct Readers {
    /// None is a connection that is not opened yet. Connections are taken from the end.
    idle: Mutex<Vec<Option<Connection>>>,
    returned: Condvar,
}

impl Readers {
    pub(super) fn new(first: Connection) -> Self {
        let idle = (1..READERS).map(|_| None).chain([Some(first)]).collect();
        Self { idle: Mutex::new(idle), returned: Condvar::new() }
    }

    /// It blocks.
    pub(super) fn with<T>(
        &self,
        path: &Path,
        query: impl FnOnce(&Connection) -> Result<T, JournalError>,
    ) -> Result<T, JournalError> {
        let mut idle = self.idle.lock();
        self.returned.wait_while(&mut idle, |idle| idle.is_empty());
        let mut loan = Loan { readers: self, connection: idle.pop().flatten() };
        drop(idle);
        let connection = loan.connection.take().map_or_else(|| schema::connect(path), Ok)?;
        query(loan.connection.insert(connection))
    }
}

/// Returns the connection to the pool even if the query panics.
struct Loan<'a> {
    readers: &'a Readers,
    connection: Option<Connection>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.readers.idle.lock().push(self.connection.take());
        self.readers.returned.notify_one();
    }
}
