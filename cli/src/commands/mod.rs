//! The commands that talk to a node.

mod blocked_reasons;
mod cluster;
mod command;
pub(crate) mod completions;
mod control;
mod doctor;
mod exec;
mod harness;
mod lifecycle;
mod listings;
mod log;
mod login;
mod mcp;
mod models;
pub(crate) mod modes;
mod new_root;
mod progress;
mod resume;
mod reviews;
mod root;
mod schedule;
mod send;
mod sign_in;
pub(crate) mod ui;
mod wait;

pub(crate) use root::{print, spawn};
use troupe_protocol::mail::Control;

use crate::{
    arguments::{Ask, Drill, Models, Reviews},
    failure::Result,
    session::Place,
};

pub(crate) async fn ask(place: &Place, command: Ask) -> Result {
    match command {
        Ask::Wait { agent, timeout } => wait::run(place, &agent, timeout).await,
        Ask::Send(arguments) => send::run(place, arguments).await,
        Ask::Exec { agent, code } => exec::run(place, agent, code).await,
        Ask::Command { agent, line, format } => command::run(place, agent, line, format).await,
        Ask::List { all, format } => listings::agents(place, all, format).await,
        Ask::Log { agent, follow, format } => log::run(place, &agent, follow, format).await,
        Ask::Interrupt(target) => control::run(place, target, Control::Interrupt).await,
        Ask::Stop(target) => control::run(place, target, Control::Stop).await,
        Ask::Delete(target) => control::run(place, target, Control::Delete).await,
        Ask::Rename { target, name } => control::run(place, target, Control::Rename { name }).await,
        Ask::Review(Reviews::List { agent, all, format }) => reviews::list(place, agent, all, format).await,
        Ask::Review(Reviews::Resolve { id, note, format }) => reviews::resolve(place, id, note, format).await,
        Ask::Harness(command) => harness::run(place, command).await,
        Ask::Schedule(command) => schedule::run(place, command).await,
        Ask::Mcp(command) => mcp::run(place, command).await,
        Ask::Login(options) => login::log_in(place, options).await,
        Ask::Logout { provider, all } => login::log_out(place, provider, all).await,
        Ask::Model(Models::List { query, format }) => models::list(place, query.join(" "), format).await,
        Ask::Status(format) => lifecycle::status(place, format).await,
        Ask::Shutdown { force } => lifecycle::shutdown(place, force).await,
        Ask::Restart => lifecycle::restart(place).await,
        Ask::Actors { drill: None, format } => listings::actors(place, format).await,
        Ask::Actors { drill: Some(Drill::Kill { agent }), .. } => control::kill_worker(place, agent).await,
        Ask::Doctor { fix, format } => doctor::run(place, fix, format).await,
        Ask::Move { target, to } => cluster::move_agent(place, target, to).await,
        Ask::Node(command) => cluster::run(place, command).await,
    }
}
