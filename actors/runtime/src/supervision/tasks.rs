//! Work that an actor waits for outside its handlers.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use ractor::ActorCell;
use tokio::task::{AbortHandle, JoinSet};

/// The tasks end with their actor, however it ends, and a panic in one crashes it.
pub(crate) struct Tasks {
    owner: ActorCell,
    running: JoinSet<()>,
}

impl Tasks {
    pub(crate) fn new(owner: ActorCell) -> Self {
        Self { owner, running: JoinSet::new() }
    }

    pub(crate) fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        while self.running.try_join_next().is_some() {}
        let owner = self.owner.clone();
        self.running.spawn(async move {
            if AssertUnwindSafe(task).catch_unwind().await.is_err() {
                owner.kill();
            }
        })
    }
}
