//! What each command does.

mod backup;
mod changes;
mod cluster;
pub(crate) mod command;
pub(crate) mod completions;
mod control;
mod doctor;
mod exec;
mod harness;
pub(crate) mod inbox;
mod jobs;
mod lifecycle;
mod listings;
mod log;
mod login;
mod mcp;
mod models;
mod new_root;
mod oauth;
mod progress;
mod report;
mod resume;
mod reviews;
mod root;
mod rpc;
pub(crate) mod schedule;
mod send;
pub(crate) mod ui;
mod wait;
pub(crate) mod web;

pub(crate) use root::{acp, json, print, spawn};
pub(crate) use rpc::rpc;
use troupe_protocol::mail::Control;

use crate::{
    arguments::{ClientCommand, Drill, Models, Reviews},
    connection::LocalHome,
    failure::Result,
};

pub(crate) async fn ask(local: &LocalHome, command: ClientCommand) -> Result {
    match command {
        ClientCommand::Wait { agent, timeout } => wait::run(local, &agent, timeout).await,
        ClientCommand::Send(arguments) => send::run(local, arguments).await,
        ClientCommand::Exec { agent, code } => exec::run(local, agent, code).await,
        ClientCommand::Command { agent, line, format } => command::run(local, agent, line, format).await,
        ClientCommand::List { all, format } => listings::agents(local, all, format).await,
        ClientCommand::Log { agent, follow, since, tail, format } => {
            log::run(local, &agent, follow, log::Start { since, tail }, format).await
        }
        ClientCommand::Report { since, format } => report::run(local, since, format).await,
        ClientCommand::Inbox(format) => inbox::list(local, format).await,
        ClientCommand::Answer { id, text } => inbox::answer(local, id, text.join(" ")).await,
        ClientCommand::Turns(target) => changes::turns(local, target).await,
        ClientCommand::Diff(options) => changes::diff(local, options).await,
        ClientCommand::Undo(options) => changes::undo(local, options).await,
        ClientCommand::Redo { agent } => changes::redo(local, agent).await,
        ClientCommand::Merge(options) => changes::merge(local, options).await,
        ClientCommand::Interrupt(target) => control::run(local, target, Control::Interrupt).await,
        ClientCommand::Stop(target) => control::run(local, target, Control::Stop).await,
        ClientCommand::Delete(target) => control::run(local, target, Control::Delete).await,
        ClientCommand::Rename { target, name } => control::run(local, target, Control::Rename { name }).await,
        ClientCommand::Review(Reviews::List { agent, all, format }) => {
            reviews::list(local, agent, all, format).await
        }
        ClientCommand::Review(Reviews::Resolve { id, note, format }) => {
            reviews::resolve(local, id, note, format).await
        }
        ClientCommand::Jobs(command) => jobs::run(local, command).await,
        ClientCommand::Harness(command) => harness::run(local, command).await,
        ClientCommand::Schedule(command) => schedule::run(local, command).await,
        ClientCommand::Mcp(command) => mcp::run(local, command).await,
        ClientCommand::Import(options) => crate::import::run(local, options).await,
        ClientCommand::Login(options) => login::log_in(local, options).await,
        ClientCommand::Logout { provider, all } => login::log_out(local, provider, all).await,
        ClientCommand::Model(Models::List { query, format }) => {
            models::list(local, query.join(" "), format).await
        }
        ClientCommand::Status(format) => lifecycle::status(local, format).await,
        ClientCommand::Shutdown { force } => lifecycle::shutdown(local, force).await,
        ClientCommand::Restart => lifecycle::restart(local).await,
        ClientCommand::Actors { drill: None, format } => listings::actors(local, format).await,
        ClientCommand::Actors { drill: Some(Drill::Kill { agent }), .. } => {
            control::kill_worker(local, agent).await
        }
        ClientCommand::Doctor { fix, format } => doctor::run(local, fix, format).await,
        ClientCommand::Move { target, to } => cluster::move_agent(local, target, to).await,
        ClientCommand::Backup { file } => backup::back_up(local, file).await,
        ClientCommand::Restore { file } => backup::restore(local, file).await,
        ClientCommand::Node(command) => cluster::run(local, command).await,
    }
}
