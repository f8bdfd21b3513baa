//! The agents that are awake, and waking one for a job.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::Notify;
use troupe_core::{Input, Profile};
use troupe_kernel::keeper::KeeperLink;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::{KernelState, Status, Summary},
    jobs::JobCause,
};

use super::{
    handle::{AgentError, AgentHandle},
    live::Feeds,
    slot::{Job, Slot},
    worker::Poke,
};
use crate::{
    cluster::Cluster,
    support::{
        shutdown::Shutdown,
        supervision::{OnDemand, SupervisorMessage},
    },
};

/// Requests that wait for one agent's worker. Results of its own effects are never refused.
const WAITING_JOBS: usize = 50_000;

pub(crate) struct Agents {
    pub(super) cluster: Arc<Cluster>,
    pub(super) shutdown: Shutdown,
    pub(crate) keeper: KeeperLink,
    pub(crate) feeds: Feeds,
    pub(super) awake: OnDemand<AgentId, Slot>,
    /// Agents whose records cannot be replayed, and why.
    pub(super) damaged: DashMap<AgentId, Refusal>,
    /// Notified when a kernel starts, becomes idle, refuses to sleep, or ends.
    pub(super) idleness: Notify,
}

impl Agents {
    pub(crate) fn new(cluster: Arc<Cluster>, shutdown: Shutdown, keeper: KeeperLink) -> Self {
        let (feeds, awake, damaged, idleness) = Default::default();
        Self { cluster, shutdown, keeper, feeds, awake, damaged, idleness }
    }

    pub(crate) fn get(&self, id: AgentId) -> AgentHandle<'_> {
        AgentHandle { agents: self, id }
    }

    pub(crate) fn user_outbox(&self) -> AgentHandle<'_> {
        self.get(self.cluster.id.user_outbox())
    }

    pub(crate) async fn profile(&self, id: AgentId) -> Result<Arc<Profile>, AgentError> {
        self.get(id)
            .read(|agent| agent.profile().cloned())
            .await?
            .ok_or_else(|| AgentError::Deleted(id.to_string()))
    }

    pub(crate) fn damage(&self, id: AgentId) -> Option<Refusal> {
        self.damaged.get(&id).map(|refusal| refusal.clone())
    }

    pub(crate) fn is_awake(&self, id: AgentId) -> bool {
        self.awake.get(&id).is_some()
    }

    /// Wakes an agent whose records are on this node, whatever the directory says.
    pub(crate) fn wake(&self, id: AgentId) {
        self.awake.lock().get_or_start(id, || Slot::new(id)).worker.cast(Poke);
    }

    /// As [`Self::wake`], with an input that it takes before any other job.
    pub(crate) fn wake_with(&self, id: AgentId, input: Input) {
        self.awake.lock().get_or_start(id, || Slot::new(id)).put_first(vec![input]);
    }

    /// Has an agent that belongs to `owner` end its work here, and remove its records.
    pub(crate) fn give_up(&self, id: AgentId, owner: NodeId) {
        self.awake.lock().get_or_start(id, || Slot::new(id)).depart(owner);
    }

    pub(crate) fn has_given_up(&self, id: AgentId) -> bool {
        self.awake.get(&id).is_some_and(|slot| slot.departed().is_some())
    }

    /// Makes the agent check its timers. If that fails, the alarm stays in its row and fires again.
    pub(crate) fn ring(&self, id: AgentId) {
        let _ = self.submit(id, Job::Input(Input::Tick));
    }

    /// Crashes the agent's session worker, as a drill, and returns when it is dead.
    pub(crate) async fn kill_worker(&self, id: AgentId) -> Result<(), AgentError> {
        let slot = self.submit(id, Job::wake())?;
        self.get(id).read(|_| ()).await?;
        if let Some(worker) = slot.worker.latest() {
            let _ = worker.kill_and_wait(None).await;
        }
        Ok(())
    }

    /// Ends the requests and gates of every replicated agent, as the keeper ends their kernels and jobs. The next worker
    /// waits for the lease before acting. This does not count as a crash, or an unstable lease would fail the agent.
    pub(crate) fn stop_replicated(&self) {
        for slot in self.awake.all() {
            let row = self.cluster.directory.get(slot.id);
            let is_at_work = row.is_some_and(|row| row.replicated && (!row.settled || slot.kernel_live()));
            let supervisor = slot.kernel.latest().and_then(|kernel| kernel.try_get_supervisor());
            if let Some(supervisor) = supervisor.filter(|_| is_at_work) {
                let _ = supervisor.send_message(SupervisorMessage::StartOver);
            }
        }
    }

    pub(super) fn submit(&self, id: AgentId, job: Job) -> Result<Arc<Slot>, AgentError> {
        self.shutdown.require_running()?;
        // The lock keeps the agent from going to sleep between the lookup and the push.
        let mut awake = self.awake.lock();
        if awake.get(&id).is_none() {
            match (self.damage(id), self.cluster.directory.get(id)) {
                (Some(damage), _) => return Err(damage.into()),
                (_, Some(row)) if row.status == Status::Deleted => {
                    return Err(AgentError::Deleted(row.name.clone()));
                }
                (_, Some(row)) if row.node != self.cluster.id => return Err(AgentError::Moved),
                _ => {}
            }
        }
        let slot = awake.get_or_start(id, || Slot::new(id));
        if slot.waiting_jobs() >= WAITING_JOBS {
            let message = format!(
                "{WAITING_JOBS} requests already wait for this agent. Try again when it has caught up."
            );
            return Err(RefusalKind::Limit.because(message).into());
        }
        slot.push(job);
        Ok(slot.clone())
    }

    /// Takes the slot out of the table unless a job has arrived. From then on, a job starts a new one.
    pub(super) fn try_vacate(&self, slot: &Slot) -> bool {
        let is_idle = |slot: &Slot| {
            let is_idle = slot.waiting_jobs() == 0 && self.keeper.jobs(slot.id).is_empty();
            // Under the table's lock, so that this cannot release the feed of the agent's next worker.
            if is_idle {
                self.feeds.release(slot.id);
                self.keeper.release(slot.id);
            }
            is_idle
        };
        self.awake.lock().remove_if(&slot.id, is_idle).is_some()
    }

    /// Takes the slot out of the table, and refuses the jobs that wait in it.
    pub(super) fn evict(&self, slot: &Slot, error: &AgentError) {
        self.awake.lock().remove_if(&slot.id, |_| true);
        self.abandon_processes(slot.id, JobCause::Stopped);
        slot.refuse_all(error);
    }

    /// Fails an agent that cannot be replayed, without touching its records.
    pub(super) fn set_aside(&self, slot: &Slot, refusal: Refusal) {
        tracing::error!("agent {} cannot run: {refusal}", slot.id);
        self.damaged.insert(slot.id, refusal.clone());
        self.evict(slot, &refusal.clone().into());
        slot.execs.abandon_all();
        let directory = &self.cluster.directory;
        if let Some(row) = directory.get(slot.id).filter(|row| row.status != Status::Deleted) {
            directory.publish(Summary {
                status: Status::Failed,
                kernel: KernelState::None,
                settled: true,
                reporting: false,
                activity: refusal.message.clone(),
                ..Summary::clone(&row)
            });
            if let Some(parent) = row.parent {
                // If this fails, the next start of the node tries again.
                drop(
                    self.user_outbox()
                        .tell(move |user_outbox| user_outbox.report_lost(parent, row.id, refusal.message)),
                );
            }
        }
        slot.stop_actors();
    }
}
