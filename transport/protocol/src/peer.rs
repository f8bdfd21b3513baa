//! The protocol between nodes: bincode frames, one QUIC stream for each request.
//!
//! Bincode silently misreads an inserted field or variant. So the enums here only ever gain variants at
//! their end, and whatever is likely to grow travels inside them as [`Json`].

use std::{collections::BTreeMap, sync::Arc};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned},
    ser,
};

use crate::{
    AgentId, NodeId, Refusal, Timestamp,
    agent::{Summary, WorktreeSpec},
    client,
    conversation::{Delta, Message, ModelReply, Thinking, Usage},
    harness::{Answer, HarnessRequest},
    mail::{Ack, Parcel},
    replica::{ReplicaReply, ReplicaRequest},
    transcript::Entry,
    workspace::{Changes, WorkspaceRequest},
};

pub use serde_bytes::ByteBuf;

/// The versions that this build speaks. Two nodes use the newest that they have in common.
pub const VERSIONS: std::ops::RangeInclusive<u32> = 3..=3;

/// A node as the cluster knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub name: String,
    /// `host:port`, if it listens.
    pub address: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// The SHA-256 of its certificate, in hex.
    pub fingerprint: String,
    /// Where it keeps its agents' session folders.
    pub session_dir: String,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub role: Role,
    /// Rises whenever the node changes any of the above.
    pub revision: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "NodeRole"))]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Server,
    /// Often away, as a laptop is. It does not vote, and gets only the agents that are sent to it by name.
    Client,
}

impl Member {
    pub fn is_server(&self) -> bool {
        self.role == Role::Server
    }

    pub fn has_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        labels.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }
}

/// The first frame of a connection. It keeps its shape in every version, so that any two releases can
/// tell whether they understand each other.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub oldest: u32,
    pub newest: u32,
    pub release: String,
}

/// Follows the [`Offer`], and says what the caller wants.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Hello {
    /// Answered with `Linked`.
    Link { member: Json<Member> },
    /// Answered with `Joined`.
    Join { newcomer: Json<Member>, secret: String },
}

/// The answer to a [`Hello`]. `Refused` keeps its place and shape in every version.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Welcome {
    Refused(Json<Refusal>),
    Linked { version: u32, member: Json<Member> },
    Joined { members: Json<Vec<Member>> },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum PeerRequest {
    /// Answered with `Done`.
    Members(Json<Vec<Member>>),
    /// Changed rows of the directory. Answered with `Done`.
    Directory(Json<Vec<Summary>>),
    /// Answered with `Delivered`. `rows` are the directory's rows for the agents that the mail mentions.
    Deliver {
        parcel: Json<Parcel>,
        rows: Json<Vec<Summary>>,
    },
    /// The context of an agent that is about to be spawned. Answered with `Chunk`s, then `Done`.
    Context(AgentId),
    /// A client's request for an agent of the receiving node. Answered with `Client`s.
    Client(Json<client::Request>),
    /// An agent's last entries. Answered with `Entries`.
    Recent {
        agent: AgentId,
        limit: u32,
    },
    /// Answered with `Done`.
    #[serde(rename = "Vitals")]
    NodeStats(Json<NodeStats>),
    /// A request between two nodes that have no link, for a node that has one to both.
    Via {
        from: NodeId,
        to: NodeId,
        #[serde(deserialize_with = "relayed_once")]
        request: Json<Box<PeerRequest>>,
    },
    /// A message of the consensus protocol. Answered with `Raft`.
    Raft(Vec<u8>),
    /// A model request for a node that lacks the provider or its key. Answered with `Progress`, then `Completed`.
    Complete(Json<Completion>),
    /// Asks the receiver to keep its copy of an agent that is about to be its own. Answered with `Done`.
    Take(Json<Handover>),
    /// Answered with `Seen`.
    Seen(Json<Claims>),
    Workspace(Json<WorkspaceRequest>),
    /// The models that the receiver could serve to the family of `root`. Answered with `Client`.
    Models {
        root: AgentId,
        query: String,
    },
    /// A skill's bundle. Answered with `Chunk`s, then `Done`.
    Skill {
        digest: String,
    },
    /// Answered with `Harness`.
    Harness(Json<HarnessRequest>),
    /// Answered with `Replica`.
    Replica(Json<ReplicaRequest>),
    /// Parts of an agent's files that its standby lacks. Answered with `Done`.
    ReplicaChunks {
        root: AgentId,
        agent: AgentId,
        chunks: Vec<ByteBuf>,
    },
    /// Answered with `Terms`, by the node that would serve the request.
    Terms(Json<TermsWanted>),
    /// The sender's global harness, for when it is down. Answered with `Harness`: `Unchanged`, or the receiver's
    /// copy if that is newer.
    HarnessCopy(Json<crate::harness::Snapshot>),
    /// Answered with `Digests`, of all the receiver's rows but those of these agents.
    Digests(Json<Vec<AgentId>>),
}

