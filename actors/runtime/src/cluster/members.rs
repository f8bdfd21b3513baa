//! Who belongs to the cluster.
//!
//! Raft decides joins, removals and who owns a moved agent. But each node is the one author of its own
//! record, and nodes pass on the records that they know. So a changed address takes effect with no quorum,
//! and a node that slept through a join can still be reached by the newcomer. A removal outranks any record.

use std::collections::BTreeMap;

use parking_lot::RwLock;
use tokio::sync::{Mutex, watch};
use troupe_consensus::{Change, Consensus, MOST_MEMBERS, Ownership, State};
use troupe_core::{
    failover::{FailoverCommand, StandbyAssignments},
    names,
};
use troupe_net::{BoxFuture, Membership};
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    peer::{LogPosition, Member},
};

use crate::storage::{
    home::Home,
    journal::{Fact, Journal, JournalError},
};

pub(crate) struct Members {
    me: Member,
    /// The other nodes' records as peers gave them, those of removed nodes included.
    heard: RwLock<BTreeMap<NodeId, Member>>,
    /// None for a node that has always been alone, and does not listen.
    pub(super) consensus: Option<Consensus>,
    changes: watch::Sender<()>,
    pub(super) journal: Journal,
    /// Held from checking an invite until it is marked used.
    pub(super) admitting: Mutex<()>,
}

impl Members {
    pub(crate) async fn load(
        home: &Home,
        journal: Journal,
        me: Member,
        joining: bool,
    ) -> Result<Self, Refusal> {
        let heard = journal.all::<Member>(Fact::Member).await?;
        let (path, changes) = (home.cluster_path(), watch::Sender::default());
        let is_sociable = joining || me.address.is_some() || !heard.is_empty();
        let open = || Consensus::open(&path, me.clone(), changes.clone());
        // A failed join leaves an empty file. A repaired journal may have lost members that the file has.
        let consensus = (is_sociable || path.exists()).then(open).transpose()?;
        let consensus = consensus.filter(|found| is_sociable || found.view().state().members.len() > 1);
        let heard = RwLock::new(heard.into_iter().map(|member| (member.id, member)).collect());
        Ok(Self { me, heard, consensus, changes, journal, admitting: Mutex::new(()) })
    }

    pub(crate) fn own_id(&self) -> NodeId {
        self.me.id
    }

    pub(crate) fn own(&self) -> &Member {
        &self.me
    }

    /// A node always finds itself, even once it has been removed.
    pub(crate) fn get(&self, id: NodeId) -> Option<Member> {
        self.record(id).filter(|_| id == self.me.id || !self.is_removed(id))
    }

    /// Names removed nodes too.
    pub(crate) fn name_of(&self, id: NodeId) -> Option<String> {
        self.record(id).map(|member| member.name)
    }

    /// This node included.
    pub(crate) fn all(&self) -> Vec<Member> {
        let mut ids = self.agreed(|state| state.members.keys().copied().collect::<Vec<_>>());
        ids.extend(self.heard.read().keys().chain([&self.me.id]));
        ids.sort();
        ids.dedup();
        ids.into_iter().filter_map(|id| self.get(id)).collect()
    }

    pub(crate) fn named(&self, name: &str) -> Result<Member, Refusal> {
        let all = self.all();
        all.iter().find(|member| member.name == name).cloned().ok_or_else(|| {
            let names: Vec<&str> = all.iter().map(|member| member.name.as_str()).collect();
            RefusalKind::NotFound
                .because(format!("there is no node {name:?}. The nodes are: {}.", names.join(", ")))
        })
    }

    /// If this node has been removed, every node counts as removed, since none will answer it again.
    pub(crate) fn is_removed(&self, id: NodeId) -> bool {
        self.is_self_removed() || self.agreed(|state| state.removed.contains_key(&id))
    }

    pub(crate) fn removed(&self) -> Vec<NodeId> {
        self.agreed(|state| state.removed.keys().copied().collect())
    }

    pub(crate) fn is_draining(&self, id: NodeId) -> bool {
        !self.is_self_removed() && self.agreed(|state| state.draining.contains(&id))
    }

    pub(super) fn is_catching_up(&self) -> bool {
        self.consensus.as_ref().is_some_and(|consensus| consensus.view().is_catching_up())
    }

