//! What the cluster has agreed about an agent's node. It outranks the agent's row, which may be older than a
//! takeover or a removal.

use std::sync::Arc;

use troupe_core::failover::{Group, StandbyAssignment};
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::{Status, Summary},
};

use super::Cluster;
use crate::support::clock;

impl Cluster {
    pub(crate) fn assignment(&self, group: Group) -> Option<StandbyAssignment> {
        self.members.assignments(|assignments| assignments.assignment(group))
    }

    /// The node that took this agent over from `owner`, until `owner` releases it. An agent that had only just moved to
    /// `owner` is not taken over, and an agent being born there is born on the new owner.
    pub(crate) fn new_owner(&self, root: AgentId, agent: AgentId, owner: NodeId) -> Option<NodeId> {
        let assignment = self.assignment(Group { owner, root }).filter(|assignment| assignment.taken)?;
        match self.members.owner(agent) {
            Some(recorded) => Some(recorded.node).filter(|&recorded| recorded != owner),
            None => Some(assignment.standby),
        }
    }

    /// The agent has a standby in the cluster, so the removal of its own node does not fail it.
    pub(crate) fn has_standby(&self, row: &Summary) -> bool {
        let assignment =
            row.replicated.then(|| self.assignment(Group { owner: row.node, root: row.root })).flatten();
        assignment.is_some_and(|assignment| {
            !self.members.is_removed(assignment.standby)
                && (!assignment.taken || self.new_owner(row.root, row.id, row.node).is_some())
        })
    }

    /// The removed node with which this agent or user outbox is lost.
    pub(crate) fn lost_with(&self, agent: AgentId) -> Option<NodeId> {
        let row = self.directory.get(agent);
        let as_user_outbox = || Some(NodeId(agent.0)).filter(|&id| self.members.name_of(id).is_some());
        let listed = row.as_ref().map(|row| row.node).or_else(as_user_outbox)?;
        let home = self.members.owner(agent).map_or(listed, |owner| owner.node);
        let is_removed = home != self.id && listed != self.id && self.members.is_removed(home);
        (is_removed && !row.is_some_and(|row| self.has_standby(&row))).then_some(home)
    }

    /// Why the agent will never answer, if it is lost.
    pub(crate) fn fate(&self, agent: AgentId) -> Option<String> {
        let name = self.node_name(self.lost_with(agent)?);
        Some(match self.members.is_self_removed() {
            true => format!("it is on {name}, and this node was removed from that cluster"),
            false => format!("its node, {name}, was removed from the cluster"),
        })
    }

    pub(crate) fn require_not_lost(&self, agent: &Summary) -> Result<(), Refusal> {
        self.fate(agent.id).map_or(Ok(()), |fate| {
            Err(RefusalKind::Failed.because(format!("{} is lost: {fate}", agent.name)))
        })
    }

    /// A lost agent cannot delete itself, so any node may do it.
    pub(crate) fn write_off_if_lost(&self, row: &Summary) {
        if self.lost_with(row.id).is_some() {
            self.write_off(row);
        }
    }

    /// Deletes an agent whose records are out of reach.
    pub(crate) fn write_off(&self, row: &Summary) {
        let tombstone = Summary {
            status: Status::Deleted,
            activity: String::new(),
            written_off: true,
            updated: clock::now(),
            ..row.clone()
        };
        // In this order, since a shelved family must be back in memory before its stored rows change.
        self.directory.publish(tombstone.clone());
        self.members.journal.remember_rows([&tombstone].into_iter());
    }

    /// Takes rows from a peer. `feed_of` names the peer if they come in order from its own feed.
    pub(crate) fn absorb(&self, rows: impl IntoIterator<Item = Summary>, feed_of: Option<NodeId>) {
        // Ignore a peer's rows for our own agents, except placeholders for newly admitted ones.
        let foreign = rows.into_iter().filter(|row| row.node != self.id || !row.is_born());
        let was_taken_over = |row: &Summary| {
            row.replicated && row.is_born() && self.new_owner(row.root, row.id, row.node).is_some()
        };
        let news: Vec<_> = foreign
            .filter(|row| !was_taken_over(row))
            .filter_map(|row| {
                let from_its_owner = Some(row.node) == feed_of;
                self.directory.merge(row, from_its_owner)
            })
            .collect();
        self.members.journal.remember_rows(news.iter().map(Arc::as_ref).filter(|row| row.node != self.id));
    }
}
