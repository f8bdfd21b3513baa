//! File helpers: owner-only permissions, atomic writes, and blocking work off the async threads.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    panic,
    path::{Path, PathBuf},
};

use rustix::fs::OFlags;
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    task::block_in_place,
};
use troupe_protocol::text;
use walkdir::{DirEntry, WalkDir};

/// Runs blocking work on its own thread. A panic there is a panic here.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(payload)) => panic::resume_unwind(payload),
        // The runtime is shutting down, and this task goes with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Options that create a file for its owner alone.
pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).write(true).mode(0o600);
    options
}

/// The start of a user's file, with `\n` line ends.
pub(crate) struct TextFile {
    pub(crate) text: String,
    /// There is more than the limit.
    pub(crate) is_cut: bool,
    /// For the user, if some bytes were not valid.
    pub(crate) warning: Option<String>,
}

pub(crate) fn read_text(path: &Path, limit: usize) -> io::Result<TextFile> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    let (decoded, is_cut) = (text::decode(&bytes[..bytes.len().min(limit)]), bytes.len() > limit);
    let mut text = decoded.with_plain_line_ends();
    // The cut may have split a character, which is no fault of the file.
    if is_cut && text.ends_with('\u{fffd}') {
        text.pop();
    }
    let warning = decoded.warning(path.display()).filter(|_| text.contains(['\u{fffd}', '\0']));
    Ok(TextFile { text, is_cut, warning })
}

/// Whether a process holds an exclusive lock on it.
pub fn is_locked(path: &Path) -> bool {
    // A shared lock, so that two clients checking at once do not mistake each other for the owner.
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
}

/// Atomic: a reader sees the old content or the new, and the new survives a power cut.
pub(crate) fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let partial = path.with_extension("partial");
    let written = private().truncate(true).open(&partial).and_then(|mut file| file.write_all(bytes));
    written.and_then(|()| move_durably(&partial, path)).inspect_err(|_| drop(fs::remove_file(&partial)))
}

/// Both paths are on one file system.
pub(crate) fn move_durably(from: &Path, to: &Path) -> io::Result<()> {
    File::open(from)?.sync_all()?;
    fs::rename(from, to)?;
    to.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Syncs a folder and all its content, so that they survive a power cut.
pub(crate) fn make_durable(folder: &Path) -> io::Result<()> {
    for entry in walk(folder).filter(|entry| !entry.as_ref().is_ok_and(DirEntry::path_is_symlink)) {
        File::open(entry?.path())?.sync_all()?;
    }
    folder.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Files, links and folders, each folder before its content. Sockets and pipes mean nothing elsewhere.
pub(crate) fn walk(top: &Path) -> impl Iterator<Item = io::Result<DirEntry>> + use<> {
    let is_kept = |entry: &walkdir::Result<DirEntry>| match entry {
        Ok(entry) => entry.file_type().is_dir() || entry.file_type().is_file() || entry.path_is_symlink(),
        Err(error) => error.io_error().is_none_or(|error| error.kind() != io::ErrorKind::NotFound),
    };
    WalkDir::new(top).follow_root_links(false).into_iter().filter(is_kept).map(|entry| Ok(entry?))
}

/// Links are copied as links.
pub(crate) fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    walk(from).try_for_each(|entry| {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        match entry.file_type() {
            kind if kind.is_dir() => fs::create_dir_all(copy),
            kind if kind.is_symlink() => std::os::unix::fs::symlink(fs::read_link(entry.path())?, copy),
            _ => fs::copy(entry.path(), copy).map(drop),
        }
    })
}

/// Opens a file for reading that a cell may have replaced, so no link is followed and no pipe is waited for.
pub(crate) fn open_untrusted(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, rustix::fs::Mode::empty())?.into())
}

/// The path without links, as far as it exists.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => resolved(parent).join(name),
        None => path.to_owned(),
    })
}

/// What is directly in a folder, as far as it can be read.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Removes a file or a folder. A missing path is not an error, and other errors are only logged.
pub(crate) fn discard(path: &Path) {
    let removed = match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => return,
    };
    if let Err(error) = removed {
        tracing::warn!("cannot remove {}: {error}", path.display());
    }
}

/// [`discard`], off the async threads.
pub(crate) async fn remove(path: PathBuf) {
    blocking(move || discard(&path)).await;
}

/// Removes its file or folder when dropped, so that abandoned work leaves nothing.
pub(crate) struct Scratch(pub(crate) PathBuf);

impl Scratch {
    /// Blocking work continues when its caller is dropped, so the work itself must own the path meanwhile.
    pub(crate) async fn fill<T: Send + 'static>(
        self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<(Self, T)> {
        blocking(move || work(&self.0).map(|value| (self, value))).await
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A large tree takes seconds to remove, and other tasks, such as the lease's, must not wait for that.
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) if self.0.exists() => block_in_place(|| discard(&self.0)),
            _ => discard(&self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_scratch_file_goes_even_if_it_is_made_after_its_caller_gave_up() {
        let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
        let ((began, has_begun), (go_on, gate)) = (mpsc::channel(), mpsc::channel());
        let filling = Scratch(folder.path().join("late")).fill(move |path| {
            began.send(()).unwrap();
            gate.recv().unwrap();
            fs::write(path, "half")
        });
        assert!(runtime.block_on(async { filling.now_or_never() }).is_none());
        has_begun.recv().unwrap();
        go_on.send(()).unwrap();
        // This waits for the work.
        drop(runtime);
        assert_eq!(entries(folder.path()).count(), 0);
    }
}