    pub(crate) fn is_voter(&self, id: NodeId) -> bool {
        match &self.consensus {
            Some(consensus) => !self.is_removed(id) && consensus.view().is_voter(id),
            None => id == self.me.id,
        }
    }

    /// From this node's raft state. None for an agent that has never moved.
    pub(crate) fn owner(&self, agent: AgentId) -> Option<Ownership> {
        self.agreed(|state| state.owners.get(&agent).copied())
    }

    /// Any change of members, voters, draining or ownership.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Does nothing for a node that is already removed, and refuses to remove the last member. With `force` it needs no
    /// quorum.
    pub(crate) async fn remove(
        &self,
        leaving: &[Member],
        force: bool,
        is_up: impl Fn(NodeId) -> bool,
    ) -> Result<(), Refusal> {
        let (consensus, is_leaving) = (self.group()?, |id| leaving.iter().any(|member| member.id == id));
        let staying: Vec<_> = self.all().into_iter().filter(|member| !is_leaving(member.id)).collect();
        check_none_stranded(leaving, &staying)?;
        let proposals = async {
            // This node goes last, since it can propose nothing afterwards.
            let (own, others): (Vec<_>, Vec<_>) = leaving.iter().partition(|member| member.id == self.me.id);
            for member in others.into_iter().chain(own) {
                consensus.propose(Change::Remove(member.id)).await?;
            }
            Ok(())
        };
        let outcome: Result<(), Refusal> = proposals.await;
        let has_no_quorum = outcome.as_ref().is_err_and(|refusal| refusal.kind == RefusalKind::Unreachable);
        // Of two nodes only one votes. If that one is lost, no quorum could ever remove it.
        if !has_no_quorum || is_leaving(self.me.id) || !(force || self.all().len() == 2) {
            return outcome;
        }
        // A voter that missed this could later form a rival cluster with the removed ones.
        if let Some(absent) = staying.iter().find(|member| self.is_voter(member.id) && !is_up(member.id)) {
            return Err(RefusalKind::Unreachable.because(format!(
                "the voter {} is down too. Bring it back, or remove it in the same command.",
                absent.name
            )));
        }
        tracing::warn!("there is no quorum, so this node starts the cluster anew without the removed nodes");
        Ok(consensus.outlive(leaving.to_vec()).await?)
    }

    /// Returns once a quorum has answered, and this node has applied all that was decided before.
    pub(crate) async fn require_quorum(&self) -> Result<(), Refusal> {
        self.forget_owners(Vec::new()).await
    }

    pub(crate) async fn forget_owners(&self, agents: Vec<AgentId>) -> Result<(), Refusal> {
        self.group()?.propose(Change::Forget(agents)).await
    }

    /// The agents that have a record of ownership.
    pub(crate) fn moved_agents(&self) -> Vec<AgentId> {
        self.agreed(|state| state.owners.keys().copied().collect())
    }

    /// Stops voting for a while if a peer has seen more of this node's log than there is.
    pub(crate) async fn check_log(&self, seen: LogPosition) -> Result<(), Refusal> {
        self.group()?.check_against(seen).await
    }

    /// Whether it may be chosen for an agent or as a standby.
    pub(crate) fn is_open(&self, member: &Member) -> bool {
        member.is_server() && !self.is_draining(member.id)
    }

    pub(crate) async fn set_draining(&self, id: NodeId, draining: bool) -> Result<(), Refusal> {
        self.group()?.propose(Change::Drain { node: id, draining }).await
    }

    /// Succeeds if the agent's recorded epoch (0 if none) is lower and `claim.node` is a member. Either way,
    /// returns the ownership as it then stands. After an error the claim may or may not have been recorded.
    pub(crate) async fn claim(&self, agent: AgentId, claim: Ownership) -> Result<Option<Ownership>, Refusal> {
        self.group()?.propose(Change::Claim { agent, claim }).await?;
        Ok(self.owner(agent))
    }

    /// From this node's raft state, which may lag.
    pub(crate) fn assignments<T: Default>(&self, read: impl FnOnce(&StandbyAssignments) -> T) -> T {
        self.agreed(|state| read(&state.assignments))
    }

    /// Returns once the command is applied here, even if it had no effect. After an error it may still be applied.
    pub(crate) async fn propose(&self, command: FailoverCommand) -> Result<(), Refusal> {
        self.group()?.propose(Change::Failover(command)).await
    }

