//! The keeper's one task. `kernels.rs`, `jobs.rs` and `memory_limit.rs` add the methods for their topics.

use std::{
    collections::HashMap,
    future,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    net::UnixStream,
    sync::{mpsc, oneshot},
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep_until},
};
use troupe_protocol::{
    AgentId, Refusal,
    conversation::Restored,
    jobs::{JobCause, JobId},
};

use super::{
    KeeperStatus,
    jobs::{HeldJob, JobKill},
    kernels::HeldKernel,
    memory_limit::MemoryLimit,
    memory_use::Member,
    protocol::{self, Incoming, KernelId, Launch, Order, Report, Rules},
    templates::Templates,
};
use crate::{
    Kernel, KernelEvent, Keys, Python, Secret, Template, boot_clock,
    job::{JobCommand, JobEvent},
};

/// How many secrets are still blanked after the node has stopped listing them.
const FORMER_SECRETS: usize = 256;

pub(super) enum Message {
    Connect(UnixStream),
    Prepare(Python),
    Status(oneshot::Sender<KeeperStatus>),
    Retire(oneshot::Sender<()>),
    Stop(oneshot::Sender<()>),
    Forked(KernelId, Result<(Arc<Kernel>, Template, Restored), Refusal>),
    /// The kernel's next event is read once the sender is dropped.
    Event(KernelId, KernelEvent, oneshot::Sender<()>),
    /// The pids of the job's runner and of its shell.
    JobStarted(JobId, Result<(u32, u32), Refusal>),
    Job(JobId, JobEvent),
    /// No process of the job is left.
    JobGone(JobId),
    Measured(Vec<(AgentId, Vec<Member>)>),
    LeaseDue,
}

pub(super) struct Server {
    pub(super) state_dir: PathBuf,
    pub(super) inbox: mpsc::UnboundedSender<Message>,
    pub(super) tasks: JoinSet<()>,
    pub(super) templates: Templates,
    pub(super) kernels: HashMap<KernelId, HeldKernel>,
    /// Each agent's own kernel, as opposed to those that run its scripts.
    pub(super) kernel_of: HashMap<AgentId, KernelId>,
    pub(super) jobs: HashMap<JobId, HeldJob>,
    pub(super) job_kills: Vec<JobKill>,
    pub(super) memory: MemoryLimit,
    pub(super) retiring: Option<oneshot::Sender<()>>,
    node: Option<(mpsc::UnboundedSender<Report>, Incoming<Order>)>,
    has_served: bool,
    rules: Arc<Mutex<Rules>>,
    own_secrets: HashMap<AgentId, Weak<Mutex<Vec<Secret>>>>,
    lease_end: Duration,
    lease_timer: Option<AbortHandle>,
}

impl Server {
    pub(super) fn new(state_dir: PathBuf, inbox: mpsc::UnboundedSender<Message>) -> Self {
        Self {
            templates: Templates::new(state_dir.clone()),
            state_dir,
            inbox,
            tasks: JoinSet::new(),
            kernels: HashMap::new(),
            kernel_of: HashMap::new(),
            jobs: HashMap::new(),
            job_kills: Vec::new(),
            memory: MemoryLimit::default(),
            retiring: None,
            node: None,
            has_served: false,
            rules: Arc::default(),
            own_secrets: HashMap::new(),
            lease_end: Duration::ZERO,
            lease_timer: None,
        }
    }

