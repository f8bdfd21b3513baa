//! The protocol between a node and its clients: JSON frames on an owner-only socket.
//!
//! A client sends [`Hello`] and reads [`Welcome`]. Then it sends one [`Request`] at a time and reads
//! [`Reply`] frames until one [`Reply::is_last`]. Closing the connection abandons the request.
//! `Hello`, `Welcome`, `Status`, `Shutdown` and `Restart` keep their shape in every version, so any
//! client can inspect and replace any node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::listing::{ActorInfo, AgentInfo, NodeHealth, NodeInfo, NodeStatus, WaitingMessage};
use crate::{
    AgentId, CommandId, MessageId, Refusal, Timestamp,
    agent::Outcome,
    changes::{Diff, MergeOptions, Merged, TurnInfo, UndoScope},
    command::{ClientAction, Sending, UserCommand},
    conversation::{CellStatus, Delta, Image, Thinking, Usage},
    environment::Environment,
    goals::Mission,
    harness::{self, HarnessAction, Revision},
    host::Placement,
    jobs::{JobId, JobInfo},
    mail::{Control, Mode, Receipt},
    models::ModelInfo,
    oversight::{FamilyReport, InboxItem, NodeReport, Permissions},
    timeline::Timeline,
    timers::{NewSchedule, TimerInfo},
    tools::Review,
    transcript::Entry,
};

