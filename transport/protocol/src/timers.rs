//! Heartbeats and schedules. Both are timers in their agent's journal, and a timer's mail is a tick.

use serde::{Deserialize, Serialize};

use crate::{AgentId, Timestamp, mail::Mode};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TimerKind {
    /// Set with `/heartbeat`. An agent has at most one.
    UserHeartbeat,
    /// Set by the agent itself, with `rlm_heartbeat`.
    AgentHeartbeat,
    Schedule,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TimerStatus {
    Active,
    Paused,
    /// It has fired for the last time.
    Completed,
    Cancelled,
}

/// A time zone's rules as plain data, so that they mean the same on every node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Zone {
    pub name: String,
    /// Seconds east of UTC, until the first change.
    pub offset: i32,
    /// From this second of the Unix epoch on, this offset holds. Oldest first.
    pub changes: Vec<(i64, i32)>,
}

/// The timer behind a letter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tick {
    pub id: String,
    pub timer: TimerKind,
    pub label: Option<String>,
    /// How many further ticks are merged into this one.
    pub missed: u64,
}

/// When an agent must next be woken for its timers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarm {
    pub due: Timestamp,
    /// A clock that shows less than this has been set back, and `due` must be worked out again.
    pub since: Timestamp,
}

/// What an agent's row in the directory says of its timers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimerSummary {
    pub alarm: Option<Alarm>,
    /// Schedules that have not ended.
    pub schedules: usize,
    /// The number of timers of every kind, including ended ones.
    pub kept: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NewSchedule {
    /// `in 30m`, `every 10m`, a date and time, or five fields of cron.
    pub when: String,
    /// The user's time zone.
    pub zone: Zone,
    pub prompt: String,
    pub mode: Mode,
}

/// A field that is `None` is left unchanged.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimerChange {
    pub text: Option<String>,
    pub interval: Option<String>,
    pub label: Option<String>,
    pub mode: Option<Mode>,
    pub paused: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TimerInfo {
    pub id: String,
    pub agent: AgentId,
    pub agent_name: String,
    pub kind: TimerKind,
    pub status: TimerStatus,
    pub when: String,
    /// The name of the zone that a cron line is read in.
    pub zone: Option<String>,
    pub interval_millis: Option<u64>,
    pub prompt: String,
    pub label: Option<String>,
    pub mode: Mode,
    pub created: Timestamp,
    pub updated: Timestamp,
    pub next_run: Option<Timestamp>,
    pub last_run: Option<Timestamp>,
    pub run_count: u64,
}

impl TimerKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::UserHeartbeat => "user's heartbeat",
            Self::AgentHeartbeat => "own heartbeat",
            Self::Schedule => "user's schedule",
        }
    }
}

impl TimerStatus {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Cancelled)
    }
}

impl Tick {
    /// The sender's name in a heading.
    pub fn sender(&self) -> String {
        let label = self.label.as_ref().map(|label| format!(" {label:?}")).unwrap_or_default();
        let missed = if self.missed == 0 { String::new() } else { format!(", {} missed", self.missed) };
        format!("{} {}{label}{missed}", self.timer.as_str(), self.id)
    }
}

impl Alarm {
    pub fn rings(self, now: Timestamp) -> bool {
        now >= self.due || now < self.since
    }
}

impl TimerInfo {
    pub fn id_for(agent: AgentId, number: u64) -> String {
        format!("{}-t{number}", agent.prefix())
    }

    /// The prefix of the owning agent's id.
    pub fn agent_prefix(id: &str) -> Option<&str> {
        id.split_once("-t").map(|(prefix, _)| prefix).filter(|prefix| prefix.len() == AgentId::PREFIX_CHARS)
    }
}
