//! Getting a change to the leader, from any node.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use troupe_protocol::{Refusal, RefusalKind, peer::Member};

use crate::{Change, Consensus, group::failed, leader::Committed, network::Message, was_removed};

/// Long enough for an election.
pub(crate) const PROPOSAL_TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout while most voters are up. Then a quorum exists, and a loaded machine is only slow.
const SLOW_QUORUM_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

impl Consensus {
    /// Returns once the change is applied on this node.
    ///
    /// A refusal of the kind `Unreachable` means that there is no quorum. If that was lost while the change
    /// was on its way, the change may still take effect.
    pub async fn propose(&self, change: Change) -> Result<(), Refusal> {
        let mut changes = self.store.changes();
        // A removal closes the links that its answer would come over, so watch the state for it instead.
        let is_done = || match change {
            Change::Remove(node) if node == self.me.id => self.is_self_removed(),
            Change::Remove(node) => self.view().state().removed.contains_key(&node),
            _ => false,
        };
        tokio::select! {
            biased;
            () = async { drop(changes.wait_for(|()| is_done() || self.is_self_removed()).await) } => {
                if is_done() { Ok(()) } else { Err(was_removed(&self.me.name)) }
            }
            outcome = self.send_until_committed(&change) => outcome,
            refusal = self.quorum_timeout() => Err(refusal),
        }
    }

    async fn send_until_committed(&self, change: &Change) -> Result<(), Refusal> {
        loop {
            match self.ask_leader(change.clone()).await {
                Ok(Committed { index, outcome }) => {
                    // The store holds the sender, so the wait cannot fail.
                    let _ = self.store.changes().wait_for(|()| self.view().has_applied(index)).await;
                    return outcome;
                }
                Err(refusal) => tracing::debug!("a proposal is not decided yet: {refusal}"),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn ask_leader(&self, change: Change) -> Result<Committed, Refusal> {
        let raft_run = self.raft_run()?;
        let mut metrics = raft_run.raft.metrics();
        let leader = metrics.borrow().current_leader.ok_or_else(|| failed("there is no leader"))?;
        if leader == raft_run.id {
            return raft_run.decide(change).await;
        }
        tokio::select! {
            outcome = raft_run.network.ask(leader, Message::Propose(change)) => outcome,
            _ = metrics.wait_for(|now| now.current_leader != Some(leader)) => Err(failed("the leader changed")),
        }
    }

    async fn quorum_timeout(&self) -> Refusal {
        let latest = Instant::now() + SLOW_QUORUM_TIMEOUT;
        sleep(PROPOSAL_TIMEOUT).await;
        loop {
            let (view, raft_run) = (self.view(), self.raft_run().ok());
            let is_up = |node| raft_run.as_ref().is_none_or(|raft_run| raft_run.network.peers.is_up(node));
            let voters = view.state().members.values().filter(|member| view.is_voter(member.id));
            let (up, down): (Vec<_>, Vec<_>) = voters.partition(|voter| is_up(voter.id));
            if up.len() <= down.len() || Instant::now() >= latest {
                return no_quorum(&down);
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

fn no_quorum(down: &[&Member]) -> Refusal {
    let down: Vec<&str> = down.iter().map(|voter| voter.name.as_str()).collect();
    let down = if down.is_empty() { String::new() } else { format!(" (down: {})", down.join(", ")) };
    RefusalKind::Unreachable.because(format!(
        "the cluster has no quorum: most of its voters must answer{down}. Agents, spawning and mail still \
         work, but joining, draining, removing and moving do not. Bring the voters back, and try again. If they are \
         gone for good, run `troupe node remove NODE... --force`."
    ))
}
