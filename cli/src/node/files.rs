//! The lock and marker files that coordinate clients, the keeper and the node.

use std::{
    ffi::OsString,
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use troupe_runtime::{Home, is_locked};

use crate::{failure, os};

/// Holds the path of the binary that the next restart is to run, if that is not the keeper's own.
const NEXT_BINARY: &str = "next-binary";
/// Holds the node's pid. The node locks it while it runs, so an unlocked file is stale.
const PID: &str = "node.pid";
/// Exists from a `shutdown` until the next start, so that waiting clients do not undo it.
const SHUT_DOWN: &str = "shut-down";
/// How much of a log's end is searched for the cause of a failure.
const TAIL_BYTES: u64 = 8 * 1024;

/// Where a keeper runs. Each place has a lock, so that clients can tell them apart.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Background,
    Foreground,
}

/// Takes a keeper's lock. `None` if another keeper has it.
pub(super) fn claim_keeper(home: &Home, place: Place) -> io::Result<Option<File>> {
    let file = os::open_private(&home.keeper_locks()[place as usize])?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(crate) fn has_background_keeper(home: &Home) -> bool {
    is_locked(&home.keeper_locks()[Place::Background as usize])
}

pub(crate) fn set_next_binary(home: &Home, binary: &Path) -> io::Result<()> {
    fs::write(home.path().join(NEXT_BINARY), binary.as_os_str().as_bytes())
}

pub(super) fn take_next_binary(home: &Home) -> Option<PathBuf> {
    let note = home.path().join(NEXT_BINARY);
    let binary = PathBuf::from(OsString::from_vec(fs::read(&note).ok()?));
    (fs::remove_file(note).is_ok() && binary.is_file()).then_some(binary)
}

/// The pid is valid until the returned file is dropped.
pub(super) fn record_pid(home: &Home) -> io::Result<File> {
    let mut file = os::open_private(&home.path().join(PID))?;
    file.set_len(0)?;
    writeln!(file, "{}", std::process::id())?;
    file.try_lock()?;
    Ok(file)
}

/// The running node's pid, for when it does not answer.
pub(crate) fn recorded_pid(home: &Home) -> Option<u32> {
    let path = home.path().join(PID);
    is_locked(&path).then(|| fs::read_to_string(&path).ok()?.trim().parse().ok())?
}

pub(crate) fn was_shut_down(home: &Home) -> bool {
    home.path().join(SHUT_DOWN).exists()
}

pub(crate) fn mark_shut_down(home: &Home) -> io::Result<()> {
    os::open_private(&home.path().join(SHUT_DOWN)).map(drop)
}

pub(super) fn unmark_shut_down(home: &Home) -> io::Result<()> {
    match fs::remove_file(home.path().join(SHUT_DOWN)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// The last error reported in the log after the byte offset `start`.
pub(crate) fn last_error(log: &Path, start: u64) -> Option<String> {
    let mut file = File::open(log).ok()?;
    let length = file.metadata().ok()?.len();
    file.seek(SeekFrom::Start(start.max(length.saturating_sub(TAIL_BYTES)))).ok()?;
    let mut tail = vec![b'\n'];
    file.read_to_end(&mut tail).ok()?;
    let tail = String::from_utf8_lossy(&tail);
    let tail = console::strip_ansi_codes(&tail);
    let (_, words) = tail.rsplit_once(&format!("\n{}", failure::PREFIX))?;
    Some(words.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_home_has_one_keeper_until_its_claim_is_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::new(folder.path());
        let claim = claim_keeper(&home, Place::Background).unwrap();
        assert!(claim.is_some() && has_background_keeper(&home));
        assert!(claim_keeper(&home, Place::Background).unwrap().is_none());
        drop(claim);
        assert!(!has_background_keeper(&home));
    }

    #[test]
    fn a_pid_that_was_left_behind_is_not_believed() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::new(folder.path());
        let record = record_pid(&home).unwrap();
        assert_eq!(recorded_pid(&home), Some(std::process::id()));
        drop(record);
        assert_eq!(recorded_pid(&home), None);
    }

    #[test]
    fn last_words_are_those_of_this_start_alone() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let (old, new) = ("error: old\n", "INFO starting\nerror: the port\nis taken\n");
        fs::write(&log, [old, new].concat()).unwrap();
        assert_eq!(last_error(log.path(), old.len() as u64).as_deref(), Some("the port\nis taken"));
        assert_eq!(last_error(log.path(), (old.len() + new.len()) as u64), None);
    }
}
