//! Starting and stopping a node, and its supervision tree.

mod identity;
mod shared;
mod startup;

use std::sync::{Arc, atomic::Ordering};

use ractor::Actor;
use tokio::task::JoinHandle;
use troupe_net::local::{HomeLock, Listener};
use troupe_protocol::{Refusal, RefusalKind, environment::Environment};

pub(crate) use self::{identity::NodeFile, shared::Shared};
use crate::{
    Home, agents,
    clients::{self, ClientSocket},
    cluster, failover, families, files, heartbeats, janitor, journal, moves, removals, requests, reserve,
    supervision::{self, ChildSpec, Plan, Supervisor, SupervisorMessage, SupervisorRef},
    telemetry::{self, LogRules},
};

/// The home remembers `name`, `listen`, `advertise`, `labels` and the cluster that `join` led to.
#[derive(Debug, Clone, Default)]
pub struct NodeOptions {
    /// The default is the host's name.
    pub name: Option<String>,
    /// `HOST:PORT`, for UDP. A node that has never been given one accepts no peers.
    pub listen: Option<String>,
    /// The `HOST:PORT` that peers dial, if that is not `listen`, as behind a port forward.
    pub advertise: Option<String>,
    pub labels: Vec<(String, String)>,
    /// An invite from a member of the cluster to join.
    pub join: Option<String>,
    /// Something starts this node again when it exits, so clients can wait for it.
    pub kept: bool,
    /// For keys, and for the kernels of families that are rooted on other nodes.
    pub environment: Environment,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Shutdown,
    Restart,
    /// Its root supervisor gave up.
    Crashed,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "a node is already running in this home. `troupe status` shows it, and `troupe shutdown` ends it."
    )]
    AlreadyRunning,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// A running node. Call [`Node::stop`] to end it; dropping it ends it abruptly, as a crash would.
pub struct Node {
    shared: Arc<Shared>,
    root: SupervisorRef,
    /// Holds the home's lock until the tree has ended.
    tree: Option<JoinHandle<()>>,
}

impl Node {
    /// Returns once clients can connect. Work that an earlier node left in this home goes on.
    pub async fn start(home: Home, options: NodeOptions) -> Result<Self, StartError> {
        let unusable = |error: std::io::Error| {
            let message = format!(
                "cannot use the home {}: {error}. Check TROUPE_HOME and the disk.",
                home.path().display()
            );
            RefusalKind::Config.because(message)
        };
        let lock = HomeLock::try_acquire(home.path()).map_err(unusable)?.ok_or(StartError::AlreadyRunning)?;
        let environment = options.environment.clone();
        let shared = startup::open(home.clone(), options).await?;
        if shared.cluster.endpoint.is_some() {
            moves::arrival::sweep(&shared).await;
        }
        let listener = Listener::bind(home.path(), &lock).map_err(unusable)?.into();
        let lock = Arc::new(lock);
        let client_socket = ClientSocket { lock: lock.clone(), listener };

        startup::mark_running(&shared);
        let plan = Plan {
            policy: supervision::NODE,
            children: tree(&shared, client_socket),
            port: shared.root.clone(),
        };
        let (root, task) = Actor::spawn(None, Supervisor, plan)
            .await
            .map_err(|error| RefusalKind::Failed.because(format!("the node cannot start: {error}")))?;
        let watched = shared.clone();
        let tree = tokio::spawn(async move {
            let _ = task.await;
            drop(lock);
            watched.exit.ending.send_modify(|ending| *ending = ending.or(Some(Ending::Crashed)));
        });
        let node = Self { shared, root, tree: Some(tree) };
        node.warm_up(environment);
        Ok(node)
    }

    /// A node that may be sent children gets its Python ready before the first one comes.
    fn warm_up(&self, environment: Environment) {
        if self.shared.cluster.endpoint.is_some() {
            let node = self.shared.clone();
            let warm_up = ChildSpec::oneshot_task("warm-up", async move {
                let shared = families::without_secrets(&environment, &node.settings.current());
                let _ = node.templates.prepare(&shared, None, drop).await;
            });
            let _ = self.root.cast(SupervisorMessage::Add(warm_up));
        }
    }

    /// For the program that holds the node and writes its `tracing` events.
    pub fn log_rules(&self) -> LogRules {
        LogRules::new(self.shared.settings.changes())
    }

    /// Waits until a client asks the node to end, or it fails. Either way, call [`Node::stop`] next.
    pub async fn ended(&self) -> Ending {
        let mut endings = self.shared.exit.ending.subscribe();
        endings.wait_for(Option::is_some).await.ok().and_then(|ending| *ending).unwrap_or(Ending::Crashed)
    }

    /// Waits for the kernels to save, closes the links and frees the home. All work goes on at the next start.
    pub async fn stop(mut self) {
        let shared = &self.shared;
        shared.wind_down(|names| tracing::info!("{}", requests::waiting_for(&names))).await;
        if let Some(endpoint) = &shared.cluster.endpoint {
            endpoint.close().await;
        }
        // While the tree still holds the home's lock, so that it cannot be the next node's mark.
        if *shared.exit.ending.borrow() != Some(Ending::Crashed) {
            files::discard(&startup::running_mark(&shared.home));
        }
        self.root.stop(None);
        if let Some(tree) = self.tree.take() {
            let _ = tree.await;
        }
        shared.telemetry.flush().await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.shared.exit.stopping.store(true, Ordering::SeqCst);
        self.root.stop(None);
    }
}

/// The node's children, in the order in which they start.
fn tree(node: &Arc<Shared>, client_socket: ClientSocket) -> Vec<ChildSpec> {
    let (journal, for_agents) = (node.journal.clone(), node.clone());
    let children = [
        ChildSpec::actor("journal", journal::Writer, move || journal.clone()),
        node.gateway.spec(),
        node.templates.spec(node.home.clone()),
        node.mcp.spec(),
        ChildSpec::actor("agents", Supervisor, move || agents::plan(&for_agents)),
        node.routine("heartbeats", heartbeats::run),
        cluster::spec(node),
        failover::spec(node),
        node.routine("arrivals", moves::arrival::run),
        node.routine("removals", removals::run),
        node.routine("idle kernels", agents::end_idle_kernels),
        node.routine("reserve", reserve::run),
        node.routine("janitor", janitor::run),
        node.routine("telemetry", telemetry::run),
        clients::spec(node, client_socket),
    ];
    children.into_iter().map(|child| child.on_restart(node.telemetry.restart_hook(None))).collect()
}
