//! What the leader does: it decides proposals, and keeps raft's voters and learners in step with the members.

use std::{collections::BTreeSet, time::Duration};

use openraft::{ChangeMembers, EmptyNode, Membership};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};
use troupe_protocol::{NodeId, Refusal, RefusalKind, peer::Member};

use crate::{
    Change,
    group::{RaftRun, failed},
    propose::PROPOSAL_TIMEOUT,
    voters::{self, Candidate},
};

/// Raft is not told when a link goes up or down, so that is polled.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A learner holds no elections and changes no membership, so it looks less often.
const LEARNERS_POLL_INTERVAL: Duration = Duration::from_secs(10);

/// Longer than a restart, and short enough that a second failure seldom comes first.
const SEAT_KEPT_FOR: Duration = Duration::from_secs(30);

/// A committed proposal: its index in the log, and the result of applying it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Committed {
    pub(crate) index: u64,
    pub(crate) outcome: Result<(), Refusal>,
}

type MembershipChange = ChangeMembers<u64, EmptyNode>;

impl RaftRun {
    /// An error means that nothing is known to be decided, and the proposal may be made again.
    pub(crate) async fn decide(&self, change: Change) -> Result<Committed, Refusal> {
        let decide = async {
            // Without a quorum, a proposal would time out, stay in the log, and take effect later.
            self.raft.ensure_linearizable().await.map_err(failed)?;
            let _membership_lock = match change {
                Change::Remove(node) => Some(self.demote(node).await?),
                _ => None,
            };
            let written = self.raft.client_write(change).await.map_err(failed)?;
            Ok(Committed { index: written.log_id.index, outcome: written.data })
        };
        timeout(PROPOSAL_TIMEOUT, decide).await.map_err(failed)?
    }

    /// A removed node is disconnected at once, so it must stop being a voter first, while it can still vote.
    async fn demote(&self, node: NodeId) -> Result<tokio::sync::MutexGuard<'_, ()>, Refusal> {
        let membership_lock = self.membership_lock.lock().await;
        let has_others = self.network.store.view().state().members.len() > 1;
        if has_others && self.membership().voter_ids().any(|voter| voter == node.0) {
            if let Some(step) = self.missing_learners() {
                self.change_membership(step).await?;
            }
            let voters = self.choose_voters(Some(node));
            let voters = voters.ok_or_else(|| RefusalKind::Unreachable.because("too few would be left"))?;
            self.change_membership(MembershipChange::ReplaceAllVoters(voters)).await?;
        }
        Ok(membership_lock)
    }

    /// Runs until raft fails.
    pub(crate) async fn manage_membership(&self) -> Refusal {
        let (mut roles, mut changes) = (self.raft.server_metrics(), self.network.store.changes());
        loop {
            if let Err(fatal) = self.raft.metrics().borrow().running_state.clone() {
                return failed(fatal);
            }
            self.allow_elections().await;
            self.note_who_is_down();
            if self.leads()
                && self.next_step().is_some()
                && let Ok(Err(refusal)) = timeout(PROPOSAL_TIMEOUT, self.update_membership()).await
            {
                tracing::debug!("the voters stay as they are for now: {refusal}");
            }
            let is_learner = self.raft.metrics().borrow().state.is_learner();
            tokio::select! {
                role = roles.changed() => if role.is_err() && self.raft.metrics().borrow().running_state.is_ok() {
                    return failed("it has stopped");
                },
                _ = changes.changed() => {}
                () = sleep(if is_learner { LEARNERS_POLL_INTERVAL } else { POLL_INTERVAL }) => {}
            }
        }
    }

    /// An isolated voter starts no election, since its higher term would depose the leader on its return.
    async fn allow_elections(&self) {
        if self.network.store.view().catching_up {
            return;
        }
        let voters: Vec<u64> = self.membership().voter_ids().collect();
        let up = voters.iter().filter(|voter| self.network.peers.is_up(NodeId(**voter))).count();
        // Half is enough, because during a membership change `voters` holds both the old and the new ones.
        self.raft.runtime_config().elect(2 * up >= voters.len());
        let is_waiting = self.raft.metrics().borrow().state.is_follower();
        if voters == [self.id] && is_waiting {
            // If raft has stopped, the caller's loop will notice.
            let _ = self.raft.trigger().elect().await;
        }
    }

    fn note_who_is_down(&self) {
        let mut down_since = self.down_since.lock();
        for &member in self.network.store.view().state().members.keys() {
            match self.network.peers.is_up(member) {
                true => _ = down_since.remove(&member),
                false => _ = down_since.entry(member).or_insert_with(Instant::now),
            }
        }
    }

    async fn update_membership(&self) -> Result<(), Refusal> {
        // A new leader may not have applied the latest members yet.
        self.raft.ensure_linearizable().await.map_err(failed)?;
        let _membership_lock = self.membership_lock.lock().await;
        match self.next_step() {
            Some(step) => self.change_membership(step).await,
            None => Ok(()),
        }
    }

    async fn change_membership(&self, step: MembershipChange) -> Result<(), Refusal> {
        self.raft.change_membership(step, true).await.map(drop).map_err(failed)
    }

    fn next_step(&self) -> Option<MembershipChange> {
        let (view, membership) = (self.network.store.view(), self.membership());
        let other_voters = || {
            let voters = self.choose_voters(None)?;
            (*membership.get_joint_config() != [voters.clone()])
                .then_some(MembershipChange::ReplaceAllVoters(voters))
        };
        let gone: BTreeSet<u64> =
            membership.learner_ids().filter(|id| view.state().removed.contains_key(&NodeId(*id))).collect();
        self.missing_learners()
            .or_else(other_voters)
            .or((!gone.is_empty()).then_some(MembershipChange::RemoveNodes(gone)))
    }

    fn missing_learners(&self) -> Option<MembershipChange> {
        let (view, membership) = (self.network.store.view(), self.membership());
        let missing = view.state().members.keys().filter(|id| membership.get_node(&id.0).is_none());
        let mut missing = missing.map(|id| (id.0, EmptyNode {})).peekable();
        missing.peek().is_some().then(|| MembershipChange::AddNodes(missing.collect()))
    }

    fn choose_voters(&self, leaving: Option<NodeId>) -> Option<BTreeSet<u64>> {
        let (view, membership) = (self.network.store.view(), self.membership());
        let current_voters = membership.get_joint_config().last()?;
        let candidate = |member: &Member| Candidate {
            id: member.id.0,
            votes: current_voters.contains(&member.id.0),
            leads: member.id.0 == self.id,
            listens: member.address.is_some(),
            is_up: self.network.peers.is_up(member.id),
            stays_down: self
                .down_since
                .lock()
                .get(&member.id)
                .is_some_and(|since| since.elapsed() > SEAT_KEPT_FOR),
        };
        let staying = view.state().members.values().filter(|member| Some(member.id) != leaving);
        // A client votes only while there is no server at all.
        let has_server = staying.clone().any(Member::is_server);
        voters::choose(staying.filter(|member| member.is_server() || !has_server).map(candidate).collect())
    }

    fn leads(&self) -> bool {
        self.raft.metrics().borrow().state.is_leader()
    }

    fn membership(&self) -> Membership<u64, EmptyNode> {
        self.raft.metrics().borrow().membership_config.membership().clone()
    }
}
