//! The rows of deleted agents: what they add to their family's totals, and when they can go.
//!
//! A living parent first takes its deleted children's totals into its own row. Each node can then drop their rows
//! by itself, and all nodes still show the same totals. A family with a tombstone is never shelved.

use std::{collections::HashSet, sync::Arc};

use troupe_protocol::{
    AgentId, Timestamp,
    agent::{Status, Summary},
    conversation::Usage,
};

use super::{Directory, Row, Tables};

impl Directory {
    /// What an agent and its descendants have spent, the deleted ones included.
    pub(crate) fn family_usage(&self, top: AgentId) -> Usage {
        self.with_family(top, |tables| {
            tables.rows.get(&top).map(|top| tables.usage_of(top)).unwrap_or_default()
        })
    }

    /// What an agent's deleted children spent, with their descendants.
    pub(crate) fn deleted_usage(&self, parent: &Summary) -> Usage {
        let tables = self.tables.read();
        let parent = tables.rows.get(&parent.id).map_or(parent, Arc::as_ref);
        let deleted = tables.counted_children(parent).filter(|row| row.status == Status::Deleted);
        deleted.map(|row| tables.usage_of(row)).chain([parent.forgotten.usage]).sum()
    }

    /// The totals of the children that `parent` may forget, and the time before which they were deleted.
    pub(crate) fn to_forget(
        &self,
        parent: &Summary,
        deleted_before: Timestamp,
    ) -> Option<(Timestamp, Usage)> {
        let tables = self.tables.read();
        let deleted = || tables.counted_children(parent).filter(|row| row.status == Status::Deleted);
        let unfinished = deleted().filter(|row| !tables.is_long_deleted(row.id, deleted_before));
        let before = unfinished.map(|row| row.updated).fold(deleted_before, Timestamp::min);
        let mut ready = deleted().filter(|row| row.updated < before).peekable();
        ready.peek().is_some().then(|| (before, ready.map(|row| tables.usage_of(row)).sum()))
    }

    /// Drops the tombstones that no total needs, and returns their ids. Those in `kept` stay, with their relatives'.
    pub(crate) fn collect(&self, deleted_before: Timestamp, kept: &HashSet<AgentId>) -> Vec<AgentId> {
        let mut tables = self.tables.write();
        let is_uncounted = |row: &&Row| {
            let parent = row.parent.and_then(|parent| tables.rows.get(&parent));
            row.status == Status::Deleted && parent.is_none_or(|parent| is_forgotten(row, parent))
        };
        let tops = tables
            .rows
            .values()
            .filter(is_uncounted)
            .filter(|top| tables.is_long_deleted(top.id, deleted_before));
        let subtrees = tops
            .map(|top| tables.subtree(top.id))
            .filter(|rows| !rows.iter().any(|row| kept.contains(&row.id)));
        let collected: HashSet<AgentId> = subtrees.flatten().map(|row| row.id).collect();
        tables.remove(&collected);
        collected.into_iter().collect()
    }
}

impl Tables {
    fn usage_of(&self, row: &Summary) -> Usage {
        self.counted_children(row)
            .map(|child| self.usage_of(child))
            .chain([row.usage, row.forgotten.usage])
            .sum()
    }

    fn counted_children<'a>(&'a self, parent: &'a Summary) -> impl Iterator<Item = &'a Row> {
        self.children_of(Some(parent.id)).filter(|child| !is_forgotten(child, parent))
    }

    fn is_long_deleted(&self, top: AgentId, before: Timestamp) -> bool {
        self.subtree(top).iter().all(|row| row.status == Status::Deleted && row.updated < before)
    }
}

fn is_forgotten(child: &Summary, parent: &Summary) -> bool {
    child.status == Status::Deleted && child.updated < parent.forgotten.before
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::fixtures;

    fn row(id: u64, parent: Option<u64>, deleted_at: Option<u64>) -> Summary {
        Summary {
            status: if deleted_at.is_some() { Status::Deleted } else { Status::Idle },
            usage: Usage { input: id, ..Usage::default() },
            version: 1,
            ..troupe_core::placeholder(
                &fixtures::profile(id, parent).spec,
                Timestamp(deleted_at.unwrap_or(0)),
            )
        }
    }

    #[test]
    fn old_tombstones_go_and_the_totals_stay() {
        let (directory, cutoff, nothing) = (Directory::default(), Timestamp(50), HashSet::new());
        let rows = [
            row(1, None, None),
            row(2, Some(1), Some(10)),
            row(4, Some(2), Some(11)),
            row(8, Some(1), Some(90)),
            row(16, None, Some(10)),
        ];
        rows.iter().for_each(|row| directory.publish(row.clone()));
        let totals = || (directory.family_usage(AgentId(1)).input, directory.deleted_usage(&rows[0]).input);
        assert_eq!(totals(), (15, 14));

        assert_eq!(directory.collect(cutoff, &HashSet::from([AgentId(16)])), []);
        assert_eq!(directory.collect(cutoff, &nothing), [AgentId(16)]);
        let (before, usage) = directory.to_forget(&rows[0], cutoff).unwrap();
        let parent = Summary {
            forgotten: troupe_protocol::agent::Forgotten { before, usage },
            version: 2,
            ..rows[0].clone()
        };
        directory.publish(parent.clone());
        assert_eq!((totals(), directory.to_forget(&parent, cutoff)), ((15, 14), None));

        assert_eq!(directory.collect(cutoff, &nothing).len(), 2);
        assert_eq!((totals(), directory.outline().in_memory.len()), ((15, 14), 2));
    }
}
