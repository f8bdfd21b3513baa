//! What an agent is, and what the cluster knows about it.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    AgentId, NodeId, Timestamp,
    budget::{Budget, BudgetUse, CostUse},
    conversation::{Thinking, Usage},
    goals::{AutonomyInfo, GoalInfo, Mission},
    timers::TimerSummary,
};

/// Everything needed to create an agent on any node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentSpec {
    pub id: AgentId,
    pub name: String,
    pub node: NodeId,
    /// The node on which its family was started, if that is not `node`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<NodeId>,
    /// The labels that chose its node, or its parent's node if it was left there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    pub parent: Option<Address>,
    pub root: AgentId,
    pub depth: u32,
    /// `provider/id`.
    pub model: String,
    /// None leaves it to the provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thinking: Option<Thinking>,
    pub workspace: Workspace,
    /// The user's folder that the workspace was first copied from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began_in: Option<String>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub site: Site,
    pub prompt: PromptParts,
    pub context: Option<ContextFile>,
    /// How long one run may last before it fails.
    pub timeout_millis: Option<u64>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub budget: Budget,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub cost_budget: Budget,
    /// Its family keeps a second copy of each agent on another node.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub replicated: bool,
    /// The initial goal and autonomous mode. Cleared once the agent is created.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub mission: Mission,
    /// Its kernels are sandboxed. The whole family has the same value.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub sandbox: bool,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub permissions: crate::oversight::Permissions,
}

impl AgentSpec {
    /// It has a worktree, or shares one.
    pub fn works_in_a_copy(&self) -> bool {
        matches!(self.workspace, Workspace::Worktree(_)) || !self.site.copy_of.is_empty()
    }

    /// The node on which the user started its family.
    pub fn first_node(&self) -> NodeId {
        self.origin.unwrap_or(self.node)
    }
}

/// How an agent's workspace relates to the user's project.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    /// The top of the project in which the family was started. `%pip` installs are kept for each project.
    pub project: Option<String>,
    pub python: Option<ProjectPython>,
    /// Where the parent's kernel was at the spawn, if not in its own folder: relative to that, or absolute. An
    /// agent that shares the folder starts there, and a worktree was copied from there.
    pub spawned_in: Option<String>,
    /// The folders that the top of its workspace is a copy of, directly or through other copies.
    pub copy_of: Vec<String>,
}

/// The interpreter that `--python` named.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProjectPython {
    pub path: String,
    /// The real path at the start. It is kept because a sandboxed agent may change the symlinks.
    pub target: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub id: AgentId,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Workspace {
    /// A folder that exists on the agent's node and is not Troupe's to delete.
    Folder(String),
    /// A new folder inside the agent's session folder.
    Empty,
    /// A copy of another folder's files, inside the agent's session folder.
    Worktree(WorktreeSpec),
}

/// A folder's files at one moment, as a commit that can be fetched from the node that captured it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorktreeSpec {
    /// Names the project's object store, the same on every node.
    pub store: String,
    pub commit: String,
    /// The user's `HEAD`.
    pub head: Option<String>,
    /// Where its changes count from, if that is earlier than `commit`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// Where the agent works, relative to the top. Empty at the top.
    pub folder: String,
    /// The path of the top, on the node that captured it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// A commit of the ignored files that `.worktreeinclude` names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub included: Option<String>,
    /// The other ignored files and folders.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub left_behind: PathList,
}

/// The first few paths of a list and a count of the rest, for display.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathList {
    pub first: Vec<String>,
    pub more: usize,
}

impl PathList {
    const LISTED: usize = 12;

    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    pub fn len(&self) -> usize {
        self.first.len() + self.more
    }
}

impl FromIterator<String> for PathList {
    fn from_iter<I: IntoIterator<Item = String>>(paths: I) -> Self {
        let mut paths = paths.into_iter();
        Self { first: paths.by_ref().take(Self::LISTED).collect(), more: paths.count() }
    }
}

impl fmt::Display for PathList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A newline in a file name could otherwise pass for a new sentence.
        let names: Vec<_> =
            self.first.iter().map(|path| format!("`{}`", path.replace(char::is_control, "?"))).collect();
        f.write_str(&names.join(", "))?;
        if self.more > 0 { write!(f, " and {} more", self.more) } else { Ok(()) }
    }
}

impl Workspace {
    /// The working folder of an agent with this session folder.
    pub fn cwd(&self, session_dir: &str) -> String {
        match self {
            Self::Folder(path) => path.clone(),
            Self::Worktree(spec) if !spec.folder.is_empty() => {
                format!("{session_dir}/workspace/{}", spec.folder)
            }
            Self::Empty | Self::Worktree(_) => format!("{session_dir}/workspace"),
        }
    }
}

