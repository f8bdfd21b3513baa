//! Making a conversation smaller: what is folded away, what stays, and the words that stand in for the rest.
//!
//! Sizes here are *weights*: bytes of text, with a picture counted as the text that costs as many tokens.

pub(crate) mod cut;
pub(crate) mod plan;
pub(crate) mod texts;

use serde::{Deserialize, Serialize};

/// Something that every compaction states anew, because the model must not lose sight of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Section {
    pub title: &'static str,
    /// Those that matter most come first, since the rest may not fit.
    pub lines: Vec<String>,
}

/// What a compaction sets out to do. It is recorded, so a restart carries on with the same one.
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
    /// The folded letters that stay all the same, by record, and the bytes that each may have.
    pub(crate) pinned: Vec<(u64, usize)>,
    /// Follows them, in the place of all the others. Empty if there were none.
    pub(crate) notice: String,
    /// The bytes that each text of a later message may have.
    pub(crate) cut_to: Option<usize>,
    /// How many of the newest pictures stay.
    pub(crate) pictures: usize,
}
