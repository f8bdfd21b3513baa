//! The settings of agents, kernels and sessions: the type, default, key and range of each.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use troupe_protocol::{environment::Environment, limits};

use crate::{
    ConfigError,
    document::Document,
    values::{count, days, flag, folder, harness_name, milliseconds, model_id, one_of, seconds, text},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Runtime {
    pub session_dir: PathBuf,
    /// Agents at this depth cannot spawn. A root's depth is 0.
    pub max_rlm_depth: u32,
    pub max_message_hops: u32,
    pub child_timeout: Option<Duration>,
    /// A name for [`Config::model`](crate::Config::model).
    pub child_model: Option<String>,
    /// A bare `troupe` attaches to the folder's interrupted or running root.
    pub auto_attach: bool,
}

impl Default for Runtime {
    fn default() -> Self {
        Self {
            session_dir: "sessions".into(),
            max_rlm_depth: 1,
            max_message_hops: 200,
            child_timeout: None,
            child_model: None,
            auto_attach: false,
        }
    }
}

impl Runtime {
    pub(crate) fn read(
        config: &mut Document,
        home: &Path,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        let default = Self::default();
        let mut keys = config.section(&["runtime"]);
        Ok(Self {
            session_dir: keys
                .get("session_dir", text(|path| folder(path, home, environment)))?
                .unwrap_or_else(|| home.join(default.session_dir)),
            max_rlm_depth: keys.get("max_rlm_depth", count(0..=100))?.unwrap_or(default.max_rlm_depth),
            max_message_hops: keys
                .get("max_message_hops", count(1..=1_000_000_000))?
                .unwrap_or(default.max_message_hops),
            child_timeout: keys.get("child_timeout", seconds)?,
            child_model: keys.get("child_model", text(model_id))?,
            auto_attach: keys.get("auto_attach", flag)?.unwrap_or(default.auto_attach),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Repl {
    pub persistent: bool,
    pub save_history: bool,
    pub cell_timeout: Duration,
    /// How long a kernel has nothing to do before it sleeps. None waits until the node needs the room.
    pub idle: Option<Duration>,
    pub max_idle_kernels: usize,
}

impl Default for Repl {
    fn default() -> Self {
        Self {
            persistent: true,
            save_history: true,
            cell_timeout: Duration::from_secs(1800),
            idle: None,
            max_idle_kernels: 64,
        }
    }
}

impl Repl {
    pub(crate) fn read(config: &mut Document) -> Result<Self, ConfigError> {
        let default = Self::default();
        let mut keys = config.section(&["repl"]);
        Ok(Self {
            persistent: keys.get("persistent", flag)?.unwrap_or(default.persistent),
            save_history: keys.get("save_history", flag)?.unwrap_or(default.save_history),
            cell_timeout: keys.get("cell_timeout", seconds)?.unwrap_or(default.cell_timeout),
            idle: keys.get("idle_seconds", seconds)?,
            max_idle_kernels: keys
                .get("max_idle_kernels", count(0..=1_000_000))?
                .map_or(default.max_idle_kernels, |most| most as usize),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Harness {
    /// A label for logs and metrics.
    pub name: Option<String>,
    /// A name for [`Config::model`](crate::Config::model).
    pub fallback_model: Option<String>,
    /// Model requests in one turn.
    pub max_steps: u32,
    pub snapshot_ttl: Option<Duration>,
    /// How long a model's server may stay silent.
    pub request_timeout: Duration,
}

impl Default for Harness {
    fn default() -> Self {
        Self {
            name: None,
            fallback_model: None,
            max_steps: 500,
            snapshot_ttl: None,
            request_timeout: Duration::from_secs(300),
        }
    }
}

impl Harness {
    pub(crate) fn read(config: &mut Document) -> Result<Self, ConfigError> {
        let default = Self::default();
        let mut llm = config.section(&["harness", "llm"]);
        let request_timeout = llm.get("request_timeout", seconds)?;
        let fallback_model = llm.get("fallback_model", text(model_id))?;
        let mut keys = config.section(&["harness"]);
        Ok(Self {
            name: keys.get("name", text(harness_name))?,
            fallback_model,
            max_steps: keys.get("max_steps", count(1..=1_000_000_000))?.unwrap_or(default.max_steps),
            snapshot_ttl: keys.get("snapshot_ttl_seconds", seconds)?,
            request_timeout: request_timeout.unwrap_or(default.request_timeout),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retry {
    /// The first attempt included.
    pub max_attempts: u32,
    pub initial_delay: Duration,
    pub max_delay: Duration,
    pub jitter: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_attempts: 3,
            initial_delay: Duration::from_millis(500),
            max_delay: Duration::from_secs(8),
            jitter: Duration::from_millis(300),
        }
    }
}

impl Retry {
    pub(crate) fn read(config: &mut Document) -> Result<Self, ConfigError> {
        let default = Self::default();
        let mut keys = config.section(&["harness", "retry"]);
        Ok(Self {
            max_attempts: keys.get("max_attempts", count(1..=10_000))?.unwrap_or(default.max_attempts),
            initial_delay: keys.get("initial_delay_ms", milliseconds)?.unwrap_or(default.initial_delay),
            max_delay: keys.get("max_delay_ms", milliseconds)?.unwrap_or(default.max_delay),
            jitter: keys.get("jitter_ms", milliseconds)?.unwrap_or(default.jitter),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cluster {
    /// How long a node is down before its replicated families go on elsewhere.
    pub failover_after: Duration,
}

impl Default for Cluster {
    fn default() -> Self {
        Self { failover_after: Duration::from_secs(15) }
    }
}

impl Cluster {
    pub(crate) fn read(config: &mut Document) -> Result<Self, ConfigError> {
        let failover_after = config.section(&["cluster"]).get("failover_after_seconds", seconds)?;
        Ok(Self { failover_after: failover_after.unwrap_or(Self::default().failover_after) })
    }
}

/// What `--resume` does when it is given no id.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ResumeStrategy {
    #[default]
    Pick,
    Latest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Session {
    pub resume_strategy: ResumeStrategy,
    pub artifact_retention: Option<Duration>,
    /// How often variables are saved during a long cell.
    pub auto_save_interval: Duration,
    pub enable_snapshot: bool,
}

impl Default for Session {
    fn default() -> Self {
        Self {
            resume_strategy: ResumeStrategy::default(),
            artifact_retention: None,
            auto_save_interval: Duration::from_secs(10),
            enable_snapshot: true,
        }
    }
}

impl Session {
    pub(crate) fn read(settings: &mut Document) -> Result<Self, ConfigError> {
        let default = Self::default();
        let strategies = [("pick", ResumeStrategy::Pick), ("latest", ResumeStrategy::Latest)];
        let enable_snapshot = settings.section(&["runtime"]).get("enable_snapshot", flag)?;
        let mut keys = settings.section(&["session"]);
        Ok(Self {
            resume_strategy: keys.get("resume_strategy", one_of(&strategies))?.unwrap_or_default(),
            artifact_retention: keys.get("artifact_retention_days", days)?,
            auto_save_interval: keys
                .get("auto_save_interval_seconds", seconds)?
                .unwrap_or(default.auto_save_interval),
            enable_snapshot: enable_snapshot.unwrap_or(default.enable_snapshot),
        })
    }
}

/// How a child's answer reaches its parent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ChildResultMode {
    #[default]
    FileAndMessage,
    File,
    Message,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Children {
    pub result_mode: ChildResultMode,
    /// Running children of one parent. More are queued.
    pub max_concurrent: usize,
}

impl Default for Children {
    fn default() -> Self {
        Self { result_mode: ChildResultMode::default(), max_concurrent: 16 }
    }
}

impl Children {
    pub(crate) fn read(settings: &mut Document) -> Result<Self, ConfigError> {
        let modes = [
            ("file_and_message", ChildResultMode::FileAndMessage),
            ("file", ChildResultMode::File),
            ("message", ChildResultMode::Message),
        ];
        let result_mode = settings.section(&["rlm"]).get("child_result_mode", one_of(&modes))?;
        let mut admission = settings.section(&["rlm", "admission"]);
        let max_concurrent = admission.get("max_concurrent_children", count(1..=limits::CHILDREN as u32))?;
        if admission.get("require_explicit_spawn", flag)? == Some(false) {
            settings.warn("`require_explicit_spawn: false` has no effect: nothing but `rlm` spawns an agent");
        }
        Ok(Self {
            result_mode: result_mode.unwrap_or_default(),
            max_concurrent: max_concurrent.map_or(Self::default().max_concurrent, |most| most as usize),
        })
    }
}
