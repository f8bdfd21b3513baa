//! Whole groups in one process, on real files.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{sync::watch, task::JoinSet, time::timeout};
use troupe_protocol::{
    AgentId, NodeId, RefusalKind, Timestamp,
    peer::{LogPosition, Member},
};

use crate::{Call, Change, Consensus, Contact, Ownership, Peers, View};

const AGENT: AgentId = AgentId(7);

/// The nodes that can reach each other.
type Wire = Arc<Mutex<BTreeMap<NodeId, Weak<Consensus>>>>;

/// How many requests each node was sent.
type Calls = Arc<Mutex<BTreeMap<NodeId, usize>>>;

struct Plug(NodeId, Wire, Calls);

impl Peers for Plug {
    fn call(&self, node: NodeId, request: Vec<u8>) -> Call<'_> {
        *self.2.lock().entry(node).or_default() += 1;
        let peer = self.1.lock().get(&node).and_then(Weak::upgrade);
        let peer = peer.filter(|_| self.is_up(node));
        Box::pin(async move {
            peer.ok_or(RefusalKind::Unreachable.because("down"))?.answer(self.0, &request).await
        })
    }

    fn is_up(&self, node: NodeId) -> bool {
        let wire = self.1.lock();
        node == self.0 || wire.contains_key(&node) && wire.contains_key(&self.0)
    }

    fn contact(&self, node: NodeId) -> Option<Contact> {
        let view = self.1.lock().get(&node)?.upgrade()?.view();
        (self.is_up(node) && view.generation.is_some() && !view.is_catching_up())
            .then_some(Contact { link: 0, started: Timestamp(0) })
    }
}

struct Group {
    nodes: Vec<Arc<Consensus>>,
    wire: Wire,
    calls: Calls,
    _running: JoinSet<()>,
    _folder: TempDir,
}

fn member(id: u64) -> Member {
    Member {
        id: NodeId(id),
        name: format!("n{id}"),
        address: Some(format!("n{id}:1")),
        labels: BTreeMap::new(),
        fingerprint: format!("f{id}"),
        session_dir: String::new(),
        role: Default::default(),
        revision: 0,
    }
}

fn claim(node: u64, epoch: u64) -> Change {
    Change::Claim { agent: AGENT, claim: Ownership { node: NodeId(node), epoch } }
}

fn owner(view: &View) -> Option<(u64, u64)> {
    view.state().owners.get(&AGENT).map(|owner| (owner.node.0, owner.epoch))
}

async fn until(node: &Consensus, holds: impl Fn(&View) -> bool) {
    let mut changes = node.store.changes();
    timeout(Duration::from_secs(60), changes.wait_for(|()| holds(&node.view()))).await.unwrap().unwrap();
}

impl Group {
    /// Node `n` has the id `n + 1`.
    async fn of(size: u64) -> Self {
        let (folder, wire, mut running) = (TempDir::new().unwrap(), Wire::default(), JoinSet::new());
        let calls = Calls::default();
        let mut nodes: Vec<Arc<Consensus>> = Vec::new();
        for id in 1..=size {
            let path = folder.path().join(id.to_string());
            let node = Arc::new(Consensus::open(&path, member(id), watch::Sender::default()).unwrap());
            wire.lock().insert(NodeId(id), Arc::downgrade(&node));
            let (runner, plug) = (node.clone(), Arc::new(Plug(NodeId(id), wire.clone(), calls.clone())));
            running.spawn(async move { runner.run(plug).await.unwrap() });
            match nodes.first() {
                Some(founder) => founder.propose(Change::Join(member(id))).await.unwrap(),
                None => node.found().await.unwrap(),
            }
            nodes.push(node);
        }
        let voters = if size < 3 { 1 } else { size as usize - 1 + size as usize % 2 };
        for node in &nodes {
            until(node, |view| view.state().members.len() as u64 == size && view.voters().count() == voters)
                .await;
        }
        Self { nodes, wire, calls, _running: running, _folder: folder }
    }

