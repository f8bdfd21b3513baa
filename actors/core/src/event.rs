//! The journal's records. They are stored as JSON, so a name never changes and a new field needs a default.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    AgentId, CommandId, MessageId, NodeId, Refusal, Timestamp,
    agent::{Forgotten, Outcome, PathList, Workspace},
    budget::{BudgetLease, Meter},
    changes::Stat,
    conversation::{CellResult, Image, ModelReply, Thinking, Usage},
    goals::{Autonomy, GoalStatus, NewGoal, Verdict},
    harness::{self, RefineRequest, Refinement, Revision},
    is_default,
    jobs::{Job, JobEnd, JobId},
    mail::{Ack, Envelope, Letter},
    models::Terms,
    timers::TimerStatus,
    tools::{FailedCall, StepResult},
    workspace::{Capture, Edit, ObjectId},
};

use crate::{Profile, state::timers::TimerPlan};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Born {
        profile: Arc<Profile>,
        queued: bool,
    },
    /// The agent leaves its parent's queue, or is resumed after a halt.
    Activated,
    /// The agent has mail, but waits in its parent's queue because too many siblings are running.
    Queued,
    Renamed {
        name: String,
    },
    #[serde(rename = "retuned")]
    ModelChanged {
        model: String,
        thinking: Option<Thinking>,
    },
    /// The agent does nothing more until it is resumed.
    Halted {
        outcome: Outcome,
    },
    /// The agent has acted on this stop, and ignores further copies of it.
    #[serde(rename = "obeyed")]
    StopReceived {
        order: MessageId,
    },
    Deleted,
    /// A run begins.
    Woke,
    Settled,

    Posted {
        to: AgentId,
        envelope: Envelope,
    },
    Acked {
        to: AgentId,
        ack: Ack,
    },
    /// The receiver has read these letters, or with `failed` never will.
    Resolved {
        to: AgentId,
        seqs: Vec<u64>,
        failed: bool,
    },
    /// Envelopes from this sender have been processed up to this sequence number.
    Accepted {
        from: AgentId,
        through: u64,
    },
    /// A letter enters the inbox. `id` is that of mail with a receipt; `answer_of` marks a child's answer.
    Filed {
        slot: u64,
        letter: Letter,
        id: Option<MessageId>,
        answer_of: Option<AgentId>,
    },
    /// A letter leaves the inbox for the model's context.
    Heard {
        slot: u64,
        letter: Letter,
    },
    Withdrawn {
        slot: u64,
    },
    /// The user has withdrawn a letter of theirs.
    TakenBack {
        slot: u64,
        command: CommandId,
    },
    /// The user has written, so the hop counts of all waiting letters go back to zero.
    Released,
    /// Replaces all the earlier records of a user outbox. Its next sequence numbers are above `floor`.
    #[serde(rename = "digested")]
    OutboxCompacted {
        floor: u64,
        commands: Vec<(CommandId, Vec<MessageId>)>,
    },
    /// What a client's command posted, kept so that it is not posted twice.
    Commanded {
        command: CommandId,
        messages: Vec<MessageId>,
    },

    TurnBegan,
    Restoring,
    /// What the turn waited for is over, or no longer wanted.
    Unblocked,
    Asked,
    /// The request waits for an outage to end. The wait is timed from this record, even across restarts.
    Parked {
        reason: String,
    },
    Replied {
        reply: ModelReply,
    },
    CellStarted {
        cell: u64,
        headline: String,
    },
    /// Goes to the model with the running cell's result.
    Attached {
        image: Image,
    },
    /// The result of a tool call, whether or not it ran as a cell.
    CallClosed {
        call_id: String,
        result: CellResult,
    },
    Interrupting,
    TurnEnded {
        outcome: Outcome,
    },
    /// Tokens of a request outside the conversation.
    Charged {
        usage: Usage,
    },
    BudgetSet {
        limit: Option<u64>,
        #[serde(default, skip_serializing_if = "Meter::is_tokens")]
        meter: Meter,
    },
    /// The budget is used up. The agent and its descendants make no request until it is set again.
    Exhausted {
        reason: String,
        #[serde(default, skip_serializing_if = "Meter::is_tokens")]
        meter: Meter,
    },
    LeaseHeard {
        from: AgentId,
        lease: BudgetLease,
        #[serde(default, skip_serializing_if = "Meter::is_tokens")]
        meter: Meter,
    },
    /// A request outside the conversation waits for this much. Its ticket is the record's number.
    Claimed {
        #[serde(rename = "tokens")]
        amount: u64,
        #[serde(default, skip_serializing_if = "Meter::is_tokens")]
        meter: Meter,
    },
    Funded {
        ticket: u64,
    },
    /// The request has ended or was refused. With `forfeit`, what it cost is unknown.
    Unclaimed {
        ticket: u64,
        forfeit: bool,
    },
    /// The model's window and price, learned before the request was sent. The request is prepared again.
    TermsLearned {
        terms: Terms,
    },

    CompactionWanted {
        instructions: Option<String>,
    },
    /// The provider refused a request of about `tokens` as too long, while the window was taken to be `window`.
    Overflowed {
        tokens: u64,
        window: u64,
    },
    CompactionBegan {
        scope: crate::Scope,
    },
    /// With `again`, a compaction that was asked for will be started again later.
    CompactionAbandoned {
        again: bool,
    },
    /// No model answered the request for a summary. The turn's own request goes first, and waits for the outage to end.
    CompactionPostponed,
    Compacted {
        fold: crate::Fold,
        compacted: troupe_protocol::compaction::Compacted,
    },

    ExecStarted {
        cell: u64,
        code: String,
    },
    ExecEnded {
        cell: u64,
        result: CellResult,
    },
    /// Only in journals of format 1. It changes nothing.
    KernelSlept,
    /// The kernel was replaced, so it may lack something that the model still counts on.
    VariablesLost,

    /// The records before this one are what a call from Python did. If the call comes again after a restart of the node,
    /// it gets this answer.
    Called {
        call: CommandId,
        answer: serde_json::Value,
    },

    JobStarted {
        job: Job,
    },
    /// The job has printed the line that its agent waits for.
    JobMatched {
        id: JobId,
    },
    /// The agent has the job's result, or has killed it.
    JobTaken {
        id: JobId,
    },
    JobEnded {
        id: JobId,
        end: JobEnd,
    },
    ProgressNoted {
        text: String,
    },
    /// What a user's shell command printed, for the transcript.
    ShellEnded {
        id: JobId,
        command: String,
        result: CellResult,
    },

    /// The model is told what has changed since its system prompt. The pending request is prepared again.
    Briefed {
        briefing: crate::Briefing,
    },

    StepBegan {
        key: String,
    },
    StepFinished {
        key: String,
        result: StepResult,
    },
    ReviewOpened {
        number: u64,
        call: FailedCall,
    },
    ReviewResolved {
        number: u64,
        command: CommandId,
        note: String,
    },

    /// A new timer, or a change to what one does.
    TimerPlanned {
        number: u64,
        plan: Box<TimerPlan>,
    },
    TimerSet {
        number: u64,
        status: TimerStatus,
        due: Option<Timestamp>,
    },
    /// Covers every tick before `next`. One letter for all of them is filed in the same step.
    TimerFired {
        number: u64,
        next: Option<Timestamp>,
    },

    GoalSet {
        goal: NewGoal,
    },
    GoalChanged {
        status: GoalStatus,
        reason: Option<String>,
    },
    /// A spent goal's budget no longer refuses requests.
    GoalBudgetLifted,
    GoalCleared,
    /// The turn failed in an outage, and the goal will start another.
    GoalParked {
        reason: String,
    },
    /// None turns the mode off.
    AutonomySet {
        autonomy: Option<Autonomy>,
    },
    /// The gates start. Their ticket is this record's number.
    GatesBegan,
    GatesEnded {
        verdict: Verdict,
    },
    /// Troupe prompts the agent to continue. The letter that says so follows.
    #[serde(rename = "pressed")]
    Continued {
        by: crate::ContinueReason,
    },
    /// The agent is warned that it keeps repeating a call.
    RepeatNoted,

    /// Only in a root's records.
    HarnessRevised {
        revision: Box<Revision>,
    },
    /// The model is told of a harness as of this revision, and the pending request is prepared again. `changed`
    /// gives each changed entry's revision, or None if it was deleted.
    HarnessTold {
        scope: harness::Scope,
        revision: u64,
        changed: BTreeMap<String, Option<u64>>,
        digest: Vec<String>,
    },
    /// A refinement starts. Its ticket is this record's number.
    RefineBegan {
        request: RefineRequest,
        by_user: bool,
    },
    RefineEnded {
        refinement: Refinement,
    },

    UserAsked {
        number: u64,
        ask: crate::Ask,
    },
    AskClosed {
        number: u64,
    },
    ApprovalSet {
        approve: bool,
    },
    /// The next cell waits for the user's hooks. Their ticket is this record's number.
    CellHeld,
    /// The next cell may run.
    CellCleared,
    /// The running cell has ended, and its result waits for the user's hooks. Their ticket is this record's number.
    CellReturned {
        result: CellResult,
    },
    /// Only in a root's records. Their ticket is this record's number.
    HooksDue {
        event: crate::FamilyEvent,
    },
    HooksRan {
        ticket: u64,
    },

    /// A root's turn is about to begin, and its folder is to be captured. Only the last `keep` checkpoints stay.
    CheckpointMade {
        keep: usize,
        follows_on: bool,
    },
    /// The folder is to be captured, to end the open turn.
    CaptureBegan,
    /// With no `capture`, it failed. `changed` is the turn that it ends, and what that did. See
    /// [`Captured`](crate::Captured) for `by_others`.
    Captured {
        capture: Option<Box<Capture>>,
        changed: Option<(u64, Stat)>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by_others: Option<ObjectId>,
        warning: Option<String>,
    },
    /// The child's merge base has moved by this edit.
    ChildMerged {
        child: AgentId,
        edit: Edit,
    },
    UndoBegan {
        undo: Box<crate::Undo>,
    },
    UndoPlanned {
        edit: Edit,
    },
    Rewound {
        rewind: Box<crate::Rewind>,
    },
    /// `result` is for the user. With `through`, the conversation is again as it was at that record.
    UndoEnded {
        result: Result<String, Refusal>,
        through: Option<u64>,
    },
    /// The list of unmerged files is out of date.
    WorktreeChanged,
    UnmergedListed {
        paths: PathList,
    },

    ChildAdmitted {
        child: AgentId,
        name: String,
        queued: bool,
    },
    ChildQueued {
        child: AgentId,
    },
    ChildDequeued {
        child: AgentId,
    },
    ChildWoke {
        child: AgentId,
        run: u64,
    },
    ChildSettled {
        child: AgentId,
        run: u64,
        outcome: Outcome,
        #[serde(default, skip_serializing_if = "is_default")]
        spent: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        cost: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        cache_read: u64,
    },
    /// The child is damaged or its node is gone, so its acks are no longer waited for.
    ChildLost {
        child: AgentId,
    },
    ChildRenamed {
        child: AgentId,
        name: String,
    },
    ChildRemoved {
        child: AgentId,
    },

    /// A move begins. The agent starts nothing new until `Arrived` or `Stayed`.
    Leaving {
        to: NodeId,
        epoch: u64,
        /// Until when a running cell or request may go on.
        #[serde(default, skip_serializing_if = "is_default")]
        deadline: Timestamp,
    },
    /// The agent is being copied, and makes no record until `Arrived` or `Stayed`.
    Sealed,
    Stayed {
        reason: String,
    },
    /// The agent is on a new node. If `node` is unchanged, only its folder's path has changed.
    Arrived {
        node: NodeId,
        workspace: Workspace,
        session_dir: String,
    },

    /// Stands in for a record that a fork did not take from its source.
    Omitted,
    /// Its node was lost, and it is about to arrive on its standby.
    TakenOver {
        epoch: u64,
        /// The cells that ended after the standby's copy of its files was made.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        uncopied: Vec<u64>,
    },
    /// Its node was restored to an earlier state, and the records that came after that are lost.
    RolledBack {
        epoch: u64,
    },
    /// The folder that holds the session folders has a new path.
    Relocated {
        from: String,
        to: String,
    },
    ChildrenForgotten {
        forgotten: Forgotten,
    },
    /// Stands in for a record that was damaged beyond repair. Its time is that of the repair.
    Lost,
}
