//! The error that crosses process boundaries.

use serde::{Deserialize, Serialize};

/// Why a request was not carried out. The message names the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    /// The request itself is wrong or ambiguous.
    Usage,
    /// The configuration is wrong or incomplete.
    Config,
    /// No such agent, node or message.
    NotFound,
    /// A size, depth or count is past its limit.
    Limit,
    /// The node that would serve it is down; the same request may work later.
    Unreachable,
    /// The node is stopping or restarting a part of itself; the same request may work at once.
    Restarting,
    /// A request does not fit the model's context.
    Overflow,
    /// No model answered for as long as the request could wait; the same request may work later.
    Outage,
    /// The other side speaks another version.
    Version,
    /// The node that asks has been removed from its cluster.
    Removed,
    /// Anything else, including kinds from a newer release.
    #[serde(other)]
    Failed,
}

impl RefusalKind {
    /// Whether a node was down or restarting, so that the same request is worth sending again soon.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Unreachable | Self::Restarting)
    }

    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { kind: self, message: message.into() }
    }
}
