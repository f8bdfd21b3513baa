//! A worker's part in a replicated family. This is the one place where a handler waits on a peer, because
//! the agent may do nothing meanwhile.

use troupe_core::Event;
use troupe_protocol::RefusalKind;

use super::Worker;
use crate::agents::{
    handle::AgentError,
    hooks::{CommitGate, Committed, Unsecured},
};

impl Worker {
    pub(super) fn gate(&mut self) -> Option<&mut Box<dyn CommitGate>> {
        let profile = self.agent.profile().filter(|profile| profile.spec.replicated)?;
        Some(self.gate.get_or_insert_with(|| self.deps.replicator.clone().gate(profile)))
    }

    /// Returns once the agent may act on all its commits. On an error the standby may still have the commit, so the
    /// step's callers must not treat it as refused.
    pub(super) async fn secure(&mut self, events: &[Event]) -> Result<(), AgentError> {
        self.gate();
        // What a cell did to files must be safe before the next cell builds on it, or an answer reports it.
        let needs_files = |event: &Event| {
            matches!(
                event,
                Event::CellStarted { .. }
                    | Event::ExecStarted { .. }
                    | Event::ExecEnded { .. }
                    | Event::TurnEnded { .. }
            )
        };
        let files_as_of = events.iter().any(needs_files).then(|| self.agent.last_cell_end()).flatten();
        let committed = Committed::of(&self.agent, self.committed_version())
            .map(|committed| Committed { files_as_of, ..committed });
        let Some((gate, committed)) = self.gate.as_mut().zip(committed) else { return Ok(()) };
        let Err(unsecured) = gate.secure(committed).await else { return Ok(()) };
        self.retired = true;
        Err(AgentError::undecided(match unsecured {
            Unsecured::Stopping(stopping) => stopping.into(),
            Unsecured::TakenOver(new_owner) => {
                if let Some(row) = self.agent.summary() {
                    // The last records here were never replicated, so this row must not override the new owner's.
                    self.deps
                        .cleanup
                        .hand_off(&self.slot, &self.agent, row.into_placeholder(), new_owner)
                        .await;
                }
                RefusalKind::Unreachable.because("another node has taken the agent over")
            }
        }))
    }

    pub(super) async fn note_changed_files(&mut self, events: &[Event]) {
        let Some(gate) = &self.gate else { return };
        if events.iter().any(|event| {
            matches!(event, Event::CallClosed { .. } | Event::ExecEnded { .. } | Event::JobEnded { .. })
        }) {
            gate.note_cell().await;
        }
        if self.slot.take_saved() {
            gate.note_save();
        }
    }
}
