//! The types that Troupe's processes exchange and store. No I/O and no decisions live here.
//!
//! Every type but the frames in [`peer`] travels as JSON, so a field may be added as long as it has a
//! default. Names are never changed or reused.

pub mod agent;
pub mod budget;
pub mod changes;
pub mod client;
pub mod command;
pub mod compaction;
pub mod conversation;
pub mod environment;
pub mod goals;
pub mod harness;
pub mod host;
mod ids;
pub mod jobs;
pub mod kernel;
pub mod limits;
mod listing;
pub mod mail;
pub mod mcp;
pub mod models;
pub mod oauth;
pub mod oversight;
pub mod peer;
mod refusal;
pub mod replica;
#[cfg(test)]
mod schema;
pub mod skills;
pub mod text;
pub mod timeline;
pub mod timers;
pub mod tools;
pub mod transcript;
mod usage;
pub mod workspace;

pub use ids::{AgentId, CommandId, IdError, MessageId, NodeId, Timestamp};
pub use refusal::{Refusal, RefusalKind};

/// The release that this build belongs to.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// For `skip_serializing_if`: leaves a field out of the JSON while it has its default value.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
