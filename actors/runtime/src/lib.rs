//! A Troupe node as a library: the actors, their I/O, and a client for them.
//!
//! Start a [`Node`] in a [`Home`], then drive it with a [`Client`]. An embedding program uses the same
//! [`protocol::client`] requests as the `troupe` command; there is no other way in.
//!
//! This crate does not decide what an agent does next (`troupe-core` does), and it neither installs signal
//! handlers nor restarts its own process.

mod admission;
mod agents;
mod client;
mod clients;
mod clock;
mod cluster;
mod commands;
mod contexts;
mod courier;
mod directory;
pub mod doctor;
mod failover;
mod families;
mod files;
mod folder_facts;
mod gateway;
mod harness;
mod heartbeats;
mod home;
mod host;
mod import;
mod instructions;
mod janitor;
mod journal;
mod mcp;
mod models;
mod moves;
mod node;
mod pictures;
mod placement;
mod receipts;
mod removals;
mod requests;
mod reserve;
mod sandbox;
mod secrets;
mod settings;
mod side_requests;
mod skills;
mod supervision;
mod system;
mod telemetry;
mod templates;
mod tools;
mod transfer;
mod vault;
mod watching;
mod worktrees;

pub use troupe_protocol as protocol;

pub use crate::{
    client::{Client, ClientError, new_command},
    home::{Home, process_environment},
    node::{Ending, Node, NodeOptions, StartError},
    telemetry::LogRules,
};
