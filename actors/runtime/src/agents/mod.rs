//! This node's agents. One that is awake has a supervisor, a kernel actor and a session worker; one with
//! nothing to do has only its records, and any job wakes it.

pub(crate) mod cleanup;
mod exec;
mod handle;
pub(crate) mod harness;
pub(crate) mod hooks;
pub(crate) mod kernel;
mod live;
pub(crate) mod mail;
mod registry;
pub(crate) mod side_requests;
mod slot;
pub(crate) mod timers;
pub(crate) mod tree;
mod waits;
mod worker;
pub(crate) mod worktree;

pub(crate) use self::{
    exec::ExecEvent,
    handle::{AgentError, AgentHandle},
    live::Live,
    registry::Agents,
    worker::WorkerDeps,
};
