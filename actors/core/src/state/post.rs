//! Both ends of an agent's lanes: the outbox, and how far each sender has been taken in.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    AgentId, Timestamp,
    mail::{Ack, Body, Control, DeliveryStatus, Envelope},
};

/// A parcel stays far inside a frame even if every byte of its text needs escaping.
const PARCEL_TEXT_BYTES: usize = 1024 * 1024;
const PARCEL_ENVELOPES: usize = 512;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Post {
    lanes: BTreeMap<AgentId, Lane>,
    /// The lanes with unacknowledged envelopes.
    pending: BTreeSet<AgentId>,
    accepted: BTreeMap<AgentId, u64>,
    /// Every lane goes on above this.
    floor: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Lane {
    last: u64,
    unacked: VecDeque<Envelope>,
    /// Letters not known to be in the receiver's context.
    unread: BTreeSet<u64>,
    failed: BTreeSet<u64>,
    /// We have ordered the receiver's deletion.
    dismissed: bool,
}

impl Post {
    pub(crate) fn next_seq(&self, to: AgentId) -> u64 {
        self.lanes.get(&to).map_or(0, |lane| lane.last).max(self.floor) + 1
    }

    pub(crate) fn highest_seq(&self) -> u64 {
        self.lanes.values().map(|lane| lane.last).fold(self.floor, u64::max)
    }

    pub(crate) fn accepted(&self, from: AgentId) -> u64 {
        self.accepted.get(&from).copied().unwrap_or(0)
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = AgentId> {
        self.pending.iter().copied()
    }

    pub(crate) fn unacked(&self, to: AgentId) -> impl ExactSizeIterator<Item = &Envelope> {
        self.lanes.get(&to).map(|lane| lane.unacked.iter()).unwrap_or_default()
    }

    pub(crate) fn has_unacked_letter(&self, to: AgentId) -> bool {
        self.unacked(to).any(|envelope| envelope.body.wakes())
    }

    pub(crate) fn unread(&self, to: AgentId) -> usize {
        self.lanes.get(&to).map_or(0, |lane| lane.unread.len())
    }

    pub(crate) fn unread_seqs(&self, to: AgentId) -> Vec<u64> {
        self.lanes.get(&to).map(|lane| lane.unread.iter().copied().collect()).unwrap_or_default()
    }

    pub(crate) fn is_unread(&self, to: AgentId, seq: u64) -> bool {
        self.lanes.get(&to).is_some_and(|lane| lane.unread.contains(&seq))
    }

    /// Word that this letter of the sender's will never be read is still on its way.
    pub(crate) fn is_returning(&self, sender: AgentId, seq: u64) -> bool {
        self.unacked(sender)
            .any(|envelope| matches!(&envelope.body, Body::Returned { seqs } if seqs.contains(&seq)))
    }

    pub(crate) fn is_dismissed(&self, to: AgentId) -> bool {
        self.lanes.get(&to).is_some_and(|lane| lane.dismissed)
    }

    pub(crate) fn is_acknowledged(&self, to: AgentId, seq: u64) -> bool {
        self.unacked(to).next().is_none_or(|oldest| seq < oldest.seq)
    }

    pub(crate) fn delivery(&self, to: AgentId, seq: u64) -> Option<DeliveryStatus> {
        let lane = self.lanes.get(&to).filter(|lane| (1..=lane.last).contains(&seq))?;
        Some(if lane.failed.contains(&seq) {
            DeliveryStatus::Failed
        } else if lane.unread.contains(&seq) {
            DeliveryStatus::Queued
        } else {
            DeliveryStatus::Delivered
        })
    }

    /// The oldest unacknowledged envelopes, as many as one parcel holds.
    pub(crate) fn head(&self, to: AgentId) -> Vec<Envelope> {
        let mut bytes = 0;
        let fitting = self.unacked(to).take(PARCEL_ENVELOPES).take_while(|envelope| {
            let fits = bytes < PARCEL_TEXT_BYTES;
            bytes += match &envelope.body {
                Body::Letter { letter } => letter.text.len(),
                Body::Spawn { .. } | Body::Settled { .. } => PARCEL_TEXT_BYTES,
                _ => 0,
            };
            fits
        });
        fitting.cloned().collect()
    }

    pub(super) fn push(&mut self, to: AgentId, envelope: Envelope) {
        let lane = self.lanes.entry(to).or_default();
        lane.last = lane.last.max(envelope.seq);
        if matches!(envelope.body, Body::Letter { .. }) {
            lane.unread.insert(envelope.seq);
        }
        lane.dismissed |= matches!(envelope.body, Body::Control { control: Control::Delete });
        lane.unacked.push_back(envelope);
        self.pending.insert(to);
    }

    /// Returns whether the ack covered a letter.
    pub(super) fn acknowledge(&mut self, to: AgentId, ack: &Ack) -> bool {
        let lane = self.lanes.entry(to).or_default();
        lane.last = lane.last.max(ack.through);
        let covered = lane.unacked.partition_point(|envelope| envelope.seq <= ack.through);
        let mut any_letter = false;
        for envelope in lane.unacked.drain(..covered) {
            any_letter |= envelope.body.wakes();
            if !ack.waiting.contains(&envelope.seq) {
                lane.unread.remove(&envelope.seq);
            }
        }
        lane.failed.extend(&ack.failed);
        if lane.unacked.is_empty() {
            self.pending.remove(&to);
        }
        any_letter
    }

    pub(super) fn resolve(&mut self, to: AgentId, seqs: &[u64], failed: bool) {
        let lane = self.lanes.entry(to).or_default();
        for seq in seqs {
            if lane.unread.remove(seq) && failed {
                lane.failed.insert(*seq);
            }
        }
    }

    /// A lost record may have used a number, and a receiver drops a number it has seen. Milliseconds
    /// since 1970 are past any that a lane has reached.
    pub(super) fn skip_ahead(&mut self, repaired: Timestamp) {
        self.raise_floor(repaired.0);
    }

    pub(super) fn raise_floor(&mut self, floor: u64) {
        self.floor = self.floor.max(floor);
    }

    pub(super) fn accept(&mut self, from: AgentId, through: u64) {
        self.accepted.insert(from, through);
    }
}
