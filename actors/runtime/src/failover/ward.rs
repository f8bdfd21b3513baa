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
use troupe_core::failover::{Group, Motion};
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind, Timestamp,
    replica::{ReplicaReply, ReplicaRequest},
};

use super::{
    ask, canvass,
    files::{self, Mirrors},
    guard,
    replica::{self, Original},
    route, surrender,
};
use crate::{
    cluster::{self, Route},
    directory::Row,
    node::Shared,
};

const PAUSE: Duration = Duration::from_millis(250);
/// A standby that only restarts is back within this.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Ward {
    pub(super) root: AgentId,
    /// The node whose copy counts. None from when another is chosen until the cluster has recorded it.
    pub(super) standby: watch::Sender<Option<NodeId>>,
    pub(super) mirrors: Mirrors,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// It has proposed to change its guard, and until one such motion is known to stand, any may.
    is_unsettled: bool,
    failing: Option<(Instant, String)>,
}

/// What the standby was last given in full.
struct Synced {
    standby: NodeId,
    started: Option<Timestamp>,
    agents: HashSet<AgentId>,
}

impl Ward {
    pub(super) fn of(node: &Shared, root: AgentId) -> Arc<Self> {
        let fresh = || {
            let (standby, mirrors, state) = Default::default();
            Arc::new(Self { root, standby, mirrors, state })
        };
        let ward = node.failover.wards.entry(root).or_insert_with(fresh).clone();
        node.failover.warded.send_replace(());
        ward
    }

    /// How the last exchange with the standby went.
    pub(super) fn note(&self, failure: Option<&Refusal>) {
        let mut state = self.state.lock();
        let since = state.failing.take().map_or_else(Instant::now, |(since, _)| since);
        state.failing = failure.map(|refusal| (since, refusal.message.clone()));
    }

    /// To follow "waiting for a standby".
    pub(super) fn trouble(&self) -> String {
        self.state.lock().failing.as_ref().map(|(_, cause)| format!(": {cause}")).unwrap_or_default()
    }

    fn unsettle(&self) {
        self.state.lock().is_unsettled = true;
        self.standby.send_replace(None);
    }
}

