//! The log and the vote.

use std::{
    fmt::Debug,
    ops::{Bound, RangeBounds},
};

use openraft::{
    Entry, LogId, LogState, RaftLogReader, Vote,
    storage::{LogFlushed, RaftLogStorage},
};
use rusqlite::{Connection, Params};

use super::{BoxError, Slot, Store, Stored};
use crate::Types;

pub(super) fn entries(
    db: &Connection,
    query: &str,
    params: impl Params,
) -> Result<Vec<Entry<Types>>, BoxError> {
    let mut statement = db.prepare_cached(query)?;
    let rows = statement.query_map(params, |row| row.get::<_, String>(0))?;
    rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> Stored<Vec<Entry<Types>>> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        let bounds = [start, end].map(|bound| i64::try_from(bound).unwrap_or(i64::MAX));
        let query = "SELECT entry FROM log WHERE position >= ? AND position < ? ORDER BY position";
        Ok(self.transact(move |db| entries(db, query, bounds)).await?)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Stored<LogState<Types>> {
        let state = self.transact(|db| {
            let purged = Slot::Purged.get(db)?;
            let last = entries(db, "SELECT entry FROM log ORDER BY position DESC LIMIT 1", [])?.pop();
            Ok(LogState { last_purged_log_id: purged, last_log_id: last.map(|last| last.log_id).or(purged) })
        });
        Ok(state.await?)
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<u64>) -> Stored<()> {
        let vote = *vote;
        Ok(self.transact(move |db| Slot::Vote.set(db, &vote)).await?)
    }

    async fn read_vote(&mut self) -> Stored<Option<Vote<u64>>> {
        Ok(self.transact(|db| Slot::Vote.get(db)).await?)
    }

    async fn append<I>(&mut self, entries: I, flushed: LogFlushed<Types>) -> Stored<()>
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
    {
        let entries = Vec::from_iter(entries);
        self.transact(move |db| {
            for entry in entries {
                db.execute(
                    "REPLACE INTO log VALUES (?, ?)",
                    (entry.log_id.index, serde_json::to_string(&entry)?),
                )?;
            }
            Ok(())
        })
        .await?;
        flushed.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, since: LogId<u64>) -> Stored<()> {
        self.transact(move |db| Ok(db.execute("DELETE FROM log WHERE position >= ?", [since.index])?))
            .await?;
        Ok(())
    }

    async fn purge(&mut self, through: LogId<u64>) -> Stored<()> {
        let purge = self.transact(move |db| {
            db.execute("DELETE FROM log WHERE position <= ?", [through.index])?;
            Slot::Purged.set(db, &through)
        });
        Ok(purge.await?)
    }
}
