//! What agents need from the layers above them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;
use troupe_core::{Agent, Departure, Profile};
use troupe_protocol::{CommandId, NodeId, Refusal, Timestamp, replica::Record};

use crate::support::shutdown::Stopping;

/// Answers the calls that Python makes on its node.
pub(crate) trait HostCalls: Send + Sync {
    fn answer<'a>(
        &'a self,
        caller: &'a Profile,
        call: Value,
        context: CallContext<'a>,
    ) -> BoxFuture<'a, Result<Value, Refusal>>;
}

pub(crate) struct CallContext<'a> {
    /// The same on every node that is given this call.
    pub(crate) key: CommandId,
    pub(crate) history: CallHistory,
    /// Belongs to one kernel, and keeps its spawns in call order.
    pub(crate) spawn_order: &'a tokio::sync::Mutex<()>,
}

/// What became of a call before the node restarted.
pub(crate) enum CallHistory {
    New,
    /// It was given to a node, and made no record in the caller's journal.
    Repeated,
    /// It has acted, with this answer.
    Answered(Value),
    /// It was given to a node, and the journal cannot be read.
    Unknown(Refusal),
}

/// Carries out a move that an agent has begun.
pub(crate) trait Mover: Send + Sync {
    /// Returns the node that owns the agent now, or None if it stays.
    fn depart<'a>(
        &'a self,
        profile: &'a Profile,
        departure: Departure,
        set_blocked: &'a (dyn Fn(Option<String>) + Sync),
    ) -> BoxFuture<'a, Option<NodeId>>;
}

pub(crate) trait Replicator: Send + Sync {
    /// For the worker of a replicated agent.
    fn gate(self: Arc<Self>, profile: &Arc<Profile>) -> Box<dyn CommitGate>;
}

/// Holds a worker back until its commits are safe to act on.
pub(crate) trait CommitGate: Send + Sync {
    /// The records of the last commit, which saves reading them back.
    fn note_commit(&mut self, records: Vec<Record>);

    /// Returns once the standby holds these records, and this node has been seen to hold its lease after that.
    fn secure<'a>(&'a mut self, committed: Committed<'a>) -> BoxFuture<'a, Result<(), Unsecured>>;

    /// A cell has ended, so the workspace may have changed.
    fn note_cell(&self) -> BoxFuture<'_, ()>;

    /// Another file in the session folder has changed, such as the saved variables.
    fn note_save(&self);

    /// Since when the standby has lacked some of the agent's files.
    fn behind_since(&self) -> Option<Timestamp>;
}

/// An agent's state after a given number of records.
#[derive(Clone, Copy)]
pub(crate) struct Committed<'a> {
    pub(crate) profile: &'a Arc<Profile>,
    pub(crate) epoch: u64,
    /// The epoch in which it came to this node.
    pub(crate) arrived: u64,
    pub(crate) version: u64,
    /// The standby must also have the workspace as it was at this time, or later.
    pub(crate) files_as_of: Option<Timestamp>,
}

impl<'a> Committed<'a> {
    /// None for an agent that is not born yet.
    pub(crate) fn of(agent: &'a Agent, version: u64) -> Option<Self> {
        Some(Self {
            profile: agent.profile()?,
            epoch: agent.epoch(),
            arrived: agent.arrival_epoch(),
            version,
            files_as_of: None,
        })
    }
}

pub(crate) enum Unsecured {
    /// The agent belongs to this other node now.
    TakenOver(NodeId),
    Stopping(Stopping),
}
