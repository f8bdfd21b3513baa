//! Raft's messages, as JSON inside whatever carries bytes between nodes.

use std::{collections::BTreeMap, error::Error, pin::Pin, sync::Arc, time::Duration};

use openraft::{
    EmptyNode, LogId, RaftNetwork, RaftNetworkFactory, Vote,
    error::{InstallSnapshotError, RPCError, RaftError, RemoteError, Unreachable},
    network::{Backoff, RPCOption},
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
        VoteRequest, VoteResponse,
    },
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{sync::Notify, time::Instant};
use troupe_protocol::{NodeId, Refusal, RefusalKind, Timestamp};

use crate::{Change, Types, group::failed, store::Store};

const VERSION: u32 = 1;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How often a learner gets a heartbeat that tells it nothing new.
const REMIND_EVERY: Duration = Duration::from_secs(60);

pub type Call<'a> = Pin<Box<dyn Future<Output = Result<Vec<u8>, Refusal>> + Send + 'a>>;

/// How raft reaches the other members.
pub trait Peers: Send + Sync + 'static {
    /// Has `node` pass the request to [`Consensus::answer`](crate::Consensus::answer). Fails at once if that
    /// node is down.
    fn call(&self, node: NodeId, request: Vec<u8>) -> Call<'_>;

    /// True for this node itself.
    fn is_up(&self, node: NodeId) -> bool;

    /// None if the node is down, or is catching up.
    fn contact(&self, node: NodeId) -> Option<Contact>;
}

/// While this stays the same, a node still knows what it was told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Contact {
    pub link: usize,
    pub started: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<u64>),
    Snapshot(InstallSnapshotRequest<Types>),
    Propose(Change),
    /// Answered with the receiver's `Standing`, whatever its generation.
    Probe,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    version: u32,
    pub(crate) generation: Option<u64>,
    pub(crate) message: Message,
}

impl Envelope {
    pub(crate) fn read(bytes: &[u8]) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match decode(bytes)? {
            Versioned { version: VERSION } => decode(bytes),
            Versioned { version } => {
                Err(unreadable_message(format!("it has version {version}, not {VERSION}")))
            }
        }
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>, Refusal> {
    serde_json::to_vec(value).map_err(|error| RefusalKind::Failed.because(error.to_string()))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(bytes).map_err(|error| unreadable_message(error.to_string()))
}

fn unreadable_message(cause: String) -> Refusal {
    RefusalKind::Version
        .because(format!("cannot read a raft message: {cause}. Run the same release on every node."))
}

#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) peers: Arc<dyn Peers>,
    pub(crate) store: Store,
    /// The index of the last entry that each follower has acknowledged in this run of raft.
    pub(crate) matched: Arc<Mutex<BTreeMap<u64, u64>>>,
    /// Ends the run, for another to start.
    pub(crate) restart: Arc<Notify>,
}

impl Network {
    pub(crate) async fn ask<T: DeserializeOwned>(&self, node: u64, message: Message) -> Result<T, Refusal> {
        let request =
            encode(&Envelope { version: VERSION, generation: self.store.view().generation, message })?;
        decode(&self.peers.call(NodeId(node), request).await?)
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: u64, _: &EmptyNode) -> Client {
        Client { network: self.clone(), target, accepted: None }
    }
}

pub(crate) struct Client {
    network: Network,
    target: u64,
    /// The last heartbeat that the target accepted as a learner, and when.
    accepted: Option<(Heartbeat, Instant)>,
}

/// The leader's vote, its last and its committed entry, and how it reached the learner.
type Heartbeat = (Vote<u64>, Option<LogId<u64>>, Option<LogId<u64>>, Contact);

type Answer<T, E = RaftError<u64>> = Result<T, RPCError<u64, EmptyNode, E>>;

impl Client {
    /// A learner starts no election and counts in no quorum, so it can do without the repeats of these.
    fn heartbeat_to_learner(&self, request: &AppendEntriesRequest<Types>) -> Option<Heartbeat> {
        let target = NodeId(self.target);
        if !request.entries.is_empty() || self.network.store.view().is_voter(target) {
            return None;
        }
        Some((request.vote, request.prev_log_id, request.leader_commit, self.network.peers.contact(target)?))
    }

    fn note_match(&self, index: Option<u64>) {
        if let Some(index) = index {
            let mut matched = self.network.matched.lock();
            let known = matched.entry(self.target).or_default();
            *known = index.max(*known);
        }
    }

    async fn ask<T: DeserializeOwned, E: DeserializeOwned + Error>(&self, message: Message) -> Answer<T, E> {
        let answer: Result<T, E> =
            self.network.ask(self.target, message).await.map_err(|refusal| Unreachable::new(&refusal))?;
        answer.map_err(|error| RPCError::RemoteError(RemoteError::new(self.target, error)))
    }
}

impl RaftNetwork<Types> for Client {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendEntriesResponse<u64>> {
        let heartbeat = self.heartbeat_to_learner(&request);
        if self.accepted.is_some_and(|(last, at)| Some(last) == heartbeat && at.elapsed() < REMIND_EVERY) {
            return Ok(AppendEntriesResponse::Success);
        }
        self.accepted = None;
        let previous = request.prev_log_id.map(|id| id.index);
        let last = request.entries.last().map(|entry| entry.log_id.index).or(previous);
        let matched = self.network.matched.lock().get(&self.target).copied();
        let response = self.ask(Message::Append(request)).await?;
        match response {
            AppendEntriesResponse::Success => {
                self.note_match(last);
                self.accepted = heartbeat.map(|heartbeat| (heartbeat, Instant::now()));
            }
            // openraft assumes that a follower never loses what it has acknowledged. A new run assumes nothing.
            AppendEntriesResponse::Conflict if previous <= matched => {
                self.network.restart.notify_one();
                return Err(Unreachable::new(&failed("a follower's log has gone back")).into());
            }
            _ => {}
        }
        Ok(response)
    }

    async fn vote(&mut self, request: VoteRequest<u64>, _: RPCOption) -> Answer<VoteResponse<u64>> {
        self.ask(Message::Vote(request)).await
    }

    async fn install_snapshot(
        &mut self,
        request: InstallSnapshotRequest<Types>,
        _: RPCOption,
    ) -> Answer<InstallSnapshotResponse<u64>, RaftError<u64, InstallSnapshotError>> {
        let last = request.meta.last_log_id.filter(|_| request.done).map(|id| id.index);
        self.ask(Message::Snapshot(request)).await.inspect(|_| self.note_match(last))
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(RETRY_PAUSE))
    }
}
