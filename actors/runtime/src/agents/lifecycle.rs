//! Waking an agent's actors, putting them away, and what follows when they cannot run.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
};

use dashmap::Entry;
use troupe_core::Input;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::{KernelState, Status, Summary},
};

use super::{
    Live,
    kernel::KernelActor,
    slot::{Job, Slot},
    worker::{Poke, SessionWorker},
};
use crate::{
    contexts, files,
    harness::mirror,
    moves::departure,
    node::Shared,
    supervision::{self, ChildSpec, FINISHED, Plan, Port, Supervisor, SupervisorMessage},
    telemetry::Recovery,
};

/// Requests that wait for one agent's worker. Results of its own effects are never refused.
const WAITING_JOBS: usize = 50_000;

pub(super) fn submit(node: &Arc<Shared>, id: AgentId, job: Job) -> Result<Arc<Slot>, Refusal> {
    node.require_running()?;
    // The entry's lock keeps the agent from going to sleep between the look and the push.
    let entry = node.agents.awake.entry(id);
    if matches!(entry, Entry::Vacant(_)) {
        if let Some(damage) = node.agents.damage(id) {
            return Err(damage);
        }
        match node.directory.get(id) {
            Some(row) if row.status == Status::Deleted => {
                return Err(RefusalKind::NotFound.because(format!("agent {} was deleted", row.name)));
            }
            Some(row) if row.node != node.id => return Err(moved_away()),
            _ => {}
        }
    }
    let slot = entry.or_insert_with(|| start(node, id));
    if slot.waiting_jobs() >= WAITING_JOBS {
        let message =
            format!("{WAITING_JOBS} requests already wait for this agent. Try again when it has caught up.");
        return Err(RefusalKind::Limit.because(message));
    }
    slot.push(job);
    Ok(slot.clone())
}

/// The supervisor of all awake agents. Each time it starts, it wakes those that have work to go on with.
pub(crate) fn plan(node: &Arc<Shared>) -> Plan {
    // Slots left by an earlier supervisor have lost their actors.
    node.agents.awake.clear();
    let recovering = node.clone();
    let recovery = ChildSpec::routine("recovery", move || recover(recovering.clone()));
    Plan { policy: supervision::NODE, children: vec![recovery], port: node.agents.supervisor.clone() }
}

/// Nothing else is replayed, so start-up follows the work in flight and not the size of history.
async fn recover(node: Arc<Shared>) {
    let residents = match node.journal.residents().await {
        Ok(residents) => residents,
        Err(error) => return tracing::error!("cannot find the work in flight: {error}"),
    };
    node.agents.supervisor.actor().await;
    for (id, busy) in residents {
        let lost_its_row = node.directory.get(id).is_none() && id != node.id.user_outbox();
        if busy && id != node.id.user_outbox() {
            let detail =
                "It had work in flight when its node stopped, and goes on from the journal.".to_owned();
            node.telemetry
                .record(Some(id), Recovery::Restart { part: "agent".to_owned(), delay: None, detail });
        }
        if (busy || lost_its_row) && node.agents.damage(id).is_none() {
            wake(&node, id);
        }
    }
    follow_settings(&node).await;
}

/// Has the agents that an edit may concern look again: those awake, and the parents of queued children.
async fn follow_settings(node: &Arc<Shared>) {
    let mut changes = node.settings.changes();
    while changes.changed().await.is_ok() {
        node.agents.awake.iter().for_each(|slot| slot.worker.cast(Poke));
        let queued = node.directory.all().into_iter().filter(|row| row.status == Status::Queued);
        let parents = queued.filter_map(|row| node.directory.get(row.parent?));
        for parent in parents.filter(|parent| parent.node == node.id) {
            let _ = submit(node, parent.id, Job::wake());
        }
    }
}

/// For an agent whose records are here, whatever the directory says.
pub(crate) fn wake(node: &Arc<Shared>, id: AgentId) {
    node.agents.awake.entry(id).or_insert_with(|| start(node, id));
}

/// Has the agent look at the clock. If it cannot for now, its alarm stays in its row and rings again.
pub(crate) fn ring(node: &Arc<Shared>, id: AgentId) {
    let _ = submit(node, id, Job::Input(Input::Tick));
}

pub(crate) fn moved_away() -> Refusal {
    RefusalKind::Unreachable.because("the agent has moved to another node. Try again.")
}

/// The agent belongs to another node now.
pub(super) async fn see_off(node: &Shared, slot: &Slot, row: Summary, owner: NodeId) {
    if let Err(error) = departure::clear_out(node, row, owner).await {
        tracing::warn!("cannot remove the records of agent {}, which has moved: {error}", slot.id);
    }
    mirror::remove(node, slot.id).await;
    node.agents.awake.remove(&slot.id);
    slot.take(usize::MAX).into_iter().for_each(|job| job.refuse(&moved_away()));
    node.agents.feeds.close(slot.id, Live::Moved);
    stop_actors(slot);
}

fn start(node: &Arc<Shared>, id: AgentId) -> Arc<Slot> {
    let slot = Arc::new(Slot::new(id));
    supervise(node, &slot);
    slot
}

