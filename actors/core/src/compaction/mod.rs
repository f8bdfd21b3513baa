//! Compaction: older messages are *folded away*, that is, replaced by a summary, and the rest are shortened.
//!
//! Sizes here are *weights*: bytes of text, with a picture counted as the text that costs as many tokens.

pub(crate) mod cut;
pub(crate) mod plan;
pub(crate) mod texts;

use serde::{Deserialize, Serialize};

/// Facts that are repeated after every summary, such as the goal or the list of children.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Section {
    pub title: &'static str,
    /// Those that matter most come first, since the rest may not fit.
    pub lines: Vec<String>,
}

/// What a compaction will cover. It is journaled, so a restart continues the same compaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// The messages up to this record are folded away.
    pub(crate) through: u64,
    /// The weight that a conversation may have.
    pub(crate) room: usize,
}

/// The edit that a compaction makes to the conversation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fold {
    pub(crate) through: u64,
    /// Old letters that are kept anyway: the number of each one's record, and the most bytes that it may keep.
    pub(crate) pinned: Vec<(u64, usize)>,
    /// The summary message, which follows the pinned letters. Empty if nothing was folded away.
    pub(crate) notice: String,
    /// The most bytes that each text of a newer message may keep.
    pub(crate) cut_to: Option<usize>,
    /// How many of the newest pictures stay.
    pub(crate) pictures: usize,
}
