//! The kernel actor: it drives an agent's Python process in the keeper, starts one when needed, and runs cells in order.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{oneshot, watch},
    task::AbortHandle,
};
use troupe_core::{Input, Profile};
use troupe_kernel::{
    Cell, Command,
    keeper::{KeptKernel, Life},
};
use troupe_protocol::{
    Refusal,
    conversation::{CellResult, CellStatus, Delta, Restored},
};

use super::{
    events,
    idle::Idle,
    launch::{Launcher, Variables},
    saves::SAVING,
};
use crate::{
    agents::{
        hooks::HostCalls,
        registry::Agents,
        slot::{KernelLife, Slot},
        worker::WorkerDeps,
    },
    storage::journal::Journal,
    support::{
        settings::Current,
        supervision::{ChildSpec, Context, Handler},
        telemetry::Telemetry,
    },
};

/// How much of a cell's output is kept, from its start and from its end.
const MODEL_OUTPUT: (usize, usize) = (12 * 1024, 8 * 1024);
const USER_OUTPUT: (usize, usize) = (2 * 1024 * 1024, 64 * 1024);

const KEPT_RESULTS: usize = 4;
/// A cell fails once this many kernels have ended before starting it.
const HANDOVERS: usize = 3;
/// Long enough to kill a cell that ignores its interrupt.
const INTERRUPT_WAIT: Duration = Duration::from_secs(5);

/// Cells that follow each other more quickly than this share one look at the `.env` files.
const REFRESH_AFTER: Duration = Duration::from_millis(50);

pub(crate) enum KernelMessage {
    Run(Arc<Profile>, QueuedCell),
    Restore(Arc<Profile>),
    /// One cell, or all.
    Interrupt(Option<u64>),
    /// Saves any change now, even if saves have used up their share of the processor.
    SaveNow,
    Sleep,
    /// The sender is dropped once the process has ended.
    Close(Option<oneshot::Sender<()>>),
    /// Ends the process with no save.
    Discard,
    /// The sender is dropped once no cell runs.
    WhenQuiet(oneshot::Sender<()>),
    /// Asks for the input that a new worker must process first.
    Report(oneshot::Sender<Input>),

    /// The first message. Takes over the kernel that an earlier actor or node has left in the keeper.
    Attach,
    Started(Result<(Arc<KeptKernel>, Restored), Refusal>),
    /// The family's environment as it is now, if it may have changed and can be read.
    Variables(Option<Variables>),
    StaysAwake,
    Saving,
    Output(String),
    Progress(String),
    Finished {
        result: CellResult,
        kernel_ended: bool,
    },
    Gone {
        asleep: bool,
    },
}

pub(crate) struct QueuedCell {
    pub(crate) number: u64,
    pub(crate) code: String,
    pub(crate) by_user: bool,
    /// The cell relies on state from earlier cells, so it must not run on a fresh kernel.
    pub(crate) counts_on_kernel: bool,
    /// See [`Cell::checkpoint`].
    pub(crate) checkpoint: Option<u64>,
}

/// Interrupts the agent's cells without its worker, and waits a while for them to end.
pub(crate) async fn interrupt_and_wait(slot: &Slot) {
    slot.kernel.cast(KernelMessage::Interrupt(None));
    until_quiet(slot).await;
}

/// Waits a while for the running cell to end.
pub(crate) async fn until_quiet(slot: &Slot) {
    let (quiet, is_quiet) = oneshot::channel();
    slot.kernel.cast(KernelMessage::WhenQuiet(quiet));
    let _ = tokio::time::timeout(INTERRUPT_WAIT, is_quiet).await;
}

/// The cell that the kernel has been given.
struct Running {
    cell: QueuedCell,
    /// Interrupted, or its kernel closed: no other kernel is to run it.
    cancelled: bool,
}

enum Process {
    Absent,
    Starting(AbortHandle),
    Live(Arc<KeptKernel>),
    /// The kernel takes no more cells, and `Gone` follows within 10 s.
    Ending,
}

