//! Autonomous mode: its settings, and its latest run. A run lasts from a request until the agent settles.

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    Timestamp,
    goals::{Autonomy, AutonomyInfo, GateFailure, Verdict},
};

use super::Agent;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AutonomousRun {
    pub(crate) began: Timestamp,
    tokens_before: u64,
    /// The final total, set when the run ends.
    tokens_in_all: Option<u64>,
    pub(crate) continuations: u64,
    pub(crate) turns: u64,
    /// A goal was active during the run. With no gates, the run ends when that goal does.
    pub(crate) had_goal: bool,
    /// Set while the gates run. Their result carries this number.
    pub(crate) ticket: Option<u64>,
    /// The gates have given a result since the last turn.
    pub(crate) judged: bool,
    has_verdict: bool,
    pub(crate) failure: Option<GateFailure>,
    /// How often in a row that gate has failed.
    pub(crate) failures: u64,
    pub(crate) unchanged: bool,
    /// Its digest after the gates last ran. None once a cell has run, which may have changed anything.
    pub(super) workspace: Option<String>,
}

/// The gates that the runtime should be running now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GateRun {
    pub ticket: u64,
    pub gates: Vec<String>,
    pub timeout_millis: u64,
    /// The digest of the workspace after the gates last ran.
    pub workspace: Option<String>,
}

impl AutonomousRun {
    pub(super) fn new(tokens_before: u64, began: Timestamp) -> Self {
        Self { began, tokens_before, ..Self::default() }
    }

    pub(super) fn is_open(&self) -> bool {
        self.tokens_in_all.is_none()
    }

    pub(super) fn close(&mut self, tokens: u64) {
        (self.tokens_in_all, self.ticket) = (Some(self.tokens_used(tokens)), None);
    }

    pub(super) fn record_gate_result(&mut self, verdict: &Verdict) {
        self.ticket = None;
        match verdict {
            Verdict::Unrunnable { .. } => return,
            Verdict::Unchanged => {}
            Verdict::Ran { failure, workspace } => {
                if failure.as_ref().map(|new| &new.command) != self.failure.as_ref().map(|old| &old.command) {
                    self.failures = 0;
                }
                (self.failure, self.workspace) = (failure.clone(), workspace.clone());
            }
        }
        self.failures += u64::from(self.failure.is_some());
        (self.judged, self.has_verdict, self.unchanged) = (true, true, *verdict == Verdict::Unchanged);
    }

    pub(crate) fn tokens_used(&self, tokens: u64) -> u64 {
        self.tokens_in_all.unwrap_or(tokens.saturating_sub(self.tokens_before))
    }
}

impl Agent {
    /// None while the mode is off.
    pub fn autonomy(&self) -> Option<AutonomyInfo> {
        let settings = self.continuation.settings.clone().filter(|_| self.continuation.is_autonomous)?;
        let run = self.continuation.run.as_ref();
        Some(AutonomyInfo {
            settings,
            running: self.autonomous_run().is_some(),
            continuations_used: run.map_or(0, |run| run.continuations),
            turns_used: run.map_or(0, |run| run.turns),
            tokens_used: run.map_or(0, |run| run.tokens_used(self.fresh_tokens())),
            gates_passed: run.filter(|run| run.has_verdict).map(|run| run.failure.is_none()),
        })
    }

    /// The runtime starts the gates when this ticket changes, and ends any that run under another. So gates run
    /// again after a crash or a move.
    pub fn gate_ticket(&self) -> Option<u64> {
        self.autonomous_run()?.1.ticket.filter(|_| self.departure.is_none())
    }

    pub fn gate_run(&self) -> Option<GateRun> {
        let (settings, run) = self.autonomous_run()?;
        Some(GateRun {
            ticket: self.gate_ticket()?,
            gates: settings.gates.clone(),
            timeout_millis: settings.gate_timeout_ms,
            workspace: run.workspace.clone(),
        })
    }

    pub(crate) fn autonomous_run(&self) -> Option<(&Autonomy, &AutonomousRun)> {
        self.continuation.settings.as_ref().zip(self.continuation.run.as_ref().filter(|run| run.is_open()))
    }

    pub(crate) fn autonomy_deadline(&self) -> Option<Timestamp> {
        let (settings, run) = self.autonomous_run().filter(|_| self.run.open)?;
        Some(run.began.plus_millis(settings.timeout_ms))
    }

    /// Leaves out cached input. Every request repeats the context, which would use up the limit in a few steps.
    pub(crate) fn fresh_tokens(&self) -> u64 {
        self.family_tokens().saturating_sub(self.family_cache_read())
    }
}
