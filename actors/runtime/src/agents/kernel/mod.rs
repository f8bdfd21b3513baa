//! An agent's kernel: the actor that owns it, starting it, and ending it.

mod actor;
mod events;
mod idle;
mod keeper;
mod launch;
mod saves;
mod scripts;
mod setup;

pub(super) use self::{
    actor::{KernelMessage, QueuedCell, interrupt_and_wait, spec, until_quiet},
    idle::Idle,
    scripts::{Failure, Script},
};
pub(crate) use self::{
    idle::end_idle_kernels,
    keeper::follow_keeper,
    launch::Launcher,
    saves::{is_saving, waiting_for_saves},
};
