//! Which node an agent runs on: placing it, moving it, and going on when its node is lost or removed.

pub(crate) mod failover;
pub(crate) mod install;
pub(crate) mod moves;
pub(crate) mod placement;
pub(crate) mod removals;
pub(crate) mod rollback;
mod send;
mod step_down;
