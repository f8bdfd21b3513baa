//! Waits for files to vanish from a folder, so that no timer need look for that.

use std::{io, path::Path};

use tokio::{io::AsyncReadExt, net::unix::pipe};

/// An inotify descriptor. Tokio has no safe type for one but the pipe.
pub(crate) struct FolderWatch(pipe::Receiver);

impl FolderWatch {
    #[cfg(target_os = "linux")]
    pub(crate) fn watch(folder: &Path) -> io::Result<Self> {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
        let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
        inotify::add_watch(&events, folder, WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF)?;
        pipe::Receiver::from_owned_fd_unchecked(events).map(Self)
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn watch(_: &Path) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Until a file is removed, renamed or replaced, or the folder is renamed. Cancel-safe.
    pub(crate) async fn next(&mut self) {
        // After a failure the caller just looks for itself.
        let _ = self.0.read(&mut [0; 4096]).await;
    }
}
