//! A worker's part in a replicated family. This is the one place where a handler waits on a peer, because
//! the agent may do nothing meanwhile.

use std::sync::Arc;

use troupe_protocol::{AgentId, NodeId, Refusal, RefusalKind, agent::Summary};

use super::{
    lifecycle,
    worker::{Poke, Worker},
};
use crate::{
    failover::{self, Replica, Unsecured},
    node::Shared,
    supervision::SupervisorMessage,
};

/// Ends the kernels, requests and gates of every replicated agent. The next worker waits for the lease before
/// it does anything. This is no crash, or a lease that comes and goes would fail the agent.
pub(crate) fn fence(node: &Shared) {
    let awake: Vec<_> = node.agents.awake.iter().map(|slot| slot.clone()).collect();
    for slot in awake {
        let is_at_work = node
            .directory
            .get(slot.id)
            .is_some_and(|row| row.replicated && (!row.settled || slot.kernel_live()));
        let supervisor = slot.kernel.latest().and_then(|kernel| kernel.try_get_supervisor());
        if let Some(supervisor) = supervisor.filter(|_| is_at_work) {
            let _ = supervisor.send_message(SupervisorMessage::StartOver);
        }
    }
}

/// Has its worker look at who owns it, whatever the directory says.
pub(crate) fn rouse(node: &Arc<Shared>, id: AgentId) {
    lifecycle::wake(node, id);
    if let Some(slot) = node.agents.awake.get(&id) {
        slot.worker.cast(Poke);
    }
}

/// Gives up an agent that was taken over and has no worker to do that. Its files stay.
pub(crate) async fn drop_damaged(node: &Shared, id: AgentId) -> Result<(), Refusal> {
    node.journal.evict(id, node.directory.get(id).as_deref()).await?;
    node.agents.damaged.remove(&id);
    Ok(())
}

/// The step is committed here, and the standby may have it, so its callers must not take it for refused.
fn undecided(cause: &Refusal) -> Refusal {
    cause
        .kind
        .because(format!("{cause}, so it is not known whether this was done. Check before you repeat it."))
}

impl Worker {
    pub(super) fn replica(&mut self) -> Option<&mut Replica> {
        let profile = self.agent.profile().filter(|profile| profile.spec.replicated)?;
        Some(self.replica.get_or_insert_with(|| Replica::of(&self.node, profile)))
    }

    /// Returns once the agent may act on all that it has committed.
    pub(super) async fn secure(&mut self) -> Result<(), Refusal> {
        let version = self.committed_version();
        self.replica();
        let (Some(replica), Some(profile)) = (&mut self.replica, self.agent.profile()) else {
            return Ok(());
        };
        let (node, id) = (&self.node, self.slot.id);
        // The row stays as it was last secured.
        let set_blocked = |blocked_reason| {
            if let Some(row) = node.directory.get(id).filter(|row| row.node == node.id) {
                node.directory
                    .publish(Summary { blocked_reason: Some(blocked_reason), ..Summary::clone(&row) });
            }
        };
        match replica.secure(node, profile, (self.agent.epoch(), version), set_blocked).await {
            Ok(()) => Ok(()),
            Err(Unsecured::Stopping(refusal)) => {
                self.retired = true;
                Err(undecided(&refusal))
            }
            Err(Unsecured::TakenOver(new_owner)) => {
                self.step_down(new_owner).await;
                Err(undecided(&RefusalKind::Unreachable.because("another node has taken the agent over")))
            }
        }
    }

    async fn step_down(&mut self, new_owner: NodeId) {
        self.retired = true;
        self.node.directory.redirect(self.slot.id, self.node.id, new_owner);
        if let Some((profile, row)) = self.agent.profile().zip(self.agent.summary()) {
            failover::keep_workspace(&self.node, profile, self.agent.epoch(), new_owner).await;
            // Its last records here never counted, so this row must outrank none of the new owner's.
            lifecycle::see_off(&self.node, &self.slot, Summary { version: 0, ..row }, new_owner).await;
        }
    }
}
