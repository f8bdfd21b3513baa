//! Running the gates of autonomous mode. Each runs in a kernel of its own, with no variables, so it has the
//! agent's environment and confinement, and its processes end with it, with its task and with the node.

use std::{path::Path, time::Duration};

use troupe_core::{GateRun, Input, Profile};
use troupe_kernel::{Cell, KernelEvent, KernelOptions};
use troupe_protocol::{
    Refusal, RefusalKind,
    conversation::{CellResult, CellStatus},
    goals::{GateFailure, Verdict},
};

use super::{kernel_link, slot::Slot, worker::Worker};
use crate::{node::Shared, worktrees};

/// How much of a gate's output is kept. Test runners sum up at the end.
const HEAD_BYTES: usize = 2 * 1024;
const TAIL_BYTES: usize = 6 * 1024;
/// The kernel keeps the gate's time. The node steps in this much later, in case the kernel hangs.
const GRACE: Duration = Duration::from_secs(5);
/// As `python/troupe_kernel/gates.py` says it.
const PASSED: &str = "exited with status 0";

impl Worker {
    /// Has exactly those gates running that the state calls for.
    pub(super) fn tend_gates(&mut self) {
        if self.gates.as_ref().map(|(ticket, _)| *ticket) == self.agent.gate_ticket() {
            return;
        }
        if let Some((_, task)) = self.gates.take().filter(|(_, task)| !task.is_finished()) {
            task.abort();
            self.slot.hinder(None);
        }
        let Some((run, profile)) = self.agent.gate_run().zip(self.agent.profile().cloned()) else { return };
        let (node, slot, ticket) = (self.node.clone(), self.slot.clone(), run.ticket);
        let task = self.tasks.spawn(async move {
            let verdict = judge(&node, &slot, &profile, run).await;
            slot.hinder(None);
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
    let mut options = kernel_link::options(node, slot, profile).await?;
    (options.context, options.snapshots, options.save_history) = (None, None, false);
    options.session_dir.push("gates");

    let fingerprint = || worktrees::fingerprint(node, Path::new(&profile.cwd));
    if run.workspace.is_some() && fingerprint().await == run.workspace {
        return Ok(Verdict::Unchanged);
    }
    let mut failure = None;
    for command in run.gates {
        // As numbers, so that no command can be taken for Python.
        let code = format!(
            "import troupe_kernel.gates\ntroupe_kernel.gates.run(bytes({:?}), {})",
            command.as_bytes(),
            run.timeout_millis
        );
        let timeout = Duration::from_millis(run.timeout_millis) + GRACE;
        let cell = Cell { number: run.ticket, code, timeout, head_bytes: HEAD_BYTES, tail_bytes: TAIL_BYTES };
        failure = failure_of(command, &run_alone(node, slot, &options, cell).await?);
        if failure.is_some() {
            break;
        }
    }
    // Afterwards, since what the gates write themselves is no reason to run them again.
    Ok(Verdict::Ran { failure, workspace: fingerprint().await })
}

async fn run_alone(
    node: &Shared,
    slot: &Slot,
    options: &KernelOptions,
    cell: Cell,
) -> Result<CellResult, Refusal> {
    let (kernel, _) = kernel_link::fork(node, slot, options).await?;
    slot.hinder(None);
    kernel.run(cell);
    loop {
        match kernel.next().await {
            KernelEvent::Finished(result) => return Ok(result),
            KernelEvent::Gone { .. } => {
                return Err(
                    RefusalKind::Failed.because("their process died at its start. Send a message to go on.")
                );
            }
            KernelEvent::Call { id, .. } => {
                kernel.answer(id, Err(RefusalKind::Usage.because("a gate cannot call on the node")));
            }
            _ => {}
        }
    }
}

fn failure_of(command: String, result: &CellResult) -> Option<GateFailure> {
    let printed = result.output.trim_end();
    let (output, how) = match result.status {
        CellStatus::Ok => printed.rsplit_once('\n').unwrap_or(("", printed)),
        _ => (printed, "was cut short"),
    };
    (how != PASSED).then(|| GateFailure {
        command,
        how: how.to_owned(),
        output: output.trim_end().to_owned(),
    })
}
