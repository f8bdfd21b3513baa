//! This node's agents. One that is awake has a supervisor, a kernel actor and a session worker; one with
//! nothing to do has only its records, and any job wakes it.

mod briefing;
mod cells;
mod compaction;
mod derived;
mod effects;
mod gates;
mod harness;
mod idle;
mod kernel;
mod kernel_link;
mod lifecycle;
mod live;
mod replicated;
mod rest;
mod saves;
mod scripts;
mod setup;
mod slot;
mod worker;

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::oneshot;
use troupe_core::{Agent, Step};
use troupe_protocol::{AgentId, Refusal, RefusalKind};

pub(crate) use self::{
    cells::ExecEvent,
    idle::end_idle_kernels,
    kernel_link::HOME_MARK,
    lifecycle::{delete_damaged, kill_worker, moved_away, plan, ring, wake},
    live::Live,
    replicated::{drop_damaged, fence, rouse},
    saves::{SAVING, close_kernels},
};
use self::{
    live::Feeds,
    slot::{Job, Slot},
};
use crate::{
    node::Shared,
    supervision::{Port, SupervisorMessage},
};

#[derive(Default)]
pub(crate) struct Agents {
    supervisor: Port<SupervisorMessage>,
    pub(crate) feeds: Feeds,
    awake: DashMap<AgentId, Arc<Slot>>,
    /// Those whose records cannot be replayed, and why.
    damaged: DashMap<AgentId, Refusal>,
    /// Rung when a kernel becomes idle, refuses to sleep, or ends.
    idleness: tokio::sync::Notify,
}

/// The way to an agent of this node, awake or not.
#[derive(Clone, Copy)]
pub(crate) struct AgentHandle<'a> {
    node: &'a Arc<Shared>,
    id: AgentId,
}

impl Agents {
    pub(crate) fn damage(&self, id: AgentId) -> Option<Refusal> {
        self.damaged.get(&id).map(|refusal| refusal.clone())
    }

    pub(crate) fn is_awake(&self, id: AgentId) -> bool {
        self.awake.contains_key(&id)
    }
}

impl<'a> AgentHandle<'a> {
    pub(crate) fn new(node: &'a Arc<Shared>, id: AgentId) -> Self {
        Self { node, id }
    }

    /// Runs `act` in a step and returns once that is committed. Acts run in the order of the calls.
    pub(crate) fn act<T, A>(self, act: A) -> impl Future<Output = Result<T, Refusal>> + use<T, A>
    where
        T: Send + 'static,
        A: FnOnce(&mut Step<'_>) -> Result<T, Refusal> + Send + 'static,
    {
        self.act_then(act, |_, value| value)
    }

    /// As [`Self::act`], with an answer made from the committed state.
    pub(crate) fn act_then<T, R, A, F>(
        self,
        act: A,
        answer: F,
    ) -> impl Future<Output = Result<R, Refusal>> + use<T, R, A, F>
    where
        T: Send + 'static,
        R: Send + 'static,
        A: FnOnce(&mut Step<'_>) -> Result<T, Refusal> + Send + 'static,
        F: FnOnce(&Agent, T) -> R + Send + 'static,
    {
        let (reply, replied) = oneshot::channel();
        let submitted = self.submit(Job::Act(Box::new(move |step| {
            let acted = step.and_then(act);
            Box::new(move |committed| {
                let _ = reply.send(acted.and_then(|value| Ok(answer(committed?, value))));
            })
        })));
        async move {
            submitted?;
            replied.await.unwrap_or_else(|_| {
                Err(RefusalKind::Restarting.because(
                    "the agent's worker restarted, so it is not known whether this was done. Check before you repeat it.",
                ))
            })
        }
    }

    /// Waits until `probe` finds something in the committed state. It rides out a worker's restart.
    pub(crate) async fn until<R: Send + 'static>(
        self,
        probe: impl Fn(&Agent) -> Option<R> + Send + Sync + 'static,
    ) -> Result<R, Refusal> {
        let probe = Arc::new(probe);
        loop {
            let (reply, replied) = oneshot::channel();
            let (probe, mut reply) = (probe.clone(), Some(reply));
            self.submit(Job::Until(Box::new(move |agent| {
                let Some(waiting) = reply.take().filter(|reply| !reply.is_closed()) else { return true };
                match probe(agent) {
                    Some(found) => drop(waiting.send(found)),
                    None => reply = Some(waiting),
                }
                reply.is_none()
            })))?;
            if let Ok(found) = replied.await {
                return Ok(found);
            }
        }
    }

    pub(crate) async fn read<R: Send + 'static>(
        self,
        read: impl Fn(&Agent) -> R + Send + Sync + 'static,
    ) -> Result<R, Refusal> {
        self.until(move |agent| Some(read(agent))).await
    }

    /// Has its kernel save and end, and waits for that.
    pub(crate) async fn close_kernel(self) -> Result<(), Refusal> {
        let slot = self.submit(Job::wake())?;
        slot.kernel.actor().await;
        saves::close_kernel(self.node, &slot).await;
        Ok(())
    }

    fn submit(self, job: Job) -> Result<Arc<Slot>, Refusal> {
        lifecycle::submit(self.node, self.id, job)
    }
}