/// The version of this protocol, which both sides state in [`Hello`] and [`Welcome`].
pub const VERSION: u32 = 3;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Hello {
    pub version: u32,
    /// Brings keys to the node, and becomes the environment of the roots that this client starts.
    #[serde(default)]
    pub environment: Environment,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Welcome {
    pub version: u32,
    /// The node's release, which differs from the client's after an upgrade.
    pub release: String,
    pub pid: u32,
}

/// An `agent` is an id, a unique id prefix, a name, a path or `name@node`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "a connection holds one at a time")]
pub enum Request {
    /// Ends with `Status`.
    Status,
    /// Stops the families rooted here, then the node. With `force` it does not wait for them to save
    /// their variables. Ends with `Done`, just before the node exits.
    Shutdown { force: bool },
    /// The node exits with its work left to go on, for its keeper or a client to start it again. Ends
    /// with `Done`.
    Restart,
    /// Ends with `Agent`.
    Start { command: CommandId, root: NewRoot },
    /// Before a client continues an agent: gives the family this client's environment, and the absolute
    /// path `cwd` for a working folder if its own is gone. Ends with `Agent`.
    Resume { agent: String, cwd: String },
    /// Gives MCP servers to the agents of a family that are on this node, until the request is abandoned. Streams
    /// `CaughtUp` once they can be used. It never ends.
    OfferMcpServers { agent: String, servers: BTreeMap<String, crate::mcp::OfferedServer> },
    /// Ends with `Receipts`: one, or with `all` one for the agent and each descendant.
    Send {
        command: CommandId,
        agent: String,
        text: String,
        /// Up to four pictures. The node scales them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
        mode: Mode,
        all: bool,
    },
    /// Ends with `Controlled`.
    Control { command: CommandId, agent: String, control: Control },
    /// Runs a slash command. Ends with `Commanded`.
    Command {
        command: CommandId,
        agent: String,
        line: String,
        #[serde(default, skip_serializing_if = "crate::is_default")]
        sending: Sending,
    },
    /// An agent's prompt templates and skills, or with no agent the templates of a new root in the absolute path `cwd`.
    /// Ends with `UserCommands`.
    UserCommands { agent: Option<String>, cwd: Option<String> },
    /// The message that a prompt stands for, if it begins by naming one of the agent's templates or skills. It sends
    /// nothing. Ends with `Expanded`.
    Expand { agent: String, prompt: String },
    /// Ends with `Settled`.
    Wait { agent: String },
    /// Streams `Output` and ends with `Executed`. It is never safe to send twice. Abandoning it
    /// interrupts the cell.
    Exec { agent: String, code: String },
    /// Runs a shell command in the agent's folder, beside its cells. Streams `Output` and ends with `Executed`.
    /// Abandoning it ends the command. It is a job, whose id ends with the last 8 digits of `command`.
    Shell {
        command: CommandId,
        agent: String,
        line: String,
        /// The model reads the command and its output with its next message.
        #[serde(default)]
        shown: bool,
    },
    /// The running jobs of one agent or of the whole cluster, and with `all` the latest that have ended too. Ends with
    /// `Jobs`, oldest first.
    Jobs {
        agent: Option<String>,
        #[serde(default)]
        all: bool,
    },
    /// Streams a job's log as `Output`, with `follow` until the job ends. Ends with `Jobs`, holding that one.
    JobLog {
        id: JobId,
        #[serde(default)]
        follow: bool,
    },
    /// Sends a job SIGTERM, and SIGKILL after 5 s. Ends with `Jobs`, holding that one, once it has ended.
    KillJob { id: JobId },
    /// What waits for a person, in the whole cluster or in an agent and its descendants. Ends with `UserInbox`, oldest
    /// first.
    UserInbox { agent: Option<String> },
    /// Waits until an agent and its descendants can do nothing without an answer. Ends with `UserInbox`, holding their
    /// questions and approvals.
    WaitForQuestions { agent: String },
    /// Ends with `Commanded`.
    Answer { command: CommandId, id: String, text: String },
    /// The families that have been at work since this time, or wait for a person. Ends with `Report`.
    Report { since: Timestamp },
    /// What the whole cluster has spent since this time. Ends with `Spending`.
    Spending { since: Timestamp },
    /// The turns, mail, moves and spending of an agent's family, past each agent's cursor. Ends with `Timeline`.
    Timeline {
        agent: String,
        #[serde(default)]
        after: Vec<(AgentId, u64)>,
    },
    /// The data of the transcript's picture with this `seq`. Ends with `Picture`.
    Picture { agent: String, seq: u64 },
    /// A root's turns that have a checkpoint, oldest first. Ends with `Turns`.
    Turns { agent: String },
    /// What a root changed in one turn, or in all that are not undone. For a child, what waits in its worktree. Ends
    /// with `Diff`.
    Diff { agent: String, turn: Option<u64> },
    /// What an agent's last run changed, and what waits to be merged in its family, one line each. Ends with `Commanded`.
    Recap { agent: String },
    /// Takes a root back to the start of turn `to`, or of its last. Ends with `Commanded`.
    Undo {
        command: CommandId,
        agent: String,
        to: Option<u64>,
        #[serde(default)]
        scope: UndoScope,
    },
    /// Reverses the last undo. Ends with `Commanded`.
    Redo { command: CommandId, agent: String },
    /// Merges a worktree into the folder that it came from, which must be on this node. Paths start at the absolute
    /// path `cwd`, if that is in the folder. Ends with `Merged`.
    Merge {
        agent: String,
        cwd: Option<String>,
        #[serde(default)]
        options: MergeOptions,
    },
    /// Makes a branch of a worktree, in the repository that it came from. Ends with `Commanded`.
    Branch { agent: String, name: String },
    /// Ends with `Agent`.
    Find { agent: String },
    /// Ends with `Agents`, oldest first. Without `all`, families that are wholly stopped or shelved are left out.
    /// With it, a node that has shelved any streams all its agents as `Tree`s, in no order, and `Agents` is empty.
    List { all: bool },
    /// The roots that one might go on with: all but the shelved, and of those the latest 200 of the absolute path
    /// `folder` and of any. Ends with `Agents`, oldest first.
    Roots { folder: String },
    /// Streams `Tree`, the agent and its descendants, at once and on every change. It never ends.
    Watch { agent: String },
    /// Streams each `Entry` after `after` and ends with `Done`. With `follow` it streams `Delta` too, and
    /// ends only when the agent is deleted.
    Log { agent: String, after: u64, follow: bool },
    /// Follows a transcript from near its end. Streams the `last` entries, fewer if they pass 1 MiB, or to
    /// resume every entry past `after`. Then it streams `CaughtUp`, and from there on `Delta`, `Entry` and
    /// `Waiting`. It ends with `Done` when the agent is deleted.
    Tail {
        agent: String,
        #[serde(default)]
        last: usize,
        after: Option<u64>,
    },
    /// The `last` entries whose `seq` is below `before`, fewer if they pass 1 MiB. Ends with `Page`.
    Earlier { agent: String, before: u64, last: usize },
    /// Ends with `Inbox`.
    Inbox { agent: String },
    /// Takes a user's message back out of its receiver's inbox. Ends with `Withdrawn`, and is refused if
    /// the message no longer waits.
    Withdraw { command: CommandId, message: MessageId },
    /// Streams `Cluster` at once and on every change. It never ends.
    WatchCluster,
    /// The models that this node's providers offer, and whose names hold every word of `query`. Ends with
    /// `Models`.
    Models { query: String },
    /// The open reviews of one agent or of the whole cluster, and with `all` the resolved ones too. Ends
    /// with `Reviews`, oldest first.
    Reviews { agent: Option<String>, all: bool },
    /// Closes a review, and mails the note, which may be empty, to its agent. Ends with `Reviews`, holding
    /// that one.
    ResolveReview { command: CommandId, id: String, note: String },
    /// Ends with `Timers`, holding that one.
    AddSchedule { command: CommandId, agent: String, schedule: NewSchedule },
    /// The schedules of one agent or of the whole cluster, and with `all` heartbeats and ended timers too.
    /// Ends with `Timers`.
    Schedules { agent: Option<String>, all: bool },
    /// Ends a timer of any kind. Ends with `Timers`, holding that one.
    CancelSchedule { command: CommandId, id: String },
    /// For the harness of an agent's family, or with none this home's global one. The action names the reply.
    Harness { agent: Option<String>, action: HarnessAction },
    /// Ends with `Invite`.
    Invite,
    /// Ends with `Nodes`.
    Nodes,
    /// Ends with `Agent`, once that is on its new node.
    Move {
        agent: String,
        to: Placement,
        /// How long a running cell or request has to finish. The default is 10 s.
        #[serde(default)]
        timeout_millis: Option<u64>,
    },
    /// The node takes no new agents, and its own move to others. `cancel` lets it take them again. Ends
    /// with `Done`.
    Drain {
        node: String,
        cancel: bool,
        /// How long running cells have to finish. The default is 30 minutes.
        #[serde(default)]
        timeout_millis: Option<u64>,
    },
    /// Ends with `Done`.
    RemoveNode {
        node: String,
        /// More nodes to remove with it.
        #[serde(default)]
        others: Vec<String>,
        /// Remove them even without a quorum, or while they are up and have agents.
        #[serde(default)]
        force: bool,
    },
    /// Ends with `Actors`.
    Actors,
    /// Crashes the agent's session worker, as a drill. Ends with `Done`.
    KillWorker { agent: String },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct NewRoot {
    /// With none, the root is idle, and its first message from a user is its task.
    pub prompt: String,
    /// The prompt's pictures, as in `Send`.
    pub images: Vec<Image>,
    /// An absolute path.
    pub cwd: String,
    pub name: Option<String>,
    /// A name, `any` or labels. On another node the root gets a worktree of `cwd`.
    pub node: Option<Placement>,
    /// `provider/id`, or an id of the default provider.
    pub model: Option<String>,
    pub thinking: Option<Thinking>,
    /// The absolute path of a file whose text becomes the variable `context`.
    pub context_file: Option<String>,
    /// The absolute path of a session file, whose conversation the root goes on with.
    pub session_file: Option<String>,
    pub system_prompt: Option<String>,
    pub append_system_prompt: Option<String>,
    /// Absolute paths of skills, or of folders of them, beside those in the usual places.
    pub skills: Vec<String>,
    /// It gets only the skills in `skills`.
    pub no_skills: bool,
    /// It reads no `AGENTS.md` or `CLAUDE.md`.
    pub no_context_files: bool,
    /// Absolute paths of prompt templates, or of folders of them, beside those in the usual places.
    pub prompt_templates: Vec<String>,
    /// Tokens, for the whole family.
    pub budget: Option<u64>,
    /// US dollars, for the whole family.
    pub max_cost: Option<crate::conversation::Cost>,
    /// The family goes on elsewhere if a node is lost.
    pub replicated: bool,
    pub mission: Box<Mission>,
    /// Confines the whole family's kernels.
    pub sandbox: bool,
    /// Any but `approve` needs `sandbox`.
    pub permissions: Box<Permissions>,
    /// The root works in a copy of `cwd`, even on this node.
    pub worktree: bool,
    /// The absolute path of the Python that the family's kernels run on.
    pub python: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Reply {
    /// For a person to read, on any request: a warning, or progress of slow set-up.
    Remark {
        text: String,
    },
    Output {
        text: String,
    },
    Entry {
        entry: Entry,
    },
    Delta {
        delta: Delta,
    },
    Tree {
        agents: Vec<AgentInfo>,
    },
    /// The entries are up to date, and all earlier deltas should be discarded. The next deltas begin with what
    /// the current reply and cell have streamed so far. It is sent again after any gap in the deltas.
    CaughtUp {
        /// Entries before the first one sent were left out. Only a request's first `CaughtUp` sets this.
        earlier: bool,
    },
    /// The whole inbox, oldest first, whenever it has changed.
    Waiting {
        messages: Vec<WaitingMessage>,
    },
    Cluster {
        change: ClusterChange,
    },

    Done,
    Refused {
        refusal: Refusal,
    },
    Status {
        status: NodeStatus,
    },
    Agent {
        agent: Box<AgentInfo>,
    },
    Agents {
        agents: Vec<AgentInfo>,
    },
    Receipts {
        receipts: Vec<Receipt>,
    },
    /// `pending` names the agents that the order has not reached. It reaches them when their nodes return.
    Controlled {
        agent: Box<AgentInfo>,
        pending: Vec<String>,
    },
    /// `text` is for a person to read, and may be empty if there is an action.
    Commanded {
        text: String,
        action: Option<ClientAction>,
    },
    UserCommands {
        commands: Vec<UserCommand>,
    },
    /// With no `text`, the prompt is only text.
    Expanded {
        text: Option<String>,
    },
    Settled {
        outcome: Outcome,
    },
    UserInbox {
        items: Vec<InboxItem>,
    },
    Report {
        families: Vec<FamilyReport>,
    },
    /// Only between nodes.
    NodeReport {
        report: NodeReport,
    },
    Spending {
        usage: Usage,
    },
    Timeline {
        timeline: Timeline,
    },
    Picture {
        image: Image,
    },
    Turns {
        turns: Vec<TurnInfo>,
    },
    Diff {
        diff: Diff,
    },
    Merged {
        folder: String,
        merged: Merged,
    },
    Executed {
        status: CellStatus,
    },
    Models {
        models: Vec<ModelInfo>,
    },
    Reviews {
        reviews: Vec<Review>,
    },
    Harness {
        entries: Vec<harness::Entry>,
    },
    Revisions {
        revisions: Vec<Revision>,
    },
    Timers {
        timers: Vec<TimerInfo>,
    },
    Jobs {
        jobs: Vec<JobInfo>,
    },
    /// Oldest first. With `earlier`, there are more before these.
    Page {
        entries: Vec<Entry>,
        earlier: bool,
    },
    /// Oldest first.
    Inbox {
        messages: Vec<WaitingMessage>,
    },
    /// The message's whole text.
    Withdrawn {
        text: String,
    },
    Invite {
        token: String,
    },
    Nodes {
        nodes: Vec<NodeInfo>,
    },
    Actors {
        tree: ActorInfo,
    },
}

impl Reply {
    pub fn is_last(&self) -> bool {
        !matches!(
            self,
            Self::Remark { .. }
                | Self::Output { .. }
                | Self::Entry { .. }
                | Self::Delta { .. }
                | Self::Tree { .. }
                | Self::CaughtUp { .. }
                | Self::Waiting { .. }
                | Self::Cluster { .. }
        )
    }
}

/// What is new in the cluster since the last of these.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ClusterChange {
    /// This is the first change, so the client should forget all the agents that it knew.
    pub first: bool,
    /// Those that are new or have changed, stopped ones too.
    pub agents: Vec<AgentInfo>,
    /// Those that were deleted or shelved.
    pub deleted: Vec<AgentId>,
    /// How many agents are left out, because their families are shelved. `Find` brings one's family back.
    pub shelved: usize,
    /// Every node, by name.
    pub nodes: Vec<NodeInfo>,
}
