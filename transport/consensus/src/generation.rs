//! Creating the group, and creating it anew when raft alone cannot go on: most voters are lost, or were restored
//! from copies.
//!
//! One member starts a new *generation* from its own state. The others drop their logs and follow it, and then
//! propose what they had applied, so a decision survives if any member still has it.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    time::{Duration, SystemTime},
};

use openraft::storage::RaftLogStorage;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use troupe_protocol::{
    NodeId, Refusal, RefusalKind,
    peer::{LogPosition, Member},
};

use crate::{
    Change, Consensus, State, StoreError, View,
    group::{RaftRun, failed},
    network::Message,
};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// How far a node's log can be relied on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Trust {
    Sound,
    /// It is a voter whose file is an older copy.
    Restored,
    Empty,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Standing {
    trust: Trust,
    /// How far it has applied the log, and the voters as of then.
    applied: Option<LogPosition>,
    voters: Vec<u64>,
}

impl Consensus {
    /// Starts a group of this node alone, unless it is in one already.
    pub async fn found(&self) -> Result<(), StoreError> {
        if self.view().generation.is_some() || self.is_self_removed() {
            return Ok(());
        }
        self.outlive(Vec::new()).await
    }

    /// Discards this node's single-member group, so that it can join another.
    pub async fn dissolve(&self) -> Result<(), StoreError> {
        let _paused = self.pause().await;
        self.store.replace(View::default()).await
    }

    /// Removes these members without a quorum. What only they knew is lost.
    pub async fn outlive(&self, lost: Vec<Member>) -> Result<(), StoreError> {
        let _paused = self.pause().await;
        let mut state = self.view().state().clone();
        lost.into_iter().for_each(|member| state.remove(member));
        self.start_generation(state).await
    }

    /// Raft must be paused, or about to be.
    pub(crate) async fn start_generation(&self, mut state: State) -> Result<(), StoreError> {
        state.members.insert(self.me.id, self.me.clone());
        // From the clock, because a restored file does not know which generations came after it.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let generation = now.max(self.view().generation.unwrap_or(0) + 1);
        self.store.replace(View::single_voter(generation, self.me.id, state)).await
    }

    /// Follows a later generation, and refuses an earlier one.
    pub(crate) async fn check_generation(&self, theirs: Option<u64>) -> Result<(), Refusal> {
        if self.view().generation.is_none() {
            let adopt = self.store.revise(move |_, view| {
                view.generation = view.generation.or(theirs);
                Ok(())
            });
            adopt.await?;
        }
        if self.view().generation == theirs {
            return Ok(());
        }
        if self.view().generation < theirs {
            let _paused = self.pause().await;
            if self.view().generation < theirs {
                self.store.replace(self.view().following(theirs)).await?;
            }
        }
        Err(RefusalKind::Unreachable.because("the message is for another generation of the cluster"))
    }

    pub(crate) async fn merge_earlier_generation(&self) -> Infallible {
        while let Some(earlier) = self.view().unmerged.clone() {
            let merged = async {
                self.propose(Change::Merge(Box::new(earlier))).await?;
                let forget = self.store.revise(|_, view| {
                    view.unmerged = None;
                    Ok(())
                });
                Ok::<_, Refusal>(forget.await?)
            };
            if merged.await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        }
        std::future::pending().await
    }

    pub(crate) fn standing(&self) -> Standing {
        let view = self.view();
        let applied = view
            .generation
            .zip(view.applied())
            .map(|(generation, applied)| LogPosition { generation, index: applied.index });
        Standing { trust: self.trust(), applied, voters: view.voters().collect() }
    }

    fn trust(&self) -> Trust {
        let view = self.view();
        match (view.catching_up, view.is_voter(self.me.id)) {
            (false, _) => Trust::Sound,
            (true, true) => Trust::Restored,
            (true, false) => Trust::Empty,
        }
    }

    pub(crate) async fn until_due_to_refound(&self, raft_run: &RaftRun) {
        while self.trust() == Trust::Restored {
            if self.is_due_to_refound(raft_run).await == Some(true) {
                return;
            }
            sleep(RETRY_PAUSE).await;
        }
        std::future::pending().await
    }

    /// Whether too few voters are sound to elect a leader, and this is the first restored one. None unless every server
    /// answers, since the voters may have changed after this node's copy was made.
    async fn is_due_to_refound(&self, raft_run: &RaftRun) -> Option<bool> {
        let ask = async |node| {
            timeout(RETRY_PAUSE, raft_run.network.ask::<Standing>(node, Message::Probe)).await.ok()?.ok()
        };
        let (view, mut answers) = (self.view(), BTreeMap::from([(raft_run.id, self.standing())]));
        for server in
            view.state().members.values().filter(|member| member.is_server() && member.id != self.me.id)
        {
            answers.insert(server.id.0, ask(server.id.0).await?);
        }
        let voters = answers.values().max_by_key(|answer| answer.applied)?.voters.clone();
        let mut trusts = Vec::new();
        for &voter in &voters {
            let trust = match answers.get(&voter) {
                Some(answer) => answer.trust,
                None => ask(voter).await?.trust,
            };
            trusts.push((voter, trust));
        }
        let with = |wanted| trusts.iter().filter(move |(_, trust)| *trust == wanted).map(|(voter, _)| *voter);
        Some(
            2 * with(Trust::Sound).count() <= voters.len()
                && with(Trust::Restored).min() == Some(raft_run.id),
        )
    }

    /// The latest committed entry that `node` is known to have held.
    pub fn seen_of(&self, node: NodeId) -> Option<LogPosition> {
        let view = self.view();
        let applied = view.applied().filter(|_| !view.catching_up)?;
        let index = match applied.leader_id.node_id == node.0 {
            true => applied.index,
            false => applied.index.min(*self.raft_run().ok()?.network.matched.lock().get(&node.0)?),
        };
        Some(LogPosition { generation: view.generation?, index })
    }

    /// Stops voting, until it has caught up, if this node lacks an entry that a peer has seen it hold.
    pub async fn check_against(&self, seen: LogPosition) -> Result<(), Refusal> {
        let last = self.store.clone().get_log_state().await.map_err(failed)?.last_log_id;
        let view = self.view();
        let index = last.max(view.applied()).map_or(0, |last| last.index);
        if !view.catching_up
            && view.generation.map(|generation| LogPosition { generation, index }) < Some(seen)
        {
            let _paused = self.pause().await;
            self.store.distrust().await?;
        }
        Ok(())
    }
}
