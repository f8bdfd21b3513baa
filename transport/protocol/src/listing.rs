//! How a node describes itself, its peers, agents, inboxes and actors to a client.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    AgentId, MessageId, Timestamp,
    agent::{KernelState, Status},
    budget::{BudgetUse, CostUse},
    conversation::{Thinking, Usage},
    goals::{AutonomyInfo, GoalInfo},
    jobs::Job,
    mail::{LetterKind, Mode, Sender},
    replica::Standby,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NodeStatus {
    pub name: String,
    pub pid: u32,
    pub version: String,
    pub home: String,
    pub listen: Option<String>,
    pub started: Timestamp,
    /// A keeper restarts this node when it exits.
    pub kept: bool,
    pub agents: usize,
    pub running: usize,
    pub kernels: usize,
    /// A sentence for each workspace that stayed here when its agent was taken over.
    #[serde(default)]
    pub unreplicated: Vec<String>,
    /// Too few of the cluster's voters can vote. `warnings` names the others.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub lacks_quorum: bool,
    /// Why the recovery log, the metrics or the cluster do not work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AgentInfo {
    pub id: AgentId,
    pub name: String,
    pub parent: Option<AgentId>,
    pub depth: u32,
    pub node: String,
    pub model: String,
    pub thinking: Option<Thinking>,
    pub status: Status,
    pub kernel: KernelState,
    pub usage: Usage,
    /// Its own limit, which covers its descendants too.
    pub budget: Option<BudgetUse>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<CostUse>,
    /// What its deleted children and all their descendants spent.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub deleted_usage: Usage,
    /// A problem with its model that the user should fix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// Only for a replicated family.
    pub standby: Option<Standby>,
    pub goal: Option<Box<GoalInfo>>,
    /// None while the mode is off.
    pub autonomous: Option<Box<AutonomyInfo>>,
    /// How full its context is.
    pub context: Option<crate::compaction::ContextUse>,
    /// The first 16 of its running jobs.
    #[serde(default)]
    pub jobs: Vec<Job>,
    /// The bytes that its kernel, its jobs and their processes use.
    #[serde(default)]
    pub memory: u64,
    /// The files in its worktree that wait to be merged, as of the end of its last turn.
    #[serde(default)]
    pub unmerged: usize,
    /// The ids of the first 16 things that it has in the user's inbox.
    #[serde(default)]
    pub needs_you: Vec<String>,
    pub settled: bool,
    /// Messages in its inbox.
    pub waiting: usize,
    /// For a root, the start of its task.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub task: String,
    /// One line on what it is doing, or why it failed.
    pub activity: String,
    /// Why it cannot go on for now, if so: a retry, a missing key, a full disk.
    #[serde(rename = "hindrance")]
    pub blocked_reason: Option<String>,
    pub cwd: String,
    /// The user's folder that `cwd` is a copy of.
    pub began_in: Option<String>,
    pub session_dir: String,
    pub created: Timestamp,
    pub updated: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NodeInfo {
    pub name: String,
    pub status: NodeHealth,
    pub labels: BTreeMap<String, String>,
    pub address: Option<String>,
    #[serde(default)]
    pub role: crate::peer::Role,
    /// The release that it runs, while it is up.
    pub version: Option<String>,
    /// It is a voter in the cluster's raft group.
    pub voter: bool,
    /// It is the node that answered.
    pub current: bool,
    /// The node that relays to it, if the one that answered has no link to it.
    pub via: Option<String>,
    pub agents: usize,
    /// Those of its agents that have not settled.
    pub running: usize,
    pub cores: Option<usize>,
    /// Bytes.
    pub free_memory: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum NodeHealth {
    Up,
    Down,
    Draining,
}

/// A message that is on its receiver's disk and not yet in the model's context.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WaitingMessage {
    /// Absent for a notice or a tick. Only a user's message can be withdrawn.
    pub id: Option<MessageId>,
    pub from: Sender,
    pub kind: LetterKind,
    pub mode: Mode,
    /// The first 512 bytes of its text, at most.
    pub head: String,
    /// The size of the whole text.
    pub bytes: usize,
}

/// One actor and those it supervises.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ActorInfo {
    pub name: String,
    /// For a supervisor, how it restarts its children.
    pub strategy: Option<String>,
    pub restarts: u32,
    pub children: Vec<ActorInfo>,
}

impl AgentInfo {
    /// Its contribution to its family's total.
    pub fn spending(&self) -> Usage {
        [self.usage, self.deleted_usage].into_iter().sum()
    }
}
