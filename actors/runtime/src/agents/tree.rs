//! The supervisor of the agents that are awake, and each one's subtree.

use std::sync::{Arc, atomic::Ordering};

use troupe_core::Input;
use troupe_protocol::{RefusalKind, agent::Status};

use super::{
    hooks::HostCalls,
    kernel,
    registry::Agents,
    slot::{Job, Slot},
    worker::{self, Poke, WorkerDeps},
};
use crate::{
    cluster::directory::Row,
    storage::session::SessionDir,
    support::{
        settings::Settings,
        supervision::{self, ChildSpec},
        telemetry::Telemetry,
    },
};

pub(crate) fn spec(workers: Arc<WorkerDeps>, host: Arc<dyn HostCalls>) -> ChildSpec {
    let (agents, recovering) = (workers.agents.clone(), workers.clone());
    let recovery = move || vec![ChildSpec::routine("recovery", recovering.clone(), recover)];
    agents.awake.supervisor("agents", recovery, move |slot| subtree(&workers, &host, slot))
}

fn subtree(deps: &Arc<WorkerDeps>, host: &Arc<dyn HostCalls>, slot: &Arc<Slot>) -> ChildSpec {
    let (deps, host, slot) = (deps.clone(), host.clone(), slot.clone());
    let (agents, telemetry, crashed) = (deps.agents.clone(), deps.telemetry.clone(), slot.clone());
    let subtree = ChildSpec::supervisor(slot.id.to_string(), supervision::AGENT, move |_| {
        let children = [
            kernel::spec(slot.clone(), deps.clone(), host.clone()),
            worker::spec(deps.clone(), slot.clone()),
        ];
        children.map(|child| child.on_restart(deps.telemetry.restart_hook(Some(slot.id)))).into()
    });
    subtree.temporary(move |reason| give_up(&agents, &telemetry, &crashed, reason))
}

/// The agent's supervisor has escalated. A fresh subtree records the failure and tells the parent, which
/// leaves the agent fit to be resumed. If that crashes too, the agent is set aside.
fn give_up(agents: &Agents, telemetry: &Telemetry, slot: &Arc<Slot>, reason: String) {
    // An agent that has slept or moved meanwhile may have another slot by now.
    if !agents.awake.get(&slot.id).is_some_and(|current| Arc::ptr_eq(&current, slot)) {
        return;
    }
    if slot.on_last_chance.swap(true, Ordering::SeqCst) {
        let message = format!("{reason}. See node.log in the home; `troupe restart` gives it another try.");
        return agents.set_aside(slot, RefusalKind::Failed.because(message));
    }
    telemetry.record_restart(Some(slot.id), "agent", &reason);
    slot.put_first(vec![Input::RestartsExhausted { reason }]);
    agents.awake.lock().start_again(&slot.id);
}

/// Wakes the agents that have work to go on with. Nothing else is replayed, so start-up follows the work in flight
/// and not the size of history.
async fn recover(deps: Arc<WorkerDeps>) {
    let WorkerDeps { agents, cluster, journal, settings, telemetry, .. } = &*deps;
    let residents = match journal.residents().await {
        Ok(residents) => residents,
        Err(error) => return tracing::error!("cannot find the work in flight: {error}"),
    };
    for (id, busy) in residents {
        let is_agent = id != cluster.id.user_outbox();
        if busy && is_agent {
            let detail = "It had work in flight when its node stopped, and goes on from the journal.";
            telemetry.record_restart(Some(id), "agent", detail);
        }
        let is_row_stale = |row: Row| {
            SessionDir::of_row(&row)
                .and_then(|session| session.moved_from(&settings.session_root()))
                .is_some()
        };
        if (busy || (is_agent && cluster.directory.get(id).is_none_or(is_row_stale)))
            && agents.damage(id).is_none()
        {
            agents.wake(id);
        }
    }
    follow_settings(agents, settings).await;
}

/// Wakes the agents that a settings edit may affect: those already awake, and the parents of queued children.
async fn follow_settings(agents: &Agents, settings: &Settings) {
    let (mut changes, directory) = (settings.changes(), &agents.cluster.directory);
    while changes.changed().await.is_ok() {
        agents.awake.all().iter().for_each(|slot| slot.worker.cast(Poke));
        let queued = directory.in_memory().into_iter().filter(|row| row.status == Status::Queued);
        for parent in queued
            .filter_map(|row| directory.get(row.parent?))
            .filter(|parent| parent.node == agents.cluster.id)
        {
            let _ = agents.submit(parent.id, Job::wake());
        }
    }
}
