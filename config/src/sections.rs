//! The settings of agents, kernels, sessions and logs, with the key and default of each.
//!
//! A skipped field is a path or comes from the other file. [`Config::parse`](crate::Config::parse) fills it in.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use serde::Deserialize;
use smart_default::SmartDefault;
use strum::{IntoStaticStr, VariantArray};
use troupe_protocol::harness::Kind;

use crate::de;

#[derive(Debug, Clone, PartialEq, Eq, SmartDefault, Deserialize)]
#[serde(default)]
pub struct Runtime {
    #[serde(skip)]
    #[default("sessions")]
    pub session_dir: PathBuf,
    /// Agents at this depth cannot spawn. A root's depth is 0.
    #[serde(deserialize_with = "de::depth")]
    #[default(1)]
    pub max_rlm_depth: u32,
    #[serde(deserialize_with = "de::positive")]
    #[default(200)]
    pub max_message_hops: u32,
    #[serde(deserialize_with = "de::seconds")]
    pub child_timeout: Option<Duration>,
    /// A name for [`Config::model`](crate::Config::model).
    #[serde(deserialize_with = "de::model_id")]
    pub child_model: Option<String>,
    /// Whether `troupe` with no arguments attaches to the folder's interrupted or running root.
    #[serde(deserialize_with = "de::flag")]
    pub auto_attach: bool,
    /// About how many sleeping agents' rows stay in memory. The families that have slept longer are shelved.
    #[serde(deserialize_with = "de::sleepers")]
    #[default(2000)]
    pub sleepers_in_memory: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, SmartDefault, Deserialize)]
#[serde(default)]
pub struct Repl {
    #[serde(deserialize_with = "de::flag")]
    #[default(true)]
    pub persistent: bool,
    #[serde(deserialize_with = "de::flag")]
    #[default(true)]
    pub save_history: bool,
    #[serde(deserialize_with = "de::seconds")]
    #[default(Duration::from_secs(1800))]
    pub cell_timeout: Duration,
    /// How long a kernel may be idle before it is ended. With `None`, it stays until the node needs room.
    #[serde(rename = "idle_seconds", deserialize_with = "de::seconds")]
    pub idle: Option<Duration>,
    #[serde(deserialize_with = "de::kernels")]
    #[default(64)]
    pub max_idle_kernels: usize,
    /// For one agent's kernel, jobs and processes. With `None`, it is half of the machine's memory.
    #[serde(deserialize_with = "de::positive")]
    pub memory_limit_mb: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, SmartDefault, Deserialize)]
#[serde(default)]
pub struct Harness {
    /// A label for logs and metrics.
    #[serde(deserialize_with = "de::harness_name")]
    pub name: Option<String>,
    /// A name for [`Config::model`](crate::Config::model).
    #[serde(rename = "llm.fallback_model", deserialize_with = "de::model_id")]
    pub fallback_model: Option<String>,
    /// Model requests in one turn.
    #[serde(deserialize_with = "de::positive")]
    #[default(500)]
    pub max_steps: u32,
    #[serde(rename = "snapshot_ttl_seconds", deserialize_with = "de::seconds")]
    pub snapshot_ttl: Option<Duration>,
    /// How long a model's server may stay silent.
    #[serde(rename = "llm.request_timeout", deserialize_with = "de::seconds")]
    #[default(Duration::from_secs(300))]
    pub request_timeout: Duration,
}

pub(crate) const REFINE_TARGETS: [(&str, Kind); 4] = [
    ("prompt_note", Kind::PromptNote),
    ("memory", Kind::Memory),
    ("skill_description", Kind::Skill),
    ("subagent_spec", Kind::Subagent),
];

/// What `/refine` may change in the harness.
#[derive(Debug, Clone, PartialEq, Eq, SmartDefault, Deserialize)]
#[serde(default)]
pub struct Refine {
    /// The folder of the global harness.
    #[serde(skip)]
    #[default("harness")]
    pub state_dir: PathBuf,
    #[serde(skip)]
    #[default(true)]
    pub allowed: bool,
    #[serde(rename = "refine_targets", deserialize_with = "de::refine_targets")]
    #[default(REFINE_TARGETS.map(|(_, target)| target).into())]
    pub targets: Vec<Kind>,
    #[serde(deserialize_with = "de::flag")]
    #[default(true)]
    pub require_evidence: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, SmartDefault, Deserialize)]