struct KernelActor {
    agents: Arc<Agents>,
    launcher: Arc<Launcher>,
    host: Arc<dyn HostCalls>,
    telemetry: Telemetry,
    journal: Journal,
    slot: Arc<Slot>,
    context: Context<KernelMessage>,
    process: Process,
    /// The process was told to exit, so its exit is not a crash.
    dismissed: bool,
    /// The cause that was reported to the cell whose kernel died.
    cause_of_loss: Option<String>,
    profile: Option<Arc<Profile>>,
    running: Option<Running>,
    /// The last requeued cell, and how many kernels have ended before starting it.
    put_back: Option<(u64, usize)>,
    waiting: VecDeque<QueuedCell>,
    restore_wanted: bool,
    /// No later cell has begun.
    last_cell: u64,
    /// It has taken over a kernel, and has yet to tell a worker so.
    has_adopted: bool,
    /// The latest results, kept in case the worker crashes before committing them.
    finished: VecDeque<(u64, CellResult)>,
    closers: Vec<oneshot::Sender<()>>,
    awaiting_quiet: Vec<oneshot::Sender<()>>,
    /// A change on either channel may change the family's environment.
    changes: (watch::Receiver<()>, watch::Receiver<Arc<Current>>),
    /// The next cell waits for `Variables`.
    is_refreshing: bool,
    refreshed: Instant,
}

pub(crate) fn spec(slot: Arc<Slot>, deps: Arc<WorkerDeps>, host: Arc<dyn HostCalls>) -> ChildSpec {
    ChildSpec::handler("kernel", &slot.kernel.clone(), move |context| {
        let WorkerDeps { agents, launcher, telemetry, journal, .. } = &*deps;
        slot.set_kernel(KernelLife::Absent);
        let _ = context.myself().cast(KernelMessage::Attach);
        KernelActor {
            agents: agents.clone(),
            launcher: launcher.clone(),
            host: host.clone(),
            telemetry: telemetry.clone(),
            journal: journal.clone(),
            slot: slot.clone(),
            context,
            process: Process::Absent,
            dismissed: false,
            cause_of_loss: None,
            profile: None,
            running: None,
            put_back: None,
            waiting: VecDeque::new(),
            restore_wanted: false,
            last_cell: 0,
            has_adopted: false,
            finished: VecDeque::new(),
            closers: Vec::new(),
            awaiting_quiet: Vec::new(),
            changes: (launcher.environments.changes(), launcher.settings.changes()),
            is_refreshing: false,
            refreshed: Instant::now(),
        }
    })
}

impl Handler for KernelActor {
    type Message = KernelMessage;

    async fn handle(&mut self, message: KernelMessage) {
        match message {
            KernelMessage::Attach => self.attach().await,
            message => self.take(message),
        }
        self.advance();
    }
}

impl KernelActor {
    async fn attach(&mut self) {
        let Some((kernel, kept)) = self.agents.keeper.attach(self.slot.id).await else { return };
        (self.finished, self.last_cell, self.has_adopted) = (kept.finished, kept.last_cell, true);
        let kernel = Arc::new(kernel);
        let (process, life) = match kept.life {
            Life::Live => (Process::Live(kernel.clone()), KernelLife::Live),
            Life::Ending => (Process::Ending, KernelLife::Closing),
            Life::Gone => return,
        };
        (self.process, self.dismissed) = (process, kept.life == Life::Ending);
        self.slot.set_kernel(life);
        // Its code is not known here, so it cannot go to another kernel.
        let adopted = |number| QueuedCell {
            number,
            code: String::new(),
            by_user: false,
            counts_on_kernel: true,
            checkpoint: None,
        };
        self.running = kept.running.map(|number| Running { cell: adopted(number), cancelled: true });
        self.changes.0.mark_changed();
        self.serve(kernel, None, kept.repeated_calls);
    }

