//! A conversation with a model, in no provider's format.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    User { text: String },
    Assistant(ModelReply),
    Tool { call_id: String, text: String },
}

/// One whole reply. A stream that was cut short never becomes one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelReply {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    /// The reply ran into the output limit, so its last call may be incomplete.
    pub truncated: bool,
    pub usage: Usage,
    /// What the provider needs sent back with this message. Only its own module reads it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub echo: Option<serde_json::Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which need not be JSON.
    pub arguments: String,
    /// What the provider needs sent back with this call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub echo: Option<serde_json::Value>,
}

/// Tokens. `input` includes those read from a cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
    }
}

/// Text as it streams in, before it is whole and journaled.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "text", rename_all = "snake_case")]
pub enum Delta {
    Text(String),
    Reasoning(String),
    /// What the running cell prints.
    Output(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CellResult {
    pub status: CellStatus,
    /// Valid text with no escape codes, cut in the middle if it was past the cap.
    pub output: String,
    pub millis: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CellStatus {
    Ok,
    /// It raised, or its call was malformed and it never ran.
    Error,
    /// It was ended from outside or lost its kernel, and may have had part of its effects.
    Interrupted,
}

/// What a kernel that started from a snapshot, or found none, was left with.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Restored {
    /// The last cell whose whole effect the variables show; 0 if nothing was restored.
    pub through_cell: u64,
    /// The save was taken while the next cell ran, so the variables show a part of that one too.
    pub mid_cell: bool,
    pub missing: Vec<MissingName>,
    /// Whole sentences on anything else: a damaged snapshot, another Python, a vanished folder.
    pub remarks: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissingName {
    pub name: String,
    pub reason: String,
}
