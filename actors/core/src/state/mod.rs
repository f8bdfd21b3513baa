//! An agent's state. Only [`Agent::apply`] changes it. Each file here holds one part, with its queries.

mod apply;
mod asks;
mod autonomy;
mod budget;
mod cells;
mod checkpoints;
mod children;
mod compaction;
mod continuation;
mod conversation;
mod goal;
mod harness;
mod idle_periods;
mod inbox;
mod jobs;
mod mail;
mod repair;
mod repeats;
mod summary;
mod timeline;
pub(crate) mod timers;
mod tools;
mod undo;
mod unmerged;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    AgentId, CommandId, MessageId, NodeId, Timestamp,
    agent::{AgentSpec, Forgotten, Outcome},
    conversation::{EmptyReply, Message, Usage},
};

use self::{budget::Budgets, cells::Cells, children::Children, inbox::Inbox, mail::MailState};
use crate::{Attempt, Event};

pub(crate) use self::asks::ANSWER_LEAD;
pub use self::{
    asks::{Ask, CellHooks},
    autonomy::GateRun,
    budget::Claim,
    checkpoints::{CaptureDue, Captured, Needed, TurnEdits, TurnStart},
    children::Child,
    continuation::ContinueReason,
    mail::ack_for_deleted,
    summary::placeholder,
    timeline::FamilyEvent,
    undo::{Rewind, Undo, Variables},
};
pub(crate) use self::{
    budget::{BudgetState, signed},
    cells::RecentCell,
    checkpoints::Files,
    compaction::Postponed,
    continuation::{Due, MAX_STALLS, is_from_user_or_parent},
    conversation::{Conversation, Role},
    inbox::Waiting,
};

/// An agent, or a node's user outbox, which sends what users do and has no profile. The journal stores this as
/// a checkpoint, so a field keeps its serialized name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub(crate) id: AgentId,
    pub(crate) version: u64,
    pub(crate) profile: Option<Arc<Profile>>,
    pub(crate) life: Life,
    pub(crate) run: Run,
    pub(crate) turn: Option<Turn>,
    pub(crate) outcome: Option<Outcome>,
    pub(crate) conversation: Conversation,
    pub(crate) compaction: compaction::Compaction,
    pub(crate) inbox: Inbox,
    #[serde(rename = "post")]
    pub(crate) mail: MailState,
    pub(crate) children: Children,
    pub(crate) cells: Cells,
    #[serde(default)]
    pub(crate) jobs: jobs::Jobs,
    #[serde(default)]
    pub(crate) tools: tools::Tools,
    #[serde(default, rename = "drive")]
    pub(crate) continuation: continuation::Continuation,
    #[serde(default)]
    pub(crate) timers: timers::Timers,
    #[serde(default)]
    pub(crate) harness: harness::Harness,
    /// What the model has been told since its system prompt, or its last compaction.
    #[serde(default)]
    pub(crate) briefing: crate::Briefing,
    #[serde(default)]
    pub(crate) checkpoints: checkpoints::Checkpoints,
    #[serde(default)]
    pub(crate) undos: undo::Undos,
    #[serde(default)]
    pub(crate) unmerged: unmerged::Unmerged,
    #[serde(default)]
    pub(crate) asks: asks::Asks,
    #[serde(default)]
    pub(crate) timeline: timeline::Timeline,
    /// A record of its journal was lost.
    pub(crate) repaired: bool,
    /// Counts its attempts to move.
    pub(crate) epoch: u64,
    /// The epoch in which it came to its present node.
    arrival_epoch: u64,
    pub(crate) departure: Option<Departure>,
    pub(crate) why_it_stayed: String,
    /// The hop count of the last letter that it read.
    pub(crate) hops: u32,
    /// The latest stop orders, for ignoring repeats.
    pub(crate) stops: VecDeque<MessageId>,
    pub(crate) commands: VecDeque<(CommandId, Vec<MessageId>)>,
    pub(crate) usage: Usage,
    pub(crate) budgets: Budgets,
    pub(crate) created: Timestamp,
    pub(crate) updated: Timestamp,
    pub(crate) last_record: Timestamp,
    pub(crate) rolled_back: Timestamp,
    pub(crate) forgotten: Forgotten,
}

/// An agent's identity, system prompt and folders.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub spec: AgentSpec,
    pub system: Arc<str>,
    pub cwd: String,
    pub session_dir: String,
}

/// A move that is under way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Departure {
    pub to: NodeId,
    pub epoch: u64,
    pub sealed: bool,
    /// Until when a running cell or request may go on.
    pub deadline: Timestamp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Life {
    #[default]
    Unborn,
    Queued,
    Active,
    /// By a timeout or by crashes.
    Halted,
    /// By the user.
    Stopped,
    Deleted,
}

impl Life {
    pub(crate) fn is_halted(self) -> bool {
        matches!(self, Self::Halted | Self::Stopped)
    }
}

/// One run: all the work from waking until the agent has settled.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) number: u64,
    pub(crate) open: bool,
    /// The run has an outcome of its own, and did not only wait for others.
    pub(crate) concluded: bool,
    /// Its number before a restore from a backup, while its outcome is from before that too.
    #[serde(default)]
    pub(crate) restored_as: Option<u64>,
    pub(crate) last_cell_wrote_to_parent: bool,
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) woke_siblings: BTreeMap<AgentId, u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) phase: Phase,
    pub(crate) steps: u32,
    /// The user has interrupted. The turn ends as soon as the running cell does.
    pub(crate) interrupted: bool,
    /// Since when its request has been parked.
    pub(crate) parked: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// No request or cell is running. An agent stays in this phase or in `Unblocked` only while it moves,
    /// compacts, or waits for budget.
    #[default]
    Ready,
    Restoring,
    /// As `Ready`, but no further restore is tried, so a kernel that keeps dying cannot cause an endless loop.
    Unblocked,
    Asking(Attempt),
    Running(u64),
}