#[serde(default)]
pub struct Cluster {
    /// How long a node must be down before its replicated families fail over.
    #[serde(rename = "failover_after_seconds", deserialize_with = "de::seconds")]
    #[default(Duration::from_secs(15))]
    pub failover_after: Duration,
}

/// What `--resume` does when it is given no id.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ResumeStrategy {
    #[default]
    Pick,
    Latest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, SmartDefault, Deserialize)]
#[serde(default)]
pub struct Session {
    #[serde(rename = "session.resume_strategy", deserialize_with = "de::resume_strategy")]
    pub resume_strategy: ResumeStrategy,
    #[serde(rename = "session.artifact_retention_days", deserialize_with = "de::days")]
    pub artifact_retention: Option<Duration>,
    /// How often variables are saved during a long cell.
    #[serde(rename = "session.auto_save_interval_seconds", deserialize_with = "de::seconds")]
    #[default(Duration::from_secs(10))]
    pub auto_save_interval: Duration,
    /// How many of a root's turns keep a checkpoint.
    #[serde(rename = "session.checkpoints", deserialize_with = "de::checkpoints")]
    #[default(100)]
    pub checkpoints: usize,
    #[serde(rename = "runtime.enable_snapshot", deserialize_with = "de::flag")]
    #[default(true)]
    pub enable_snapshot: bool,
}

/// How a child's answer reaches its parent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ChildResultMode {
    #[default]
    FileAndMessage,
    File,
    Message,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, SmartDefault, Deserialize)]
#[serde(default)]
pub struct Children {
    #[serde(rename = "child_result_mode", deserialize_with = "de::child_result_mode")]
    pub result_mode: ChildResultMode,
    /// Running children of one parent. More are queued.
    #[serde(rename = "admission.max_concurrent_children", deserialize_with = "de::children")]
    #[default(16)]
    pub max_concurrent: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

impl LogLevel {
    /// Includes Python's names for the levels.
    pub(crate) const NAMES: &[(&str, Self)] = &[
        ("critical", Self::Error),
        ("error", Self::Error),
        ("warn", Self::Warn),
        ("warning", Self::Warn),
        ("info", Self::Info),
        ("debug", Self::Debug),
        ("trace", Self::Trace),
    ];
}

#[derive(Debug, Clone, PartialEq, Eq, SmartDefault, Deserialize)]
#[serde(default)]
pub struct Telemetry {
    #[serde(deserialize_with = "de::log_level")]
    pub log_level: LogLevel,
    #[serde(skip)]
    #[default("logs/recovery.log")]
    pub recovery_log: PathBuf,

    #[serde(deserialize_with = "de::port")]
    pub metrics_port: Option<u16>,
    pub metrics_address: Option<MetricsAddress>,
}

/// An IP address, with or without a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct MetricsAddress(IpAddr, Option<u16>);

impl TryFrom<String> for MetricsAddress {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let whole = text.trim().parse().map(|address: SocketAddr| Self(address.ip(), Some(address.port())));
        whole
            .or_else(|_| text.trim().parse().map(|ip| Self(ip, None)))
            .map_err(|_| "an IP address, such as \"0.0.0.0\" or \"192.0.2.1:9464\"")
    }
}

impl Telemetry {
    /// Where metrics are served, if they are.
    pub fn metrics_endpoint(&self) -> Option<SocketAddr> {
        const USUAL_PORT: u16 = 9464;
        match self.metrics_address {
            Some(MetricsAddress(ip, port)) => {
                Some((ip, port.or(self.metrics_port).unwrap_or(USUAL_PORT)).into())
            }
            None => self.metrics_port.map(|port| (Ipv4Addr::LOCALHOST, port).into()),
        }
    }
}