pub(super) async fn run_all(node: Arc<Shared>) {
    let is_own = |(group, _): (Group, _)| (group.owner == node.id).then_some(group.root);
    let guarded: Vec<AgentId> =
        node.cluster.members.guards(|guards| guards.all().filter_map(is_own).collect());
    let rows = node.directory.all();
    let resident = rows.iter().filter(|row| row.replicated && row.node == node.id).map(|row| row.root);
    guarded.into_iter().chain(resident).for_each(|root| drop(Ward::of(&node, root)));

    let (mut warded, mut running, mut tasks) =
        (node.failover.warded.subscribe(), HashSet::new(), JoinSet::new());
    loop {
        for ward in node.failover.wards.iter().filter(|ward| running.insert(ward.root)) {
            tasks.spawn(run(node.clone(), ward.clone()));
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

async fn run(node: Arc<Shared>, ward: Arc<Ward>) -> AgentId {
    let group = Group { owner: node.id, root: ward.root };
    // The map and this task hold it, and so does each worker.
    let is_unused = |ward: &Arc<Ward>| Arc::strong_count(ward) <= 2;
    let mut synced = None;
    loop {
        node.failover.lease.until_held().await;
        let rows = residents(&node, ward.root);
        let outcome = match guard(&node, group) {
            Some(guard) if guard.taken => {
                synced = None;
                ward.unsettle();
                match surrender::give_up(&node, &ward).await {
                    Ok(true) if guard.moved_in => release(&node, group, guard.generation).await,
                    waiting => waiting.map(drop),
                }
            }
            Some(guard) if rows.is_empty() && is_unused(&ward) => {
                ward.unsettle();
                release(&node, group, guard.generation).await
            }
            None if rows.is_empty()
                && node.failover.wards.remove_if(&ward.root, |_, ward| is_unused(ward)).is_some() =>
            {
                return ward.root;
            }
            Some(guard) if !ward.state.lock().is_unsettled => {
                ward.standby.send_if_modified(|standby| standby.replace(guard.standby).is_none());
                tend(&node, &ward, guard.standby, &rows, &mut synced).await
            }
            _ => appoint(&node, &ward, None).await,
        };
        if let Err(refusal) = &outcome {
            tracing::debug!("the family of {} is not fully copied: {refusal}", ward.root);
            ward.note(Some(refusal));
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
        .put_forward(Motion::Release { group, boot: node.failover.lease.boot, generation })
        .await
}

async fn tend(
    node: &Arc<Shared>,
    ward: &Ward,
    standby: NodeId,
    rows: &[Row],
    synced: &mut Option<Synced>,
) -> Result<(), Refusal> {
    let is_lost = ward.state.lock().failing.as_ref().is_some_and(|(since, _)| since.elapsed() > GRACE);
    if (is_lost || node.cluster.members.is_draining(standby))
        && appoint(node, ward, Some(standby)).await.is_ok()
    {
        return Ok(());
    }
    let (route, started) =
        (route(node, standby)?, cluster::vitals(node, standby).map(|vitals| vitals.started));
    let here: HashSet<AgentId> = rows.iter().map(|row| row.id).collect();
    // After a restart it may have lost its copies.
    match synced.as_mut().filter(|synced| (synced.standby, synced.started) == (standby, started)) {
        Some(synced) if synced.agents.is_subset(&here) => synced.agents = here,
        Some(synced) => synced.agents = vouch(node, ward, &route).await?,
        None => *synced = Some(Synced { standby, started, agents: copy_all(node, ward, &route).await? }),
    }
    files::send_changes(node, ward, &route, rows).await?;
    ward.note(None);
    Ok(())
}

/// The copy comes before the motion, and no worker acts in between, so whichever standby the cluster has on
/// record holds everything.
async fn appoint(node: &Arc<Shared>, ward: &Ward, instead_of: Option<NodeId>) -> Result<(), Refusal> {
    let model =
        node.directory.get(ward.root).map(|root| root.model.clone()).or_else(|| ward.mirrors.any_model());
    let no_one = || RefusalKind::Unreachable.because("no other node is up and open to agents");
    let (standby, _) = canvass(node, &model.unwrap_or_default(), instead_of).await.ok_or_else(no_one)?;
    ward.unsettle();
    copy_all(node, ward, &route(node, standby)?).await?;

    let (group, generations) = (Group { owner: node.id, root: ward.root }, &node.failover.generations);
    generations.fetch_max(guard(node, group).map_or(0, |guard| guard.generation), Ordering::SeqCst);
    let generation = generations.fetch_add(1, Ordering::SeqCst) + 1;
    let motion = Motion::Appoint { group, boot: node.failover.lease.boot, standby, generation };
    node.cluster.members.put_forward(motion).await?;
    if guard(node, group).is_some_and(|guard| guard.generation == generation && !guard.taken) {
        tracing::info!("{} is the standby for the family of {}", node.node_name(standby), ward.root);
        *ward.state.lock() = State::default();
        ward.standby.send_replace(Some(standby));
    }
    Ok(())
}

/// Returns the agents that the standby holds.
async fn copy_all(node: &Arc<Shared>, ward: &Ward, route: &Route) -> Result<HashSet<AgentId>, Refusal> {
    for id in stored_here(node, ward).await? {
        // A damaged agent runs nowhere, and must not hold up its family.
        let Ok(agent) = node.journal.load(id).await else { continue };
        if let Some(profile) = agent.profile() {
            ward.mirrors.enlist(profile);
            let original = Original { profile, epoch: agent.epoch(), version: agent.version() };
            replica::copy(node, ward, route, original, Vec::new()).await?;
            ward.mirrors.note_stale(id);
        }
    }
    vouch(node, ward, route).await
}

/// Tells the standby that its copy is whole, and has it drop the agents that are gone.
async fn vouch(node: &Shared, ward: &Ward, route: &Route) -> Result<HashSet<AgentId>, Refusal> {
    let ReplicaReply::Agents(held) = ask(route, ReplicaRequest::Whole { root: ward.root }).await? else {
        return Err(cluster::unexpected_reply());
    };
    // Read after the standby's list, which may name an agent that was born a moment ago.
    let stored: HashSet<AgentId> = node.journal.residents().await?.into_iter().map(|(id, _)| id).collect();
    let (kept, gone): (HashSet<_>, _) = held.into_iter().partition(|agent| stored.contains(agent));
    for agent in gone {
        ask(route, ReplicaRequest::Forget { root: ward.root, agent }).await?;
        ward.mirrors.forget(agent);
    }
    Ok(kept)
}

/// The family's agents whose records are here, wherever the directory says that they are.
pub(super) async fn stored_here(node: &Shared, ward: &Ward) -> Result<Vec<AgentId>, Refusal> {
    let is_family = |id: &AgentId| {
        ward.mirrors.knows(*id) || node.directory.get(*id).is_some_and(|row| row.root == ward.root)
    };
    Ok(node.journal.residents().await?.into_iter().map(|(id, _)| id).filter(is_family).collect())
}
