//! Builds the node's components from the bottom layer up, and its supervision tree.

use std::sync::{Arc, atomic::AtomicU64};

use troupe_kernel::keeper::KeeperLink;
use troupe_protocol::Refusal;

use super::{janitor::Janitor, shelver, startup::Opened, tombstones};
use crate::{
    agents::{
        Agents, WorkerDeps,
        cleanup::Cleanup,
        harness::Harnesses,
        kernel::{self, Launcher},
        mail::Mail,
        side_requests::SideRequests,
        timers, tree,
    },
    api::{
        host::HostApi,
        metrics,
        peer::PeerApi,
        requests::ClientApi,
        socket::{self, ClientSocket},
    },
    cluster::lease::Lease,
    relocation::{
        failover::{self, Replication, Standby, Takeovers},
        install::Installer,
        moves::{Arrivals, Departures},
        placement::Placer,
        removals,
        rollback::Rollbacks,
    },
    services::{
        environments::Environments, folder_facts::FolderFacts, gateway::Gateway, mcp::McpServers,
        models::Models, pythons::Pythons, sandbox::Sandboxes, skills::Skills, tools::Tools,
        worktrees::Worktrees,
    },
    storage::{home::Home, replicas::ReplicaStore, reserve::Reserve},
    support::{
        clock,
        shutdown::Shutdown,
        supervision::{ChildSpec, OnDemand, Port},
        telemetry::Telemetry,
    },
};

/// The components that have a place in the tree, or that starting and stopping need.
pub(super) struct Parts {
    pub(super) clients: Arc<ClientApi>,
    pub(super) arrivals: Arc<Arrivals>,
    host: Arc<HostApi>,
    workers: Arc<WorkerDeps>,
    replication: Arc<Replication>,
    takeovers: Arc<Takeovers>,
    rollbacks: Arc<Rollbacks>,
}

/// Builds a component from clones of the handles with its fields' names, and from any further fields.
macro_rules! build {
    ($component:ident { $($handle:ident),* $(; $($field:ident: $value:expr),*)? }) => {
        Arc::new($component { $($handle: $handle.clone(),)* $($($field: $value),*)? })
    };
}

impl Parts {
    pub(super) fn new(
        home: Home,
        kept: bool,
        keeper: KeeperLink,
        kernels_outlive_node: bool,
        Opened { settings, journal, cluster }: Opened,
    ) -> Result<Self, Refusal> {
        let (node_name, directory) = (cluster.name.clone(), cluster.directory.clone());
        let (shutdown, lease) = (Shutdown::default(), Lease::new());
        let telemetry = Telemetry::new(node_name.clone(), settings.changes());
        let replicas = ReplicaStore::new(home.replicas_path())?;

        let environments = Arc::new(Environments::new(journal.clone(), settings.clone()));
        let gateway = Arc::new(Gateway::new(
            node_name.clone(),
            settings.clone(),
            environments.clone(),
            journal.clone(),
            telemetry.clone(),
            lease.clone(),
        ));
        let models = build!(Models { cluster, environments, gateway });
        let sandboxes = build!(Sandboxes { node_name, home, settings, environments });
        let worktrees =
            Arc::new(Worktrees::new(home.clone(), settings.clone(), cluster.clone(), sandboxes.clone()));
        let folder_facts = Arc::new(FolderFacts::new(home.clone(), worktrees.clone(), sandboxes.clone()));
        let skills = build!(Skills { home, settings, cluster, environments });
        let pythons = Pythons::default();
        let renewer = gateway.servers.clone();
        let mcp = Arc::new(McpServers::new(
            node_name,
            home.clone(),
            settings.clone(),
            directory.clone(),
            environments.clone(),
            renewer,
        ));

        let agents = Arc::new(Agents::new(cluster.clone(), shutdown.clone(), keeper.clone()));
        let mail = Arc::new(Mail::new(
            home.clone(),
            settings.clone(),
            journal.clone(),
            agents.clone(),
            worktrees.clone(),
            skills.clone(),
        ));
        let side_requests = build!(SideRequests { agents, models });
        let harnesses = Arc::new(Harnesses::new(settings.clone(), journal.clone(), side_requests.clone()));
        let launcher = build!(Launcher {
            home,
            settings,
            shutdown,
            environments,
            sandboxes,
            worktrees,
            skills,
            pythons,
            keeper;
            dotenv_files: Default::default()
        });
        let cleanup = build!(Cleanup { home, settings, journal, directory, agents, environments, worktrees });

        let placer = Arc::new(Placer::new(cluster.clone()));
        let installer = build!(Installer { home, settings, journal, cluster, worktrees });
        let replication = build!(Replication {
            home, settings, shutdown, journal, cluster, lease, sandboxes, worktrees, agents, cleanup;
            groups: OnDemand::default(), generation: AtomicU64::new(0)
        });
        let standby = Arc::new(Standby::new(
            cluster.clone(),
            settings.clone(),
            skills.clone(),
            worktrees.clone(),
            replicas,
        ));
        let departures =
            build!(Departures { home, journal, cluster, agents, sandboxes, worktrees, replication });

        Ok(Self {
            arrivals: Arc::new(Arrivals::new(installer.clone(), agents.clone(), standby.clone())),
            rollbacks: build!(Rollbacks { home, settings, journal, cluster, lease, agents; restored_at: home.restored_at(),  losses: Default::default() }),
            takeovers: build!(Takeovers { cluster, standby, installer, agents, telemetry }),
            workers: build!(WorkerDeps {
                agents, cluster, settings, shutdown, telemetry, journal, models, side_requests, folder_facts,
                worktrees, harnesses, launcher, mail, cleanup, mcp;
                reserve: Reserve::default(), restored_at: home.restored_at(), replicator: replication.clone(), mover: departures
            }),
            host: build!(HostApi {
                home, settings, shutdown, telemetry, journal, cluster, directory, environments, models, sandboxes, worktrees,
                folder_facts, skills, agents, mail, side_requests, harnesses, placer, mcp;
                tools: Tools::default()
            }),
            clients: build!(ClientApi {
                home, settings, shutdown, telemetry, journal, cluster, directory, environments, gateway, models,
                sandboxes, worktrees, folder_facts, skills, pythons, agents, launcher, mail, harnesses, cleanup, placer,
                side_requests, standby, mcp; kept: kept, kernels_outlive_node: kernels_outlive_node, root: Port::default()
            }),
            replication,
        })
    }

