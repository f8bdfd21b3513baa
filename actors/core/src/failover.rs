//! The rules that let a family continue on another node, and never run on two at once.
//!
//! The agents of one family on one node are a [`Group`], which has one standby. Their node runs them only while
//! it holds a lease, which it renews through the cluster's log. The standby takes over when it has seen no
//! renewal for a whole lease, and the log accepts that only if there has been none since. Clocks are never
//! compared: each side times the lease itself, and the owner's timer starts earlier and is shorter.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use troupe_protocol::{AgentId, NodeId};

/// The part of a lease that its holder uses. The rest covers clocks that run at different rates, and the
/// time that it takes to end the kernels.
const USED_PERCENT: u32 = 85;
const RENEWALS_PER_LEASE: u32 = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Group {
    pub owner: NodeId,
    pub root: AgentId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StandbyAssignment {
    pub standby: NodeId,
    /// Rises with each appointment that its owner makes.
    pub generation: u64,
    /// The standby has taken over, and the old owner has not yet dropped its copies.
    pub taken: bool,
    /// The standby has also restored the agents. Until then, a standby that crashes resumes from this record.
    pub moved_in: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// Identifies the process that renewed it, so that late proposals from an earlier process are ignored.
    boot: u64,
    pub renewals: u64,
    millis: u64,
}

/// What the cluster has agreed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StandbyAssignments {
    leases: BTreeMap<NodeId, Lease>,
    by_owner: BTreeMap<NodeId, BTreeMap<AgentId, StandbyAssignment>>,
}

/// Each does nothing if it comes too late, so any may be proposed again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailoverCommand {
    Renew {
        node: NodeId,
        boot: u64,
        millis: u64,
    },
    /// The standby holds every record that the owner has acted on.
    Appoint {
        group: Group,
        boot: u64,
        standby: NodeId,
        generation: u64,
    },
    /// `agents` are those that the standby holds, each with the epoch of its copy.
    TakeOver {
        group: Group,
        standby: NodeId,
        renewals: u64,
        agents: Vec<(AgentId, u64)>,
    },
    MovedIn {
        group: Group,
        generation: u64,
    },
    /// The owner has none of the group's agents left, or only those that were not taken.
    Release {
        group: Group,
        boot: u64,
        generation: u64,
    },
}

impl StandbyAssignments {
    /// Takes what `other` knows of each owner whose lease it has seen renewed at least as often.
    pub fn merge(&mut self, mut other: Self) {
        let rank =
            |assignment: &StandbyAssignment| (assignment.generation, assignment.taken, assignment.moved_in);
        for (owner, lease) in other.leases {
            if self.lease(owner).is_some_and(|known| known.renewals > lease.renewals) {
                continue;
            }
            self.leases.insert(owner, lease);
            for (root, theirs) in other.by_owner.remove(&owner).unwrap_or_default() {
                let known = self.by_owner.entry(owner).or_default().entry(root).or_insert(theirs);
                *known = std::cmp::max_by_key(theirs, *known, rank);
            }
        }
    }

    pub fn lease(&self, node: NodeId) -> Option<Lease> {
        self.leases.get(&node).copied()
    }

    pub fn assignment(&self, group: Group) -> Option<StandbyAssignment> {
        self.by_owner.get(&group.owner)?.get(&group.root).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (Group, StandbyAssignment)> {
        self.by_owner.iter().flat_map(|(&owner, assignments)| {
            assignments.iter().map(move |(&root, &assignment)| (Group { owner, root }, assignment))
        })
    }

    /// Returns whether it took effect.
    pub fn apply(&mut self, failover_command: &FailoverCommand) -> bool {
        let is_current = |group: Group, boot| self.lease(group.owner).is_some_and(|lease| lease.boot == boot);
        match *failover_command {
            FailoverCommand::Renew { node, boot, millis } => {
                let renewals = self.lease(node).map_or(0, |lease| lease.renewals) + 1;
                self.leases.insert(node, Lease { boot, renewals, millis });
            }
            FailoverCommand::Appoint { group, boot, standby, generation } => {
                let is_newer =
                    self.assignment(group).is_none_or(|old| !old.taken && old.generation < generation);
                if !is_current(group, boot) || !is_newer {
                    return false;
                }
                self.set(group, StandbyAssignment { standby, generation, taken: false, moved_in: false });
            }
            FailoverCommand::TakeOver { group, standby, renewals, .. } => {
                let has_lapsed = self.lease(group.owner).is_some_and(|lease| lease.renewals == renewals);
                match self.assignment(group) {
                    Some(assignment) if has_lapsed && assignment.standby == standby && !assignment.taken => {
                        self.set(group, StandbyAssignment { taken: true, ..assignment });
                    }
                    _ => return false,
                }
            }
            FailoverCommand::MovedIn { group, generation } => match self.assignment(group) {
                Some(assignment) if assignment.taken && assignment.generation == generation => {
                    self.set(group, StandbyAssignment { moved_in: true, ..assignment })
                }
                _ => return false,
            },
            FailoverCommand::Release { group, boot, generation } => {
                let may_go = |assignment: StandbyAssignment| {
                    assignment.generation == generation && assignment.taken == assignment.moved_in
                };
                if !is_current(group, boot) || !self.assignment(group).is_some_and(may_go) {
                    return false;
                }
                self.by_owner.entry(group.owner).or_default().remove(&group.root);
            }
        }
        true
    }

    fn set(&mut self, group: Group, assignment: StandbyAssignment) {
        self.by_owner.entry(group.owner).or_default().insert(group.root, assignment);
    }
}

/// The owner's side of a lease. Its times are read from a clock that runs on while the machine sleeps.
#[derive(Debug, Clone, Copy, Default)]
pub struct HeldLease {
    until: Duration,
}

impl HeldLease {
    pub fn renewal_interval(length: Duration) -> Duration {
        length / RENEWALS_PER_LEASE
    }

    pub fn is_held(&self, now: Duration) -> bool {
        now < self.until
    }

    pub fn end(&self) -> Duration {
        self.until
    }

    /// A shorter lease applies once it is proposed, because it may be committed and never confirmed.
    pub fn propose(&mut self, now: Duration, length: Duration) {
        self.until = self.until.min(Self::end_of(now, length));
    }

    /// The renewal that was proposed at `proposed` has been applied on this node.
    pub fn confirm(&mut self, proposed: Duration, length: Duration) {
        self.until = Self::end_of(proposed, length);
    }

    pub fn end_of(start: Duration, length: Duration) -> Duration {
        start.saturating_add(length / 100 * USED_PERCENT)
    }
}

/// The standby's side: when it first saw each owner's latest renewal.
#[derive(Debug, Clone, Default)]
pub struct LeaseWatcher(BTreeMap<NodeId, (u64, Duration)>);

impl LeaseWatcher {
    /// How long the owner may still be acting.
    pub fn remaining(&mut self, owner: NodeId, lease: Lease, now: Duration) -> Duration {
        let seen = self.0.entry(owner).or_insert((lease.renewals, now));
        if seen.0 != lease.renewals {
            *seen = (lease.renewals, now);
        }
        seen.1.saturating_add(Duration::from_millis(lease.millis)).saturating_sub(now)
    }
}
