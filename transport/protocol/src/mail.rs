//! Everything that travels from one agent to another. Each pair has one ordered lane.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    AgentId, MessageId,
    agent::{AgentSpec, Outcome, PathList},
    budget::{BudgetLease, Meter},
    conversation::{Image, Thinking},
    goals::Mission,
    timers::Tick,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Auto,
    Steer,
    FollowUp,
}

/// What another agent is to this one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Relation {
    Parent,
    Sibling,
    Child,
}

/// The sender, as the receiver sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Sender {
    User,
    Agent {
        id: AgentId,
        name: String,
        relation: Relation,
    },
    /// The node itself.
    Troupe,
    Timer(Tick),
}

/// Text for a model to read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Letter {
    pub from: Sender,
    pub kind: LetterKind,
    pub mode: Mode,
    pub text: String,
    /// Only a user's letter has any. A transcript counts them in its text instead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// How many messages lie between this one and the user input or task that caused it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub hops: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LetterKind {
    Task,
    Mail,
    /// News that starts a turn, such as a child's end.
    Notice,
    /// News that waits for the next turn, such as what a restore lost.
    Note,
    /// From a heartbeat or a schedule.
    Tick,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    /// The sequence number within its lane.
    pub seq: u64,
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Body {
    /// Creates the receiver. A queued one waits for `Start`.
    Spawn {
        spec: Box<AgentSpec>,
        task: Letter,
        queued: bool,
    },
    Start,
    Letter {
        letter: Letter,
    },
    /// A read receipt: these letters from the receiver, which were waiting, are now in the sender's context.
    Read {
        seqs: Vec<u64>,
    },
    /// These letters from the receiver will never be read: they were withdrawn, or the sender was deleted.
    Returned {
        seqs: Vec<u64>,
    },
    /// A child has begun the run with this number.
    Woke {
        run: u64,
    },
    Settled {
        report: Report,
    },
    /// A child has a new name.
    Renamed {
        name: String,
    },
    /// A child has been deleted.
    Deleted,
    /// Sent by a node on behalf of a child that is damaged, or whose node is gone.
    Lost {
        child: AgentId,
        reason: String,
    },
    Control {
        control: Control,
    },
    /// A user's stop, for a descendant. It may arrive both from the user's node and from the parent. Only the
    /// first copy of an `order` counts, so a late one cannot stop an agent that has been resumed.
    Stop {
        order: MessageId,
        /// The stop is part of a shutdown, which does not cancel the user's schedules.
        #[serde(default, skip_serializing_if = "crate::is_default")]
        keeps_schedules: bool,
    },
    /// A descendant has put something in the user's inbox. It is passed up to the root, for its hooks.
    NeedsUser {
        agent: AgentId,
        id: String,
        text: String,
    },
    /// The undo that stopped the receiver has been reversed.
    Resume,
    /// The receiver's parent has timed out or crashed for good.
    Halt,
    /// The user has written to an ancestor, so mail held at the hop limit may go on.
    Release,
    Lease {
        lease: BudgetLease,
        #[serde(default, skip_serializing_if = "Meter::is_tokens")]
        meter: Meter,
    },
    /// Follows a letter. If the letter wakes the receiver, the receiver must wait in its parent's queue.
    Queue,
    /// A child has woken, and waits for `Start`.
    Queued,
}

impl Letter {
    /// A letter in the default mode, with no hops behind it.
    pub fn new(from: Sender, kind: LetterKind, text: String) -> Self {
        Self { from, kind, mode: Mode::Auto, text, images: Vec::new(), hops: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + self.images.iter().map(|image| image.data.len()).sum::<usize>()
    }
}

impl Body {
    /// Whether it may give its receiver work.
    pub fn wakes(&self) -> bool {
        matches!(self, Self::Letter { .. } | Self::Release | Self::Resume)
    }
}

/// A child's report that a run has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub run: u64,
    pub outcome: Outcome,
    /// The parent needs no notice: the child's last cell wrote to it, or the child took no turn.
    pub quiet: bool,
    /// The hop count for the parent's notice.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub hops: u32,
    /// The runs of its siblings that its mail started or joined. The parent is not settled before those
    /// are, even if their own `Woke` is still on its way.
    pub woke: BTreeMap<AgentId, u64>,
    /// The tokens that it and its descendants have spent in all.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub spent: u64,
    /// What they have spent, in billionths of a dollar.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub cost: u64,
    /// How many of those tokens were cache reads.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub cache_read: u64,
    /// The changed files of its worktree. Its node fills them in as the report leaves.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub unmerged: PathList,
    /// Its outcome was reached in this earlier run, whose report a restore from a backup may have forgotten.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_run: Option<u64>,
}

impl Report {
    /// A report with no mail, spending or changed files to tell of.
    pub fn new(run: u64, outcome: Outcome) -> Self {
        let (woke, unmerged) = Default::default();
        Self {
            run,
            outcome,
            quiet: false,
            hops: 0,
            woke,
            spent: 0,
            cost: 0,
            cache_read: 0,
            unmerged,
            restored_run: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Control {
    Interrupt,
    Stop,
    Delete,
    Rename {
        name: String,
    },
    /// Changes the model, the thinking level or both, from the next request on.
    #[serde(rename = "retune")]
    ChangeModel {
        model: Option<String>,
        thinking: Option<Thinking>,
    },
    /// For the agent and its descendants.
    SetApproval {
        approve: bool,
    },
    /// Sets a goal or autonomous mode from the next turn on. It does not start a turn.
    #[serde(rename = "pursue")]
    SetMission {
        mission: Mission,
    },
}

/// The oldest unacknowledged envelopes of one lane. It is sent again until it is acknowledged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    pub from: AgentId,
    pub to: AgentId,
    pub envelopes: Vec<Envelope>,
}

/// The receiver's answer to a parcel, given after its commit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ack {
    /// Everything up to this envelope is on the receiver's disk.
    pub through: u64,
    /// The parcel's letters that wait in the inbox.
    pub waiting: Vec<u64>,
    /// The parcel's letters that no one will ever read.
    pub failed: Vec<u64>,
    /// The number of the receiver's latest run.
    pub run: u64,
    /// The receiver reads nothing until it is resumed.
    pub halted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum DeliveryStatus {
    /// It is in the receiver's context.
    Delivered,
    /// It is on disk, and will be delivered.
    Queued,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// Absent for a broadcast's receiver that was refused.
    pub id: Option<MessageId>,
    pub delivery_status: DeliveryStatus,
    /// The receiver's name.
    pub receiver: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
