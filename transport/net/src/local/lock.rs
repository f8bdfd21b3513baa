//! The lock that allows only one node in each home.

use std::{
    fs::{File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use super::{failed, os};

/// The file is never removed: two processes could then lock two files of the same name.
const LOCK_NAME: &str = "node.lock";
/// `is_held` takes a shared lock for microseconds, unless its process is suspended.
const PROBE_DEADLINE: Duration = Duration::from_secs(10);

/// An exclusive lock on a file in the home. The system frees it when the process ends, however it ends,
/// and programs that the process starts do not inherit it.
#[derive(Debug)]
pub struct HomeLock(File);

impl HomeLock {
    /// `None` if a node holds it. Creates the home, for its owner alone, if there is none.
    pub fn try_acquire(home: &Path) -> io::Result<Option<Self>> {
        let path = home.join(LOCK_NAME);
        os::create_private_folder(home)
            .and_then(|()| os::open_private_file(&path))
            .and_then(acquire)
            .map_err(|error| failed("lock", &path, &error))
    }

    /// False once the file has been removed or replaced, after which another node could take the home.
    pub fn is_intact(&self, home: &Path) -> bool {
        let locked = self.0.metadata().map(|file| file.ino());
        match os::inode(&home.join(LOCK_NAME)) {
            Ok(inode) => locked.map_or(true, |locked| locked == inode),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    /// Creates nothing, and never makes a concurrent [`try_acquire`](Self::try_acquire) report `None`.
    pub fn is_held(home: &Path) -> io::Result<bool> {
        let path = home.join(LOCK_NAME);
        match File::open(&path).and_then(|file| has_owner(&file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            probed => probed.map_err(|error| failed("check", &path, &error)),
        }
    }
}

impl Drop for HomeLock {
    fn drop(&mut self) {
        // Unlock explicitly: a child that has forked but not yet called exec still shares the descriptor.
        let _ = self.0.unlock();
    }
}

/// A node locks exclusively and `is_held` takes a shared lock, so only an exclusive holder means failure.
fn acquire(file: File) -> io::Result<Option<HomeLock>> {
    let deadline = Instant::now() + PROBE_DEADLINE;
    while !obtained(file.try_lock())? {
        if has_owner(&file)? {
            return Ok(None);
        }
        if Instant::now() > deadline {
            let cause = "a process that is no node keeps a shared lock on it; resume or end that process";
            return Err(io::Error::new(io::ErrorKind::TimedOut, cause));
        }
        // A random delay, because two nodes that start at once block each other with their shared locks.
        thread::sleep(Duration::from_micros(fastrand::u64(100..1_000)));
    }
    Ok(Some(HomeLock(file)))
}

fn has_owner(file: &File) -> io::Result<bool> {
    let shared = obtained(file.try_lock_shared())?;
    if shared {
        file.unlock()?;
    }
    Ok(!shared)
}

fn obtained(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
