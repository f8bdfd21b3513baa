//! The one supervisor that every level of the tree uses, and the policies it runs on.
//!
//! ractor links actors and reports their exits, but has no restart strategies of its own.

mod handler;
mod on_demand;
mod port;
mod supervisor;

use std::time::Duration;

pub(crate) use self::{
    handler::{Context, Handler},
    on_demand::OnDemand,
    port::Port,
    supervisor::{Supervisor, SupervisorMessage, describe},
};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, SpawnErr};
use tokio::task::JoinHandle;
use troupe_core::restart::{Policy, Strategy};

/// The node's parts reach each other through handles that outlive a restart, so each restarts alone.
/// Past this budget the node exits, and its keeper takes over.
pub(crate) const NODE: Policy = Policy {
    strategy: Strategy::OneForOne,
    max_restarts: 10,
    window: Duration::from_secs(60),
    first_delay: Duration::from_millis(50),
    max_delay: Duration::from_secs(2),
};

/// The kernel comes first. A new kernel has lost its cells, so the worker restarts with it and closes
/// them; a new worker leaves the kernel and its running cell alone. Past this budget the agent fails.
pub(crate) const AGENT: Policy = Policy {
    strategy: Strategy::RestForOne,
    max_restarts: 5,
    window: Duration::from_secs(60),
    first_delay: Duration::from_millis(10),
    max_delay: Duration::from_secs(1),
};

/// Each MCP server has a budget of its own. Past it, the server stays down until it is next called.
pub(crate) const MCP_SERVER: Policy = Policy {
    strategy: Strategy::OneForOne,
    max_restarts: 5,
    window: Duration::from_secs(60),
    first_delay: Duration::from_millis(100),
    max_delay: Duration::from_secs(2),
};

pub(crate) type SupervisorRef = ActorRef<SupervisorMessage>;
type Started = Result<(ActorCell, JoinHandle<()>), SpawnErr>;

/// How to start a child, and what its exit means.
pub(crate) struct ChildSpec {
    name: String,
    start: Box<dyn Fn(ActorCell) -> BoxFuture<'static, Started> + Send + Sync>,
    lifetime: Lifetime,
    restart_hook: Option<Box<dyn Fn(Restart) + Send + Sync>>,
}

/// A child has crashed, and starts again after `delay`.
pub(crate) struct Restart {
    pub(crate) name: String,
    pub(crate) reason: String,
    pub(crate) delay: Duration,
}

enum Lifetime {
    /// Any exit is a crash, and the policy decides.
    Permanent,
    /// The child is never restarted. The hook is called if it crashes.
    Temporary(Box<dyn FnOnce(String) + Send + Sync>),
}

impl ChildSpec {
    /// `arguments` is called for each start.
    pub(crate) fn actor<A: Actor>(
        name: impl Into<String>,
        actor: fn() -> A,
        arguments: impl Fn() -> A::Arguments + Send + Sync + 'static,
    ) -> Self {
        let start = move |supervisor| {
            // Unnamed, because ractor's registry is shared by every node in the process.
            let spawning = A::spawn_linked(None, actor(), arguments(), supervisor);
            spawning.map(|spawned| spawned.map(|(actor, task)| (actor.get_cell(), task))).boxed()
        };
        Self { name: name.into(), start: Box::new(start), lifetime: Lifetime::Permanent, restart_hook: None }
    }

    /// `children` is called for each start, with the port through which more can be added.
    pub(crate) fn supervisor(
        name: impl Into<String>,
        policy: Policy,
        children: impl Fn(&Port<SupervisorMessage>) -> Vec<ChildSpec> + Send + Sync + 'static,
    ) -> Self {
        Self::actor(
            name,
            || Supervisor,
            move || {
                let port = Port::default();
                Plan { policy, children: children(&port), port }
            },
        )
    }

    /// An actor that takes no messages and lives as long as its future. Each start gets a clone of `parts`.
    pub(crate) fn routine<P, F>(name: impl Into<String>, parts: P, run: fn(P) -> F) -> Self
    where
        P: Clone + Send + Sync + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        Self::actor(name, || Routine, move || run(parts.clone()).boxed())
    }

    /// A routine that runs once, such as the serving of one connection.
    pub(crate) fn oneshot_task(
        name: impl Into<String>,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let task = Mutex::new(Some(task.boxed()));
        Self::actor(name, || Routine, move || task.lock().take().unwrap_or_else(|| async {}.boxed()))
            .temporary(drop)
    }

    /// Calls the hook for restarts of this child, and of its descendants that have no nearer hook.
    pub(crate) fn on_restart(mut self, restart_hook: impl Fn(Restart) + Send + Sync + 'static) -> Self {
        self.restart_hook = Some(Box::new(restart_hook));
        self
    }

    pub(crate) fn temporary(mut self, on_crash: impl FnOnce(String) + Send + Sync + 'static) -> Self {
        self.lifetime = Lifetime::Temporary(Box::new(on_crash));
        self
    }
}

#[cfg(test)]
impl ChildSpec {
    /// Starts it under a supervisor of its own, and returns that.
    pub(crate) async fn start_alone(self) -> SupervisorRef {
        let plan = Plan { policy: NODE, children: vec![self], port: Port::default() };
        Actor::spawn(None, Supervisor, plan).await.unwrap().0
    }
}

/// What a supervisor starts with.
pub(crate) struct Plan {
    pub(crate) policy: Policy,
    /// Started in this order, and stopped in the reverse.
    pub(crate) children: Vec<ChildSpec>,
    /// Where it can be reached, once those have started.
    pub(crate) port: Port<SupervisorMessage>,
}

struct Routine;

impl Actor for Routine {
    type Msg = ();
    type State = Option<BoxFuture<'static, ()>>;
    type Arguments = BoxFuture<'static, ()>;

    async fn pre_start(
        &self,
        _: ActorRef<()>,
        routine: Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(Some(routine))
    }

    async fn post_start(
        &self,
        myself: ActorRef<()>,
        routine: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if let Some(routine) = routine.take() {
            routine.await;
        }
        myself.stop(Some(FINISHED.to_owned()));
        Ok(())
    }
}

/// The exit reason of a temporary child whose work is done.
pub(crate) const FINISHED: &str = "finished";
