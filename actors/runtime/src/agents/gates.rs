//! Running the gates of autonomous mode.

use std::path::Path;

use troupe_core::{GateRun, Input, Profile};
use troupe_protocol::{
    Refusal,
    goals::{GateFailure, Verdict},
};

use super::{
    kernel_link,
    scripts::{self, Failure, Script},
    slot::Slot,
    worker::Worker,
};
use crate::{node::Shared, worktrees};

impl Worker {
    /// Has exactly those gates running that the state calls for.
    pub(super) fn tend_gates(&mut self) {
        if self.gates.as_ref().map(|(ticket, _)| *ticket) == self.agent.gate_ticket() {
            return;
        }
        if let Some((_, task)) = self.gates.take().filter(|(_, task)| !task.is_finished()) {
            task.abort();
            self.slot.set_blocked(None);
        }
        let Some((run, profile)) = self.agent.gate_run().zip(self.agent.profile().cloned()) else { return };
        let (node, slot, ticket) = (self.node.clone(), self.slot.clone(), run.ticket);
        let task = self.tasks.spawn(async move {
            let verdict = judge(&node, &slot, &profile, run).await;
            slot.set_blocked(None);
            // A gate that ended with its node has not failed. It runs again at the next start.
            if node.require_running().is_ok() {
                let verdict =
                    verdict.unwrap_or_else(|refusal| Verdict::Unrunnable { reason: refusal.message });
                slot.input(Input::Judged { ticket, verdict });
            }
        });
        self.gates = Some((ticket, task));
    }
}

async fn judge(node: &Shared, slot: &Slot, profile: &Profile, run: GateRun) -> Result<Verdict, Refusal> {
    let launch = kernel_link::prepare(node, slot, profile).await?;
    let fingerprint = || worktrees::fingerprint(node, Path::new(&profile.cwd));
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
        let failed = scripts::run(node, slot, &launch, script).await?;
        failure = failed.map(|Failure { how, output }| GateFailure { command, how, output });
        if failure.is_some() {
            break;
        }
    }
    // Afterwards, since what the gates write themselves is no reason to run them again.
    Ok(Verdict::Ran { failure, workspace: fingerprint().await })
}