impl Agent {
    /// A child that has just written to its parent has already answered, so an empty reply is acceptable.
    pub fn empty_reply(&self) -> EmptyReply {
        if self.run.last_cell_wrote_to_parent { EmptyReply::Passes } else { self.conversation.empty_reply() }
    }

    /// The state before any event.
    pub fn new(id: AgentId) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn id(&self) -> AgentId {
        self.id
    }

    /// The number of events applied.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn profile(&self) -> Option<&Arc<Profile>> {
        self.profile.as_ref()
    }

    pub fn messages(&self) -> &[Arc<Message>] {
        self.conversation.messages()
    }

    /// As `messages`, in a form that a request can keep without a copy.
    pub fn shared_messages(&self) -> Arc<Vec<Arc<Message>>> {
        self.conversation.messages().clone()
    }

    pub fn parked_since(&self) -> Option<Timestamp> {
        self.turn.as_ref()?.parked
    }

    /// How its work ended, once it has settled.
    pub fn settled_outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref().filter(|_| !self.run.open)
    }

    /// Warnings for the user about the latest run.
    pub fn warnings(&self) -> Vec<String> {
        self.compaction.warning.iter().chain(&self.checkpoints.warning).cloned().collect()
    }

    /// The runtime has yet to capture its folder, or to list its unmerged files.
    pub fn awaits_its_files(&self) -> bool {
        self.capture_ticket().is_some() || self.unmerged_ticket().is_some()
    }

    /// It is a root that has yet to be given anything to do.
    pub(crate) fn is_blank(&self) -> bool {
        self.profile.is_some()
            && self.parent().is_none()
            && self.turn.is_none()
            && self.messages().is_empty()
            && !self.inbox.is_worth_a_turn()
    }

    pub fn last_finished_cell(&self) -> u64 {
        self.cells.last_finished
    }

    /// When the latest of its cells ended.
    pub fn last_cell_end(&self) -> Option<Timestamp> {
        self.cells.recent.iter().filter_map(|cell| cell.ended).max()
    }

    /// It has work that goes on without any further input, so a node that starts must wake it.
    pub fn is_busy(&self) -> bool {
        self.needs_kernel()
            || self.jobs.running().next().is_some()
            || self.has_compaction_due()
            || self.family_event().is_some()
            || self.is_refining()
            || self.awaits_its_files()
            || self.undo_due().is_some()
            || self.departure.is_some()
            || self.run.deadline.is_some()
            || self.continuation_deadline().is_some()
            || self.gate_ticket().is_some()
            || self.mail.pending().next().is_some()
            || self.life == Life::Deleted
    }

    /// It is in a turn, or runs a user's cell.
    pub fn needs_kernel(&self) -> bool {
        self.turn.is_some() || self.cells.unfinished_execs().next().is_some()
    }

    /// Rises with each move and each takeover.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn arrival_epoch(&self) -> u64 {
        self.arrival_epoch
    }

    pub fn departure(&self) -> Option<Departure> {
        self.departure
    }

    /// Why its last move was called off.
    pub fn why_it_stayed(&self) -> &str {
        &self.why_it_stayed
    }

    /// No request or cell is under way.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.phase(), None | Some(Phase::Ready | Phase::Unblocked))
            && !self.is_compacting()
            && self.capture_ticket().is_none()
            && self.undo_due().is_none()
            && self.cells.unfinished_execs().next().is_none()
    }

    pub fn is_sealed(&self) -> bool {
        self.departure.is_some_and(|departure| departure.sealed)
    }

    pub fn is_deleted(&self) -> bool {
        self.life == Life::Deleted
    }

    /// It is deleted and its last mail is acknowledged, so its records can be removed.
    pub fn is_gone(&self) -> bool {
        self.life == Life::Deleted && self.mail.pending().next().is_none()
    }

    /// When to give it [`Input::Tick`](crate::Input::Tick).
    pub fn deadline(&self) -> Option<Timestamp> {
        self.run.deadline.into_iter().chain(self.continuation_deadline()).min().filter(|_| !self.is_sealed())
    }

    /// What this command posted, if it is among the recent ones.
    pub fn command(&self, command: CommandId) -> Option<&[MessageId]> {
        self.commands.iter().rev().find(|(id, _)| *id == command).map(|(_, messages)| messages.as_slice())
    }

    /// One record that replaces all of an idle user outbox's, so that users' messages do not pile up there.
    pub fn digest(&self) -> Option<Event> {
        const KEPT_COMMANDS: usize = 256;
        let older = self.commands.len().saturating_sub(KEPT_COMMANDS);
        let digest = || Event::OutboxCompacted {
            floor: self.mail.highest_seq(),
            commands: self.commands.iter().skip(older).cloned().collect(),
        };
        (self.profile.is_none() && self.version > 1 && !self.is_busy()).then(digest)
    }

    pub fn parent(&self) -> Option<AgentId> {
        Some(self.profile.as_ref()?.spec.parent.as_ref()?.id)
    }

    pub(crate) fn name(&self) -> &str {
        self.profile.as_ref().map_or("", |profile| &profile.spec.name)
    }

    pub(crate) fn phase(&self) -> Option<Phase> {
        self.turn.as_ref().map(|turn| turn.phase)
    }
}