    /// Applies the newer records immediately. The future says whether they reached the disk.
    pub(crate) fn learn(
        &self,
        records: Vec<Member>,
    ) -> impl Future<Output = Result<(), JournalError>> + use<> {
        let mut room = MOST_MEMBERS.saturating_sub(self.all().len());
        let mut writes = Vec::new();
        let mut heard = self.heard.write();
        for record in
            records.into_iter().filter(|record| record.id != self.me.id && !self.is_removed(record.id))
        {
            let agreed = self.agreed(|state| state.members.get(&record.id).cloned());
            let is_news = match (heard.get(&record.id), agreed) {
                (Some(old), _) => record.revision > old.revision && record.fingerprint == old.fingerprint,
                (None, Some(agreed)) => record.fingerprint == agreed.fingerprint,
                (None, None) => room.checked_sub(1).map(|left| room = left).is_some(),
            };
            if is_news {
                writes.push(self.journal.set(Fact::Member, record.id.to_string(), Some(&record)));
                heard.insert(record.id, record);
            }
        }
        drop(heard);
        if !writes.is_empty() {
            self.changes.send_replace(());
        }
        async { futures_util::future::try_join_all(writes).await.map(drop) }
    }

    /// Whether this node knows that it has been removed.
    pub(crate) fn is_self_removed(&self) -> bool {
        self.consensus.as_ref().is_some_and(Consensus::is_self_removed)
    }

    pub(super) fn group(&self) -> Result<&Consensus, Refusal> {
        self.consensus.as_ref().ok_or_else(|| {
            RefusalKind::Usage.because("this is the only node. `troupe node invite` says how to add another.")
        })
    }

    pub(super) fn agreed<T: Default>(&self, read: impl FnOnce(&State) -> T) -> T {
        self.consensus.as_ref().map(|consensus| read(consensus.view().state())).unwrap_or_default()
    }

    /// The newest record of a node, removed or not.
    fn record(&self, id: NodeId) -> Option<Member> {
        if id == self.me.id {
            return Some(self.me.clone());
        }
        let agreed = self.agreed(|state| state.members.get(&id).or(state.removed.get(&id)).cloned());
        self.heard.read().get(&id).cloned().into_iter().chain(agreed).max_by_key(|record| record.revision)
    }
}

impl Membership for Members {
    fn me(&self) -> Member {
        self.me.clone()
    }

    fn by_fingerprint(&self, fingerprint: &str) -> Option<Member> {
        self.all().into_iter().find(|member| member.fingerprint == fingerprint && member.id != self.me.id)
    }

    fn revoked(&self, fingerprint: &str) -> Option<Refusal> {
        self.agreed(|state| state.revoked(fingerprint).map(|gone| troupe_consensus::was_removed(&gone.name)))
    }

    fn admit(&self, secret: String, newcomer: Member) -> BoxFuture<'_, Result<Vec<Member>, Refusal>> {
        Box::pin(self.redeem(secret, newcomer))
    }

    /// A record that fails to save is sent again with the peer's next hello.
    fn on_hello(&self, member: Member) {
        drop(self.learn(vec![member]));
    }
}

/// Besides the usual name rules, a node's name must not look like another kind of placement.
pub(crate) fn check_node_name(name: &str) -> Result<(), Refusal> {
    names::check(name)?;
    if name == "any" || name.contains(['=', ',']) {
        return Err(RefusalKind::Usage.because(format!(
                "{name:?} cannot be a node's name: in a placement, `any` means any node, and '=' and ',' spell labels. Choose another with --name."
            )));
    }
    Ok(())
}

/// Nodes that do not listen can reach each other only through a node that does.
fn check_none_stranded(leaving: &[Member], staying: &[Member]) -> Result<(), Refusal> {
    if staying.len() < 2 || staying.iter().any(|member| member.address.is_some()) {
        return Ok(());
    }
    let names: Vec<&str> = leaving.iter().map(|member| member.name.as_str()).collect();
    Err(RefusalKind::Usage.because(format!(
        "without {} no node would listen, so the rest could not reach each other. First start one of them with `troupe serve --listen HOST:PORT`.",
        names.join(", ")
    )))
}
