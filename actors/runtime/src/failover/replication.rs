//! One family's agents on this node, as their standby must know them: choosing it, keeping it whole, and
//! replacing it when it is lost.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};
use troupe_core::failover::{FailoverCommand, Group};
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind, Timestamp,
    replica::{ReplicaReply, ReplicaRequest},
};

use super::{
    ask, assignment,
    file_syncs::{self, FileSyncs},
    replica::{self, Original},
    select_standby::{select_standby, serves},
    step_down,
};
use crate::{
    cluster::{self, Route},
    directory::Row,
    node::Shared,
};

const PAUSE: Duration = Duration::from_millis(250);
/// A standby that only restarts is back within this.
const GRACE: Duration = Duration::from_secs(2);
/// How often a better standby is looked for, while the present one cannot reach the model.
const RECONSIDER_EVERY: Duration = Duration::from_secs(5);

pub(super) struct ReplicationGroup {
    pub(super) root: AgentId,
    /// The node whose copy counts. None from when another is chosen until the cluster has recorded it.
    pub(super) standby: watch::Sender<Option<NodeId>>,
    pub(super) file_syncs: FileSyncs,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// It has proposed to change its standby assignment, and until one such command is known to stand, any may.
    is_unsettled: bool,
    failing: Option<(Instant, String)>,
    /// Since when workers' records have not been taken. A standby with a full disk answers all else.
    refusing: Option<Instant>,
    /// The last candidate, which could not be appointed.
    passed_over: Option<NodeId>,
}

/// What the standby was last given in full.
struct Synced {
    standby: NodeId,
    started: Option<Timestamp>,
    agents: HashSet<AgentId>,
    /// None once it has said that it reaches the model.
    reconsider_at: Option<Instant>,
}

impl ReplicationGroup {
    pub(super) fn of(node: &Shared, root: AgentId) -> Arc<Self> {
        let fresh = || {
            let (standby, file_syncs, state) = Default::default();
            Arc::new(Self { root, standby, file_syncs, state })
        };
        let replication = node.failover.replications.entry(root).or_insert_with(fresh).clone();
        node.failover.warded.send_replace(());
        replication
    }

    /// How a worker's last records fared.
    pub(super) fn note_append(&self, failure: Option<&Refusal>) {
        self.note(failure);
        let mut state = self.state.lock();
        state.refusing = failure.map(|_| state.refusing.unwrap_or_else(Instant::now));
    }

    /// How the last exchange with the standby went.
    fn note(&self, failure: Option<&Refusal>) {
        let mut state = self.state.lock();
        let since = state.failing.take().map_or_else(Instant::now, |(since, _)| since);
        state.failing = failure.map(|refusal| (since, refusal.message.clone()));
    }

    /// To follow "waiting for a standby".
    pub(super) fn trouble(&self) -> String {
        self.state.lock().failing.as_ref().map(|(_, cause)| format!(": {cause}")).unwrap_or_default()
    }

    fn has_lost_standby(&self) -> bool {
        let state = self.state.lock();
        let failing = state.failing.as_ref().map(|&(since, _)| since);
        failing.into_iter().chain(state.refusing).any(|since| since.elapsed() > GRACE)
    }

    fn model(&self, node: &Shared) -> String {
        let of_root = node.directory.get(self.root).map(|root| root.model.clone());
        of_root.or_else(|| self.file_syncs.any_model()).unwrap_or_default()
    }

    fn unsettle(&self) {
        self.state.lock().is_unsettled = true;
        self.standby.send_replace(None);
    }
}

pub(super) async fn run_all(node: Arc<Shared>) {
    let is_own = |(group, _): (Group, _)| (group.owner == node.id).then_some(group.root);
    let guarded: Vec<AgentId> =
        node.cluster.members.assignments(|assignments| assignments.all().filter_map(is_own).collect());
    let rows = node.directory.all();
    let resident = rows.iter().filter(|row| row.replicated && row.node == node.id).map(|row| row.root);
    guarded.into_iter().chain(resident).for_each(|root| drop(ReplicationGroup::of(&node, root)));

    let (mut warded, mut running, mut tasks) =
        (node.failover.warded.subscribe(), HashSet::new(), JoinSet::new());
    loop {
        for replication in
            node.failover.replications.iter().filter(|replication| running.insert(replication.root))
        {
            tasks.spawn(run(node.clone(), replication.clone()));
        }
        tokio::select! {
            _ = warded.changed() => {}
            Some(ended) = tasks.join_next() => match ended {
                Ok(root) => drop(running.remove(&root)),
                // A panic there is a crash of this actor.
                Err(_) => return,
            },
        }
    }
}

