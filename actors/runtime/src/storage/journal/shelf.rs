//! Reading the shelf: the rows of families that have long been asleep, found through indexes.

use std::{
    ops::RangeInclusive,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use rusqlite::{Connection, Params, Row, params};
use troupe_protocol::{AgentId, NodeId, Timestamp, agent::Summary, peer::Bucket};

use super::{
    error::JournalError,
    schema::{self, agent_of, key},
    tally::{Tallies, Tally},
};

/// It has its own connection, so that a lookup never waits behind a replay. Every method blocks. Rows that are damaged
/// are left out, and `troupe doctor --fix` makes them again.
pub(crate) struct Shelf {
    connection: Mutex<Connection>,
    has_unreadable_rows: AtomicBool,
}

impl Shelf {
    pub(super) fn open(path: &Path) -> Result<Self, JournalError> {
        Ok(Self {
            connection: Mutex::new(schema::connect(path)?),
            has_unreadable_rows: AtomicBool::new(false),
        })
    }

    /// Whether a lookup has had to leave out a row, so that a missing agent may still exist.
    pub(crate) fn has_unreadable_rows(&self) -> bool {
        self.has_unreadable_rows.load(Ordering::Relaxed)
    }

    pub(crate) fn row(&self, id: AgentId) -> Option<Summary> {
        self.rows("id = ?", [key(id)]).pop()
    }

    /// Each parent before its children, as they were stored.
    pub(crate) fn family(&self, root: AgentId) -> Vec<Summary> {
        self.rows("root = ? ORDER BY rowid", [key(root)])
    }

    pub(crate) fn named(&self, name: &str) -> Vec<Summary> {
        self.rows("name = ?", [name])
    }

    /// The ends of `ids` must have the same first bit, since SQLite's integers are signed.
    pub(crate) fn with_ids(&self, ids: &RangeInclusive<AgentId>) -> Vec<Summary> {
        self.rows("id BETWEEN ? AND ?", [key(*ids.start()), key(*ids.end())])
    }

    /// Those that work in this folder or below it. `0` is the character after `/`.
    pub(crate) fn working_in(&self, folder: &str) -> Vec<Summary> {
        self.rows("cwd = ?1 OR (cwd > ?1 || '/' AND cwd < ?1 || '0')", [folder])
    }

    /// The latest roots of a folder, and the latest of any.
    pub(crate) fn latest_roots(&self, folder: &str, limit: usize) -> Vec<Summary> {
        let mut roots = self.rows("folder = ? ORDER BY active DESC LIMIT ?", params![folder, limit]);
        let others = self.rows("folder IS NOT NULL ORDER BY active DESC LIMIT ?", [limit]);
        roots.extend(others.into_iter().filter(|root| root.folder() != folder));
        roots
    }

    pub(crate) fn active_in(&self, bucket: Bucket, since: Timestamp) -> Vec<Summary> {
        let (roots, since) = (bucket.roots(), i64::try_from(since.0).unwrap_or(i64::MAX));
        self.rows("root BETWEEN ? AND ? AND active >= ?", [key(*roots.start()), key(*roots.end()), since])
    }

    pub(crate) fn tallies(&self) -> Tallies {
        let parse = |row: &Row<'_>| {
            let place = (NodeId(agent_of(row.get(0)?).0), Bucket(row.get(1)?));
            let (agents, failed, stopped) = (row.get(2)?, row.get(3)?, row.get(4)?);
            Ok((place, Tally { agents, failed, stopped, kernels: row.get(5)?, digest: row.get(6)? }))
        };
        let read = |connection: &Connection| {
            let mut statement = connection.prepare("SELECT * FROM tallies WHERE agents != 0")?;
            statement.query_map([], parse)?.collect::<rusqlite::Result<_>>()
        };
        let stored = read(&self.connection.lock());
        stored.map(Tallies).unwrap_or_else(|error| {
            tracing::error!(
                "cannot read the tallies, so the shelf is counted: {}",
                JournalError::from(error)
            );
            let mut tallies = Tallies::default();
            let rows = Bucket::all().flat_map(|bucket| self.active_in(bucket, Timestamp::default()));
            rows.for_each(|row| tallies.add(&row, 1));
            tallies
        })
    }

    fn rows(&self, condition: &str, values: impl Params) -> Vec<Summary> {
        let (connection, mut found) = (self.connection.lock(), Vec::new());
        let read = || -> rusqlite::Result<()> {
            let mut statement =
                connection.prepare_cached(&format!("SELECT id, summary FROM shelf WHERE {condition}"))?;
            let mut rows = statement.query(values)?;
            while let Some(row) = rows.next()? {
                found.push(parse(row));
            }
            Ok(())
        };
        let failure = read().err().map(|error| JournalError::from(error).to_string());
        let failure =
            failure.or_else(|| found.iter().any(Option::is_none).then(|| "one is damaged".to_owned()));
        if let Some(failure) = failure
            && !self.has_unreadable_rows.swap(true, Ordering::Relaxed)
        {
            tracing::error!("cannot read the rows of sleeping agents ({failure}); run `troupe doctor --fix`");
        }
        found.into_iter().flatten().collect()
    }
}

/// Takes the columns `id, summary`.
pub(super) fn parse(row: &Row<'_>) -> Option<Summary> {
    let summary: Summary = serde_json::from_slice(row.get_ref(1).ok()?.as_bytes().ok()?).ok()?;
    (key(summary.id) == row.get::<_, i64>(0).ok()?).then_some(summary)
}