    fn serve(&mut self, kernel: Arc<KeptKernel>, caller: Option<Arc<Profile>>, repeated_calls: Vec<u64>) {
        let events = events::Events {
            agents: self.agents.clone(),
            journal: self.journal.clone(),
            host: self.host.clone(),
            slot: self.slot.clone(),
            kernel,
            actor: self.context.myself(),
        };
        self.context.spawn(events.serve(caller, repeated_calls));
    }

    fn take(&mut self, message: KernelMessage) {
        match message {
            KernelMessage::Attach => {}
            KernelMessage::Run(profile, cell) => {
                self.profile = Some(profile);
                self.waiting.push_back(cell);
            }
            KernelMessage::Restore(profile) => {
                self.profile = Some(profile);
                self.restore_wanted = true;
            }
            // A client that a restart cuts off has not given its cell up.
            KernelMessage::Interrupt(_) if self.agents.shutdown.require_running().is_err() => {}
            KernelMessage::Interrupt(cell) => {
                if self.cancel(cell)
                    && let Process::Live(kernel) = &self.process
                {
                    kernel.send(Command::Interrupt);
                }
            }
            KernelMessage::SaveNow => {
                if let Process::Live(kernel) = &self.process {
                    kernel.send(Command::SaveNow);
                }
            }
            KernelMessage::Sleep => {
                if let (Process::Live(kernel), None) = (&self.process, &self.running) {
                    // Without persistence there are no variables to lose, so just close the kernel.
                    if self.launcher.settings.current().config.repl.persistent {
                        kernel.send(Command::Sleep)
                    } else {
                        self.close()
                    }
                } else {
                    self.take(KernelMessage::StaysAwake);
                }
            }
            KernelMessage::Close(closer) => {
                self.closers.extend(closer);
                self.cancel(None);
                self.close();
            }
            KernelMessage::Discard => {
                self.cancel(None);
                if let Process::Live(kernel) = &self.process {
                    kernel.send(Command::Discard);
                }
                self.close();
            }
            KernelMessage::WhenQuiet(waiter) => self.awaiting_quiet.push(waiter),
            KernelMessage::Report(reply) => {
                let unfinished = self.running.iter().map(|running| &running.cell).chain(&self.waiting);
                let _ = reply.send(Input::Recovered {
                    running: unfinished.map(|cell| cell.number).collect(),
                    finished: self.finished.iter().cloned().collect(),
                    adopted: std::mem::take(&mut self.has_adopted).then_some(self.last_cell),
                });
            }

            KernelMessage::Started(started) if matches!(self.process, Process::Starting(_)) => {
                self.adopt(started)
            }
            KernelMessage::Started(_) => {}
            KernelMessage::Variables(variables) => {
                (self.is_refreshing, self.refreshed) = (false, Instant::now());
                if let (Process::Live(kernel), Some(variables)) = (&self.process, variables) {
                    let Variables { environment, secret_names, lost_secrets } = variables;
                    kernel.send(Command::SetEnvironment { environment, secret_names, kept: lost_secrets });
                }
            }
            KernelMessage::StaysAwake => {
                self.slot.idle.lock().iter_mut().for_each(Idle::note_refusal);
                self.agents.idleness.notify_one();
            }
            KernelMessage::Saving => self.slot.set_blocked(Some(SAVING.to_owned())),
            KernelMessage::Progress(frame) => self.agents.feeds.stream(self.slot.id, Delta::Progress(frame)),
            KernelMessage::Output(text) => {
                if let Some(running) = &self.running {
                    self.slot.execs.output(running.cell.number, &text);
                }
                self.agents.feeds.stream(self.slot.id, Delta::Output(text));
            }
            KernelMessage::Finished { result, kernel_ended } => {
                // Before the worker gets the result, so that it restores the kernel before it asks the model.
                if kernel_ended {
                    self.cause_of_loss = result.output.lines().next_back().map(str::to_owned);
                    self.process = Process::Ending;
                    self.slot.set_kernel(KernelLife::Absent);
                }
                if let Some(cell) = self.running.take().map(|running| running.cell.number) {
                    if self.finished.len() == KEPT_RESULTS {
                        self.finished.pop_front();
                    }
                    self.finished.push_back((cell, result.clone()));
                    self.slot.input(Input::CellFinished { cell, result });
                }
            }
            KernelMessage::Gone { asleep } => {
                self.process = Process::Absent;
                self.note_end(asleep);
                if let Some(unbegun) = self.running.take() {
                    self.put_back(unbegun);
                }
                if self.slot.blocked_reason().as_deref() == Some(SAVING) {
                    self.slot.set_blocked(None);
                }
                self.slot.set_kernel(KernelLife::Absent);
            }
        }
    }

