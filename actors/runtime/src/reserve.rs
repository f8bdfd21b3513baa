//! Disk space that the node holds back, so that it can record an interrupt, a stop or a deletion on a full disk.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use rustix::fs::FallocateFlags;
use tokio::sync::Notify;

use crate::{Home, files, node::Shared};

const BYTES: u64 = 4 << 20;
/// Enough for one order and the records that follow from it.
const PORTION_BYTES: u64 = 512 << 10;
const REFILL_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Reserve {
    path: PathBuf,
    released: Notify,
}

impl Reserve {
    pub(crate) fn new(home: &Home) -> Self {
        Self { path: home.path().join("reserve"), released: Notify::new() }
    }

    /// Gives a portion back to the disk. Returns false if none is left.
    pub(crate) async fn release(&self) -> bool {
        let path = self.path.clone();
        let release = files::blocking(move || {
            let file = files::private().open(path)?;
            let held = file.metadata()?.len();
            file.set_len(held.saturating_sub(PORTION_BYTES)).map(|()| held > 0)
        });
        let released = release
            .await
            .inspect_err(|error| tracing::warn!("cannot release the reserve of disk space: {error}"));
        self.released.notify_one();
        released.unwrap_or(false)
    }
}

/// Fills the reserve, and again after each release.
pub(crate) async fn run(node: Arc<Shared>) {
    loop {
        let path = node.reserve.path.clone();
        match files::blocking(move || fill(&path)).await {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
            filled => {
                filled.unwrap_or_else(|error| tracing::debug!("no disk space is held in reserve: {error}"));
                node.reserve.released.notified().await;
            }
        }
        tokio::time::sleep(REFILL_AFTER).await;
    }
}

fn fill(path: &std::path::Path) -> io::Result<()> {
    let file = files::private().open(path)?;
    let disk = rustix::fs::fstatvfs(&file)?;
    // It must not be what fills the disk.
    if file.metadata()?.len() < BYTES && disk.f_bavail.saturating_mul(disk.f_frsize) < 2 * BYTES {
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, BYTES)?)
}
