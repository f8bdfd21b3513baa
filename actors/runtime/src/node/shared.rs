//! The handles that every part of a running node holds, and the questions that span several of them.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;
use troupe_core::Profile;
use troupe_protocol::{
    AgentId, MessageId, NodeId, Refusal, RefusalKind, Timestamp,
    agent::{Status, Summary},
    client::AgentInfo,
};

use super::Ending;
use crate::{
    Home,
    admission::InboxLimiters,
    agents::{self, AgentHandle, Agents},
    cluster::{Cluster, Route},
    directory::{self, Directory, Row},
    failover::{self, Failover},
    families::Families,
    folder_facts::FolderFacts,
    gateway::Gateway,
    harness,
    journal::Journal,
    mcp,
    moves::arrival::Arrivals,
    placement::Reservations,
    removals,
    reserve::Reserve,
    settings::{Providers, Settings},
    supervision::{ChildSpec, Port, SupervisorMessage},
    telemetry::Telemetry,
    templates::Templates,
    tools::Tools,
    worktrees::Worktrees,
};

/// How long a command waits to see its effect. It covers a kernel that hangs as it closes.
const EFFECT_WAIT: Duration = Duration::from_secs(8);

pub(crate) struct Shared {
    pub(crate) id: NodeId,
    pub(crate) name: String,
    pub(crate) home: Home,
    pub(crate) started: Timestamp,
    pub(crate) kept: bool,
    pub(crate) settings: Settings,
    pub(crate) journal: Journal,
    pub(crate) directory: Directory,
    pub(crate) families: Families,
    pub(crate) folder_facts: FolderFacts,
    pub(crate) reserve: Reserve,
    pub(crate) gateway: Gateway,
    pub(crate) harness: harness::Global,
    pub(crate) harness_holders: harness::HarnessHolders,
    pub(crate) telemetry: Telemetry,
    pub(crate) templates: Templates,
    pub(crate) tools: Tools,
    pub(crate) mcp: mcp::Servers,
    pub(crate) worktrees: Worktrees,
    pub(crate) agents: Agents,
    pub(crate) cluster: Cluster,
    pub(crate) arrivals: Arrivals,
    pub(crate) inbox_limiters: InboxLimiters,
    pub(crate) failover: Failover,
    pub(crate) reservations: Reservations,
    pub(crate) root: Port<SupervisorMessage>,
    pub(super) exit: Exit,
}

/// How far the node is on its way out.
#[derive(Default)]
pub(super) struct Exit {
    /// Set until the client that asked has had its reply.
    asked: Mutex<Option<Ending>>,
    pub(super) ending: watch::Sender<Option<Ending>>,
    pub(super) stopping: AtomicBool,
    pub(super) shutting_down: AtomicBool,
    pub(super) skip_saves: watch::Sender<bool>,
}

