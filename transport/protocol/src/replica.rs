//! What the node of a replicated family asks of its standby.

use serde::{Deserialize, Serialize};

use crate::{AgentId, Timestamp};

/// Each is about the agents of one family that live on the node that asks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ReplicaRequest {
    /// Answered with `Serves`.
    Serves { model: String },
    /// Appends `records` after the agent's first `after`, of `total` in all. They are stored only if they leave
    /// no gap. Answered with `Holds`.
    Append {
        root: AgentId,
        agent: AgentId,
        epoch: u64,
        /// The epoch in which it came to its present node.
        #[serde(default)]
        arrived: u64,
        total: u64,
        after: u64,
        records: Vec<Record>,
    },
    /// Names the chunks of a manifest, which names the chunks of the agent's files. Answered with `Lacks`.
    /// Once that is empty, these files have replaced the earlier ones.
    Files { root: AgentId, agent: AgentId, manifest: Vec<String>, at: Timestamp },
    /// Every agent has been copied, so the standby may take over. Answered with `Agents`.
    Whole { root: AgentId },
    /// The agent was deleted or has moved. Answered with `Agents`.
    Forget { root: AgentId, agent: AgentId },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplicaReply {
    /// Whether it has the model's provider and key.
    Serves(bool),
    Holds {
        records: u64,
        files: bool,
    },
    Lacks(Vec<String>),
    Agents(Vec<AgentId>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub at: Timestamp,
    /// As the journal stores it.
    pub body: String,
}

/// The state of a replicated agent's copy on its standby.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Standby {
    /// None while there is no standby. The agent waits until there is one.
    pub node: Option<String>,
    /// How far the copy of its variables and files lags. The copy of its records never does.
    pub lag_millis: u64,
}
