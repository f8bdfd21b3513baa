//! A task that runs for as long as the agent's state asks for it by the same ticket.

use tokio::task::AbortHandle;

#[derive(Default)]
pub(super) struct Ticketed(Option<(u64, AbortHandle)>);

impl Ticketed {
    /// Drops the task of any other ticket. Returns whether that was still running.
    pub(super) fn cancel_unless(&mut self, wanted: Option<u64>) -> bool {
        let other = self.0.take_if(|(ticket, _)| Some(*ticket) != wanted).map(|(_, task)| task);
        other.filter(|task| !task.is_finished()).inspect(AbortHandle::abort).is_some()
    }

    pub(super) fn is_started(&self) -> bool {
        self.0.is_some()
    }

    /// The ticket, if its task is still to be started.
    pub(super) fn due(&mut self, wanted: Option<u64>) -> Option<u64> {
        self.cancel_unless(wanted);
        wanted.filter(|_| !self.is_started())
    }

    pub(super) fn set(&mut self, ticket: u64, task: AbortHandle) {
        self.0 = Some((ticket, task));
    }
}
