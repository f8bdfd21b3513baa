//! `rlm_heartbeat`: the agent's own heartbeats. The user's timers are of other kinds, and out of its reach.

use troupe_protocol::{
    mail::Mode,
    timers::{TimerChange, TimerInfo, TimerKind},
};

use super::Caller;
use crate::agents::AgentError;

const OWN: TimerKind = TimerKind::AgentHeartbeat;

impl Caller<'_> {
    pub(super) async fn create_heartbeat(
        self,
        text: String,
        interval: String,
        label: Option<String>,
        mode: Mode,
    ) -> Result<TimerInfo, AgentError> {
        self.agent().act(move |step| step.add_heartbeat(OWN, &interval, text, label, mode)).await
    }

    pub(super) async fn list_heartbeats(self) -> Result<Vec<TimerInfo>, AgentError> {
        self.agent().read(|agent| agent.timers().filter(|timer| timer.kind == OWN).collect()).await
    }

    pub(super) async fn update_heartbeat(
        self,
        id: String,
        change: TimerChange,
    ) -> Result<TimerInfo, AgentError> {
        self.agent().act(move |step| step.change_timer(OWN, &id, change)).await
    }

    pub(super) async fn delete_heartbeat(self, id: String) -> Result<TimerInfo, AgentError> {
        self.agent().act(move |step| step.cancel_timer(Some(OWN), &id)).await
    }
}
