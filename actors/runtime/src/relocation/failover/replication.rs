//! The owner's side of failover: a group for each replicated family here, and the work that the groups ask for.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::time::timeout;
use troupe_core::{
    Profile,
    failover::{FailoverCommand, Group, StandbyAssignment},
};
use troupe_protocol::{
    AgentId, NodeId,
    agent::Status,
    replica::{Record, ReplicaReply, ReplicaRequest},
};

use super::{
    file_syncs::Sending,
    group,
    group_handle::{Done, GroupHandle, GroupWork, Message, Task, View},
    select_standby::{select_standby, serves},
    upload,
};
use crate::{
    agents::{Agents, cleanup::Cleanup, hooks::Committed},
    cluster::{self, Cluster, PeerError, Route, directory::Row, lease::Lease},
    relocation::send::{Target, ask},
    services::{sandbox::Sandboxes, worktrees::Worktrees},
    storage::{
        home::Home,
        journal::{Journal, JournalError},
    },
    support::{
        settings::Settings,
        shutdown::Shutdown,
        supervision::{self, ChildSpec, OnDemand},
    },
};

const COMPARISON_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Replication {
    pub(crate) home: Home,
    pub(crate) settings: Settings,
    pub(crate) shutdown: Shutdown,
    pub(crate) journal: Journal,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) lease: Lease,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) worktrees: Arc<Worktrees>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) cleanup: Arc<Cleanup>,
    /// By root.
    pub(crate) groups: OnDemand<AgentId, GroupHandle>,
    /// The last generation proposed for any group.
    pub(crate) generation: AtomicU64,
}

impl Replication {
    pub(super) fn spec(self: &Arc<Self>) -> ChildSpec {
        let (watched, work) = (self.clone(), self.clone());
        let watch =
            move || vec![ChildSpec::routine("changes", watched.clone(), Self::tell_groups_of_changes)];
        self.groups.supervisor("standbys", watch, move |handle| {
            let (handle, work, crashed) = (handle.clone(), work.clone(), (work.clone(), handle.root));
            let name = format!("family {}", handle.root);
            let subtree = ChildSpec::supervisor(name, supervision::NODE, move |_| {
                vec![group::spec(handle.clone(), work.clone())]
            });
            subtree.temporary(move |_| crashed.0.groups.lock().start_again(&crashed.1))
        })
    }

    /// Starts the family's group if there is none. A worker joins under the table's lock, so the group cannot end first.
    pub(super) fn group(&self, root: AgentId, worker: Option<&Arc<Profile>>) -> Arc<GroupHandle> {
        let mut groups = self.groups.lock();
        let group = groups.get_or_start(root, || GroupHandle::new(root, &self.lease));
        worker.into_iter().for_each(|profile| group.join(profile));
        group.clone()
    }

    /// Begins by starting the groups that this node had before a restart.
    async fn tell_groups_of_changes(self: Arc<Self>) {
        let cluster = &self.cluster;
        let (mut members, mut routes, mut lease) =
            (cluster.members.changes(), cluster.route_changes(), self.lease.changes());
        let is_own = |(group, _): (Group, _)| (group.owner == cluster.id).then_some(group.root);
        let mut roots: Vec<AgentId> =
            cluster.members.assignments(|assignments| assignments.all().filter_map(is_own).collect());
        roots.extend(
            cluster
                .directory
                .in_memory()
                .iter()
                .filter(|row| row.replicated && row.node == cluster.id)
                .map(|row| row.root),
        );
        roots.into_iter().for_each(|root| drop(self.group(root, None)));
        loop {
            self.groups.all().iter().for_each(|group| group.port.cast(Message::Look));
            tokio::select! {
                _ = members.changed() => {}
                _ = routes.changed() => {}
                _ = lease.changed() => {}
            }
        }
    }

