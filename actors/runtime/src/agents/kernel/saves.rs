//! Waiting for kernels to save their variables, before a planned step ends or copies them.

use std::{path::PathBuf, time::Duration};

use futures_util::future::join_all;
use tokio::sync::oneshot;
use troupe_protocol::agent::Summary;

use super::actor::KernelMessage;
use crate::{
    agents::{registry::Agents, slot::Slot},
    storage::session::SessionDir,
    support::files::blocking,
};

/// The blocked reason shown while an agent's kernel is slow to close.
pub(super) const SAVING: &str = "saving its variables";
/// A longer wait is reported to the user.
const UNREMARKED: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(25);
/// The saving process times out after 15 minutes.
const LONGEST_SAVE: Duration = Duration::from_secs(16 * 60);

/// A save keeps running after its kernel is killed, and may hold the last cell's variables.
pub(super) async fn until_saved(session: SessionDir) {
    let is_saving = |session: PathBuf| blocking(move || troupe_kernel::is_saving(&session));
    let wait = async {
        while is_saving(session.path().to_owned()).await {
            tokio::time::sleep(POLL).await;
        }
    };
    let _ = tokio::time::timeout(LONGEST_SAVE, wait).await;
}

pub(crate) fn is_saving(row: &Summary) -> bool {
    row.blocked_reason.as_deref() == Some(SAVING)
}

pub(crate) fn waiting_for_saves(names: &[String]) -> String {
    format!("waiting for the variables of {} to be saved", names.join(", "))
}

impl Agents {
    /// Has the kernel save and end, and waits for both.
    pub(in crate::agents) async fn close_kernel(&self, slot: &Slot) {
        let (done, closed) = oneshot::channel();
        slot.kernel.cast(KernelMessage::Close(Some(done)));
        let _ = closed.await;
        if let Some(session) = self.cluster.directory.get(slot.id).and_then(|row| SessionDir::of_row(&row)) {
            let mut saved = std::pin::pin!(until_saved(session));
            if tokio::time::timeout(UNREMARKED / 2, &mut saved).await.is_err() {
                slot.set_blocked(Some(SAVING.to_owned()));
                saved.await;
                slot.set_blocked(None);
            }
        }
    }

    /// Stops taking work, and waits until the kernels have saved and exited, unless saves are skipped. Slow saves are
    /// reported to `remark`.
    pub(crate) async fn wind_down(&self, remark: impl FnOnce(String)) {
        self.shutdown.refuse_work();
        tokio::select! {
            biased;
            () = self.shutdown.until_saves_are_skipped() => {}
            () = self.close_kernels(remark) => {}
        }
    }

    async fn close_kernels(&self, remark: impl FnOnce(String)) {
        let slots = self.awake.all();
        let mut closed = std::pin::pin!(join_all(slots.iter().map(|slot| self.close_kernel(slot))));
        while tokio::time::timeout(UNREMARKED, &mut closed).await.is_err() {
            let saving = slots.iter().filter(|slot| slot.blocked_reason().as_deref() == Some(SAVING));
            let names: Vec<String> =
                saving.filter_map(|slot| Some(self.cluster.directory.get(slot.id)?.name.clone())).collect();
            if !names.is_empty() {
                remark(waiting_for_saves(&names));
                return drop(closed.await);
            }
        }
    }
}
