//! How full an agent's context is, and the history that compaction folds out of it.

use serde::{Deserialize, Serialize};

/// The size of the instructions that say what a summary should focus on.
pub const INSTRUCTION_BYTES: usize = 8 * 1024;
/// The size of the text that a history search looks for.
pub const SEARCH_BYTES: usize = 4 * 1024;
/// The number of matches that one search returns.
pub const SEARCH_MATCHES: usize = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ContextUse {
    /// An estimate of the next request's input.
    pub tokens: u64,
    pub window: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompactionStatus {
    pub tokens: u64,
    pub context_window: u64,
    pub percent: u64,
    /// A request of more tokens is compacted first.
    pub threshold: u64,
    /// A compaction has been asked for, and has not begun.
    pub scheduled: bool,
    pub running: bool,
    pub compactions: u64,
}

/// A compaction that has taken place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Compacted {
    /// Empty if nothing was folded away, and messages were only cut.
    pub summary: String,
    /// Why the summary is an outline made with no model, if it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    pub tokens_before: u64,
    pub tokens_after: u64,
    /// For the user, if a task or message was cut before the model had seen it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// A message of the conversation, or in a search the part of it around the match.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub seq: u64,
    /// `user`, `assistant`, `tool` or `summary`.
    pub role: String,
    pub text: String,
    pub truncated: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryMatches {
    /// Oldest first.
    pub matches: Vec<HistoryEntry>,
    /// There are more matches past the limit.
    pub has_more: bool,
}