    async fn run_task(&self, handle: &GroupHandle, task: Task) -> Result<Done, PeerError> {
        let (cluster, group) = (&self.cluster, Group { owner: self.cluster.id, root: handle.root });
        let model = || {
            let of_worker = || handle.workers.lock().first().map(|profile| profile.spec.model.clone());
            cluster
                .directory
                .get(handle.root)
                .map(|root| root.model.clone())
                .or_else(of_worker)
                .unwrap_or_default()
        };
        let release = |assignment: StandbyAssignment| {
            cluster.members.propose(FailoverCommand::Release {
                group,
                boot: self.lease.boot,
                generation: assignment.generation,
            })
        };
        Ok(match task {
            Task::Select { except } => {
                let no_one = || PeerError::unreachable("no other node is up and open to agents");
                Done::Selected(select_standby(cluster, &model(), except).await.ok_or_else(no_one)?.0)
            }
            Task::Reconsider(standby) => match serves(&cluster.route_to_node(standby)?, &model()).await {
                Some(true) => Done::ReachesModel,
                Some(false) => match select_standby(cluster, &model(), Some(standby)).await {
                    Some((better, true)) => Done::Selected(better),
                    _ => Done::Nothing,
                },
                None => Done::Nothing,
            },
            Task::Appoint(standby) => self.appoint(handle, group, standby).await?,
            Task::CopyAll(standby) => {
                Done::Holds(self.copy_all(handle, &cluster.route_to_node(standby)?).await?)
            }
            Task::Prune(standby) => {
                Done::Holds(self.confirm_synced(handle.root, &cluster.route_to_node(standby)?).await?)
            }
            Task::StepDown(assignment) => {
                if self.give_up_agents(handle).await? && assignment.moved_in {
                    release(assignment).await?;
                }
                Done::Nothing
            }
            Task::Release(assignment) => {
                // A standby that misses this drops its copies by itself, later.
                if let Some(route) = cluster.route(assignment.standby) {
                    let _ = self.confirm_synced(handle.root, &route).await;
                }
                release(assignment).await.map(|()| Done::Nothing)?
            }
        })
    }

    async fn appoint(&self, handle: &GroupHandle, group: Group, standby: NodeId) -> Result<Done, PeerError> {
        let cluster = &self.cluster;
        self.copy_all(handle, &cluster.route_to_node(standby)?).await?;
        self.generation.fetch_max(
            cluster.assignment(group).map_or(0, |assignment| assignment.generation),
            Ordering::SeqCst,
        );
        let generation = self.generation.fetch_add(1, Ordering::SeqCst) + 1;
        cluster
            .members
            .propose(FailoverCommand::Appoint { group, boot: self.lease.boot, standby, generation })
            .await?;
        if !cluster
            .assignment(group)
            .is_some_and(|assignment| assignment.generation == generation && !assignment.taken)
        {
            return Ok(Done::Nothing);
        }
        tracing::info!("{} is the standby for the family of {}", cluster.node_name(standby), group.root);
        Ok(Done::Appointed(standby))
    }

    /// Returns the agents that the standby holds.
    async fn copy_all(&self, group: &GroupHandle, route: &Route) -> Result<HashSet<AgentId>, PeerError> {
        for id in self.stored_here(group).await? {
            // A damaged agent runs nowhere, and must not hold up its family.
            let Ok(agent) = self.journal.load(id).await else { continue };
            if let Some(committed) = Committed::of(&agent, agent.version()) {
                self.copy(group, route, committed, Vec::new()).await?;
                group.port.cast(Message::Copied(committed.profile.clone()));
            }
        }
        self.confirm_synced(group.root, route).await
    }

    /// Sends `latest`, the last records, then whatever else the standby lacks, and the files if it has none.
    /// Returns how many records it holds.
    pub(super) async fn copy(
        &self,
        group: &GroupHandle,
        route: &Route,
        committed: Committed<'_>,
        latest: Vec<Record>,
    ) -> Result<u64, PeerError> {
        // A node that has gone back in time must not replace the standby's newer copy.
        if timeout(COMPARISON_WAIT, self.cluster.until_compared_with(route.peer())).await.is_err()
            || self.lease.is_withheld()
        {
            return Err(PeerError::unreachable("its copy may be newer than this node's records"));
        }
        let target = Target { route, root: group.root, agent: committed.profile.spec.id };
        let (held, has_files) = target.send_records(&self.journal, committed, latest).await?;
        if !has_files {
            Box::pin(self.upload_first(group, route, committed.profile)).await?;
        }
        Ok(held)
    }

