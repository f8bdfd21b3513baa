//! Starting and stopping a node.

pub mod doctor;
mod identity;
mod janitor;
mod shelver;
mod startup;
mod tombstones;
mod wiring;

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use ractor::Actor;
use tokio::task::JoinHandle;
use troupe_kernel::keeper::{Keeper, KeeperLink};
use troupe_net::local::{HomeLock, Listener};
use troupe_protocol::{Refusal, RefusalKind, environment::Environment, peer::Role};

use self::wiring::Parts;
use crate::{
    api::{requests::ClientApi, socket::ClientSocket},
    services::environments,
    storage::home::Home,
    support::{
        files,
        shutdown::Ending,
        supervision::{self, ChildSpec, Plan, Supervisor, SupervisorMessage, SupervisorRef},
        telemetry::LogRules,
    },
};

/// A journal whose writer has failed must not hold up the end.
const EMPTYING_LIMIT: Duration = Duration::from_secs(5);

/// The home remembers `name`, `listen`, `advertise`, `labels`, `role` and the cluster that `join` led to.
#[derive(Debug, Clone, Default)]
pub struct NodeOptions {
    /// The default is the host's name.
    pub name: Option<String>,
    /// `HOST:PORT`, for UDP. A node that has never been given one accepts no peers.
    pub listen: Option<String>,
    /// The `HOST:PORT` that peers dial, if that is not `listen`, as behind a port forward.
    pub advertise: Option<String>,
    pub labels: Vec<(String, String)>,
    /// The default is a server.
    pub role: Option<Role>,
    /// An invite from a member of the cluster to join.
    pub join: Option<String>,
    /// A keeper or service manager restarts this node when it exits, so clients can wait for it.
    pub kept: bool,
    /// For keys, and for the kernels of families that are rooted on other nodes.
    pub environment: Environment,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "a node is already running in this home. `troupe status` shows its pid, and `kill PID` ends it and keeps all work."
    )]
    AlreadyRunning,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// A running node. Call [`Node::stop`] to end it; dropping it ends it abruptly, as a crash would.
pub struct Node {
    api: Arc<ClientApi>,
    root: SupervisorRef,
    /// Holds the home's lock until the tree has ended.
    tree: Option<JoinHandle<()>>,
    /// Holds the kernels and jobs, unless a parent process does.
    own_keeper: Option<Keeper>,
}

impl Node {
    /// Returns once clients can connect. Work that an earlier node left in this home goes on.
    pub async fn start(home: Home, options: NodeOptions) -> Result<Self, StartError> {
        Self::start_under(None, home, options).await
    }

    /// For the `troupe` binary, whose keeper is the node's parent process.
    #[doc(hidden)]
    pub async fn start_under(
        keeper: Option<KeeperLink>,
        home: Home,
        options: NodeOptions,
    ) -> Result<Self, StartError> {
        let unusable = |error: std::io::Error| {
            let message = format!(
                "cannot use the home {}: {error}. Check TROUPE_HOME and the disk.",
                home.path().display()
            );
            RefusalKind::Config.because(message)
        };
        let lock = HomeLock::try_acquire(home.path()).map_err(unusable)?.ok_or(StartError::AlreadyRunning)?;
        let (keeper, own_keeper) = match keeper {
            Some(link) => (link, None),
            None => {
                let own = Keeper::start(home.kernels_dir());
                (KeeperLink::open(own.connect().map_err(unusable)?).await.map_err(unusable)?, Some(own))
            }
        };
        let parts = Parts::new(
            home.clone(),
            options.kept,
            keeper,
            own_keeper.is_none(),
            startup::open(&home, options).await?,
        )?;
        let api = parts.clients.clone();
        let merges = api.worktrees.open_merges();
        if !merges.is_empty() {
            startup::with_writer(&api.journal, api.worktrees.finish_merges(&api.journal, merges).map(Ok))
                .await?;
        }
        let arrivals = parts.arrivals.clone();
        let listener = Listener::bind(home.path(), &lock).map_err(unusable)?.into();
        let lock = Arc::new(lock);
        let client_socket = ClientSocket { lock: lock.clone(), listener };

        startup::mark_running(&home, &api.telemetry);
        let plan =
            Plan { policy: supervision::NODE, children: parts.tree(client_socket), port: api.root.clone() };
        let (root, task) = Actor::spawn(None, Supervisor, plan)
            .await
            .map_err(|error| RefusalKind::Failed.because(format!("the node cannot start: {error}")))?;
        let shutdown = api.shutdown.clone();
        let tree = tokio::spawn(async move {
            let _ = task.await;
            drop(lock);
            shutdown.end(Ending::Crashed);
        });
        let node = Self { api, root, tree: Some(tree), own_keeper };
        node.warm_up();
        if node.api.cluster.endpoint.is_some() {
            // In the background, since it lists every session folder.
            let sweep = ChildSpec::oneshot_task("staging sweep", async move { arrivals.sweep().await });
            let _ = node.root.cast(SupervisorMessage::Add(sweep));
        }
        Ok(node)
    }

    /// A node that may be sent children gets its Python ready before the first one comes.
    fn warm_up(&self) {
        if self.api.cluster.endpoint.is_some() {
            let (pythons, current) = (self.api.pythons.clone(), self.api.settings.current());
            let warm_up = ChildSpec::oneshot_task("warm-up", async move {
                let _ = pythons
                    .get(&environments::without_secrets(current.vault.own(), &current), None, drop)
                    .await;
            });
            let _ = self.root.cast(SupervisorMessage::Add(warm_up));
        }
    }

    /// For the program that holds the node and writes its `tracing` events.
    pub fn log_rules(&self) -> LogRules {
        LogRules::new(self.api.settings.changes())
    }

    /// Waits until a client asks the node to end, or it fails. Either way, call [`Node::stop`] next.
    pub async fn ended(&self) -> Ending {
        self.api.shutdown.until_ended().await
    }

    /// Waits for the kernels to save, closes the links and frees the home. All work goes on at the next start.
    pub async fn stop(mut self) {
        let api = &self.api;
        if api.kernels_outlive_node && api.shutdown.ending() == Some(Ending::Crashed) {
            api.shutdown.skip_saves();
        }
        api.agents.wind_down(|remark| tracing::info!("{remark}")).await;
        if let Some(endpoint) = &api.cluster.endpoint {
            endpoint.close().await;
        }
        // Done while the tree holds the home's lock, so that this cannot remove the next node's marker file.
        if api.shutdown.ending() != Some(Ending::Crashed) {
            files::discard(&startup::running_mark(&api.home));
        }
        if api.shutdown.ending() == Some(Ending::Shutdown)
            && let Ok(Err(error)) = tokio::time::timeout(EMPTYING_LIMIT, api.journal.empty_log()).await
        {
            tracing::warn!("cannot empty the journal's log: {error}");
        }
        self.root.stop(None);
        if let Some(tree) = self.tree.take() {
            let _ = tree.await;
        }
        if let Some(keeper) = &self.own_keeper {
            keeper.stop().await;
        }
        api.telemetry.flush().await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.api.shutdown.refuse_work();
        self.root.stop(None);
    }
}
