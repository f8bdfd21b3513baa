//! The recovery log's file. A thread of its own writes it, so that a slow disk holds up no one.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustix::fs::OFlags;
use serde::Serialize;
use tokio::sync::oneshot;

use crate::support::files;

/// A file that would grow past this size is rotated. One older file is kept.
const FILE_BYTES: u64 = 8 * 1024 * 1024;
/// Further lines are dropped.
const WAITING_LINES: usize = 8192;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

pub(super) struct LogFile {
    orders: SyncSender<Order>,
    fault: Arc<Mutex<Option<String>>>,
}

enum Order {
    /// With no bytes, only tests that the path is writable.
    Append(PathBuf, Vec<u8>),
    Flush(oneshot::Sender<()>),
}

impl LogFile {
    /// The thread ends when this is dropped.
    pub(super) fn start() -> Self {
        let (orders, taken) = mpsc::sync_channel(WAITING_LINES);
        let writer = std::thread::Builder::new().name("recovery-log".into());
        let fault = Arc::<Mutex<_>>::default();
        let found = fault.clone();
        if let Err(error) = writer.spawn(move || write_all(taken, &found)) {
            tracing::warn!("cannot start the recovery log: {error}. Try `troupe restart`.");
        }
        Self { orders, fault }
    }

    /// Returns false if the line was dropped.
    pub(super) fn append(&self, path: &Path, line: &impl Serialize) -> bool {
        serde_json::to_vec(line).is_ok_and(|mut bytes| {
            bytes.push(b'\n');
            self.orders.try_send(Order::Append(path.to_owned(), bytes)).is_ok()
        })
    }

    /// Tests that the path is writable, before there is a failure to log.
    pub(super) fn try_path(&self, path: &Path) {
        let _ = self.orders.try_send(Order::Append(path.to_owned(), Vec::new()));
    }

    /// Why the last write failed, if it did.
    pub(super) fn fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }

    pub(super) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.orders.try_send(Order::Flush(done));
        let _ = tokio::time::timeout(FLUSH_LIMIT, flushed).await;
    }
}

/// The older file and then the newer, as far as they are regular files.
pub(super) fn read(path: &Path) -> String {
    let older = older(&files::resolved(path));
    let texts =
        [&older, path].into_iter().filter(|path| path.is_file()).filter_map(|path| fs::read(path).ok());
    texts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}

fn write_all(orders: Receiver<Order>, fault: &Mutex<Option<String>>) {
    // A lasting fault is reported only once.
    let mut failing = None;
    for order in orders {
        match order {
            Order::Append(path, line) => match append(&path, &line, FILE_BYTES) {
                Ok(()) => (failing, *fault.lock()) = (None, None),
                Err(_) if failing.as_ref() == Some(&path) => {}
                Err(error) => {
                    let text = format!(
                        "cannot write the recovery log {}: {error}. Work goes on without it. Check the disk, and `runtime.recovery_log_path` in settings.json.",
                        path.display()
                    );
                    tracing::warn!("{text}");
                    (failing, *fault.lock()) = (Some(path), Some(text));
                }
            },
            Order::Flush(done) => drop(done),
        }
    }
}

/// Opens the file anew for each line, so that others may move or remove it at any time. The rotation libraries keep
/// it open, and hide write errors or leave half a line.
fn append(path: &Path, line: &[u8], limit: u64) -> io::Result<()> {
    // The file behind a link is the one that grows.
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    match fs::metadata(path).ok() {
        None => path.parent().map_or(Ok(()), files::create_private_dir)?,
        Some(found) if !line.is_empty() && found.is_file() && found.len() + line.len() as u64 > limit => {
            fs::rename(path, older(path))?;
        }
        Some(_) => {}
    }
    // Non-blocking, or a pipe that no one reads would block this thread for ever.
    let mut file = files::private().append(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    let length = file.metadata()?.len();
    // A full disk may write part of a line, which would corrupt the next line too.
    file.write_all(line).inspect_err(|_| drop(file.set_len(length)))
}

fn older(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".old");
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_file_takes_the_place_of_the_older_one_and_lines_stay_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("logs/recovery.log");
        for number in 1..=7 {
            append(&path, format!("line {number}\n").as_bytes(), 21).unwrap();
        }
        assert_eq!(fs::read_to_string(older(&path)).unwrap(), "line 4\nline 5\nline 6\n");
        assert_eq!(fs::read_to_string(&path).unwrap(), "line 7\n");
        assert_eq!(read(&path), "line 4\nline 5\nline 6\nline 7\n");
        assert_eq!(fs::read_dir(folder.path().join("logs")).unwrap().count(), 2);
    }
}
