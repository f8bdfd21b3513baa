//! Running a shell script for an agent, in a kernel of its own with no variables. So it has the agent's
//! environment and confinement, and its processes end with it, with its task and with the node.

use std::time::Duration;

use troupe_kernel::{Cell, Command, KernelEvent, KernelOptions};
use troupe_protocol::{
    Refusal, RefusalKind,
    conversation::{CellResult, CellStatus},
};

use super::launch::{Launch, Launcher};
use crate::agents::slot::Slot;

/// How much of the output is kept. Test runners sum up at the end.
const HEAD_BYTES: usize = 2 * 1024;
const TAIL_BYTES: usize = 6 * 1024;
/// The kernel enforces the script's timeout. The node's own timeout is this much longer, in case the kernel hangs.
const GRACE: Duration = Duration::from_secs(5);
/// Must match the text in `python/troupe_kernel/scripts.py`.
const PASSED: &str = "exited with status 0";

pub(crate) struct Script<'a> {
    /// The shell, and its arguments.
    pub(crate) command: &'a [&'a str],
    pub(crate) timeout_millis: u64,
    /// Long output goes to `FOLDER/output/cell-NUMBER.txt` in the session folder.
    pub(crate) folder: &'a str,
    pub(crate) number: u64,
}

pub(crate) struct Failure {
    /// How the script ended, worded to follow "it ...".
    pub(crate) how: String,
    pub(crate) output: String,
}

impl Launcher {
    pub(in crate::agents) async fn run_script(
        &self,
        slot: &Slot,
        launch: &Launch,
        script: Script<'_>,
    ) -> Result<Option<Failure>, Refusal> {
        let mut own = launch.clone();
        own.options = KernelOptions {
            session_dir: launch.options.session_dir.join(script.folder),
            context: None,
            snapshots: None,
            save_history: false,
            python: None,
            ..own.options
        };
        // Passed as numbers, so that no command can be parsed as Python.
        let command: Vec<&[u8]> = script.command.iter().map(|word| word.as_bytes()).collect();
        let code = format!(
            "import troupe_kernel.scripts\ntroupe_kernel.scripts.run({command:?}, {})",
            script.timeout_millis
        );
        let timeout = Duration::from_millis(script.timeout_millis) + GRACE;
        let (kernel, _) = self.fork(slot, &own, None, None).await?;
        kernel.send(Command::Run(Cell {
            number: script.number,
            code,
            timeout,
            head_bytes: HEAD_BYTES,
            tail_bytes: TAIL_BYTES,
            checkpoint: None,
        }));
        loop {
            match kernel.next().await {
                KernelEvent::Finished(result) => return Ok(failure_of(&result)),
                KernelEvent::Gone { .. } => {
                    return Err(RefusalKind::Failed
                        .because("their process died at its start. Send a message to go on."));
                }
                KernelEvent::Call { id, .. } => {
                    let result = Err(RefusalKind::Usage.because("a script cannot call on the node"));
                    kernel.send(Command::Answer { id, result });
                }
                _ => {}
            }
        }
    }
}

fn failure_of(result: &CellResult) -> Option<Failure> {
    let printed = result.output.trim_end();
    let (output, how) = match result.status {
        CellStatus::Ok => printed.rsplit_once('\n').unwrap_or(("", printed)),
        _ => (printed, "was cut short"),
    };
    (how != PASSED).then(|| Failure { how: how.to_owned(), output: output.trim_end().to_owned() })
}