    fn advance(&mut self) {
        if self.running.is_none() {
            self.awaiting_quiet.clear();
        }
        if matches!(self.process, Process::Live(_)) && self.running.is_none() && !self.waiting.is_empty() {
            self.refresh_variables();
        }
        let is_needed = self.restore_wanted || !self.waiting.is_empty();
        match (&self.process, &self.profile) {
            (Process::Absent, profile) => {
                self.closers.clear();
                if let Some(profile) =
                    profile.clone().filter(|_| is_needed && self.launcher.shutdown.require_running().is_ok())
                {
                    let (launcher, slot, last_cell) =
                        (self.launcher.clone(), self.slot.clone(), self.last_cell);
                    self.changes.0.mark_unchanged();
                    self.changes.1.mark_unchanged();
                    self.agents.idleness.notify_one();
                    self.process = Process::Starting(self.context.run(async move {
                        let started = launcher.start(&slot, &profile, last_cell).await;
                        slot.set_blocked(None);
                        KernelMessage::Started(started.map(|(kernel, restored)| (Arc::new(kernel), restored)))
                    }));
                }
            }
            (Process::Starting(_), _) if !is_needed => {
                self.close();
                self.closers.clear();
            }
            (Process::Live(kernel), _) => {
                if std::mem::take(&mut self.restore_wanted) {
                    self.slot.input(Input::KernelReady);
                }
                if self.running.is_none()
                    && !self.is_refreshing
                    && let Some(cell) = self.waiting.pop_front()
                {
                    let (head_bytes, tail_bytes) = if cell.by_user { USER_OUTPUT } else { MODEL_OUTPUT };
                    let timeout = self.launcher.settings.current().config.repl.cell_timeout;
                    self.last_cell = cell.number;
                    self.finished.retain(|(number, _)| *number < cell.number);
                    kernel.send(Command::Run(Cell {
                        number: cell.number,
                        code: cell.code.clone(),
                        timeout,
                        head_bytes,
                        tail_bytes,
                        checkpoint: cell.checkpoint,
                    }));
                    self.running = Some(Running { cell, cancelled: false });
                }
            }
            (Process::Starting(_) | Process::Ending, _) => {}
        }
    }

    /// A client may have continued the family from another shell, or brought a secret that a restart lost. The
    /// user may have written one to a `.env` file.
    fn refresh_variables(&mut self) {
        let has_changed =
            self.changes.0.has_changed().unwrap_or(false) || self.changes.1.has_changed().unwrap_or(false);
        let is_due = has_changed || self.refreshed.elapsed() > REFRESH_AFTER;
        let Some(profile) = self.profile.as_ref().filter(|_| is_due && !self.is_refreshing) else {
            return;
        };
        let (launcher, profile) = (self.launcher.clone(), profile.clone());
        self.changes.0.mark_unchanged();
        self.changes.1.mark_unchanged();
        self.is_refreshing = true;
        self.context.run(async move {
            launcher.keeper.add_secrets(profile.spec.id, launcher.secrets_in_files(&profile).await);
            KernelMessage::Variables(if has_changed {
                launcher.variables(&profile.spec).await.ok()
            } else {
                None
            })
        });
    }