    /// Tells the standby that its copy is whole, and has it drop the agents that are gone.
    async fn confirm_synced(&self, root: AgentId, route: &Route) -> Result<HashSet<AgentId>, PeerError> {
        let ReplicaReply::Agents(held) = ask(route, ReplicaRequest::Whole { root }).await? else {
            return Err(cluster::unexpected_reply());
        };
        // Read after the standby's list, which may name an agent that was born a moment ago.
        let stored: HashSet<AgentId> =
            self.journal.residents().await?.into_iter().map(|(id, _)| id).collect();
        let (kept, gone): (HashSet<_>, _) = held.into_iter().partition(|agent| stored.contains(agent));
        for agent in gone {
            ask(route, ReplicaRequest::Forget { root, agent }).await?;
        }
        Ok(kept)
    }

    /// Wakes each agent that was taken over, so that its worker hands it off. Returns whether all are gone.
    async fn give_up_agents(&self, group: &GroupHandle) -> Result<bool, JournalError> {
        let mut lost = self.stored_here(group).await?;
        lost.retain(|&id| self.cluster.new_owner(group.root, id, self.cluster.id).is_some());
        for &id in &lost {
            match self.agents.damage(id) {
                Some(_) => self.cleanup.drop_damaged(id).await?,
                None => self.agents.wake(id),
            }
        }
        Ok(lost.is_empty())
    }

    /// The family's agents whose records are here, wherever the directory says that they are.
    async fn stored_here(&self, group: &GroupHandle) -> Result<Vec<AgentId>, JournalError> {
        let stored = self.journal.residents().await?.into_iter().map(|(id, _)| id);
        let awake: HashSet<AgentId> = group.workers.lock().iter().map(|profile| profile.spec.id).collect();
        Ok(stored
            .filter(|id| {
                awake.contains(id)
                    || self.cluster.directory.get(*id).is_some_and(|row| row.root == group.root)
            })
            .collect())
    }
}

impl GroupWork for Replication {
    fn view(&self, root: AgentId) -> View {
        let cluster = &self.cluster;
        // Check the lease first: a held lease shows that every takeover has been applied.
        let (holds_lease, assignment) =
            (self.lease.is_held(), cluster.assignment(Group { owner: cluster.id, root }));
        let standby = assignment.map(|assignment| assignment.standby);
        let mut rows = cluster.directory.subtree(root);
        rows.retain(|row| row.node == cluster.id && row.is_born());
        let running = rows.iter().filter(|row| row.status == Status::Running);
        View {
            holds_lease,
            assignment,
            standby_started: standby
                .filter(|&node| cluster.is_up(node))
                .and_then(|node| cluster.node_stats(node))
                .map(|stats| stats.started),
            is_standby_draining: standby
                .and_then(|node| cluster.members.get(node))
                .is_some_and(|member| !cluster.members.is_open(&member)),
            at_work: running.map(|row| upload::folder_holder(&cluster.directory, row.id)).collect(),
            residents: rows.iter().map(|row| row.id).collect(),
        }
    }

    fn run(
        self: Arc<Self>,
        group: Arc<GroupHandle>,
        task: Task,
    ) -> BoxFuture<'static, Result<Done, PeerError>> {
        Box::pin(async move { self.run_task(&group, task).await })
    }

    fn send_files(
        self: Arc<Self>,
        standby: NodeId,
        Sending { profile, state, with_workspace, .. }: Sending,
    ) -> BoxFuture<'static, Result<(), PeerError>> {
        Box::pin(async move {
            let is_here = |row: Row| row.node == self.cluster.id && row.status != Status::Deleted;
            if !self.cluster.directory.get(profile.spec.id).is_some_and(is_here) {
                return Ok(());
            }
            self.upload(
                &self.cluster.route_to_node(standby)?,
                &profile,
                state.lock_owned().await,
                with_workspace,
            )
            .await
        })
    }

    fn publish_lag(&self, agent: AgentId) {
        drop(self.agents.get(agent).tell(|_| ()));
    }

    fn forget(&self, root: AgentId) -> bool {
        self.groups.lock().remove_if(&root, |group| group.workers.lock().is_empty()).is_some()
    }
}
