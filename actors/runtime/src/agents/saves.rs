//! Waiting for kernels to save their variables, before a planned step ends or copies them.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::{kernel::KernelMessage, slot::Slot};
use crate::{files::blocking, node::Shared};

/// The blocked reason of an agent whose kernel is closing, and takes its time.
pub(crate) const SAVING: &str = "saving its variables";
/// A wait that is no longer than this needs no word.
const UNREMARKED: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(25);
/// A saver ends itself after 15 minutes.
const LONGEST_SAVE: Duration = Duration::from_secs(16 * 60);

/// A save outlives a kernel that was killed, and the last cell's variables may be in it.
async fn until_saved(session_dir: &Path) {
    let is_saving = |session: PathBuf| blocking(move || troupe_kernel::is_saving(&session));
    let wait = async {
        while is_saving(session_dir.to_owned()).await {
            tokio::time::sleep(POLL).await;
        }
    };
    let _ = tokio::time::timeout(LONGEST_SAVE, wait).await;
}

/// Has the kernel save and end, and waits for both.
pub(super) async fn close_kernel(node: &Shared, slot: &Slot) {
    let (done, closed) = oneshot::channel();
    slot.kernel.cast(KernelMessage::Close(Some(done)));
    let _ = closed.await;
    if let Some(row) = node.directory.get(slot.id).filter(|row| !row.session_dir.is_empty()) {
        let mut saved = std::pin::pin!(until_saved(row.session_dir.as_ref()));
        if tokio::time::timeout(UNREMARKED / 2, &mut saved).await.is_err() {
            slot.set_blocked(Some(SAVING.to_owned()));
            saved.await;
            slot.set_blocked(None);
        }
    }
}

/// The same for every kernel. `slow` is given the names of the agents that take their time.
pub(crate) async fn close_kernels(node: &Shared, slow: impl FnOnce(Vec<String>)) {
    let slots: Vec<Arc<Slot>> = node.agents.awake.iter().map(|slot| slot.clone()).collect();
    let mut closed = std::pin::pin!(join_all(slots.iter().map(|slot| close_kernel(node, slot))));
    while tokio::time::timeout(UNREMARKED, &mut closed).await.is_err() {
        let saving = slots.iter().filter(|slot| slot.blocked_reason().as_deref() == Some(SAVING));
        let names: Vec<String> =
            saving.filter_map(|slot| Some(node.directory.get(slot.id)?.name.clone())).collect();
        if !names.is_empty() {
            slow(names);
            return drop(closed.await);
        }
    }
}
