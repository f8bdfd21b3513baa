//! The handle to one kernel.

use std::{future, path::PathBuf, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::sync::{Mutex, mpsc};
use troupe_protocol::{
    Refusal, agent::ContextFormat, conversation::CellResult, environment::Environment, host::HostCall,
    kernel::FolderCopy,
};

use crate::{
    Keys, Sandbox,
    process::Process,
    task::{Command, Connection, KernelTask},
};

const WAITING_EVENTS: usize = 256;

#[derive(Debug, Clone)]
pub struct KernelOptions {
    pub cwd: PathBuf,
    /// The folder to start in, relative to `cwd`, if no snapshot is restored.
    pub start_in: Option<String>,
    pub copy: Option<FolderCopy>,
    /// Where `%pip` installs. With `None`, it installs into the kernel's own Python.
    pub packages: Option<PathBuf>,
    /// What `sys.executable` becomes. Only for a template made from [`crate::Python::of_project`].
    pub python: Option<PathBuf>,
    pub environment: Environment,
    /// The variables of `environment` whose values are blanked in snapshots.
    pub secret_names: Vec<String>,
    /// Providers' keys. They are blanked in output, host calls and snapshots.
    pub keys: Keys,
    /// Other secrets. They are blanked in output, and in host calls other than those to MCP servers.
    pub secrets: Keys,
    pub session_dir: PathBuf,
    /// Becomes the variable `context`, unless a snapshot is restored.
    pub context: Option<(PathBuf, ContextFormat)>,
    /// `None`: never save or restore.
    pub snapshots: Option<SnapshotOptions>,
    /// Append each cell's source to `history.py` in the session folder.
    pub save_history: bool,
    pub skills: Vec<troupe_protocol::skills::LocalSkill>,
    /// Applied before any stored value or cell runs. A kernel that cannot apply it does not start.
    pub sandbox: Option<Sandbox>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SnapshotOptions {
    /// The time between saves during a long cell.
    pub interval: Duration,
    /// Send [`KernelEvent::Saved`] after each save.
    pub reports_saves: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cell {
    /// Counts from 1 over the agent's whole life.
    pub number: u64,
    pub code: String,
    pub timeout: Duration,
    /// Output longer than these two together is cut in the middle.
    pub head_bytes: usize,
    pub tail_bytes: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub enum KernelEvent {
    /// Live output, up to the cell's `head_bytes`. The cell's result starts with the same text.
    Output(String),
    /// If the kernel died or was killed, the status is `Interrupted` and `Gone` follows.
    Finished(CellResult),
    /// Python waits for [`Kernel::answer`].
    Call {
        id: u64,
        call: Box<HostCall>,
    },
    /// Python has stopped waiting for that call.
    Cancelled {
        id: u64,
    },
    StaysAwake {
        reason: String,
    },
    /// Closing is delayed by a slow save.
    Saving,
    /// A snapshot has been written.
    Saved,
    /// The last event. A cell with no `Finished` by now never started, so it is safe to run on another kernel.
    Gone {
        asleep: bool,
    },
}

/// Owns the process group, and kills it when dropped. No method waits for Python.
#[derive(Debug)]
pub struct Kernel {
    process: Arc<Process>,
    commands: mpsc::UnboundedSender<Command>,
    events: Mutex<mpsc::Receiver<KernelEvent>>,
}

impl Kernel {
    pub(crate) fn new(connection: Connection, options: &KernelOptions) -> Self {
        let process = Arc::clone(&connection.process);
        // Unbounded, but it holds at most one cell and one answer for each call in flight.
        let (commands, command_inbox) = mpsc::unbounded_channel();
        let (event_outbox, events) = mpsc::channel(WAITING_EVENTS);
        tokio::spawn(KernelTask::new(connection, options).run(command_inbox, event_outbox));
        Self { process, commands, events: Mutex::new(events) }
    }

    /// Runs one cell at a time. Exactly one `Finished` follows, unless the kernel is `Gone` before it starts.
    pub fn run(&self, cell: Cell) {
        self.tell(Command::Run(cell));
    }

    /// Interrupts the running cell, if any, and ends its processes. Kills the kernel if the cell still runs 3 s
    /// later.
    pub fn interrupt(&self) {
        self.tell(Command::Interrupt);
    }

    pub fn answer(&self, call: u64, result: Result<Value, Refusal>) {
        self.tell(Command::Answer { id: call, result });
    }

    /// Saves and ends the kernel with `Gone { asleep: true }` if nothing would be lost. Otherwise, or if a
    /// cell arrives first, `StaysAwake` follows.
    pub fn sleep(&self) {
        self.tell(Command::Sleep);
    }

    /// Replaces the environment that it was started with, from the next cell on.
    pub fn set_environment(&self, environment: Environment, secret_names: Vec<String>) {
        self.tell(Command::SetEnvironment { environment, secret_names });
    }

    /// Ends the kernel and its processes with no save. `Gone` follows.
    pub fn discard(&self) {
        self.tell(Command::Discard);
    }

    /// Saves, in the middle of a cell if need be, then ends the kernel and its processes. It waits for as long
    /// as the save takes. If the kernel hangs, `Gone` follows within 10 s, even if its template hangs too.
    pub fn close(&self) {
        self.tell(Command::Close);
    }

    /// For one consumer, and safe to cancel. After `Gone` it pends.
    pub async fn next(&self) -> KernelEvent {
        match self.events.lock().await.recv().await {
            Some(event) => event,
            None => future::pending().await,
        }
    }

    /// If a cell loses its kernel, this is true before that cell's `Finished` arrives.
    pub fn has_ended(&self) -> bool {
        self.commands.is_closed()
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// A command for a kernel that has ended is dropped.
    fn tell(&self, command: Command) {
        let _ = self.commands.send(command);
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.process.kill();
    }
}
