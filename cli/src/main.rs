//! The `troupe` binary: the command line, the process that holds a node, and that process's keeper.
//!
//! Commands reach a running node only through [`troupe_protocol::client`]. Nothing here decides what an agent does.

mod acp;
mod arguments;
mod attachments;
mod clock;
mod commands;
mod connection;
mod demo;
mod events;
mod export;
mod failure;
mod folders;
mod import;
mod node;
mod os;
mod prompt;
mod rpc;
mod terminal;
mod tui;

use std::process::ExitCode;

use tokio::runtime::Builder;

use crate::{
    arguments::{Arguments, Command, RunMode},
    connection::LocalHome,
    failure::{Context, Exit, Result},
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
    let expects_root = matches!(arguments.command, None | Some(Command::Spawn(_)));
    let local = || LocalHome::from_process().map(|local| LocalHome { expects_root, ..local });
    match arguments.command {
        None if arguments.root.mode == RunMode::Json => {
            on_one_thread(commands::json(&local()?, arguments.root))
        }
        None if arguments.root.mode == RunMode::Acp => {
            on_one_thread(commands::acp(&local()?, arguments.root))
        }
        None if arguments.root.mode == RunMode::Rpc => {
            on_one_thread(commands::rpc(&local()?, arguments.root))
        }
        None if !arguments.print => on_two_threads(commands::ui::open(&local()?, arguments.root)),
        None => on_one_thread(commands::print(&local()?, arguments.root)),
        Some(Command::Spawn(root)) if root.mode != RunMode::Text => Err(Exit::Usage.because(
            "spawn prints only the id; leave out --mode, and follow the agent with `troupe log ID -f --json`",
        )),
        Some(Command::Spawn(root)) => on_one_thread(commands::spawn(&local()?, *root)),
        Some(Command::Attach(target)) => on_two_threads(commands::ui::attach(&local()?, target)),
        Some(Command::Agents(format)) => on_two_threads(commands::ui::agents(&local()?, format)),
        Some(Command::ClientCommand(ask)) => {
            on_one_thread(os::until_interrupted(commands::ask(&local()?, ask)))
        }
        Some(Command::Serve(options)) => node::keep(&local()?, &options),
        Some(Command::Demo { live, web }) => on_one_thread(demo::run(&local()?, live, web)),
        Some(Command::Web(web)) => on_two_threads(commands::web::run(&local()?, *web)),
        Some(Command::Completions { shell }) => commands::completions::print(shell),
        Some(Command::Node(options)) => node::serve(local()?, options),
        Some(Command::Scratch) => demo::hold_scratch_folder(),
    }
}

/// A client only waits on sockets, and starts sooner without a pool of threads.
fn on_one_thread(command: impl Future<Output = Result>) -> Result {
    run_on(&mut Builder::new_current_thread(), command)
}

/// The UI reads from the node on a second thread, so that a flood of events cannot delay a key press.
fn on_two_threads(command: impl Future<Output = Result>) -> Result {
    run_on(Builder::new_multi_thread().worker_threads(1), command)
}

fn run_on(builder: &mut Builder, command: impl Future<Output = Result>) -> Result {
    let runtime = builder.enable_all().build().context("cannot start")?;
    let result = runtime.block_on(command);
    // Dropping the runtime would wait for a thread that may still be reading stdin.
    runtime.shutdown_background();
    result
}
