//! Tools under rules, steps that run once, and the calls that are left for a person to review.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{AgentId, Timestamp};

/// A tool call that ended in `manual_review`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Review {
    pub id: String,
    pub agent: AgentId,
    pub agent_name: String,
    pub tool: String,
    /// As Python shows them, shortened.
    pub arguments: String,
    pub error: String,
    /// What the tool was given on each attempt, if it takes one.
    pub idempotency_key: Option<String>,
    pub opened: Timestamp,
    pub resolution: Option<Resolution>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Resolution {
    pub note: String,
    pub at: Timestamp,
}

impl Review {
    pub fn id_for(agent: AgentId, number: u64) -> String {
        format!("{}-{number}", agent.prefix())
    }

    /// The start of the agent's id, and the review's number among that agent's.
    pub fn split_id(id: &str) -> Option<(&str, u64)> {
        let (prefix, number) = id.split_once('-')?;
        Some((prefix, number.parse().ok()?)).filter(|_| prefix.len() == AgentId::PREFIX_CHARS)
    }
}

/// The details of a failed call, for the user's review.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedCall {
    pub tool: String,
    pub arguments: String,
    pub error: String,
    pub idempotency_key: Option<String>,
}

/// The breaker's decision on one attempt, and the tool's current rule.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Admission {
    /// Why the breaker forbids the attempt, if it does.
    pub denied: Option<String>,
    /// Seconds.
    pub timeout: Option<f64>,
    pub idempotent: bool,
    /// In the order to try them.
    pub fallbacks: Vec<Fallback>,
    /// Seconds.
    pub cache_life: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Fallback {
    Cache,
    ReadonlyApi,
    ManualReview,
}

/// How an attempt failed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolFault {
    pub kind: FaultClass,
    pub error: String,
    /// The seconds that a server asked for.
    pub retry_after: Option<f64>,
}

/// How a model or a tool has failed, as the user's rules name it.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FaultClass {
    Timeout,
    RateLimit,
    ServiceUnavailable,
    ToolError,
    FormatError,
    BusinessError,
}

impl FaultClass {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// What to do after an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NextAction {
    /// Return the attempt's value, or raise its exception.
    Stands,
    Retry,
    Degrade,
}

/// The state of a step when it was asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum StepStart {
    /// It is now on record as begun, and the kernel runs it.
    Begun,
    Finished {
        result: StepResult,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepResult {
    /// Base64 of a file in the snapshot format, which only a kernel reads.
    Stored(Arc<str>),
    /// Why the value could not be kept.
    Dropped(String),
}
