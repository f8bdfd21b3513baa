//! The node's end of its connection to the keeper.

use std::{
    collections::{HashMap, HashSet},
    future, io,
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::{
    net::UnixStream,
    sync::{Notify, mpsc, oneshot, watch},
};
use troupe_protocol::{
    AgentId, CommandId, Refusal, RefusalKind,
    conversation::Restored,
    jobs::{JobCause, JobId, JobReport, NewJob},
};

use super::{
    protocol::{self, Incoming, Kept, KernelId, Launch, Order, Report, Rules},
    random,
};
use crate::{Command, KernelEvent, Python};

/// A cheap handle.
#[derive(Clone)]
pub struct KeeperLink {
    orders: mpsc::UnboundedSender<Order>,
    known: Arc<Mutex<Known>>,
    news: Arc<Notify>,
    /// Its sender is dropped when the keeper has gone.
    is_open: watch::Receiver<()>,
}

/// What the keeper has reported, and who waits for what.
#[derive(Default)]
struct Known {
    kernels: HashMap<AgentId, KernelId>,
    jobs: HashMap<AgentId, Vec<JobReport>>,
    memory: HashMap<AgentId, u64>,
    /// The agents whose jobs have changed since [`KeeperLink::changed_jobs`].
    changed_jobs: HashSet<AgentId>,
    /// The agents that [`KeeperLink::news`] has yet to name.
    unannounced: HashSet<AgentId>,
    listeners: HashMap<KernelId, Listener>,
    forks: HashMap<KernelId, oneshot::Sender<Result<Restored, Refusal>>>,
    attaches: HashMap<KernelId, (Listener, oneshot::Sender<Option<Kept>>)>,
    requests: HashMap<u64, oneshot::Sender<Result<(), Refusal>>>,
}

struct Listener {
    events: mpsc::UnboundedSender<KernelEvent>,
    has_ended: Arc<AtomicBool>,
}

/// A handle to a kernel in the keeper. Dropping it ends a script's kernel, and leaves an agent's own alone.
pub struct KeptKernel {
    id: KernelId,
    orders: mpsc::UnboundedSender<Order>,
    events: tokio::sync::Mutex<mpsc::UnboundedReceiver<KernelEvent>>,
    has_ended: Arc<AtomicBool>,
    on_drop: Option<Order>,
}

impl KeeperLink {
    /// Returns once the keeper has said what it holds.
    pub async fn open(socket: OwnedFd) -> io::Result<Self> {
        let socket = std::os::unix::net::UnixStream::from(socket);
        socket.set_nonblocking(true)?;
        let (orders, mut reports) = protocol::open(UnixStream::from_std(socket)?);
        let mut known = Known::default();
        known.take(reports.next().await.ok_or_else(|| io::Error::other("the keeper has ended"))?);
        let (open, is_open) = watch::channel(());
        let link = Self { orders, known: Arc::new(Mutex::new(known)), news: Arc::default(), is_open };
        tokio::spawn(read(reports, link.known.clone(), link.news.clone(), open));
        Ok(link)
    }

    /// Resolves when the keeper has gone, and with it every kernel and job.
    pub async fn closed(&self) {
        let _ = self.is_open.clone().changed().await;
    }

    pub fn set_rules(&self, rules: Rules) {
        self.send(Order::Rules(rules));
    }

    /// Kernels and jobs that need the lease are killed at `until` on the boot clock.
    pub fn set_lease(&self, until: Duration) {
        self.send(Order::Lease { until, only_sooner: false });
    }

    pub fn shorten_lease(&self, until: Duration) {
        self.send(Order::Lease { until, only_sooner: true });
    }

    /// Starts this Python's template, so that its first kernel starts sooner.
    pub fn prepare(&self, python: Python) {
        self.send(Order::Prepare(python));
    }

    pub fn add_secrets(&self, agent: AgentId, secrets: Vec<crate::Secret>) {
        if !secrets.is_empty() {
            self.send(Order::AddSecrets(agent, secrets));
        }
    }

    /// Starts an agent's kernel in the place of any earlier one. No cell after `after_cell` may have begun. With
    /// `None`, it starts a kernel for a script.
    pub async fn fork(
        &self,
        launch: Launch,
        after_cell: Option<u64>,
    ) -> Result<(KeptKernel, Restored), Refusal> {
        let (id, (reply, forked)) = (KernelId(random()), oneshot::channel());
        let (mut kernel, listener) = self.handle(id);
        // A caller that gives up must not leave a kernel behind.
        kernel.on_drop =
            Some(after_cell.map_or(Order::Release(id), |_| Order::Command(id, Command::Discard)));
        {
            let mut known = self.known.lock();
            known.listeners.retain(|_, listener| !listener.events.is_closed());
            known.forks.retain(|_, reply| !reply.is_closed());
            known.listeners.insert(id, listener);
            known.forks.insert(id, reply);
            known.kernels.extend(after_cell.map(|_| (launch.agent, id)));
        }
        self.send(Order::Fork { kernel: id, launch: Box::new(launch), after_cell });
        let restored = forked.await.map_err(|_| gone())??;
        kernel.on_drop.take_if(|_| after_cell.is_some());
        Ok((kernel, restored))
    }

    /// Takes over the agent's kernel from an earlier node or handle.
    pub async fn attach(&self, agent: AgentId) -> Option<(KeptKernel, Kept)> {
        let (id, (reply, attached)) = (*self.known.lock().kernels.get(&agent)?, oneshot::channel());
        let (kernel, listener) = self.handle(id);
        self.known.lock().attaches.insert(id, (listener, reply));
        self.send(Order::Attach(id));
        Some((kernel, attached.await.ok()??))
    }

    /// Kills the agent's kernel, and forgets its results.
    pub fn release(&self, agent: AgentId) {
        if let Some(id) = self.known.lock().kernels.remove(&agent) {
            self.send(Order::Release(id));
        }
    }

    /// The agents that have a kernel, a result or a job there.
    pub fn agents(&self) -> HashSet<AgentId> {
        let known = self.known.lock();
        known.kernels.keys().chain(known.jobs.keys()).copied().collect()
    }

    pub fn holds(&self, agent: AgentId) -> bool {
        let known = self.known.lock();
        known.kernels.contains_key(&agent) || known.jobs.contains_key(&agent)
    }

    /// Waits for agents whose jobs or memory have changed. For one consumer.
    pub async fn news(&self) -> HashSet<AgentId> {
        self.news.notified().await;
        std::mem::take(&mut self.known.lock().unannounced)
    }

    pub fn memory(&self, agent: AgentId) -> u64 {
        self.known.lock().memory.get(&agent).copied().unwrap_or(0)
    }

    /// The agent's jobs that have not been forgotten, oldest first.
    pub fn jobs(&self, agent: AgentId) -> Vec<JobReport> {
        self.known.lock().jobs.get(&agent).cloned().unwrap_or_default()
    }

    /// As [`Self::jobs`], if they have changed since the last call. A change shows here before any kernel event that
    /// came after it.
    pub fn changed_jobs(&self, agent: AgentId) -> Option<Vec<JobReport>> {
        let has_changed = self.known.lock().changed_jobs.remove(&agent);
        has_changed.then(|| self.jobs(agent))
    }

    pub async fn start_job(&self, id: JobId, launch: Launch, job: NewJob) -> Result<(), Refusal> {
        self.request(|request| Order::StartJob { request, id, launch: Box::new(launch), job: Box::new(job) })
            .await
    }

    /// Sends SIGTERM, and SIGKILL after 5 s.
    pub fn terminate_job(&self, id: JobId, cause: JobCause) {
        self.send(Order::TerminateJob(id, cause));
    }

    /// The order is sent at once. The future resolves when the jobs' processes are gone.
    pub fn kill_jobs(
        &self,
        agent: AgentId,
        cause: JobCause,
    ) -> impl Future<Output = Result<(), Refusal>> + use<> {
        self.request(move |request| Order::KillJobs { request, agent, cause })
    }

    /// For an ended job whose end is in the journal, or whose agent is gone.
    pub fn forget_job(&self, agent: AgentId, id: JobId) {
        let mut known = self.known.lock();
        let Some(jobs) = known.jobs.get_mut(&agent) else { return };
        jobs.retain(|report| report.job.id != id);
        if jobs.is_empty() {
            known.jobs.remove(&agent);
            known.changed_jobs.remove(&agent);
        }
        self.send(Order::ForgetJob(id));
    }

    fn request<F: FnOnce(u64) -> Order>(
        &self,
        order: F,
    ) -> impl Future<Output = Result<(), Refusal>> + use<F> {
        let (request, (reply, done)) = (random(), oneshot::channel());
        self.known.lock().requests.insert(request, reply);
        self.send(order(request));
        async { done.await.map_err(|_| gone())? }
    }

    fn handle(&self, id: KernelId) -> (KeptKernel, Listener) {
        let ((events, inbox), has_ended) = (mpsc::unbounded_channel(), Arc::<AtomicBool>::default());
        let listener = Listener { events, has_ended: has_ended.clone() };
        (
            KeptKernel { id, orders: self.orders.clone(), events: inbox.into(), has_ended, on_drop: None },
            listener,
        )
    }

    /// An order for a keeper that has gone is dropped. The node then ends.
    fn send(&self, order: Order) {
        let _ = self.orders.send(order);
    }
}

async fn read(
    mut reports: Incoming<Report>,
    known: Arc<Mutex<Known>>,
    news: Arc<Notify>,
    _open: watch::Sender<()>,
) {
    while let Some(report) = reports.next().await {
        let mut known = known.lock();
        known.take(report);
        if !known.unannounced.is_empty() {
            news.notify_one();
        }
    }
    *known.lock() = Known::default();
}

impl Known {
    fn take(&mut self, report: Report) {
        match report {
            Report::Hello { kernels, mut jobs, memory } => {
                (self.kernels, self.memory) = (kernels.into_iter().collect(), memory.into_iter().collect());
                jobs.sort_by_key(|(_, report)| report.job.started);
                jobs.into_iter().for_each(|(agent, report)| self.take(Report::Job(agent, report)));
            }
            Report::Forked(id, result) => drop(self.forks.remove(&id).map(|reply| reply.send(result))),
            Report::Attached(id, kept) => {
                // The events before this one were for the earlier handle.
                if let Some((listener, reply)) = self.attaches.remove(&id) {
                    self.listeners.insert(id, listener);
                    let _ = reply.send(kept);
                }
            }
            Report::Event(id, event) => {
                drop(self.listeners.get(&id).map(|listener| listener.events.send(event)))
            }
            Report::Ending(id) => self
                .listeners
                .get(&id)
                .iter()
                .for_each(|listener| listener.has_ended.store(true, Ordering::SeqCst)),
            Report::Job(agent, report) => {
                let jobs = self.jobs.entry(agent).or_default();
                match jobs.iter_mut().find(|known| known.job.id == report.job.id) {
                    Some(known) => *known = report,
                    None => jobs.push(report),
                }
                self.changed_jobs.insert(agent);
                self.unannounced.insert(agent);
            }
            Report::Memory(agent, bytes) => {
                match bytes {
                    0 => self.memory.remove(&agent),
                    _ => self.memory.insert(agent, bytes),
                };
                self.unannounced.insert(agent);
            }
            Report::Done { request, result } => {
                drop(self.requests.remove(&request).map(|reply| reply.send(result)))
            }
        }
    }
}

impl KeptKernel {
    pub fn send(&self, command: Command) {
        let _ = self.orders.send(Order::Command(self.id, command));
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
        self.has_ended.load(Ordering::SeqCst)
    }

    /// Looks random, and is the same on every node that is given this call.
    pub fn key_of_call(&self, call: u64) -> CommandId {
        let hash = digest(&SHA256, [self.id.0.to_be_bytes(), call.to_be_bytes()].as_flattened());
        CommandId(hash.as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes))
    }
}

impl Drop for KeptKernel {
    fn drop(&mut self) {
        if let Some(order) = self.on_drop.take() {
            let _ = self.orders.send(order);
        }
    }
}

fn gone() -> Refusal {
    RefusalKind::Restarting.because("the keeper has ended")
}
