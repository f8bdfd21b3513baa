//! Finding where a peer's rows differ from this node's shelf, while neither reads its own.
//!
//! Each node shelves what it likes. So the asker names the rows that it has in memory, which it deals with one by one,
//! and the peer sums up all its other rows, shelved or not.

use std::collections::{BTreeMap, HashSet};

use troupe_protocol::{
    AgentId, NodeId, Timestamp,
    peer::{Bucket, Digest},
};

use super::{Directory, Row, shelving::is_dormant};
use crate::storage::journal::{Tallies, Tally};

/// The directory at one moment.
pub(crate) struct Outline {
    /// Tombstones included.
    pub(crate) in_memory: Vec<Row>,
    shelved: Tallies,
}

impl Outline {
    /// The buckets in which the peer has rows of `node`'s agents that are not the shelved ones.
    pub(crate) fn disputed(&self, node: NodeId, theirs: &[Digest]) -> Vec<Bucket> {
        let differs = |digest: &&Digest| {
            self.shelved.0.get(&(node, digest.bucket)).map(|tally| tally.digest) != Some(digest.sum)
        };
        theirs
            .iter()
            .filter(|digest| digest.node == node)
            .filter(differs)
            .map(|digest| digest.bucket)
            .collect()
    }

    /// The parts of the shelf that the peer may lack.
    pub(crate) fn missing(&self, theirs: &[Digest]) -> Vec<(NodeId, Bucket)> {
        let theirs: BTreeMap<_, _> =
            theirs.iter().map(|digest| ((digest.node, digest.bucket), digest.sum)).collect();
        let differing =
            self.shelved.0.iter().filter(|(place, tally)| theirs.get(place) != Some(&tally.digest));
        differing.map(|(&place, _)| place).collect()
    }
}

impl Directory {
    pub(crate) fn outline(&self) -> Outline {
        let tables = self.tables.read();
        Outline { in_memory: tables.rows.values().cloned().collect(), shelved: tables.shelved.clone() }
    }

    /// Sums up every row but the `named`.
    pub(crate) fn digests(&self, named: &[AgentId]) -> Vec<Digest> {
        let named: HashSet<AgentId> = named.iter().copied().collect();
        let tables = self.tables.read();
        let mut tallies = tables.shelved.clone();
        for &id in named.iter().filter(|id| !tables.rows.contains_key(id)) {
            self.ask_shelf(&tables, |shelf| shelf.row(id)).iter().for_each(|row| tallies.add(row, -1));
        }
        for row in tables.rows.values().filter(|row| !named.contains(&row.id)) {
            // A kernel ends with no new record, so a row that shows it alive must differ from the shelved one.
            let digest = Tally::of(row).digest + i64::from(!is_dormant(row));
            tallies.0.entry((row.node, Bucket::of(row.root))).or_default().digest += digest;
        }
        tallies
            .0
            .into_iter()
            .map(|((node, bucket), tally)| Digest { node, bucket, sum: tally.digest })
            .collect()
    }

    /// The rows of one node's agents in a bucket, tombstones included.
    pub(crate) fn bucket(&self, node: NodeId, bucket: Bucket) -> Vec<Row> {
        let tables = self.tables.read();
        let mut rows = self.ask_shelf(&tables, |shelf| shelf.active_in(bucket, Timestamp::default()));
        rows.extend(tables.rows.values().filter(|row| Bucket::of(row.root) == bucket).cloned());
        rows.retain(|row| row.node == node);
        rows
    }
}
