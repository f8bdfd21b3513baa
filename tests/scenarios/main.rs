//! Troupe from the outside: the real binary, real kernels, QUIC on loopback and SIGKILL.
//!
//! Only the model is scripted, behind a real HTTP server. Each test has its own homes and waits for
//! conditions, never for a length of time. `support` says how scripts and gates work.

#![allow(clippy::unwrap_used, reason = "the support code is test code too")]

mod accounts;
mod acp;
mod autonomy;
mod backups;
mod bad_input;
mod budgets;
mod changes;
mod children;
mod compaction;
mod control;
mod costs;
mod damage;
mod demo;
mod embedding;
mod examples;
mod exports;
mod failover;
mod following;
mod formats;
mod goals;
mod habits;
mod harness;
mod import;
mod install;
mod jobs;
mod json_mode;
mod keeper;
mod kernel_loss;
mod logins;
mod mail;
mod mcp;
mod membership;
mod memory;
mod models;
mod moves;
mod network;
mod node_lifetime;
mod node_loss;
mod one_agent;
mod operations;
mod outages;
mod oversight;
mod placement;
mod project;
mod rpc;
mod sandbox;
mod sandbox_network;
mod saves;
mod secrets;
mod session_files;
mod settling;
mod shelf;
mod skills;
mod slash_commands;
mod supervision;
mod support;
mod telemetry;
mod templates;
mod terminal;
mod timers;
mod tools;
mod two_nodes;
mod ui;
mod vendors;
mod workspaces;
