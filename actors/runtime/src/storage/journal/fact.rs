//! What the node knows besides its agents' records.

use serde_json::{Value, from_slice};
use troupe_protocol::{harness::Revision, peer::Member};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Fact {
    /// By node id.
    Member,
    /// By secret.
    Invite,
    /// By the id of the family's root.
    Environment,
    /// By the id of an agent whose copy waits for its move to be decided.
    Arrival,
    /// By the id of a removed node, once this node's agents have been told.
    Removal,
    /// By a digest of the address and proxies of a model server that has answered.
    Answered,
    /// By the number of a revision of the global harness.
    Harness,
    /// By the id of a peer, its global harness.
    HarnessCopy,
    /// What this node's requests have cost today.
    Spending,
    /// By the id of a deleted agent, what it spent in its last days.
    DeletedSpending,
}

impl Fact {
    pub(super) const ALL: [Self; 10] = [
        Self::Member,
        Self::Invite,
        Self::Environment,
        Self::Arrival,
        Self::Removal,
        Self::Answered,
        Self::Harness,
        Self::HarnessCopy,
        Self::Spending,
        Self::DeletedSpending,
    ];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Member => "member",
            Self::Invite => "invite",
            Self::Environment => "environment",
            Self::Arrival => "arrival",
            Self::Removal => "removal",
            Self::Answered => "answered",
            Self::Harness => "harness revision",
            Self::HarnessCopy => "harness replica",
            Self::Spending => "spending",
            Self::DeletedSpending => "deleted spending",
        }
    }

    /// Facts have no checksum, so parsing is the only way to detect damage.
    pub(super) fn is_readable(self, json: &[u8]) -> bool {
        match self {
            Self::Member => from_slice::<Member>(json).is_ok(),
            Self::Harness => from_slice::<Revision>(json).is_ok(),
            Self::Invite
            | Self::Environment
            | Self::Arrival
            | Self::Removal
            | Self::Answered
            | Self::HarnessCopy
            | Self::Spending
            | Self::DeletedSpending => from_slice::<Value>(json).is_ok(),
        }
    }
}