/// Rejects a `Via` inside a `Via`, the only place where one is read from JSON. Each nested JSON string resets
/// the parser's depth limit, so deep nesting could otherwise overflow the stack.
fn relayed_once<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Json<Box<PeerRequest>>, D::Error> {
    if deserializer.is_human_readable() {
        return Err(de::Error::custom("a request is relayed only once"));
    }
    Json::deserialize(deserializer)
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum PeerReply {
    Done,
    Refused(Json<Refusal>),
    Delivered { ack: Json<Ack>, receiver: Json<Option<Box<Summary>>> },
    Chunk(#[serde(with = "serde_bytes")] Vec<u8>),
    Client(Json<client::Reply>),
    Entries(Json<Vec<Entry>>),
    Raft(Vec<u8>),
    Progress(Json<Progress>),
    Completed(Json<ModelReply>),
    Diff(Json<crate::changes::Diff>),

    Changes(Json<Changes>),
    Harness(Json<Answer>),
    Replica(Json<ReplicaReply>),
    Terms(Json<Option<crate::models::Terms>>),
    Seen(Json<Seen>),
    Origin(Json<crate::workspace::Origin>),
    Merged(Json<crate::changes::Merged>),
    Digests(Json<Vec<Digest>>),
}

impl PeerReply {
    pub fn is_last(&self) -> bool {
        match self {
            Self::Chunk(_) | Self::Progress(_) => false,
            Self::Client(Json(reply)) => reply.is_last(),
            Self::Done
            | Self::Seen(_)
            | Self::Digests(_)
            | Self::Terms(_)
            | Self::Refused(_)
            | Self::Delivered { .. }
            | Self::Entries(_)
            | Self::Raft(_)
            | Self::Completed(_)
            | Self::Replica(_)
            | Self::Diff(_)
            | Self::Origin(_)
            | Self::Merged(_)
            | Self::Harness(_)
            | Self::Changes(_) => true,
        }
    }
}

/// One of 256 shares of the directory: the families whose roots' ids start with this byte.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bucket(pub u8);

impl Bucket {
    const SHIFT: u32 = u64::BITS - u8::BITS;

    pub fn of(root: AgentId) -> Self {
        Self((root.0 >> Self::SHIFT) as u8)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).map(Self)
    }

    pub fn roots(self) -> std::ops::RangeInclusive<AgentId> {
        let first = u64::from(self.0) << Self::SHIFT;
        AgentId(first)..=AgentId(first | (u64::MAX >> u8::BITS))
    }
}

/// Sums up the rows of one node's agents in a bucket. Two nodes with the same sum have the same rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub node: NodeId,
    pub bucket: Bucket,
    pub sum: i64,
}

/// What a node holds of its own agents.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    /// Each with its row's `version` and `last_record`.
    pub agents: Vec<(AgentId, u64, Timestamp)>,
    /// It has no others in this bucket.
    pub bucket: Option<Bucket>,
}

/// What a node has seen of a peer. From this the peer can tell whether its own home has gone back in time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    /// The rows that differ from the peer's, and those on the peer in the bucket that it did not name.
    pub rows: Vec<Summary>,
    /// An entry of raft's log that the peer once held.
    pub entry: Option<LogPosition>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition {
    pub generation: u64,
    pub index: u64,
}

/// How a node is doing, for routing and placement.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStats {
    pub started: Timestamp,
    pub release: String,
    /// It does not vote for now, because its raft log is new or restored.
    pub is_catching_up: bool,
    /// The nodes that it has a link to.
    pub neighbours: Vec<NodeId>,
    pub cores: usize,
    /// In bytes, if the system reports it.
    pub free_memory: Option<u64>,
}

/// A model request. No key travels with it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Completion {
    pub agent: AgentId,
    pub root: AgentId,
    /// The node on which the family was started.
    pub origin: NodeId,
    /// `provider/id`.
    pub model: String,
    pub system: Arc<str>,
    pub messages: Arc<Vec<Arc<Message>>>,
    pub with_tool: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thinking: Option<Thinking>,
    /// How long it has been parked already, if it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked_millis: Option<u64>,
    /// Its caller would sooner do without than wait out an outage.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub never_parks: bool,
    /// It is under a cost limit, so only a model with a price may serve it, and its reply may cost this much.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_allowance: Option<crate::conversation::Cost>,
    #[serde(default)]
    pub empty_reply: crate::conversation::EmptyReply,
}

/// Asks for the window and price of the model that an agent is about to use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TermsWanted {
    pub root: AgentId,
    pub origin: NodeId,
    pub model: String,
    pub needs_price: bool,
}

/// Updates on a model request that is in progress.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Delta(Delta),
    /// Why the request is held up, or None once it no longer is.
    #[serde(rename = "hindrance")]
    BlockedReason(Option<String>),
    /// No model can serve it for now, for this reason, and it waits for one.
    Parked(String),
    /// What a failed attempt consumed.
    Wasted(Usage),
}

/// One attempt to move an agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    pub agent: AgentId,
    pub epoch: u64,
    /// Its files, if it worked in a folder outside its session folder.
    pub worktree: Option<WorktreeSpec>,
}

impl Handover {
    /// The agent is sent as to a standby, with this in place of its family's root to keep the two copies apart.
    pub fn copy_id(&self) -> AgentId {
        AgentId(!self.agent.0.wrapping_add(self.epoch))
    }
}

/// Carries a value as JSON text inside a binary frame.
#[derive(Debug, Clone, PartialEq)]
pub struct Json<T>(pub T);

impl<T: Serialize> Serialize for Json<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(&self.0).map_err(ser::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}
