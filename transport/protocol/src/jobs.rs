//! Jobs: shell commands that run beside an agent's cells.

use std::str::FromStr;

use derive_more::{Debug, Display};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{AgentId, IdError, Timestamp, conversation::CellStatus, ids::schema_as_text};

/// The jobs that one agent may have at once.
pub const JOBS: usize = 256;

/// Starts with the prefix of its agent's id, so that any node can tell whose it is.
#[derive(
    Debug, Display, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
#[debug("{self}")]
#[display("{agent:08x}-{random:08x}")]
pub struct JobId {
    agent: u32,
    random: u32,
}

impl JobId {
    pub fn new(agent: AgentId, random: u64) -> Self {
        Self { agent: (agent.0 >> u32::BITS) as u32, random: random as u32 }
    }

    /// How its agent's id starts.
    pub fn agent_prefix(self) -> String {
        format!("{:08x}", self.agent)
    }
}

impl FromStr for JobId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        let part = |digits: &str| u32::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 8);
        let parse = || {
            let (agent, random) = text.split_once('-')?;
            Some(Self { agent: part(agent)?, random: part(random)? })
        };
        parse().ok_or_else(|| IdError::new(text, "a job's id"))
    }
}

schema_as_text!(JobId, "^[0-9a-fA-F]{8}-[0-9a-fA-F]{8}$");

/// What is known of a job from its start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Job {
    pub id: JobId,
    /// Its first kilobyte, with secrets blanked.
    pub command: String,
    pub kind: JobKind,
    /// The shell's, which leads the job's process group.
    pub pid: u32,
    pub started: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    /// Its agent is not settled while it runs.
    Task,
    /// Its agent may settle while it runs.
    Service,
    /// The user's own command. The model never hears of it.
    User,
    /// The user's own command, whose output the model reads with its next message.
    Shown,
}

impl JobKind {
    pub fn is_users(self) -> bool {
        matches!(self, Self::User | Self::Shown)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct JobEnd {
    /// For a signal, minus its number.
    pub exit_code: i32,
    pub millis: u64,
    /// Absent if it ended by itself, or its agent killed it.
    pub cause: Option<JobCause>,
}

/// Why Troupe ended a job. Each text continues "it was ended because ...".
#[derive(Debug, Display, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum JobCause {
    #[display("its timeout passed")]
    Timeout,
    #[display("the user killed it")]
    Killed,
    #[display("the cell that awaited it was interrupted")]
    Interrupted,
    #[display("the agent went past its memory limit")]
    Memory,
    #[display("the agent was stopped")]
    Stopped,
    #[display("the agent moved to another node")]
    Moved,
    #[display("the agent's node was lost, and another took the agent over")]
    TakenOver,
    #[display("the agent's node was cut off from its cluster")]
    LeaseLapsed,
    #[display("Troupe ended on its machine, or the process that watched the job was killed")]
    Lost,
}

impl JobEnd {
    /// The exit code of a process that SIGKILL ended.
    pub const KILLED: i32 = -9;

    /// For a job that is gone and left no record of its end.
    pub const LOST: Self = Self { exit_code: Self::KILLED, millis: 0, cause: Some(JobCause::Lost) };

    pub fn status(&self) -> CellStatus {
        match (self.cause, self.exit_code) {
            (None, 0) => CellStatus::Ok,
            (None, _) => CellStatus::Error,
            (Some(_), _) => CellStatus::Interrupted,
        }
    }

    /// Words that continue "the job ...".
    pub fn describe(&self) -> String {
        match (self.cause, self.exit_code) {
            (Some(cause), code) => format!("was ended because {cause} (exit code {code})"),
            (None, code @ ..0) => format!("died of signal {} (exit code {code})", -code),
            (None, code) => format!("ended with exit code {code}"),
        }
    }
}

/// All that the keeper knows of a job. Hearing one twice is harmless.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobReport {
    pub job: Job,
    /// The latest cell that its agent had begun when it started.
    pub cell: u64,
    /// The first line that matched `wake_on`.
    pub matched: Option<String>,
    pub end: Option<JobEnd>,
    /// Once it has ended: the end of its output.
    pub tail: String,
}

/// A job as clients see it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct JobInfo {
    #[serde(flatten)]
    pub job: Job,
    pub agent: AgentId,
    pub agent_name: String,
    pub running: bool,
    #[serde(flatten)]
    pub end: Option<JobEnd>,
    /// The file with its output, on the agent's node.
    pub log: String,
}

/// What a kernel asks of its keeper, which answers without the node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "snake_case")]
pub enum JobCall {
    /// Answered with the [`Job`].
    Start(Box<NewJob>),
    /// Answered with its [`JobEnd`], or null while it runs.
    Poll { job: JobId },
    /// Answered with its [`JobEnd`]. The node is not told of that end until the kernel has cancelled this call, which
    /// gives the kernel time to say that it has the result.
    Wait { job: JobId },
    /// Answered with null. After `grace` seconds, what is left of the job is killed.
    Signal { job: JobId, signal: i32, grace: Option<f64> },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NewJob {
    pub command: String,
    pub kind: JobKind,
    /// With none, it gets the folder and the environment that a new kernel would.
    pub cwd: Option<String>,
    pub environment: Option<crate::environment::Environment>,
    /// Seconds.
    pub timeout: Option<f64>,
    /// A regular expression.
    pub wake_on: Option<String>,
}
