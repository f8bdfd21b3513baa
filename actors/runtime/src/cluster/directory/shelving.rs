//! Moving families between memory and the journal's shelf.
//!
//! A family is wholly in memory or wholly shelved. Whatever changes one of its rows brings it back first, so the
//! shelf's rows of a family that is in memory mean nothing.

use std::{cmp::Reverse, sync::Arc};

use troupe_protocol::{
    AgentId, NodeId, Timestamp,
    agent::{KernelState, Status, Summary},
};

use super::{Directory, Row, Tables};
use crate::storage::journal::{Journal, JournalError, Shelf, Tallies};

/// Nothing will happen to the agent until it is sent something, and no listing of open items shows it.
pub(super) fn is_dormant(row: &Summary) -> bool {
    matches!(row.status, Status::Idle | Status::Failed | Status::Stopped)
        && row.is_born()
        && row.settled
        && !(row.reporting || row.moving || row.replicated)
        && row.kernel != KernelState::Live
        && row.blocked_reason.is_none()
        && row.timers.alarm.is_none()
        && [row.waiting, row.open_reviews, row.timers.schedules, row.jobs.len(), row.needs_you.len()]
            == [0; 5]
}

impl Directory {
    /// `rows` are the stored rows that are not shelved, or have changed since.
    pub(crate) fn open(shelf: Shelf, rows: Vec<Summary>) -> Self {
        let mut tables = Tables { shelved: shelf.tallies(), ..Tables::default() };
        for row in rows {
            tables.recall(&shelf, row.root);
            tables.insert(Arc::new(row));
        }
        Self { tables: tables.into(), shelf: Some(shelf), ..Self::default() }
    }

    /// Sums over the families that are not in memory.
    pub(crate) fn shelved(&self) -> Tallies {
        self.tables.read().shelved.clone()
    }

    pub(crate) fn count_shelved(&self) -> usize {
        self.tables.read().shelved.0.values().map(|tally| tally.agents).sum::<i64>().try_into().unwrap_or(0)
    }

    /// Brings a family into memory, and counts it as used.
    pub(crate) fn recall(&self, root: AgentId, now: Timestamp) {
        let mut tables = self.tables.write();
        let was_shelved = self.shelf.as_ref().is_some_and(|shelf| tables.recall(shelf, root));
        tables.families.entry(root).and_modify(|family| family.recalled = now);
        drop(tables);
        if was_shelved {
            self.touch();
        }
    }

    /// The dormant families that are left once the latest have filled `room` rows. The longest unused come first.
    pub(crate) fn surplus(&self, room: usize) -> Vec<Vec<Row>> {
        let tables = self.tables.read();
        if tables.rows.len() <= room {
            return Vec::new();
        }
        let dormant = tables.families.iter().filter_map(|(&root, family)| {
            let rows: Vec<Row> =
                tables.family(root).map(|row| is_dormant(row).then(|| row.clone())).collect::<Option<_>>()?;
            Some((rows.iter().map(|row| row.updated).fold(family.recalled, Timestamp::max), rows))
        });
        let mut dormant: Vec<_> = dormant.collect();
        dormant.sort_by_key(|(used, _)| Reverse(*used));
        let mut kept = 0;
        let surplus = dormant.into_iter().map(|(_, rows)| rows).skip_while(|rows| {
            let has_room = kept < room;
            kept += rows.len();
            has_room
        });
        let mut surplus: Vec<_> = surplus.collect();
        surplus.reverse();
        surplus
    }

    /// Takes these families out of memory, except for those that have changed since their rows were read.
    pub(crate) async fn shelve(
        &self,
        journal: &Journal,
        here: NodeId,
        mut families: Vec<Vec<Row>>,
    ) -> Result<(), JournalError> {
        // Queued under the lock, so that any later change to these rows is also stored later.
        let stored = {
            let tables = self.tables.read();
            families.retain(|rows| tables.is_unchanged(rows));
            journal.shelve(families.concat(), here)
        };
        stored.await?;
        let mut tables = self.tables.write();
        families.retain(|rows| tables.is_unchanged(rows));
        families.iter().flatten().for_each(|row| tables.shelved.add(row, 1));
        tables.remove(&families.iter().flatten().map(|row| row.id).collect());
        drop(tables);
        self.touch();
        Ok(())
    }

    pub(crate) fn has_unreadable_rows(&self) -> bool {
        self.shelf.as_ref().is_some_and(Shelf::has_unreadable_rows)
    }

    /// Leaves out the rows of families that are in memory, whose shelved copies are stale.
    pub(super) fn ask_shelf<I: IntoIterator<Item = Summary>>(
        &self,
        tables: &Tables,
        query: impl FnOnce(&Shelf) -> I,
    ) -> Vec<Row> {
        let found =
            self.shelf.as_ref().filter(|_| !tables.shelved.is_empty()).map(query).into_iter().flatten();
        found.filter(|row| !tables.families.contains_key(&row.root)).map(Arc::new).collect()
    }

    /// Gives `read` tables that hold the agent's family, wherever that is.
    pub(super) fn with_family<T>(&self, agent: AgentId, read: impl FnOnce(&Tables) -> T) -> T {
        let tables = self.tables.read();
        if tables.rows.contains_key(&agent) {
            return read(&tables);
        }
        let family = |shelf: &Shelf| shelf.row(agent).map(|row| shelf.family(row.root)).unwrap_or_default();
        let mut alone = Tables::default();
        self.ask_shelf(&tables, family).into_iter().for_each(|row| alone.insert(row));
        read(if alone.rows.is_empty() { &tables } else { &alone })
    }
}

impl Tables {
    /// Returns whether the family was shelved.
    pub(super) fn recall(&mut self, shelf: &Shelf, root: AgentId) -> bool {
        if self.shelved.is_empty() || self.families.contains_key(&root) {
            return false;
        }
        for row in shelf.family(root) {
            self.shelved.add(&row, -1);
            self.insert(Arc::new(row));
        }
        self.families.contains_key(&root)
    }

    fn family(&self, root: AgentId) -> impl Iterator<Item = &Row> {
        let members = self.families.get(&root).into_iter().flat_map(|family| &family.members);
        members.filter_map(|id| self.rows.get(id))
    }

    fn is_unchanged(&self, family: &[Row]) -> bool {
        family
            .first()
            .is_some_and(|any| self.family(any.root).map(Arc::as_ptr).eq(family.iter().map(Arc::as_ptr)))
    }
}