async fn run(node: Arc<Shared>, replication: Arc<ReplicationGroup>) -> AgentId {
    let group = Group { owner: node.id, root: replication.root };
    // The map and this task hold it, and so does each worker.
    let is_unused = |replication: &Arc<ReplicationGroup>| Arc::strong_count(replication) <= 2;
    let mut synced = None;
    loop {
        node.failover.lease.until_held().await;
        let rows = residents(&node, replication.root);
        let outcome = match assignment(&node, group) {
            Some(assignment) if assignment.taken => {
                synced = None;
                replication.unsettle();
                match step_down::give_up(&node, &replication).await {
                    Ok(true) if assignment.moved_in => release(&node, group, assignment.generation).await,
                    waiting => waiting.map(drop),
                }
            }
            Some(assignment) if rows.is_empty() && is_unused(&replication) => {
                replication.unsettle();
                // A standby that misses this drops its copies by itself, later.
                if let Ok(route) = node.route_to_node(assignment.standby) {
                    let _ = confirm_synced(&node, &replication, &route).await;
                }
                release(&node, group, assignment.generation).await
            }
            None if rows.is_empty()
                && node
                    .failover
                    .replications
                    .remove_if(&replication.root, |_, replication| is_unused(replication))
                    .is_some() =>
            {
                return replication.root;
            }
            Some(assignment) if !replication.state.lock().is_unsettled => {
                replication.standby.send_if_modified(|standby| standby.replace(assignment.standby).is_none());
                tend(&node, &replication, assignment.standby, &rows, &mut synced).await
            }
            _ => find_standby(&node, &replication, None).await,
        };
        if let Err(refusal) = &outcome {
            tracing::debug!("the family of {} is not fully copied: {refusal}", replication.root);
            replication.note(Some(refusal));
        }
        sleep(PAUSE).await;
    }
}

fn residents(node: &Shared, root: AgentId) -> Vec<Row> {
    let mut rows = node.directory.subtree(root);
    rows.retain(|row| row.node == node.id && row.version > 0);
    rows
}

async fn release(node: &Shared, group: Group, generation: u64) -> Result<(), Refusal> {
    node.cluster
        .members
        .put_forward(FailoverCommand::Release { group, boot: node.failover.lease.boot, generation })
        .await
}

async fn tend(
    node: &Arc<Shared>,
    replication: &ReplicationGroup,
    standby: NodeId,
    rows: &[Row],
    synced: &mut Option<Synced>,
) -> Result<(), Refusal> {
    if (replication.has_lost_standby() || node.cluster.members.is_draining(standby))
        && find_standby(node, replication, Some(standby)).await.is_ok()
    {
        return Ok(());
    }
    let (route, started) = (
        node.route_to_node(standby)?,
        cluster::node_stats(node, standby).map(|node_stats| node_stats.started),
    );
    let here: HashSet<AgentId> = rows.iter().map(|row| row.id).collect();
    // After a restart it may have lost its copies.
    match synced.as_mut().filter(|synced| (synced.standby, synced.started) == (standby, started)) {
        Some(synced) if synced.agents.is_subset(&here) => synced.agents = here,
        Some(synced) => synced.agents = confirm_synced(node, replication, &route).await?,
        None => {
            let agents = copy_all(node, replication, &route).await?;
            *synced = Some(Synced { standby, started, agents, reconsider_at: Some(Instant::now()) });
        }
    }
    file_syncs::send_changes(node, replication, &route, rows).await?;
    replication.note(None);
    match synced {
        Some(synced) if synced.reconsider_at.is_some_and(|at| at <= Instant::now()) => {
            reconsider(node, replication, &route, synced).await
        }
        _ => Ok(()),
    }
}

