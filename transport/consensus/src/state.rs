//! The replicated state, and the rules by which it changes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use troupe_core::failover::{FailoverCommand, StandbyAssignments};
use troupe_protocol::{AgentId, NodeId, Refusal, RefusalKind, peer::Member};

pub const MOST_MEMBERS: usize = 256;

/// The node of an agent that has moved or been taken over. Each move or takeover raises the epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    pub node: NodeId,
    pub epoch: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub members: BTreeMap<NodeId, Member>,
    pub draining: BTreeSet<NodeId>,
    /// Never cleared, so that their certificates stay refused and their names can still be shown.
    pub removed: BTreeMap<NodeId, Member>,
    pub owners: BTreeMap<AgentId, Ownership>,
    #[serde(default, rename = "guards")]
    pub assignments: StandbyAssignments,
}

/// Each may be applied twice, because a proposal whose answer was lost is made again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Join(Member),
    /// A member's newer record of itself.
    Revise(Member),
    Remove(NodeId),
    Drain {
        node: NodeId,
        draining: bool,
    },
    /// Does nothing unless the epoch is higher than the recorded one and the node is a member.
    Claim {
        agent: AgentId,
        claim: Ownership,
    },
    Failover(FailoverCommand),
    /// Drops the ownership records of agents that every node knows to be deleted.
    Forget(Vec<AgentId>),
    /// What a member had applied in an earlier generation, of which the founder of this one may have known less.
    Merge(Box<State>),
}

/// The error that a removed node gets, from its peers or from itself.
pub fn was_removed(name: &str) -> Refusal {
    RefusalKind::Removed.because(format!(
        "node {name} was removed from its cluster, and its home cannot be a member again. Join from a new home."
    ))
}

impl State {
    pub(crate) fn apply(&mut self, change: Change) -> Result<(), Refusal> {
        match change {
            Change::Join(newcomer) => {
                self.check_newcomer(&newcomer)?;
                self.members.entry(newcomer.id).or_insert_with(|| newcomer.clone());
                self.revise(newcomer);
            }
            Change::Revise(record) => self.revise(record),
            Change::Remove(node) if self.removed.contains_key(&node) => {}
            Change::Remove(node) => {
                self.check_member(node)?;
                if self.members.len() == 1 {
                    return Err(RefusalKind::Usage.because("the last node of a cluster cannot be removed."));
                }
                self.remove(self.members[&node].clone());
            }
            Change::Forget(agents) => agents.iter().for_each(|agent| _ = self.owners.remove(agent)),
            Change::Merge(earlier) => self.merge(*earlier),
            Change::Drain { node, draining: true } => {
                self.check_member(node)?;
                self.draining.insert(node);
            }
            Change::Drain { node, draining: false } => drop(self.draining.remove(&node)),
            Change::Failover(failover_command) => self.apply_failover(&failover_command),
            Change::Claim { agent, claim } => {
                let recorded = self.owners.get(&agent).map_or(0, |owner| owner.epoch);
                if recorded < claim.epoch && self.members.contains_key(&claim.node) {
                    self.owners.insert(agent, claim);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, member: Member) {
        self.members.remove(&member.id);
        self.draining.remove(&member.id);
        self.removed.insert(member.id, member);
    }

    /// Keeps the removals, joins and drains of both, and the later owner of each agent and standby of each group.
    fn merge(&mut self, earlier: Self) {
        earlier.removed.into_values().for_each(|gone| self.remove(gone));
        for member in earlier.members.into_values() {
            let _ = self.apply(Change::Join(member));
        }
        self.draining.extend(earlier.draining.into_iter().filter(|node| self.members.contains_key(node)));
        self.assignments.merge(earlier.assignments);
        for (agent, owner) in earlier.owners {
            if self.owners.get(&agent).is_none_or(|known| known.epoch < owner.epoch) {
                self.owners.insert(agent, owner);
            }
        }
    }

    /// The removed node that had this certificate.
    pub fn revoked(&self, fingerprint: &str) -> Option<&Member> {
        self.removed.values().find(|gone| gone.fingerprint == fingerprint)
    }

    /// A takeover skips any agent that has moved since the standby's copy was made, even if it moved back.
    fn apply_failover(&mut self, failover_command: &FailoverCommand) {
        if self.assignments.apply(failover_command)
            && let FailoverCommand::TakeOver { group, standby, agents, .. } = failover_command
        {
            for &(agent, epoch) in agents {
                if self.owners.get(&agent).is_none_or(|old| old.node == group.owner && old.epoch <= epoch) {
                    self.owners.insert(agent, Ownership { node: *standby, epoch: epoch + 1 });
                }
            }
        }
    }

    fn revise(&mut self, record: Member) {
        if let Some(old) = self.members.get_mut(&record.id)
            && old.fingerprint == record.fingerprint
            && old.revision < record.revision
        {
            *old = record;
        }
    }

    fn check_member(&self, node: NodeId) -> Result<(), Refusal> {
        if self.members.contains_key(&node) {
            return Ok(());
        }
        Err(RefusalKind::NotFound.because(format!("node {node} is not a member. See `troupe node list`.")))
    }

    fn check_newcomer(&self, newcomer: &Member) -> Result<(), Refusal> {
        if let Some(gone) = self.removed.get(&newcomer.id).or_else(|| self.revoked(&newcomer.fingerprint)) {
            return Err(was_removed(&gone.name));
        }
        let others = || self.members.values().filter(|member| member.id != newcomer.id);
        let shares_half_an_identity =
            |member: &Member| (member.id == newcomer.id) != (member.fingerprint == newcomer.fingerprint);
        let fault = if self.members.values().any(shares_half_an_identity) {
            "this home was copied from that of a member. Join from a new home.".to_owned()
        } else if others().any(|member| member.name == newcomer.name) {
            format!("the cluster already has a node named {:?}. Choose another with --name.", newcomer.name)
        } else if others().count() >= MOST_MEMBERS {
            format!("the cluster has reached its limit of {MOST_MEMBERS} nodes.")
        } else {
            return Ok(());
        };
        Err(RefusalKind::Usage.because(fault))
    }
}