    fn cut(&self, index: usize) {
        self.wire.lock().remove(&self.nodes[index].me.id);
    }

    fn heal(&self, index: usize) {
        self.wire.lock().insert(self.nodes[index].me.id, Arc::downgrade(&self.nodes[index]));
    }
}

#[tokio::test]
async fn a_claim_needs_a_higher_epoch_and_a_member() {
    let group = Group::of(2).await;
    let learner = &group.nodes[1];

    for (node, epoch, stands) in
        [(1, 0, None), (2, 1, Some((2, 1))), (1, 1, Some((2, 1))), (9, 2, Some((2, 1))), (1, 5, Some((1, 5)))]
    {
        learner.propose(claim(node, epoch)).await.unwrap();
        assert_eq!(owner(&learner.view()), stands);
    }
}

async fn eventually(holds: impl Fn() -> bool) {
    let look = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(60), look).await.unwrap();
}

#[tokio::test]
async fn a_learner_hears_of_decisions_and_is_spared_the_heartbeats() {
    let group = Group::of(4).await;
    let calls = |node| group.calls.lock()[&NodeId(node)];
    let heartbeats = async |count| {
        let before = calls(2);
        eventually(|| calls(2) >= before + count).await;
    };
    assert!(!group.nodes[0].view().is_voter(NodeId(4)));
    heartbeats(3).await;
    let before = calls(4);
    heartbeats(3).await;
    assert_eq!(calls(4), before);

    group.nodes[1].propose(claim(2, 1)).await.unwrap();
    until(&group.nodes[3], |view| owner(view) == Some((2, 1))).await;
    heartbeats(3).await;
    group.nodes[3].dissolve().await.unwrap();
    until(&group.nodes[3], |view| owner(view) == Some((2, 1))).await;
}

#[tokio::test]
async fn a_node_that_is_alone_stops_raft_until_the_next_proposal() {
    let group = Group::of(1).await;
    let node = &group.nodes[0];
    node.propose(claim(1, 1)).await.unwrap();
    let run = Arc::downgrade(&node.raft_run().unwrap());
    eventually(|| run.strong_count() == 0).await;

    node.propose(Change::Join(member(2))).await.unwrap();
    assert_eq!((node.view().state().members.len(), owner(&node.view())), (2, Some((1, 1))));
}

#[tokio::test]
async fn names_and_identities_are_unique_and_removal_is_final() {
    let group = Group::of(2).await;
    let refusal = async |change| group.nodes[0].propose(change).await.unwrap_err();
    let new_owner = Member { name: "n2".to_owned(), ..member(3) };

    assert!(refusal(Change::Join(new_owner.clone())).await.message.contains("already has a node named"));
    assert!(refusal(Change::Join(Member { id: NodeId(2), ..member(3) })).await.message.contains("copied"));
    group.nodes[0].propose(Change::Drain { node: NodeId(2), draining: true }).await.unwrap();
    for _ in 0..2 {
        group.nodes[0].propose(Change::Remove(NodeId(2))).await.unwrap();
    }
    assert!(group.nodes[0].view().state().draining.is_empty());
    assert_eq!(refusal(Change::Join(member(2))).await.kind, RefusalKind::Removed);
    assert!(refusal(Change::Remove(NodeId(1))).await.message.contains("last node"));
    group.nodes[0].propose(Change::Join(new_owner)).await.unwrap();
}

#[tokio::test]
async fn a_node_that_missed_the_purged_log_catches_up() {
    let group = Group::of(2).await;
    group.cut(1);
    for epoch in 1..=700 {
        group.nodes[0].propose(claim(1, epoch)).await.unwrap();
    }
    let raft = group.nodes[0].raft_run().unwrap().raft.clone();
    raft.wait(None).metrics(|now| now.purged.is_some_and(|last| last.index > 100), "a purge").await.unwrap();

    group.heal(1);
    until(&group.nodes[1], |view| owner(view) == Some((1, 700))).await;
}

