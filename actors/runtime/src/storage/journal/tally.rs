//! Sums over rows of the directory, which let a node count and compare its shelved agents without reading them.

use std::collections::BTreeMap;

use troupe_protocol::{
    NodeId,
    agent::{KernelState, Status, Summary},
    peer::Bucket,
};

use super::schema::{checksum, key};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) agents: i64,
    pub(crate) failed: i64,
    pub(crate) stopped: i64,
    /// The agents that have had a kernel.
    pub(crate) kernels: i64,
    /// The sum of a checksum of how far each agent has come. It is stored, so its recipe is part of the format.
    pub(crate) digest: i64,
}

impl Tally {
    pub(crate) fn of(row: &Summary) -> Self {
        let progress = [row.epoch, row.rolled_back.0, row.version, row.last_record.0].map(u64::cast_signed);
        Self {
            agents: 1,
            failed: (row.status == Status::Failed).into(),
            stopped: (row.status == Status::Stopped).into(),
            kernels: (row.kernel != KernelState::None).into(),
            digest: checksum(&progress, &key(row.id).to_le_bytes()).into(),
        }
    }

    /// A `sign` of -1 takes `other` away.
    fn add(&mut self, other: Self, sign: i64) {
        self.agents += sign * other.agents;
        self.failed += sign * other.failed;
        self.stopped += sign * other.stopped;
        self.kernels += sign * other.kernels;
        self.digest += sign * other.digest;
    }
}

/// Empty tallies are left out.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Tallies(pub(crate) BTreeMap<(NodeId, Bucket), Tally>);

impl Tallies {
    pub(crate) fn add(&mut self, row: &Summary, sign: i64) {
        let place = (row.node, Bucket::of(row.root));
        let tally = self.0.entry(place).or_default();
        tally.add(Tally::of(row), sign);
        if *tally == Tally::default() {
            self.0.remove(&place);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn by_node(&self) -> BTreeMap<NodeId, Tally> {
        let mut nodes: BTreeMap<NodeId, Tally> = BTreeMap::new();
        self.0.iter().for_each(|(&(node, _), &tally)| nodes.entry(node).or_default().add(tally, 1));
        nodes
    }
}
