//! The processes around a node: the one that holds it, its keeper, and how a client starts both.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod files;
mod keeper;
mod launch;
mod log;
mod restarts;
mod serve;

pub(crate) use files::{
    has_background_keeper, last_error, mark_shut_down, recorded_pid, set_next_binary, was_shut_down,
};
pub(crate) use keeper::keep;
pub(crate) use launch::Launch;
pub(crate) use serve::serve;
