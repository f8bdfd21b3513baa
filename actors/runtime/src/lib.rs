//! A Troupe node as a library: the actors, their I/O, and a client for them.
//!
//! Start a [`Node`] in a [`Home`], then drive it with a [`Client`]. An embedding program uses the same
//! [`protocol::client`] requests as the `troupe` command; there is no other way in.
//!
//! This crate does not decide what an agent does next (`troupe-core` does), and it neither installs signal
//! handlers nor restarts its own process.
//!
//! Its modules are layers, and each imports only those below it: `node`, `api`, `relocation`, `agents`,
//! `services`, `cluster`, `storage`, `support`. `docs/architecture.md` has the map.

mod agents;
mod api;
mod cluster;
mod node;
mod relocation;
mod services;
mod storage;
mod support;

/// For the `troupe` binary.
#[doc(hidden)]
pub use troupe_kernel::keeper;
pub use troupe_protocol as protocol;

/// For the `troupe` binary.
#[doc(hidden)]
pub use self::services::pythons::ready_python;

/// For the `troupe` binary.
#[doc(hidden)]
pub use crate::support::{clock::now, files::is_locked, secrets::is_secret};
pub use crate::{
    api::client::{Client, ClientError, new_command},
    node::{Node, NodeOptions, StartError, doctor},
    storage::{
        backup,
        home::{Home, process_environment},
    },
    support::{shutdown::Ending, telemetry::LogRules},
};
