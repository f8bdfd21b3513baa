//! The `troupe` binary: the command line, the process that holds a node, and that process's keeper.
//!
//! Every command is a client of [`troupe_protocol::client`] and has no other way into a node. Nothing here
//! decides what an agent does.

mod arguments;
mod commands;
mod demo;
mod export;
mod failure;
mod node;
mod os;
mod prompt;
mod session;
mod terminal;
mod tui;

use std::process::ExitCode;

use crate::{
    arguments::{Arguments, Command},
    failure::{Context, Result},
    session::Place,
};

fn main() -> ExitCode {
    let result = run(arguments::parse());
    terminal::clear_live();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            failure.report();
            ExitCode::from(failure.exit as u8)
        }
    }
}

fn run(arguments: Arguments) -> Result {
    let place = Place::from_process;
    match arguments.command {
        None => on_one_thread(commands::print(&place()?, arguments.root)),
        Some(Command::Spawn(root)) => on_one_thread(commands::spawn(&place()?, root)),
        Some(Command::Ask(ask)) => on_one_thread(os::until_interrupted(commands::ask(&place()?, ask))),
        Some(Command::Serve(options)) => node::serve(place()?, options),
        Some(Command::Demo { live }) => on_one_thread(demo::run(&place()?, live)),
        Some(Command::Keep) => node::keep(),
        Some(Command::Scratch) => demo::hold_scratch_folder(),
    }
}

/// A client only waits on sockets, and starts sooner without a pool of threads.
fn on_one_thread(command: impl Future<Output = Result>) -> Result {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    let result = runtime.block_on(command);
    // Dropping the runtime would wait for a thread that may still be reading stdin.
    runtime.shutdown_background();
    result
}
