//! Waiting on state that announces its changes.

use tokio::sync::watch;

/// Looks now, and again after each change, until `probe` finds something. The sender must outlive the wait.
pub(crate) async fn until<S, T>(mut changes: watch::Receiver<S>, mut probe: impl FnMut() -> Option<T>) -> T {
    loop {
        if let Some(found) = probe() {
            return found;
        }
        let _ = changes.changed().await;
    }
}