#[tokio::test]
async fn what_a_cut_off_leader_was_refused_never_takes_effect() {
    let group = Group::of(3).await;
    group.cut(0);

    let refusal = group.nodes[0].propose(claim(1, 9)).await.unwrap_err();
    assert!(refusal.kind == RefusalKind::Unreachable && refusal.message.contains("down: n2, n3"));
    group.heal(0);
    group.nodes[0].propose(claim(2, 1)).await.unwrap();
    assert_eq!(owner(&group.nodes[0].view()), Some((2, 1)));
}

#[tokio::test]
async fn a_survivor_keeps_what_it_applied_and_the_old_voter_cannot_touch_it() {
    let group = Group::of(2).await;
    let [lost, survivor] = &group.nodes[..] else { unreachable!() };
    survivor.propose(claim(2, 1)).await.unwrap();
    group.cut(0);

    survivor.outlive(vec![member(1)]).await.unwrap();
    group.heal(0);
    lost.propose(claim(1, 9)).await.unwrap();

    assert_eq!(owner(&survivor.view()), Some((2, 1)));
    survivor.propose(claim(2, 2)).await.unwrap();
    assert_eq!(owner(&survivor.view()), Some((2, 2)));
}

#[tokio::test]
async fn a_new_generation_keeps_a_decision_that_its_founder_had_missed() {
    let group = Group::of(5).await;
    group.cut(4);
    group.nodes[3].propose(claim(4, 1)).await.unwrap();
    (0..3).for_each(|lost| group.cut(lost));
    group.heal(4);
    group.nodes[4].outlive((1..=3).map(member).collect()).await.unwrap();
    for survivor in &group.nodes[3..] {
        until(survivor, |view| owner(view) == Some((4, 1)) && view.state().removed.len() == 3).await;
    }
}

#[tokio::test]
async fn voters_that_were_all_restored_agree_again() {
    let group = Group::of(3).await;
    group.nodes[2].propose(claim(3, 1)).await.unwrap();
    (0..3).for_each(|index| group.cut(index));
    let seen = LogPosition { generation: group.nodes[0].view().generation.unwrap(), index: 1000 };
    for node in &group.nodes {
        node.check_against(seen).await.unwrap();
        assert!(node.view().is_catching_up());
    }
    (0..3).for_each(|index| group.heal(index));
    for node in &group.nodes {
        until(node, |view| !view.is_catching_up() && owner(view) == Some((3, 1))).await;
    }
}

#[tokio::test]
async fn a_leader_goes_on_when_a_followers_log_goes_back() {
    let group = Group::of(3).await;
    group.nodes[2].propose(claim(3, 1)).await.unwrap();
    group.nodes[2].dissolve().await.unwrap();
    until(&group.nodes[2], |view| owner(view) == Some((3, 1))).await;
    group.nodes[2].propose(claim(3, 2)).await.unwrap();
}

#[tokio::test]
async fn a_file_that_was_written_over_with_its_copy_is_not_trusted() {
    let folder = TempDir::new().unwrap();
    let open =
        || Consensus::open(&folder.path().join("cluster.db"), member(1), watch::Sender::default()).unwrap();
    open().found().await.unwrap();
    assert!(!open().view().is_catching_up());
    // File times are coarse.
    tokio::time::sleep(Duration::from_millis(20)).await;
    for file in std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()) {
        std::fs::write(&file, std::fs::read(&file).unwrap()).unwrap();
    }
    assert!(open().view().is_catching_up());
}

#[test]
fn forgetting_drops_the_named_owners_alone() {
    let (mut state, owner) = (crate::State::default(), Ownership { node: NodeId(1), epoch: 1 });
    state.owners.extend([(AGENT, owner), (AgentId(8), owner)]);
    state.apply(Change::Forget(vec![AGENT])).unwrap();
    assert_eq!(state.owners, BTreeMap::from([(AgentId(8), owner)]));
}
