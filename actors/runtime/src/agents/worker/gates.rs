//! Running the gates of autonomous mode.

use std::path::Path;

use troupe_core::{GateRun, Input, Profile};
use troupe_protocol::{
    Refusal,
    goals::{GateFailure, Verdict},
};

use super::Worker;
use crate::agents::{
    kernel::{Failure, Launcher, Script},
    slot::Slot,
};

impl Worker {
    /// Starts or cancels gates to match the agent's state.
    pub(super) fn update_gates(&mut self) {
        if self.autonomy_gates.cancel_unless(self.agent.gate_ticket()) {
            self.slot.set_blocked(None);
        }
        if self.autonomy_gates.is_started() {
            return;
        }
        let Some((run, profile)) = self.agent.gate_run().zip(self.agent.profile().cloned()) else { return };
        let (deps, slot, ticket) = (self.deps.clone(), self.slot.clone(), run.ticket);
        let task = self.context.spawn(async move {
            let verdict = judge(&deps.launcher, &slot, &profile, run).await;
            slot.set_blocked(None);
            // A gate cut short by node shutdown has not failed. It runs again at the next start.
            if deps.shutdown.require_running().is_ok() {
                let verdict =
                    verdict.unwrap_or_else(|refusal| Verdict::Unrunnable { reason: refusal.message });
                slot.input(Input::GatesFinished { ticket, verdict });
            }
        });
        self.autonomy_gates.set(ticket, task);
    }
}

async fn judge(
    launcher: &Launcher,
    slot: &Slot,
    profile: &Profile,
    run: GateRun,
) -> Result<Verdict, Refusal> {
    let launch = launcher.prepare(slot, profile).await?;
    let fingerprint = || launcher.worktrees.fingerprint(Path::new(&profile.cwd));
    if run.workspace.is_some() && fingerprint().await == run.workspace {
        return Ok(Verdict::Unchanged);
    }
    let mut failure = None;
    for command in run.gates {
        let script = Script {
            command: &["bash", "-c", "--", &command],
            timeout_millis: run.timeout_millis,
            folder: "gates",
            number: run.ticket,
        };
        let failed = launcher.run_script(slot, &launch, script).await?;
        failure = failed.map(|Failure { how, output }| GateFailure { command, how, output });
        if failure.is_some() {
            break;
        }
    }
    // Afterwards, since what the gates write themselves is no reason to run them again.
    Ok(Verdict::Ran { failure, workspace: fingerprint().await })
}
