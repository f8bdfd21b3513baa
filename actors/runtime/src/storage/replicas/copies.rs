//! The queries on a standby's copies: their records, chunks and manifests.

use std::{
    collections::{BTreeSet, HashSet},
    io,
    sync::Arc,
};

use rusqlite::{Connection, OptionalExtension, params};
use troupe_core::{Event, Profile, failover::Group};
use troupe_protocol::{AgentId, NodeId, Timestamp, replica::Record};

use super::{
    Result, StoreError,
    manifest::{Manifest, chunk_id},
};

/// The store, while nothing else uses it.
pub(crate) struct Copies<'a>(pub(super) &'a Connection);

/// One agent's copy.
pub(crate) struct AgentCopy<'a> {
    connection: &'a Connection,
    id: i64,
}

fn key(group: Group) -> [i64; 2] {
    [group.owner.0.cast_signed(), group.root.0.cast_signed()]
}

impl<'a> Copies<'a> {
    /// Creates the copy if there is none.
    pub(crate) fn of(&self, group: Group, agent: AgentId) -> Result<AgentCopy<'a>> {
        let [owner, root] = key(group);
        let key = [owner, root, agent.0.cast_signed()];
        let mut find =
            self.0.prepare_cached("SELECT id FROM copies WHERE owner = ? AND root = ? AND agent = ?")?;
        let id = match find.query_row(key, |row| row.get(0)).optional()? {
            Some(id) => id,
            None => self
                .0
                .prepare_cached("INSERT INTO copies (owner, root, agent) VALUES (?, ?, ?)")?
                .insert(key)?,
        };
        Ok(AgentCopy { connection: self.0, id })
    }

    /// As [`Self::of`], but starts over if the copy predates the epoch in which the agent `arrived` on its node. Such a
    /// copy may end in records that a takeover discarded, to which `next` must never be appended.
    pub(crate) fn of_stay(
        &self,
        group: Group,
        agent: AgentId,
        arrived: u64,
        next: &[Record],
    ) -> Result<AgentCopy<'a>> {
        let copy = self.of(group, agent)?;
        // An unfinished copy has no epoch. It is kept between pages, but not when the owner starts over.
        let sql =
            "SELECT 1 FROM copies WHERE id = ? AND epoch < ? AND (epoch > 0 OR manifest IS NOT NULL OR ?)";
        if !self.0.prepare_cached(sql)?.exists(params![copy.id, arrived, next.is_empty()])? {
            return Ok(copy);
        }
        copy.remove()?;
        self.of(group, agent)
    }

    /// Each with its epoch, and whether its files have come.
    pub(crate) fn agents(&self, group: Group) -> Result<Vec<(AgentId, u64, bool)>> {
        let sql =
            "SELECT agent, epoch, manifest IS NOT NULL FROM copies WHERE owner = ? AND root = ? ORDER BY id";
        let read = |row: &rusqlite::Row<'_>| {
            Ok((AgentId(row.get::<_, i64>(0)?.cast_unsigned()), row.get(1)?, row.get(2)?))
        };
        Ok(self.0.prepare_cached(sql)?.query_map(key(group), read)?.collect::<rusqlite::Result<_>>()?)
    }

    pub(crate) fn groups(&self) -> Result<BTreeSet<Group>> {
        let mut all =
            self.0.prepare_cached("SELECT owner, root FROM copies UNION SELECT owner, root FROM groups")?;
        let read = |row: &rusqlite::Row<'_>| {
            let id = |column| row.get(column).map(i64::cast_unsigned);
            Ok(Group { owner: NodeId(id(0)?), root: AgentId(id(1)?) })
        };
        Ok(all.query_map([], read)?.collect::<rusqlite::Result<_>>()?)
    }

    pub(crate) fn mark_whole(&self, group: Group) -> Result<()> {
        Ok(self.0.execute("INSERT OR IGNORE INTO groups VALUES (?, ?)", key(group)).map(drop)?)
    }

    pub(crate) fn is_whole(&self, group: Group) -> Result<bool> {
        Ok(self.0.prepare_cached("SELECT 1 FROM groups WHERE owner = ? AND root = ?")?.exists(key(group))?)
    }

    pub(crate) fn remove(&self, group: Group) -> Result<()> {
        self.0.execute("DELETE FROM copies WHERE owner = ? AND root = ?", key(group))?;
        Ok(self.0.execute("DELETE FROM groups WHERE owner = ? AND root = ?", key(group)).map(drop)?)
    }
}