    fn adopt(&mut self, started: Result<(Arc<KeptKernel>, Restored), Refusal>) {
        match (started, self.profile.clone()) {
            (Ok((kernel, restored)), Some(profile)) => {
                self.serve(kernel.clone(), Some(profile), Vec::new());
                (self.process, self.refreshed) = (Process::Live(kernel), Instant::now());
                self.telemetry.note_kernel_start(self.slot.id, &restored);
                self.slot.input(Input::KernelStarted(restored));
                self.slot.set_kernel(KernelLife::Live);
                let cause = "your kernel was replaced before it began, as the next message tells";
                self.drop_waiting(|cell| cell.counts_on_kernel, cause);
            }
            (Ok(_), None) => self.process = Process::Absent,
            (Err(refusal), _) => {
                (self.process, self.restore_wanted) = (Process::Absent, false);
                let cells = self.waiting.drain(..).map(|cell| cell.number).collect();
                self.slot.input(Input::KernelFailed { cells, reason: refusal.message });
            }
        }
    }

    fn note_end(&mut self, asleep: bool) {
        let (dismissed, cause_of_loss) = (std::mem::take(&mut self.dismissed), self.cause_of_loss.take());
        tracing::debug!(agent = %self.slot.id, asleep, "a kernel has ended");
        // A kernel that ends during node shutdown is not recorded as a crash.
        if !asleep && !dismissed && self.launcher.shutdown.require_running().is_ok() {
            let detail = cause_of_loss.unwrap_or_else(|| "The kernel died between cells.".to_owned());
            self.telemetry.record_restart(Some(self.slot.id), "kernel", detail);
        }
    }

    /// A cell that has no result when its kernel is gone never began, so the next kernel may run it.
    fn put_back(&mut self, Running { cell, cancelled }: Running) {
        let earlier = self.put_back.filter(|&(number, _)| number == cell.number);
        let handovers = earlier.map_or(0, |(_, count)| count) + 1;
        if cancelled {
            self.finish_unrun(cell.number, "it was interrupted before it began");
        } else if handovers == HANDOVERS {
            self.finish_unrun(cell.number, &format!("{HANDOVERS} kernels in a row ended before it began"));
        } else {
            self.put_back = Some((cell.number, handovers));
            self.waiting.push_front(cell);
        }
    }

    /// Returns whether the running cell is among those cancelled.
    fn cancel(&mut self, only: Option<u64>) -> bool {
        self.restore_wanted &= only.is_some();
        let is_meant = |cell: &QueuedCell| only.is_none_or(|only| only == cell.number);
        self.drop_waiting(is_meant, "it was interrupted before it began");
        let meant = self.running.as_mut().filter(|running| is_meant(&running.cell));
        meant.map(|running| running.cancelled = true).is_some()
    }

    fn drop_waiting(&mut self, is_dropped: impl Fn(&QueuedCell) -> bool, cause: &str) {
        self.waiting
            .iter()
            .filter(|cell| is_dropped(cell))
            .for_each(|cell| self.finish_unrun(cell.number, cause));
        self.waiting.retain(|cell| !is_dropped(cell));
    }

    fn finish_unrun(&self, cell: u64, cause: &str) {
        let output = format!("This cell was not run: {cause}.");
        let result = CellResult { status: CellStatus::Interrupted, output, millis: 0 };
        self.slot.input(Input::CellFinished { cell, result });
    }

    fn close(&mut self) {
        self.process = match std::mem::replace(&mut self.process, Process::Absent) {
            Process::Starting(start) => {
                start.abort();
                self.slot.set_blocked(None);
                Process::Absent
            }
            Process::Live(kernel) => {
                self.slot.set_kernel(KernelLife::Closing);
                self.dismissed = true;
                kernel.send(Command::Close);
                Process::Ending
            }
            other => other,
        };
    }
}