    pub(super) async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        self.inherit_results();
        let stopped = loop {
            let measure_at = self.memory.next_round();
            let order = async {
                match &mut self.node {
                    Some((_, orders)) => orders.next().await,
                    None => future::pending().await,
                }
            };
            tokio::select! {
                Some(message) = messages.recv() => match message {
                    Message::Stop(stopped) => break stopped,
                    message => self.handle(message),
                },
                order = order => match order {
                    Some(order) => self.obey(order),
                    None => self.disconnect(),
                },
                () = async { sleep_until(measure_at.unwrap_or_else(Instant::now)).await }, if measure_at.is_some() => self.measure(),
                Some(ended) = self.tasks.join_next() => {
                    if let Err(Ok(panic)) = ended.map_err(|error| error.try_into_panic()) {
                        std::panic::resume_unwind(panic);
                    }
                }
            }
            self.go_on_retiring();
        };
        self.tasks.shutdown().await;
        self.kernels.clear();
        self.templates.stop().await;
        drop(stopped);
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Connect(socket) => {
                self.disconnect();
                self.node = Some(protocol::open(socket));
                let kernels = self.kernel_of.iter().map(|(&agent, &kernel)| (agent, kernel)).collect();
                let jobs = self.jobs.values().filter_map(HeldJob::report).collect();
                self.report(Report::Hello { kernels, jobs, memory: self.memory.shown() });
            }
            Message::Prepare(python) => self.obey(Order::Prepare(python)),
            Message::Status(reply) => {
                let is_empty = self.kernels.is_empty() && self.jobs.is_empty();
                let _ = reply.send(KeeperStatus { has_served: self.has_served, is_empty });
            }
            Message::Retire(done) => {
                self.disconnect();
                self.retiring = Some(done);
            }
            Message::Forked(id, forked) => self.forked(id, forked),
            Message::Event(id, event, _taken) => self.kernel_event(id, event),
            Message::JobStarted(id, started) => self.job_started(id, started),
            Message::Job(id, event) => self.job_event(id, event),
            Message::JobGone(id) => self.job_gone(id),
            Message::Measured(measured) => self.enforce_memory_limit(measured),
            Message::LeaseDue => self.enforce_lease(),
            Message::Stop(_) => {}
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Rules(rules) => self.set_rules(rules),
            Order::Lease { until, only_sooner } => {
                // The timer may be late, as after a freeze.
                self.enforce_lease();
                self.set_lease(if only_sooner { until.min(self.lease_end) } else { until });
            }
            Order::Prepare(python) => drop(self.templates.get(&python)),
            Order::AddSecrets(agent, secrets) => drop(self.add_secrets(agent, secrets)),
            Order::Fork { kernel, launch, after_cell } => {
                let launch = self.with_secrets(*launch);
                self.fork(kernel, launch, after_cell)
            }
            Order::Attach(kernel) => self.attach(kernel),
            Order::Command(kernel, command) => self.command(kernel, command),
            Order::Release(kernel) => drop(self.release(kernel)),
            Order::StartJob { request, id, launch, job } => {
                let launch = self.with_secrets(*launch);
                self.start_users_job(request, id, launch, *job)
            }
            Order::TerminateJob(id, cause) => self.tell_job(id, JobCommand::Terminate(cause)),
            Order::KillJobs { request, agent, cause } => self.kill_jobs(request, agent, cause),
            Order::ForgetJob(id) => self.forget_job(id),
        }
    }

    /// A report with no node to hear it is dropped. The next node gets what still matters.
    pub(super) fn report(&self, report: Report) {
        if let Some((reports, _)) = &self.node {
            let _ = reports.send(report);
        }
    }

    fn disconnect(&mut self) {
        self.node = None;
        self.job_kills.clear();
        self.detach_kernels();
    }

    fn set_rules(&mut self, new: Rules) {
        self.has_served = true;
        self.memory.set_limit(new.memory_limit);
        let mut rules = self.rules.lock();
        *rules = Rules {
            keys: with_former(new.keys, &rules.keys),
            secrets: with_former(new.secrets, &rules.secrets),
            ..new
        };
    }

    /// Returns all the agent's own. They are kept for as long as a kernel or a job holds them.
    fn add_secrets(&mut self, agent: AgentId, mut secrets: Vec<Secret>) -> Arc<Mutex<Vec<Secret>>> {
        self.own_secrets.retain(|_, own| own.strong_count() > 0);
        let own = self.own_secrets.get(&agent).and_then(Weak::upgrade).unwrap_or_default();
        self.own_secrets.insert(agent, Arc::downgrade(&own));
        secrets = with_former(secrets, &own.lock());
        *own.lock() = secrets;
        own
    }

    fn with_secrets(&mut self, mut launch: Launch) -> Launch {
        let own = self.add_secrets(launch.agent, std::mem::take(&mut launch.secrets));
        let (keys, secrets) = (self.rules.clone(), self.rules.clone());
        launch.options.keys = Keys::of_secrets(move || keys.lock().keys.clone());
        launch.options.secrets =
            Keys::of_secrets(move || [&secrets.lock().secrets[..], &own.lock()].concat());
        launch
    }

    fn set_lease(&mut self, end: Duration) {
        self.lease_end = end;
        let inbox = self.inbox.clone();
        let timer = self.tasks.spawn(async move {
            boot_clock::sleep_until_since_boot(end).await;
            let _ = inbox.send(Message::LeaseDue);
        });
        self.lease_timer.replace(timer).iter().for_each(AbortHandle::abort);
    }

    /// Without a lease, another node may take these agents over at any moment.
    pub(super) fn enforce_lease(&mut self) {
        if boot_clock::since_boot() >= self.lease_end {
            self.kill_leased_kernels();
            for job in self.jobs.values().filter(|job| job.needs_lease) {
                job.tell(JobCommand::Kill(JobCause::LeaseLapsed));
            }
        }
    }
}

fn with_former(mut current: Vec<Secret>, earlier: &[Secret]) -> Vec<Secret> {
    let former: Vec<_> =
        earlier.iter().filter(|secret| !current.contains(secret)).take(FORMER_SECRETS).collect();
    current.extend(former.into_iter().cloned());
    current
}
