//! The node's log: one `tracing` event a line on stderr, which under a keeper is `node.log`.

use std::{
    fs::{self, File},
    io::{self, Seek, Write},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Registry, filter::Targets, prelude::*, reload};
use troupe_runtime::LogRules;

use crate::os;

pub(super) const LOG_BYTES: u64 = 16 * 1024 * 1024;
/// The rest of a longer event is dropped.
const LINE_CHARS: usize = 8192;

pub(super) struct Log {
    filter: reload::Handle<Targets, Registry>,
    sink: Arc<Sink>,
}

struct Sink {
    path: PathBuf,
    /// Absent until the node has started.
    rules: OnceLock<LogRules>,
    writing: Mutex<()>,
}

impl Log {
    /// Logs at `info` until [`Self::follow_rules`] is called.
    pub(super) fn start(path: PathBuf) -> Self {
        let sink = Arc::new(Sink { path, rules: OnceLock::new(), writing: Mutex::default() });
        let (layer, filter) = reload::Layer::new(targets(LevelFilter::INFO));
        let lines = tracing_subscriber::fmt::layer().with_writer(sink.clone()).log_internal_errors(false);
        tracing_subscriber::registry().with(layer).with(lines).init();
        Self { filter, sink }
    }

    /// From now on, redacts the node's keys and follows changes to `log_level`.
    pub(super) fn follow_rules(self, mut rules: LogRules) {
        let _ = self.sink.rules.set(rules.clone());
        let mut level = None;
        let mut apply = move |wanted: LevelFilter| {
            if level.replace(wanted) != Some(wanted) {
                let _ = self.filter.reload(targets(wanted));
                tracing::debug!(level = %wanted, "the log's level is set");
            }
        };
        apply(rules.level());
        tokio::spawn(async move {
            while rules.changed().await {
                apply(rules.level());
            }
        });
    }
}

/// Below `info`, libraries write of every packet and header. Raft reports every missed heartbeat as an
/// error, and the node logs what matters of it. rmcp logs HTTP session ids, and its failures reach the caller.
fn targets(level: LevelFilter) -> Targets {
    Targets::new()
        .with_default(level.min(LevelFilter::INFO))
        .with_target("troupe", level)
        .with_target("openraft", LevelFilter::OFF)
        .with_target("rmcp", LevelFilter::OFF)
}

/// The subscriber hands over each event in one piece.
impl Write for &Sink {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        let line = match self.rules.get() {
            Some(rules) => one_line(&rules.blank_keys(&text)),
            None => one_line(&text),
        };
        let _writing = self.writing.lock();
        // A log that cannot be rotated is still written.
        let stderr = io::stderr().as_fd().try_clone_to_owned();
        let _ = stderr.and_then(|stderr| rotate(&File::from(stderr), &self.path, LOG_BYTES));
        io::stderr().write_all(line.as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Escapes line breaks, so that text from a model or a server cannot forge a log line.
fn one_line(event: &str) -> String {
    let mut line = String::with_capacity(event.len().min(LINE_CHARS));
    for character in event.trim_end().chars().take(LINE_CHARS) {
        if character.is_control() { line.extend(character.escape_default()) } else { line.push(character) }
    }
    line + "\n"
}

/// Copies and truncates, because the keeper holds the file open too; `file-rotate` can only rename a file that it
/// opened itself. A file that the user chose as stderr is left alone.
pub(super) fn rotate(mut log: &File, path: &Path, limit: u64) -> io::Result<()> {
    let open = log.metadata()?;
    if !open.is_file() || open.len() < limit {
        return Ok(());
    }
    if fs::metadata(path).is_ok_and(|named| (named.dev(), named.ino()) == (open.dev(), open.ino())) {
        // On a full disk the lines are lost, which at least makes room.
        let _ = os::open_private(&path.with_extension("log.old")).and_then(|mut older| {
            older.set_len(0)?;
            io::copy(&mut File::open(path)?, &mut older)
        });
    } else if open.nlink() > 0 {
        return Ok(());
    }
    log.set_len(0)?;
    log.rewind()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_line_of_bounded_length() {
        assert_eq!(one_line("a\nERROR b\x1b[0m é\n"), "a\\nERROR b\\u{1b}[0m é\n");
        assert_eq!(one_line(&"x".repeat(100_000)).len(), LINE_CHARS + 1);
    }

    #[test]
    fn only_the_homes_own_log_is_rotated() {
        let folder = tempfile::tempdir().unwrap();
        let [own, chosen] = ["node.log", "chosen.log"].map(|name| folder.path().join(name));
        for path in [&own, &chosen] {
            let mut log = os::open_private(path).unwrap();
            for line in ["one\n", "two\n", "three\n", "four\n", "five\n"] {
                rotate(&log, &own, 8).unwrap();
                log.write_all(line.as_bytes()).unwrap();
            }
        }
        let texts =
            [&own.with_extension("log.old"), &own, &chosen].map(|path| fs::read_to_string(path).unwrap());
        assert_eq!(texts, ["three\nfour\n", "five\n", "one\ntwo\nthree\nfour\nfive\n"]);
    }
}