/// The parts of the system prompt that a family shares.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PromptParts {
    /// Replaces the built-in prompt.
    pub base: Option<String>,
    pub appended: Option<String>,
    /// The text of the project's `AGENTS.md` or `CLAUDE.md` files.
    pub instructions: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<crate::skills::Skill>,
    /// Sentences on the working folder as it was at the start: its branch, and its subfolders' instructions.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub folder_facts: String,
    /// Those from `--prompt-template`. The others are read at each use.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub templates: Vec<crate::command::Template>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub no_skills: bool,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub no_context_files: bool,
    /// A search service is set up in the family's environment.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub websearch: bool,
}

/// The value of an agent's `context` variable, held in a file beside the journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContextFile {
    pub format: ContextFormat,
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContextFormat {
    Text,
    Pickle,
}

/// How an agent's latest run ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Outcome {
    Answered {
        answer: String,
    },
    Failed {
        reason: String,
    },
    /// A limit ended it, which is never a success.
    Limited {
        reason: String,
    },
    Interrupted,
    Stopped,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    Running,
    Idle,
    Failed,
    Stopped,
    Unreachable,
    /// A tombstone, which clients never see.
    Deleted,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum KernelState {
    #[default]
    None,
    Live,
    Asleep,
}

/// An agent's row in the directory that every node keeps.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub id: AgentId,
    pub name: String,
    pub parent: Option<AgentId>,
    pub root: AgentId,
    pub depth: u32,
    pub node: NodeId,
    pub model: String,
    pub thinking: Option<Thinking>,
    pub status: Status,
    pub kernel: KernelState,
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetUse>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<CostUse>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub replicated: bool,
    /// When the standby's copy of its files fell behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<Box<GoalInfo>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autonomous: Option<Box<AutonomyInfo>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<crate::compaction::ContextUse>,
    pub settled: bool,
    /// Its parent has not yet acknowledged its latest `Woke` or `Settled`.
    pub reporting: bool,
    /// It is on its way to another node.
    #[serde(default)]
    pub moving: bool,
    /// Messages in its inbox.
    pub waiting: usize,
    /// For a root, the start of its task.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub task: String,
    /// What it last reported of this run, with `rlm.progress_note`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress_note: Option<String>,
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
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub open_reviews: usize,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub resolved_reviews: usize,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub timers: TimerSummary,
    /// The first of its running jobs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<crate::jobs::Job>,
    /// It has had a job, which may have ended.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub has_had_jobs: bool,
    /// The ids of the first things that it has waiting for a person.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs_you: Vec<String>,
    /// It is unsettled, but can do nothing until a person answers or a child settles.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub is_stalled: bool,
    /// The files in its worktree that wait to be merged.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub unmerged: usize,
    /// The bytes that its kernel and its processes use.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub memory: u64,
    /// The latest revision of its family's harness, if it is a root.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub harness_revision: u64,
    /// It was deleted without a record of its own, because its records are lost or damaged.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub written_off: bool,
    /// See [`AgentSpec::labels`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub forgotten: Forgotten,
    /// Rises with each move and each takeover.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub epoch: u64,
    /// When it last learned that its records had been put back to an earlier state.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub rolled_back: Timestamp,
    /// No record of its journal is later than this.
    #[serde(default)]
    pub last_record: Timestamp,
    /// The number of its journal records. See [`Summary::stage`].
    pub version: u64,
}

/// The deleted children of an agent whose rows need no longer be kept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Forgotten {
    /// They are those that were deleted before this time.
    pub before: Timestamp,
    /// What they and their descendants spent.
    pub usage: Usage,
}

/// How far an agent's row has come. Of two rows for one agent, the one at the later stage stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Another node says where the agent is to be, and the agent has yet to speak for itself.
    Placeholder,
    /// Compared field by field, since the number of records can fall at a takeover or a restore.
    Born { epoch: u64, rolled_back: Timestamp, written_off: bool, version: u64 },
}

impl Summary {
    pub fn stage(&self) -> Stage {
        match *self {
            Self { version: 0, written_off: false, .. } => Stage::Placeholder,
            Self { epoch, rolled_back, written_off, version, .. } => {
                Stage::Born { epoch, rolled_back, written_off, version }
            }
        }
    }

    pub fn is_born(&self) -> bool {
        self.stage() != Stage::Placeholder
    }

    /// The user's own folder, even if the agent works in a copy.
    pub fn folder(&self) -> &str {
        self.began_in.as_ref().unwrap_or(&self.cwd)
    }

    /// When it last changed in any way.
    pub fn active(&self) -> Timestamp {
        self.last_record.max(self.updated)
    }

    pub fn into_placeholder(self) -> Self {
        Self { version: 0, written_off: false, ..self }
    }
}

impl Status {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
