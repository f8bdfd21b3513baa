//! The cells that the kernel was given, kept to tell the model what a restore lacks.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use troupe_protocol::Timestamp;

const REMEMBERED: usize = 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cells {
    pub(crate) last_started: u64,
    pub(crate) last_finished: u64,
    /// The last cell that was started before the agent was halted or deleted.
    pub(crate) last_before_close: u64,
    /// The last cell before an undo or a redo replaced the variables. No cell up to it counts as lost.
    #[serde(default)]
    pub(crate) last_before_rewind: u64,
    /// The kernel was replaced after the model's last request.
    pub(crate) loss_unheard: bool,
    pub(crate) recent: VecDeque<RecentCell>,
    unfinished_execs: BTreeSet<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecentCell {
    pub(crate) number: u64,
    pub(crate) headline: String,
    pub(crate) by_user: bool,
    pub(crate) ended: Option<Timestamp>,
    /// A takeover may have lost what it did to files.
    pub(crate) is_uncopied: bool,
}

impl RecentCell {
    /// The user's cells are not shown to the model, since they may hold a secret.
    pub(crate) fn list_item(&self) -> String {
        if self.by_user {
            "\n- a cell that the user ran".to_owned()
        } else {
            format!("\n- `{}`", self.headline)
        }
    }
}

impl Cells {
    pub(crate) fn start(&mut self, number: u64, headline: String, by_user: bool) {
        self.last_started = self.last_started.max(number);
        if by_user {
            self.unfinished_execs.insert(number);
        }
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(RecentCell { number, headline, by_user, ended: None, is_uncopied: false });
    }

    pub(crate) fn finish(&mut self, number: u64, at: Timestamp) {
        self.recent.iter_mut().filter(|cell| cell.number == number).for_each(|cell| cell.ended = Some(at));
        self.last_finished = self.last_finished.max(number);
        self.unfinished_execs.remove(&number);
    }

    pub(super) fn rewind(&mut self) {
        (self.last_before_rewind, self.loss_unheard) = (self.last_finished, false);
        self.recent.clear();
    }

    pub(crate) fn unfinished_execs(&self) -> impl Iterator<Item = u64> {
        self.unfinished_execs.iter().copied()
    }

    pub(crate) fn headline(&self, number: u64) -> &str {
        self.recent.iter().rev().find(|cell| cell.number == number).map_or("", |cell| &cell.headline)
    }
}
