//! The node's shutdown state.

use tokio::sync::watch;
use troupe_protocol::{Refusal, RefusalKind};

use super::watching;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Shutdown,
    Restart,
    /// Its root supervisor gave up.
    Crashed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the node is stopping")]
pub(crate) struct Stopping;

impl From<Stopping> for Refusal {
    fn from(stopping: Stopping) -> Self {
        RefusalKind::Restarting.because(stopping.to_string())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Shutdown(watch::Sender<Progress>);

#[derive(Default)]
struct Progress {
    stops_families: bool,
    refuses_work: bool,
    skips_saves: bool,
    /// Held back until the client that asked has had its reply.
    asked: Option<Ending>,
    ending: Option<Ending>,
}

impl Shutdown {
    /// `troupe shutdown` has begun to stop the families.
    pub(crate) fn is_shutting_down(&self) -> bool {
        self.0.borrow().stops_families
    }

    pub(crate) fn begin_shutdown(&self) {
        self.0.send_modify(|progress| progress.stops_families = true);
    }

    pub(crate) fn refuse_work(&self) {
        self.0.send_modify(|progress| progress.refuses_work = true);
    }

    pub(crate) fn require_running(&self) -> Result<(), Stopping> {
        if self.0.borrow().refuses_work { Err(Stopping) } else { Ok(()) }
    }

    pub(crate) async fn until_stopping(&self) {
        self.until(|progress| progress.refuses_work.then_some(())).await;
    }

    /// For a forced shutdown, and for a restart that the kernels outlive.
    pub(crate) fn skip_saves(&self) {
        self.0.send_modify(|progress| progress.skips_saves = true);
    }

    pub(crate) async fn until_saves_are_skipped(&self) {
        self.until(|progress| progress.skips_saves.then_some(())).await;
    }

    /// Takes effect at the next [`Self::end_if_asked`].
    pub(crate) fn ask_to_end(&self, ending: Ending) {
        self.0.send_modify(|progress| progress.asked = progress.asked.or(Some(ending)));
    }

    /// Called after each reply to a client.
    pub(crate) fn end_if_asked(&self) {
        let asked = self.0.borrow().asked;
        asked.into_iter().for_each(|ending| self.end(ending));
    }

    /// Only the first call has an effect.
    pub(crate) fn end(&self, ending: Ending) {
        self.0.send_modify(|progress| progress.ending = progress.ending.or(Some(ending)));
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
        self.0.borrow().ending
    }

    pub(crate) async fn until_ended(&self) -> Ending {
        self.until(|progress| progress.ending).await
    }

    async fn until<T>(&self, probe: impl Fn(&Progress) -> Option<T>) -> T {
        watching::until(self.0.subscribe(), || probe(&self.0.borrow())).await
    }
}
