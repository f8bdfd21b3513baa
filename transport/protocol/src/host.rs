//! What Python code asks of its node. The caller is the agent whose kernel the call came from.
//!
//! Each call's doc names its answer. A refusal raises `RuntimeError` in Python.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    AgentId,
    agent::{Outcome, Status},
    conversation::{Image, Thinking},
    goals::NewGoal,
    harness::{Change, Kind, RefineRequest, Scope},
    jobs::JobId,
    mail::{Mode, Relation},
    timers::TimerChange,
    tools::{FailedCall, Fallback, FaultClass, StepResult, ToolFault},
};

/// A `child` or `name` is a name or an id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "snake_case")]
pub enum HostCall {
    /// A [`ChildHandle`], as soon as the child is admitted.
    Spawn(SpawnChild),
    /// Null, once all of them have settled. It changes nothing, so it is safe to cancel.
    AwaitChildren { children: Vec<String> },
    /// A list of [`ChildOutcome`] in the same order, or null if one of them is at work again. It
    /// withdraws the notices of their answers, unless one of them has no answer.
    TakeOutcomes { children: Vec<String> },
    /// A list of [`ChildInfo`], oldest first.
    ListChildren,
    /// The [`ChildInfo`] as it last stood.
    DeleteChild { child: String },
    /// The text of a patch.
    Diff { child: String },
    /// A [`crate::changes::Merged`].
    Merge {
        child: String,
        #[serde(default)]
        options: crate::changes::MergeOptions,
    },
    /// A [`crate::changes::Merged`].
    Sync { child: String, conflicts: crate::changes::OnConflict },
    /// The id of the question.
    AskUser { text: String, options: Vec<String> },
    /// The model's text.
    Query { prompt: String, model: Option<String> },
    /// A list of [`crate::models::ModelInfo`].
    FindModels { query: String },
    /// Null. The picture goes to the model with the running cell's result.
    AttachImage { image: Image },
    /// Null.
    ProgressNote { text: String },
    /// Null, once the dependencies of that skill are installed.
    InstallSkill { name: String },
    /// A [`crate::mail::Receipt`].
    Send { text: String, role: Option<Relation>, name: Option<String>, mode: Mode },
    /// A list of [`crate::mail::Receipt`].
    Broadcast { text: String, mode: Mode },
    /// A [`crate::mail::Receipt`].
    MessageStatus { id: String },
    /// A [`crate::compaction::CompactionStatus`].
    CompactionStatus,
    /// A [`crate::compaction::CompactionStatus`], after the compaction if the agent is idle.
    Compact { instructions: Option<String> },
    /// [`crate::compaction::HistoryMatches`].
    SearchHistory { text: String, after: u64, limit: usize },
    /// A [`crate::compaction::HistoryEntry`].
    HistoryEntry { seq: u64 },
    /// A list of [`crate::client::NodeInfo`].
    Nodes,
    /// [`Roster`].
    Roster,
    /// The [`crate::client::AgentInfo`] of the caller or one of its roster.
    Observe { name: String },
    /// A list of [`RecentMessage`], oldest first.
    RecentMessages { name: String, limit: usize, max_chars: usize },
    /// Never answered. It stays open during the tool call `call`, so that its cancellation or the kernel's
    /// death releases the call's breaker permit.
    HoldTool { call: String, tool: String },
    /// An [`crate::tools::Admission`] for the next attempt of a call that `HoldTool` opened.
    AdmitTool { call: String },
    /// A [`crate::tools::NextAction`], once any wait before a retry is over. No fault means success.
    SettleTool { call: String, attempt: u32, fault: Option<ToolFault> },
    /// Null. Logs which fallback served the held call, or that none could.
    DegradeTool { call: String, source: Option<Fallback>, fault: FaultClass, error: String },
    /// The review's id.
    OpenReview(FailedCall),
    /// A [`crate::tools::StepStart`].
    BeginStep { key: String, retry: bool },
    /// Null, or why the result was not kept.
    FinishStep { key: String, result: StepResult },
    /// A [`crate::timers::TimerInfo`].
    CreateHeartbeat { text: String, interval: String, label: Option<String>, mode: Mode },
    /// A list of [`crate::timers::TimerInfo`]: the caller's own, ended ones included.
    ListHeartbeats,
    /// A [`crate::timers::TimerInfo`].
    UpdateHeartbeat { id: String, change: TimerChange },
    /// A [`crate::timers::TimerInfo`].
    DeleteHeartbeat { id: String },
    /// The [`crate::harness::Entry`] as it is now, or as it was before its deletion.
    ChangeHarness { scope: Scope, change: Change },
    /// A list of [`crate::harness::Entry`]: all of them, or the matches of `text`.
    ListHarness { scope: Option<Scope>, kind: Option<Kind>, text: Option<String> },
    /// A [`crate::harness::Entry`], or null.
    HarnessEntry { scope: Option<Scope>, kind: Kind, id: String },
    /// A [`crate::harness::Refinement`], once it has ended.
    Refine(RefineRequest),
    /// A [`crate::harness::RefineStatus`].
    RefineStatus,
    /// A list of [`crate::mcp::McpServerInfo`]: those that the caller may use.
    McpServers,
    /// Null, if the caller may use the server and its settings are complete. It starts nothing.
    CheckMcpServer {
        server: String,
        #[serde(default)]
        tool: Option<String>,
    },
    /// An [`crate::mcp::McpAnswer`] with the tools of every page.
    McpTools { server: String },
    /// An [`crate::mcp::McpAnswer`]. The arguments are the text of a JSON object.
    CallMcpTool { server: String, tool: String, arguments: String },
    /// A list of the variables in the kernel's environment whose values must not reach a disk.
    SecretNames,
    /// Null. The caller has the job's result or has killed it, so the job's end brings no notice.
    TakeJob { job: JobId },
    /// A [`crate::goals::GoalReport`], as for the next two.
    GetGoal,
    /// Refused while there is one that is not complete.
    CreateGoal(NewGoal),
    /// Refused if there is none.
    CompleteGoal,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SpawnChild {
    pub prompt: String,
    pub name: Option<String>,
    pub model: Option<String>,
    pub thinking: Option<Thinking>,
    pub node: Option<Placement>,
    pub workspace: Option<String>,
    /// Relative to the caller's own folder, or absolute.
    pub cwd: Option<String>,
    /// The name of a pickle that the kernel wrote into `outgoing/` in its session folder. The node takes
    /// the file away.
    pub context_file: Option<String>,
    /// Seconds.
    pub timeout: Option<f64>,
    /// Tokens, for it and its descendants.
    pub budget: Option<u64>,
    /// US dollars.
    pub max_cost: Option<f64>,
    /// The id or title of a subagent spec, and the harness that holds it if that is known.
    pub spec: Option<(String, Option<Scope>)>,
}

/// Where to put an agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum Placement {
    /// A node's name, or `any` for the least loaded.
    Name(String),
    /// The least loaded node that has all of these.
    Labels(BTreeMap<String, String>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChildHandle {
    pub rlm_child_id: AgentId,
    pub name: String,
    pub session_dir: String,
    pub model: String,
    pub node: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChildOutcome {
    pub name: String,
    pub outcome: Outcome,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChildInfo {
    pub id: AgentId,
    pub name: String,
    pub rlm_child_id: AgentId,
    pub active_session_id: AgentId,
    pub session_id: AgentId,
    pub progress_note: Option<String>,
    pub session_name: String,
    pub session_dir: String,
    pub node: String,
    pub model: String,
    pub status: ChildStatus,
    /// The file with its answer, on the parent's node.
    pub result_path: Option<String>,
    /// After a deletion, a sentence on each set of unmerged changes that was kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChildStatus {
    Queued,
    Running,
    Completed,
    Error,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub current: RosterEntry,
    pub entries: Vec<RosterEntry>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RosterEntry {
    pub name: String,
    pub id: AgentId,
    pub depth: u32,
    pub node: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relationship: Option<Relation>,
    pub status: Status,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RecentMessage {
    pub seq: u64,
    /// `user`, `assistant` or `tool`.
    pub role: String,
    pub text: String,
    pub truncated: bool,
}