impl Shared {
    /// An agent of this node.
    pub(crate) fn agent(self: &Arc<Self>, id: AgentId) -> AgentHandle<'_> {
        AgentHandle::new(self, id)
    }

    pub(crate) fn user_outbox(self: &Arc<Self>) -> AgentHandle<'_> {
        self.agent(self.id.user_outbox())
    }

    pub(crate) fn resolve(&self, agent: &str) -> Result<Row, Refusal> {
        directory::resolve(&self.directory, agent, |node| self.node_name(node))
    }

    /// Refuses an agent that is unknown or deleted.
    pub(crate) fn row(&self, id: AgentId) -> Result<Row, Refusal> {
        self.resolve(&id.to_string())
    }

    /// Of an agent of this node.
    pub(crate) async fn profile(self: &Arc<Self>, id: AgentId) -> Result<Arc<Profile>, Refusal> {
        let profile = self.agent(id).read(|agent| agent.profile().cloned()).await?;
        profile.ok_or_else(|| RefusalKind::NotFound.because(format!("agent {id} was deleted")))
    }

    /// The folder that holds the session folders of new agents.
    pub(crate) fn session_root(&self) -> PathBuf {
        self.settings.current().config.runtime.session_dir.clone()
    }

    /// A child for a supervisor, which runs `run` on this node each time that it starts.
    pub(crate) fn routine<F>(self: &Arc<Self>, name: &str, run: fn(Arc<Self>) -> F) -> ChildSpec
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let node = self.clone();
        ChildSpec::routine(name, move || run(node.clone()))
    }

    /// Finds an agent of this node, and waits out the moment before its birth or its arrival.
    pub(crate) async fn born_here(&self, agent: &str) -> Result<AgentId, Refusal> {
        let not_here = || {
            RefusalKind::Unreachable.because(format!("agent {agent} has not reached node {} yet", self.name))
        };
        let id: AgentId = agent.parse().map_err(|_| not_here())?;
        // Other nodes may hear that it is ours before it has moved in.
        let is_coming = |row: &Row| {
            let is_ours = self.cluster.members.owner(id).is_some_and(|owner| owner.node == self.id);
            row.node != self.id && (is_ours || self.failover.has_claimed(row.node, row.root))
        };
        let born =
            self.directory.until(|| self.directory.get(id).filter(|row| row.version > 0 && !is_coming(row)));
        tokio::time::timeout(EFFECT_WAIT, born).await.map_err(|_| not_here())?;
        Some(self.resolve(agent)?).filter(|row| row.node == self.id).map(|row| row.id).ok_or_else(not_here)
    }

    pub(crate) fn node_name(&self, node: NodeId) -> String {
        self.cluster.members.name_of(node).unwrap_or_else(|| node.to_string())
    }

    pub(crate) fn route_to_node(&self, node: NodeId) -> Result<Route, Refusal> {
        let down = || RefusalKind::Unreachable.because(format!("node {} is down", self.node_name(node)));
        self.cluster.route(node).ok_or_else(down)
    }

    pub(crate) fn route_to(&self, agent: &Summary) -> Result<Route, Refusal> {
        if let Some(fate) = removals::fate(self, agent.id) {
            return Err(RefusalKind::Failed.because(format!("{} is lost: {fate}", agent.name)));
        }
        self.cluster.route(agent.node).ok_or_else(|| {
            RefusalKind::Unreachable.because(format!(
                "{} is on node {}, which is down. Try again when `troupe node list` shows it up.",
                agent.name,
                self.node_name(agent.node)
            ))
        })
    }

    pub(crate) fn status_of(&self, row: &Summary) -> Status {
        match self.cluster.is_up(row.node) {
            true => row.status,
            false if removals::fate(self, row.id).is_some() => Status::Failed,
            false => Status::Unreachable,
        }
    }

    pub(crate) fn describe(&self, row: &Summary) -> AgentInfo {
        let fate = removals::fate(self, row.id);
        let settled = row.settled || fate.is_some();
        AgentInfo {
            id: row.id,
            name: row.name.clone(),
            parent: row.parent,
            depth: row.depth,
            node: self.node_name(row.node),
            model: row.model.clone(),
            thinking: row.thinking,
            status: self.status_of(row),
            kernel: row.kernel,
            usage: row.usage,
            budget: row.budget,
            max_cost: row.max_cost,
            deleted_usage: self.directory.deleted_usage(row.id),
            warning: row.warning.clone(),
            standby: failover::describe(self, row),
            goal: row.goal.clone(),
            autonomous: row.autonomous.clone(),
            context: row.context,
            settled,
            waiting: row.waiting,
            activity: fate.unwrap_or_else(|| row.activity.clone()),
            blocked_reason: match self.cluster.is_up(row.node) {
                false if !settled => {
                    Some(format!("waiting for node {}, which is down", self.node_name(row.node)))
                }
                false => None,
                true => row.blocked_reason.clone(),
            },
            cwd: row.cwd.clone(),
            began_in: row.began_in.clone(),
            session_dir: row.session_dir.clone(),
            created: row.created,
            updated: row.updated,
        }
    }

    /// Waits a while for these agents' rows to pass the test, but not for a node that is down or an agent
    /// that is damaged. Returns the names of those that do not.
    pub(crate) async fn until_reached(
        &self,
        agents: &[AgentId],
        test: impl Fn(&Summary) -> bool,
    ) -> Vec<String> {
        let lagging = || {
            let sound = agents
                .iter()
                .filter(|&&id| self.agents.damage(id).is_none() && removals::fate(self, id).is_none());
            sound.filter_map(|&id| self.directory.get(id)).filter(|row| !test(row))
        };
        let reached =
            self.directory.until(|| lagging().all(|row| !self.cluster.is_up(row.node)).then_some(()));
        let _ = tokio::time::timeout(EFFECT_WAIT, reached).await;
        lagging().map(|row| row.name.clone()).collect()
    }

    /// Waits a while for the receiver to have the message, but not for a node that is down.
    pub(crate) async fn until_acknowledged(self: &Arc<Self>, id: MessageId) -> bool {
        let acked = self.agent(id.from).until(move |sender| sender.is_acknowledged(id).then_some(()));
        self.directory.get(id.to).is_some_and(|row| self.cluster.is_up(row.node))
            && matches!(tokio::time::timeout(EFFECT_WAIT, acked).await, Ok(Ok(())))
    }

    /// The providers that this family can use here.
    pub(crate) async fn providers(&self, root: AgentId) -> Result<Arc<Providers>, Refusal> {
        let server = self.families.server(root, &self.settings).await?;
        self.settings.current().providers(&server)
    }

    pub(crate) fn require_running(&self) -> Result<(), Refusal> {
        if self.exit.stopping.load(Ordering::SeqCst) {
            return Err(RefusalKind::Restarting.because("the node is stopping"));
        }
        Ok(())
    }

    pub(crate) fn ask_to_end(&self, ending: Ending) {
        self.exit.asked.lock().get_or_insert(ending);
    }

    /// Called after each reply, so that the one who asked is answered before the node goes.
    pub(crate) fn end_if_asked(&self) {
        if let Some(ending) = *self.exit.asked.lock() {
            self.exit.ending.send_modify(|current| *current = current.or(Some(ending)));
        }
    }

    pub(crate) fn skip_saves(&self) {
        self.exit.skip_saves.send_replace(true);
    }

    /// A shutdown has begun to stop the families.
    pub(crate) fn is_shutting_down(&self) -> bool {
        self.exit.shutting_down.load(Ordering::SeqCst)
    }

    pub(crate) fn begin_shutdown(&self) {
        self.exit.shutting_down.store(true, Ordering::SeqCst);
    }

    /// Takes no more work, and waits until the kernels have saved and ended, unless that is called off. `slow` is
    /// given the names of those that take their time.
    pub(crate) async fn wind_down(&self, slow: impl FnOnce(Vec<String>)) {
        self.exit.stopping.store(true, Ordering::SeqCst);
        let mut skips = self.exit.skip_saves.subscribe();
        tokio::select! {
            biased;
            _ = skips.wait_for(|skips| *skips) => {}
            () = agents::close_kernels(self, slow) => {}
        }
    }
}
