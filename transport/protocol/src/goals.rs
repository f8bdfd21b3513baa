//! Goals and autonomous mode: what keeps an agent at work after it has answered.

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::{Refusal, RefusalKind, Timestamp};

/// Small, because the objective is repeated to the model after every turn.
pub const OBJECTIVE_BYTES: usize = 16 * 1024;
pub const GATES: usize = 32;
pub const GATE_BYTES: usize = 16 * 1024;

/// The goal and autonomous mode that a user sets along with a prompt. An absent part is left unchanged.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Mission {
    pub goal: Option<NewGoal>,
    pub autonomy: Option<Autonomy>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NewGoal {
    pub objective: String,
    /// For the agent and its descendants, counted from when the goal is set.
    pub token_budget: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GoalStatus {
    Active,
    Paused,
    BudgetLimited,
    Complete,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct GoalInfo {
    /// In a listing, only its start.
    pub objective: String,
    pub status: GoalStatus,
    /// Why Troupe paused or limited it.
    pub reason: Option<String>,
    pub token_budget: Option<u64>,
    pub tokens_used: u64,
    pub continuations_used: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// The goal, as the Python API returns it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GoalReport {
    pub goal: Option<TimedGoal>,
    pub remaining_tokens: Option<u64>,
    /// Set once a goal with a budget is complete.
    pub completion_budget_report: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimedGoal {
    #[serde(flatten)]
    pub info: GoalInfo,
    /// How long it has been active.
    pub time_used_seconds: u64,
}

/// The gates of autonomous mode, and the limits of each of its runs.
#[derive(Debug, Clone, SmartDefault, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Autonomy {
    /// Shell commands.
    pub gates: Vec<String>,
    #[default = 3]
    pub gate_retries: u64,
    #[default = 300_000]
    pub gate_timeout_ms: u64,
    #[default = 3]
    pub max_continuations: u64,
    #[default = 12]
    pub max_turns: u64,
    #[default = 80_000]
    pub max_tokens: u64,
    #[default = 1_800_000]
    pub timeout_ms: u64,
}

/// Autonomous mode, and what its latest run has used.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AutonomyInfo {
    /// In a listing, only the start of each gate.
    #[serde(flatten)]
    pub settings: Autonomy,
    pub running: bool,
    pub continuations_used: u64,
    pub turns_used: u64,
    pub tokens_used: u64,
    /// None until the gates have run.
    pub gates_passed: Option<bool>,
}

/// The result of running the gates.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Verdict {
    Ran {
        /// The first gate that failed. Those after it were not run.
        failure: Option<GateFailure>,
        /// A digest of the workspace as the gates left it, if one could be made.
        workspace: Option<String>,
    },
    /// They were not run, because the workspace is as they last left it.
    Unchanged,
    /// No process could be started for them.
    Unrunnable { reason: String },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateFailure {
    pub command: String,
    /// Continues "the gate ...".
    pub how: String,
    pub output: String,
}

impl Mission {
    pub fn check(&self) -> Result<(), Refusal> {
        self.goal.iter().try_for_each(NewGoal::check)?;
        self.autonomy.iter().try_for_each(Autonomy::check)
    }
}

impl NewGoal {
    pub fn check(&self) -> Result<(), Refusal> {
        let fault = if self.objective.trim().is_empty() {
            "the goal is empty. Say what is to be achieved.".to_owned()
        } else if self.objective.len() > OBJECTIVE_BYTES {
            format!("the goal is past the limit of {} KiB. Put the details in a file.", OBJECTIVE_BYTES >> 10)
        } else if self.token_budget == Some(0) {
            "a goal's budget must be a positive number of tokens".to_owned()
        } else {
            return Ok(());
        };
        Err(RefusalKind::Usage.because(fault))
    }
}

impl Autonomy {
    pub fn check(&self) -> Result<(), Refusal> {
        let limits = [
            self.gate_retries,
            self.gate_timeout_ms,
            self.max_continuations,
            self.max_turns,
            self.max_tokens,
            self.timeout_ms,
        ];
        let fault = if limits.contains(&0) {
            "every limit of autonomous mode must be a positive number".to_owned()
        } else if self.gates.iter().any(|gate| gate.trim().is_empty() || gate.contains('\0')) {
            "a gate must be a shell command, such as `cargo test`".to_owned()
        } else if self.gates.len() > GATES || self.gates.iter().any(|gate| gate.len() > GATE_BYTES) {
            format!("there may be {GATES} gates, of {} KiB each. Put them in a script.", GATE_BYTES >> 10)
        } else {
            return Ok(());
        };
        Err(RefusalKind::Usage.because(fault))
    }
}

impl GoalStatus {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl GoalInfo {
    pub fn remaining_tokens(&self) -> Option<u64> {
        Some(self.token_budget?.saturating_sub(self.tokens_used))
    }
}
