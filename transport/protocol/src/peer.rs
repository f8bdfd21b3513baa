//! The protocol between nodes: bincode frames, one QUIC stream for each request.
//!
//! Bincode silently misreads an inserted field or variant. So the enums here only ever gain variants at
//! their end, and whatever is likely to grow travels inside them as [`Json`].

use std::collections::BTreeMap;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned},
    ser,
};

use crate::{
    AgentId, NodeId, Refusal,
    agent::Summary,
    client,
    mail::{Ack, Parcel},
    transcript::Entry,
};

/// The versions that this build speaks. Two nodes use the newest that both do.
pub const VERSIONS: std::ops::RangeInclusive<u32> = 1..=1;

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
    /// Rises whenever the node changes any of the above.
    pub revision: u64,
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
    /// Answered with `Delivered`. The rows ride along so that the receiver knows whom the mail speaks of.
    Deliver { parcel: Json<Parcel>, rows: Json<Vec<Summary>> },
    /// The context of an agent that is about to be spawned. Answered with `Chunk`s, then `Done`.
    Context(AgentId),
    /// A client's request for an agent of the receiving node. Answered with `Client`s.
    Client(Json<client::Request>),
    /// An agent's last entries. Answered with `Entries`.
    Recent { agent: AgentId, limit: u32 },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum PeerReply {
    Done,
    Refused(Json<Refusal>),
    Delivered { ack: Json<Ack>, receiver: Json<Option<Summary>> },
    Chunk(Vec<u8>),
    Client(Json<client::Reply>),
    Entries(Json<Vec<Entry>>),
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
