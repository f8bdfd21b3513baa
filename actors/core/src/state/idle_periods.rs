//! When nothing that a root began was running. A file that was written then is someone else's.

use std::{collections::VecDeque, ops::Range};

use serde::{Deserialize, Serialize};
use troupe_protocol::Timestamp;

use super::{Agent, Phase};

/// The clock that stamps files is too coarse to place a write in a shorter period.
const SHORTEST_MILLIS: u64 = 20;
/// Of one turn. Beyond this the oldest are forgotten.
const KEPT: usize = 4_096;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct IdlePeriods {
    ended: VecDeque<Range<Timestamp>>,
    since: Option<Timestamp>,
}

impl IdlePeriods {
    /// Oldest first. The last may have no end yet.
    pub(super) fn all(&self) -> Vec<Range<Timestamp>> {
        self.ended.iter().cloned().chain(self.since.map(|since| since..Timestamp(u64::MAX))).collect()
    }

    pub(super) fn forget_ended(&mut self) {
        self.ended.clear();
    }

    fn note(&mut self, is_idle: bool, at: Timestamp) {
        if is_idle {
            self.since.get_or_insert(at);
        } else if let Some(since) = self.since.take().filter(|since| since.plus_millis(SHORTEST_MILLIS) <= at)
        {
            self.ended.drain(..self.ended.len().saturating_sub(KEPT - 1));
            self.ended.push_back(since..at);
        }
    }
}

impl Agent {
    /// After each event. A service does not count, or it would hide the user's edits for as long as it runs.
    pub(super) fn note_idleness(&mut self, at: Timestamp) {
        if self.checkpoints.turns.is_empty() {
            return;
        }
        let is_active = matches!(self.phase(), Some(Phase::Running(_)))
            || self.cells.unfinished_execs().next().is_some()
            || self.cell_hooks_ticket().is_some()
            || self.gate_ticket().is_some()
            || self.jobs.tasks().next().is_some()
            || self.shares_its_folder()
            // Its kernel is still ending.
            || (self.life.is_halted() && self.checkpoints.open.is_some());
        self.checkpoints.idle.note(!is_active, at);
    }
}