    /// The node's children, in the order in which they start.
    pub(super) fn tree(self, client_socket: ClientSocket) -> Vec<ChildSpec> {
        let Self { clients, arrivals, host, workers, replication, takeovers, rollbacks } = self;
        let ClientApi { home, settings, telemetry, journal, cluster, agents, worktrees, skills, .. } =
            &*clients;
        let (rung, told) = (agents.clone(), agents.clone());
        let on_refusal = Box::new(move |family, text| told.note_to_those_at_work(family, text));
        let proxy = Arc::new(crate::services::sandbox::proxy::Proxy {
            home: home.clone(),
            settings: settings.clone(),
            on_refusal,
        });
        let children = [
            journal.spec(),
            clients.gateway.spec(),
            clients.pythons.spec(home.clone(), agents.keeper.clone()),
            host.mcp.spec(),
            host.tools.spec(settings.clone(), telemetry.clone()),
            clients.harnesses.spec(),
            workers.reserve.spec(home),
            tree::spec(workers.clone(), host),
            ChildSpec::routine("keeper link", workers, kernel::follow_keeper),
            timers::spec(cluster.id, cluster.directory.clone(), Arc::new(clock::now), move |id| {
                rung.ring(id)
            }),
            cluster.spec(build!(PeerApi { clients, arrivals, rollbacks })),
            failover::spec(replication, takeovers),
            arrivals.spec(),
            ChildSpec::routine(
                "removals",
                (cluster.clone(), journal.clone(), agents.clone(), clients.harnesses.clone()),
                removals::run,
            ),
            ChildSpec::routine("harness copies", clients.harnesses.clone(), Harnesses::replicate),
            ChildSpec::routine(
                "tombstones",
                (cluster.clone(), journal.clone(), agents.clone()),
                tombstones::run,
            ),
            ChildSpec::routine(
                "shelver",
                (cluster.clone(), journal.clone(), agents.clone(), settings.clone()),
                shelver::run,
            ),
            ChildSpec::routine("sandbox proxy", proxy, crate::services::sandbox::proxy::Proxy::run),
            ChildSpec::routine("idle kernels", (agents.clone(), settings.clone()), kernel::end_idle_kernels),
            ChildSpec::routine(
                "janitor",
                build!(Janitor { home, settings, journal, cluster, worktrees, skills }),
                Janitor::run,
            ),
            ChildSpec::routine(
                "telemetry",
                (settings.clone(), telemetry.clone(), cluster.clone()),
                metrics::run,
            ),
            socket::spec(clients.clone(), client_socket),
        ];
        children.into_iter().map(|child| child.on_restart(telemetry.restart_hook(None))).collect()
    }
}
