//! Waiting to see the effect of mail that was sent to agents, here or on other nodes.

use std::time::Duration;

use tokio::time::timeout;
use troupe_protocol::{
    AgentId, MessageId, Refusal, RefusalKind,
    agent::{Status, Summary},
};

use super::registry::Agents;
use crate::cluster::{Cluster, directory::Row};

/// Long enough for a kernel that hangs while closing.
const EFFECT_WAIT: Duration = Duration::from_secs(8);

/// What became of some agents that were told to delete themselves.
pub(crate) struct Deletion {
    /// The names of the agents that the deletion has not reached yet.
    pub(crate) pending: Vec<String>,
    pub(crate) remarks: Vec<String>,
}

impl Agents {
    /// Waits briefly for an agent that is about to be born or arrive here. `is_claimed` means that this node has
    /// proposed a takeover, which other nodes may learn of first.
    pub(crate) async fn until_here(
        &self,
        id: AgentId,
        is_claimed: impl Fn(&Row) -> bool,
    ) -> Result<AgentId, Refusal> {
        let Cluster { id: here, name, directory, members, .. } = &*self.cluster;
        let not_here =
            || RefusalKind::Unreachable.because(format!("agent {id} has not reached node {name} yet"));
        let is_coming = |row: &Row| {
            row.node != *here
                && (members.owner(id).is_some_and(|owner| owner.node == *here) || is_claimed(row))
        };
        let born = directory.until(|| directory.get(id).filter(|row| row.is_born() && !is_coming(row)));
        timeout(EFFECT_WAIT, born).await.map_err(|_| not_here())?;
        (self.cluster.row(id)?.node == *here).then_some(id).ok_or_else(not_here)
    }

    /// Waits a while for these agents' rows to pass the test, but not for a node that is down or an agent
    /// that is damaged. Returns the names of those that do not.
    pub(crate) async fn until_reached(
        &self,
        agents: &[AgentId],
        test: impl Fn(&Summary) -> bool,
    ) -> Vec<String> {
        let cluster = &self.cluster;
        let lagging = || {
            let sound =
                agents.iter().filter(|&&id| self.damage(id).is_none() && cluster.lost_with(id).is_none());
            sound.filter_map(|&id| cluster.directory.get(id)).filter(|row| !test(row))
        };
        let reached = cluster.directory.until(|| lagging().all(|row| !cluster.is_up(row.node)).then_some(()));
        let _ = timeout(EFFECT_WAIT, reached).await;
        lagging().map(|row| row.name.clone()).collect()
    }

    /// Waits a while for the receiver to have the message, but not for a node that is down.
    pub(crate) async fn until_acknowledged(&self, id: MessageId) -> bool {
        let acked = self.get(id.from).until(move |sender| sender.is_acknowledged(id).then_some(()));
        self.cluster.directory.get(id.to).is_some_and(|row| self.cluster.is_up(row.node))
            && matches!(timeout(EFFECT_WAIT, acked).await, Ok(Ok(())))
    }

    /// An agent shows as deleted once its unmerged changes are saved, and its last row says where.
    pub(crate) async fn await_deletion(&self, agents: &[AgentId]) -> Deletion {
        let pending = self.until_reached(agents, |row| row.status == Status::Deleted).await;
        let rows = agents.iter().filter_map(|&id| self.cluster.directory.get(id));
        let kept = rows.filter(|row| row.status == Status::Deleted && !row.activity.is_empty());
        let mut remarks: Vec<String> = kept.map(|row| row.activity.clone()).collect();
        if !pending.is_empty() {
            remarks.push(format!(
                "any unmerged changes of {} will be kept under unmerged/ in their node's home",
                pending.join(", ")
            ));
        }
        Deletion { pending, remarks }
    }
}