/// A standby that cannot reach the model keeps the family safe, but could not go on with it.
async fn reconsider(
    node: &Arc<Shared>,
    replication: &ReplicationGroup,
    route: &Route,
    synced: &mut Synced,
) -> Result<(), Refusal> {
    let model = replication.model(node);
    let is_fit = serves(route, &model).await;
    synced.reconsider_at = (is_fit != Some(true)).then(|| Instant::now() + RECONSIDER_EVERY);
    if is_fit == Some(false)
        && let Some((better, true)) = select_standby(node, &model, Some(route.peer())).await
    {
        appoint(node, replication, better).await?;
    }
    Ok(())
}

async fn find_standby(
    node: &Arc<Shared>,
    replication: &ReplicationGroup,
    instead_of: Option<NodeId>,
) -> Result<(), Refusal> {
    // The one that has just failed sits out a round, or it might be the first to answer every time.
    let passed_over = replication.state.lock().passed_over.take();
    let no_one = || RefusalKind::Unreachable.because("no other node is up and open to agents");
    let (standby, _) = select_standby(node, &replication.model(node), instead_of.or(passed_over))
        .await
        .ok_or_else(no_one)?;
    appoint(node, replication, standby).await
}

/// The copy comes before the command, and no worker acts in between, so whichever standby the cluster has on
/// record holds everything.
async fn appoint(node: &Arc<Shared>, replication: &ReplicationGroup, standby: NodeId) -> Result<(), Refusal> {
    replication.unsettle();
    replication.state.lock().passed_over = Some(standby);
    copy_all(node, replication, &node.route_to_node(standby)?).await?;

    let (group, generations) = (Group { owner: node.id, root: replication.root }, &node.failover.generations);
    generations
        .fetch_max(assignment(node, group).map_or(0, |assignment| assignment.generation), Ordering::SeqCst);
    let generation = generations.fetch_add(1, Ordering::SeqCst) + 1;
    let failover_command =
        FailoverCommand::Appoint { group, boot: node.failover.lease.boot, standby, generation };
    node.cluster.members.put_forward(failover_command).await?;
    if assignment(node, group)
        .is_some_and(|assignment| assignment.generation == generation && !assignment.taken)
    {
        tracing::info!("{} is the standby for the family of {}", node.node_name(standby), replication.root);
        *replication.state.lock() = State::default();
        replication.standby.send_replace(Some(standby));
    }
    Ok(())
}

/// Returns the agents that the standby holds.
async fn copy_all(
    node: &Arc<Shared>,
    replication: &ReplicationGroup,
    route: &Route,
) -> Result<HashSet<AgentId>, Refusal> {
    for id in stored_here(node, replication).await? {
        // A damaged agent runs nowhere, and must not hold up its family.
        let Ok(agent) = node.journal.load(id).await else { continue };
        if let Some(profile) = agent.profile() {
            replication.file_syncs.enlist(profile);
            let original = Original { profile, epoch: agent.epoch(), version: agent.version() };
            replica::copy(node, replication, route, original, Vec::new()).await?;
            replication.file_syncs.note_stale(id);
        }
    }
    confirm_synced(node, replication, route).await
}

/// Tells the standby that its copy is whole, and has it drop the agents that are gone.
async fn confirm_synced(
    node: &Shared,
    replication: &ReplicationGroup,
    route: &Route,
) -> Result<HashSet<AgentId>, Refusal> {
    let ReplicaReply::Agents(held) = ask(route, ReplicaRequest::Whole { root: replication.root }).await?
    else {
        return Err(cluster::unexpected_reply());
    };
    // Read after the standby's list, which may name an agent that was born a moment ago.
    let stored: HashSet<AgentId> = node.journal.residents().await?.into_iter().map(|(id, _)| id).collect();
    let (kept, gone): (HashSet<_>, _) = held.into_iter().partition(|agent| stored.contains(agent));
    for agent in gone {
        ask(route, ReplicaRequest::Forget { root: replication.root, agent }).await?;
        replication.file_syncs.forget(agent);
    }
    Ok(kept)
}

/// The family's agents whose records are here, wherever the directory says that they are.
pub(super) async fn stored_here(
    node: &Shared,
    replication: &ReplicationGroup,
) -> Result<Vec<AgentId>, Refusal> {
    let is_family = |id: &AgentId| {
        replication.file_syncs.knows(*id)
            || node.directory.get(*id).is_some_and(|row| row.root == replication.root)
    };
    Ok(node.journal.residents().await?.into_iter().map(|(id, _)| id).filter(is_family).collect())
}