impl AgentCopy<'_> {
    /// Returns how many records it then holds, and whether it has files.
    pub(crate) fn append(
        &self,
        (epoch, total): (u64, u64),
        after: u64,
        records: &[Record],
    ) -> Result<(u64, bool)> {
        let sql =
            "SELECT (SELECT coalesce(max(seq), 0) FROM records WHERE copy = ?1), epoch, manifest IS NOT NULL
                   FROM copies WHERE id = ?1";
        let (mut held, known, has_files): (u64, u64, bool) =
            self.connection.prepare_cached(sql)?.query_row([self.id], |row| row.try_into())?;
        let Some(repeated) = held.checked_sub(after) else { return Ok((held, has_files)) };
        let mut insert = self.connection.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?, ?)")?;
        for Record { at, body } in records.iter().skip(repeated as usize) {
            held += 1;
            insert.execute(params![self.id, held, at.0, crc32fast::hash(body.as_bytes()), body])?;
        }
        // A copy gets the new epoch only once it has caught up.
        if epoch > known && held >= total {
            self.connection.execute("UPDATE copies SET epoch = ? WHERE id = ?", params![epoch, self.id])?;
        }
        Ok((held, has_files))
    }

    /// Shows `visit` the first `most` records in their order, with None for each that is damaged.
    pub(crate) fn records(
        &self,
        most: u32,
        mut visit: impl FnMut(Option<(Timestamp, Event)>) -> io::Result<()>,
    ) -> Result<()> {
        let mut all = self
            .connection
            .prepare("SELECT at, checksum, body, seq FROM records WHERE copy = ? ORDER BY seq LIMIT ?")?;
        let checked = |row: &rusqlite::Row<'_>| {
            let (at, checksum, body): (u64, u32, String) = row.try_into().ok()?;
            let event = (checksum == crc32fast::hash(body.as_bytes())).then(|| serde_json::from_str(&body));
            Some((Timestamp(at), event?.ok()?))
        };
        let rows =
            all.query_map([self.id, most.into()], |row| Ok((row.get::<_, u64>(3).ok(), checked(row))))?;
        (1..).zip(rows).try_for_each(|(expected, row)| match row? {
            (Some(seq), record) if seq == expected => Ok(visit(record)?),
            _ => Err(StoreError::Damaged(format!("record {expected}"))),
        })
    }

    pub(crate) fn birth(&self) -> Result<Option<Arc<Profile>>> {
        let mut born = None;
        let read = self.records(1, |record| {
            if let Some((_, Event::Born { profile, .. })) = record {
                born = Some(profile);
            }
            Ok(())
        });
        read.map(|()| born)
    }

    /// If the agent's files are these already, notes that they still were at this time.
    pub(crate) fn confirm(&self, parts: &[String], at: Timestamp) -> Result<bool> {
        let mut update =
            self.connection.prepare_cached("UPDATE copies SET copied = ? WHERE id = ? AND manifest = ?")?;
        Ok(update.execute(params![at.0, self.id, parts.join(" ")])? > 0)
    }

    pub(crate) fn add_chunk(&self, bytes: &[u8]) -> Result<()> {
        let mut insert = self.connection.prepare_cached("INSERT OR IGNORE INTO chunks VALUES (?, ?, ?)")?;
        Ok(insert.execute(params![self.id, chunk_id(bytes), bytes]).map(drop)?)
    }

    pub(crate) fn chunk(&self, id: &str) -> Result<Vec<u8>> {
        let mut find =
            self.connection.prepare_cached("SELECT bytes FROM chunks WHERE copy = ? AND id = ?")?;
        let bytes: Option<Vec<u8>> = find.query_row(params![self.id, id], |row| row.get(0)).optional()?;
        bytes.filter(|bytes| chunk_id(bytes) == id).ok_or_else(|| StoreError::Damaged(format!("chunk {id}")))
    }

    pub(crate) fn chunk_ids(&self) -> Result<HashSet<String>> {
        let mut all = self.connection.prepare_cached("SELECT id FROM chunks WHERE copy = ?")?;
        Ok(all.query_map([self.id], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
    }

    pub(crate) fn manifest(&self, parts: &[String]) -> Result<Manifest> {
        Ok(Manifest::parse(&parts.iter().map(|id| self.chunk(id)).collect::<Result<Vec<_>>>()?.concat())?)
    }

    /// Makes these the agent's files, and drops every chunk that they do not use.
    pub(crate) fn adopt(&self, parts: &[String], at: Timestamp) -> Result<()> {
        let (manifest, mut unused) = (self.manifest(parts)?, self.chunk_ids()?);
        let used: HashSet<&String> = manifest.chunk_ids().chain(parts).collect();
        if let Some(lost) = used.iter().find(|id| !unused.remove(**id)) {
            return Err(StoreError::Damaged(format!("chunk {lost}")));
        }
        let mut delete = self.connection.prepare_cached("DELETE FROM chunks WHERE copy = ? AND id = ?")?;
        unused.iter().try_for_each(|id| delete.execute(params![self.id, id]).map(drop))?;
        let sql = "UPDATE copies SET manifest = ?, copied = ? WHERE id = ?";
        Ok(self.connection.execute(sql, params![parts.join(" "), at.0, self.id]).map(drop)?)
    }

    pub(crate) fn files(&self) -> Result<(Manifest, Timestamp)> {
        let sql = "SELECT manifest, copied FROM copies WHERE id = ?";
        let (parts, at): (String, u64) = self.connection.query_row(sql, [self.id], |row| row.try_into())?;
        Ok((self.manifest(&parts.split(' ').map(str::to_owned).collect::<Vec<_>>())?, Timestamp(at)))
    }

    pub(crate) fn remove(self) -> Result<()> {
        Ok(self.connection.execute("DELETE FROM copies WHERE id = ?", [self.id]).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::open, *};

    #[test]
    fn records_of_an_earlier_stay_are_never_continued() {
        let (group, agent) = (Group { owner: NodeId(1), root: AgentId(2) }, AgentId(2));
        let page = vec![Record { at: Timestamp(1), body: "{}".to_owned() }; 2];
        // The earlier copy is whole or cut short, and has no files either way.
        for earlier in [(0, 2), (0, 9), (3, 2), (3, 9)] {
            let folder = tempfile::tempdir().unwrap();
            let connection = open(&folder.path().join("replicas.db")).unwrap();
            let append = |arrived, original, after, records: &[Record]| {
                let copy = Copies(&connection).of_stay(group, agent, arrived, records).unwrap();
                copy.append(original, after, records).unwrap().0
            };
            assert_eq!(append(earlier.0, earlier, 0, &page), 2);

            assert_eq!(append(5, (5, 4), 4, &[]), 0, "after {earlier:?}");
            assert_eq!([0, 2].map(|after| append(5, (5, 4), after, &page)), [2, 4]);
            // A cancelled move raises the epoch, but the copy stays valid.
            assert_eq!(append(5, (6, 4), 4, &[]), 4);
        }
    }
}
