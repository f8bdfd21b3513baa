//! What the nodes of a cluster agree on: who is a member, who was removed, who owns a moved agent,
//! and the leases and standbys of replicated ones.
//!
//! This is the only crate that knows openraft. It keeps raft's log in a file of its own, and reaches other
//! nodes through [`Peers`]. It does not dial, check certificates or issue invites, and nothing that must
//! work without a quorum belongs here.

mod generation;
mod group;
mod leader;
mod network;
mod propose;
mod rest;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod voters;

use std::io::Cursor;

use troupe_protocol::Refusal;

pub use self::{
    group::Consensus,
    network::{Call, Contact, Peers},
    state::{Change, MOST_MEMBERS, Ownership, State, was_removed},
    store::{StoreError, View, inspect},
};

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Change,
        R = Result<(), Refusal>,
        Node = openraft::EmptyNode,
);

type Raft = openraft::Raft<Types>;
