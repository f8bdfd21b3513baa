//! This node's part in the raft group: creating it, running raft, and answering peers.

use std::{collections::BTreeMap, fmt::Display, path::Path, sync::Arc};

use openraft::{
    Config, SnapshotPolicy,
    error::RaftError,
    raft::{AppendEntriesRequest, AppendEntriesResponse},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use troupe_protocol::{NodeId, Refusal, RefusalKind, peer::Member};

use crate::{
    Peers, Raft, StoreError, Types, View,
    network::{Envelope, Message, Network, encode},
    store::Store,
    was_removed,
};

/// In milliseconds. Raft ticks every 1.5 heartbeats, and gives a peer one heartbeat to answer. A follower
/// starts an election after the longest election timeout plus its own: 2.2 to 2.6 s of silence.
fn config() -> Config {
    Config {
        heartbeat_interval: 500,
        election_timeout_min: 900,
        election_timeout_max: 1300,
        install_snapshot_timeout: 10_000,
        max_payload_entries: 64,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(512),
        max_in_snapshot_log_to_keep: 128,
        snapshot_max_chunk_size: 128 << 10,
        ..Config::default()
    }
}

/// Reads work at any time. Proposals and answers need [`Consensus::run`] to be running.
pub struct Consensus {
    pub(crate) me: Member,
    pub(crate) store: Store,
    raft_run: Mutex<Option<Arc<RaftRun>>>,
    /// Held while raft runs, and while it is paused.
    file: tokio::sync::Mutex<()>,
    /// Asks `run` to release `file`. The lock is fair, so the waiter gets it before `run` takes it again.
    release_file: Notify,
    /// Told of each use of raft.
    pub(crate) needed: Notify,
}

/// One run of raft.
pub(crate) struct RaftRun {
    pub(crate) id: u64,
    pub(crate) raft: Raft,
    pub(crate) network: Network,
    /// Held while the voters change, and from demoting a node until its removal is committed.
    pub(crate) membership_lock: tokio::sync::Mutex<()>,
    pub(crate) down_since: Mutex<BTreeMap<NodeId, Instant>>,
}

/// Stops raft however `run` ends.
struct Running<'a>(&'a Consensus);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let Some((raft_run, runtime)) =
            self.0.raft_run.lock().take().zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(async move { drop(raft_run.raft.shutdown().await) });
        }
    }
}

impl Consensus {
    /// Creates the file if there is none. `changes` is told whenever the view changes.
    pub fn open(path: &Path, me: Member, changes: watch::Sender<()>) -> Result<Self, StoreError> {
        let store = Store::open(path, changes)?;
        let (raft_run, file, release_file, needed) = Default::default();
        Ok(Self { me, store, raft_run, file, release_file, needed })
    }

    pub fn view(&self) -> Arc<View> {
        self.store.view()
    }

    /// Whether this node knows that it has been removed.
    pub fn is_self_removed(&self) -> bool {
        let view = self.view();
        view.dismissed || view.state().removed.contains_key(&self.me.id)
    }

    /// Records that a member has told this node of its removal.
    pub async fn dismiss(&self) -> Result<(), StoreError> {
        self.store
            .revise(|_, view| {
                view.dismissed = true;
                Ok(())
            })
            .await
    }

    /// Stops raft until the guard is dropped, so that the stored group can be changed.
    pub(crate) async fn pause(&self) -> tokio::sync::MutexGuard<'_, ()> {
        match self.file.try_lock() {
            Ok(file) => file,
            Err(_) => tokio::join!(self.file.lock(), async { self.release_file.notify_one() }).0,
        }
    }

    /// Takes part in the group until this node is removed. Dropping the future stops raft.
    pub async fn run(&self, peers: Arc<dyn Peers>) -> Result<(), Refusal> {
        let mut changes = self.store.changes();
        while !self.is_self_removed() {
            let file = self.file.lock().await;
            let raft_run =
                RaftRun::start(self.me.id.0, self.store.for_new_run().await?, peers.clone()).await?;
            let raft_run = self.raft_run.lock().insert(Arc::new(raft_run)).clone();
            let running = Running(self);
            tokio::select! {
                failure = raft_run.manage_membership() => return Err(failure),
                () = self.release_file.notified() => {}
                () = raft_run.network.restart.notified() => {}
                () = self.until_due_to_refound(&raft_run) => self.start_generation(self.view().state().clone()).await?,
                never = self.merge_earlier_generation() => match never {},
                () = async { drop(changes.wait_for(|()| self.is_self_removed()).await) } => {}
                () = self.until_unneeded(&raft_run) => {
                    let rest = self.rest();
                    drop((running, raft_run, file));
                    rest.await;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn raft_run(&self) -> Result<Arc<RaftRun>, Refusal> {
        self.needed.notify_one();
        self.raft_run
            .lock()
            .clone()
            .ok_or_else(|| RefusalKind::Restarting.because("raft is not running here"))
    }

    /// Answers a request that `from` sent with [`Peers::call`].
    pub async fn answer(&self, from: NodeId, request: &[u8]) -> Result<Vec<u8>, Refusal> {
        if let Some(gone) = self.view().state().removed.get(&from) {
            return Err(was_removed(&gone.name));
        }
        let Envelope { generation, message, .. } = Envelope::read(request)?;
        if !matches!(message, Message::Probe) {
            self.check_generation(generation).await?;
        }
        let raft_run = self.raft_run()?;
        match message {
            Message::Probe => encode(&self.standing()),
            Message::Append(request) => encode(&raft_run.append(request).await?),
            Message::Vote(_) if self.view().catching_up => {
                Err(RefusalKind::Restarting.because("this node does not vote until it has caught up"))
            }
            Message::Vote(request) => encode(&raft_run.raft.vote(request).await),
            Message::Snapshot(request) => encode(&raft_run.raft.install_snapshot(request).await),
            Message::Propose(change) => encode(&raft_run.decide(change).await?),
        }
    }
}

impl RaftRun {
    async fn start(id: u64, store: Store, peers: Arc<dyn Peers>) -> Result<Self, Refusal> {
        let (matched, restart, membership_lock, down_since) = Default::default();
        let network = Network { peers, store: store.clone(), matched, restart };
        let enable_elect = !store.view().catching_up;
        let config = Arc::new(Config { enable_elect, ..config() }.validate().map_err(failed)?);
        let raft = Raft::new(id, config, network.clone(), store.clone(), store).await.map_err(failed)?;
        Ok(Self { id, raft, network, membership_lock, down_since })
    }

    /// Also notes when this node has caught up.
    async fn append(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> Result<Result<AppendEntriesResponse<u64>, RaftError<u64>>, StoreError> {
        let last = request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id);
        // A leader knows all that is committed only once it has committed in its own term.
        let is_complete = request.leader_commit.is_some_and(|committed| {
            committed.leader_id.term == request.vote.leader_id.term && last >= Some(committed)
        });
        let (store, answer) = (&self.network.store, self.raft.append_entries(request).await);
        if store.view().catching_up && is_complete && matches!(answer, Ok(AppendEntriesResponse::Success)) {
            let caught_up = store.revise(|_, view| {
                view.catching_up = false;
                Ok(())
            });
            caught_up.await?;
        }
        Ok(answer)
    }
}

pub(crate) fn failed(error: impl Display) -> Refusal {
    RefusalKind::Failed.because(format!("raft failed: {error}"))
}