fn supervise(node: &Arc<Shared>, slot: &Arc<Slot>) {
    let shared = (node.clone(), slot.clone());
    let plan = move || {
        let (for_kernel, for_worker) = (shared.clone(), shared.clone());
        let restart_hook = || shared.0.telemetry.restart_hook(Some(shared.1.id));
        let children = vec![
            ChildSpec::actor("kernel", KernelActor, move || for_kernel.clone()).on_restart(restart_hook()),
            ChildSpec::actor("session worker", SessionWorker, move || for_worker.clone())
                .on_restart(restart_hook()),
        ];
        Plan { policy: supervision::AGENT, children, port: Port::default() }
    };
    let (owner, crashed) = (node.clone(), slot.clone());
    let subtree = ChildSpec::actor(slot.id.to_string(), Supervisor, plan)
        .temporary(move |reason| give_up(&owner, &crashed, reason));
    node.agents.supervisor.cast(SupervisorMessage::Add(subtree));
}

/// The agent's supervisor has escalated. A fresh subtree records the failure and tells the parent, which
/// leaves the agent fit to be resumed. If that crashes too, the agent is set aside.
fn give_up(node: &Arc<Shared>, slot: &Arc<Slot>, reason: String) {
    if slot.on_last_chance.swap(true, Ordering::SeqCst) {
        let message = format!("{reason}. See node.log in the home; `troupe restart` gives it another try.");
        return set_aside(node, slot, RefusalKind::Failed.because(message));
    }
    let restart = Recovery::Restart { part: "agent".to_owned(), delay: None, detail: reason.clone() };
    node.telemetry.record(Some(slot.id), restart);
    slot.put_first(vec![Input::GaveUp { reason }]);
    supervise(node, slot);
}

/// Fails an agent that cannot be replayed, without touching its records.
pub(super) fn set_aside(node: &Arc<Shared>, slot: &Slot, refusal: Refusal) {
    tracing::error!("agent {} cannot run: {refusal}", slot.id);
    node.agents.damaged.insert(slot.id, refusal.clone());
    node.agents.awake.remove(&slot.id);
    slot.take(usize::MAX).into_iter().for_each(|job| job.refuse(&refusal));
    slot.execs.abandon_all();
    if let Some(row) = node.directory.get(slot.id).filter(|row| row.status != Status::Deleted) {
        node.directory.publish(Summary {
            status: Status::Failed,
            kernel: KernelState::None,
            settled: true,
            reporting: false,
            activity: refusal.message.clone(),
            ..Summary::clone(&row)
        });
        if let Some(parent) = row.parent {
            // The user outbox needs no one to wait for it. If it fails, the next start of the node tries again.
            drop(node.user_outbox().act(move |user_outbox| {
                user_outbox.report_lost(parent, row.id, refusal.message);
                Ok(())
            }));
        }
    }
    stop_actors(slot);
}

/// Takes the slot off the map unless a job has arrived. From then on, a job starts a new one.
pub(super) fn try_vacate(node: &Shared, slot: &Slot) -> bool {
    let is_idle = |_: &_, slot: &Arc<Slot>| {
        let is_idle = slot.waiting_jobs() == 0;
        // Under the map's lock, so that it is never the feed of the agent's next worker.
        if is_idle {
            node.agents.feeds.release(slot.id);
        }
        is_idle
    };
    node.agents.awake.remove_if(&slot.id, is_idle).is_some()
}

pub(super) fn stop_actors(slot: &Slot) {
    if let Some(supervisor) = slot.worker.latest().and_then(|worker| worker.try_get_supervisor()) {
        supervisor.stop(Some(FINISHED.to_owned()));
    }
}

/// Crashes the agent's session worker, as a drill, and returns when it is dead.
pub(crate) async fn kill_worker(node: &Arc<Shared>, id: AgentId) -> Result<(), Refusal> {
    let slot = node.agent(id).submit(Job::wake())?;
    node.agent(id).read(|_| ()).await?;
    if let Some(worker) = slot.worker.latest() {
        let _ = worker.kill_and_wait(None).await;
    }
    Ok(())
}

/// Deletes an agent that cannot be replayed, and so cannot delete itself.
pub(crate) async fn delete_damaged(node: &Shared, row: &Summary) -> Result<(), Refusal> {
    let top = PathBuf::from(&row.session_dir).join("workspace");
    let kept = match row.session_dir.is_empty() {
        true => None,
        false => crate::worktrees::unmerged::keep_whole(node, &row.name, row.id, top).await,
    };
    let tombstone = Summary {
        status: Status::Deleted,
        activity: kept.unwrap_or_default(),
        version: row.version + 1,
        ..row.clone()
    };
    node.journal.remember_rows([&tombstone].into_iter());
    purge(node, row.id, Some(&row.session_dir)).await?;
    node.directory.publish(tombstone);
    node.agents.damaged.remove(&row.id);
    Ok(())
}

/// Removes a deleted agent's files, then its records. Until those have gone, each start of the node comes
/// back to finish this.
pub(super) async fn purge(node: &Shared, id: AgentId, session_dir: Option<&str>) -> Result<(), Refusal> {
    node.agents.feeds.close(id, Live::Deleted);
    let (session, context) = (session_dir.map(PathBuf::from), contexts::path(&node.home, id));
    files::blocking(move || {
        if let Some(session) = session {
            files::discard(&session);
            crate::worktrees::discard_scraps(&session);
        }
        files::discard(&context);
    })
    .await;
    mirror::remove(node, id).await;
    node.families.forget(id);
    Ok(node.journal.purge(id).await?)
}
