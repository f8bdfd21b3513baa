//! What every scenario stands on: scratch homes, the scripted model, gates, and ways to wait and to kill.

mod disk;
mod gate;
mod home;
mod model;
mod namespaces;
mod process;
mod socket;
mod stage;

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

pub(crate) use rustix::process::Signal;
pub(crate) use serde_json::{Value, json};

pub(crate) use self::{
    disk::Disk,
    home::{BINARY, Home},
    model::{Step, attempts, cell, chosen, gated, held, say},
    namespaces::Network,
    process::{Ended, Process, is_alive, parent_of, processes_naming, signal, until_dead},
    socket::Socket,
    stage::{Stage, python},
};

/// Only a test that is about to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub(crate) fn until_some<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

#[track_caller]
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    until_some(what, || holds().then_some(()));
}

/// Assertions on text, which show the text when they fail. They chain.
pub(crate) trait Text: AsRef<str> {
    #[track_caller]
    fn has(&self, part: &str) -> &Self {
        assert!(self.as_ref().contains(part), "no {part:?} in:\n{}", self.as_ref());
        self
    }

    #[track_caller]
    fn lacks(&self, part: &str) -> &Self {
        self.has_times(part, 0)
    }

    #[track_caller]
    fn has_once(&self, part: &str) -> &Self {
        self.has_times(part, 1)
    }

    #[track_caller]
    fn has_times(&self, part: &str, times: usize) -> &Self {
        assert_eq!(self.as_ref().matches(part).count(), times, "{part:?} in:\n{}", self.as_ref());
        self
    }

    #[track_caller]
    fn has_in_order(&self, parts: &[&str]) -> &Self {
        let mut rest = self.as_ref();
        for part in parts {
            let Some((_, after)) = rest.split_once(part) else {
                panic!("{part:?} is missing or out of order in:\n{}", self.as_ref());
            };
            rest = after;
        }
        self
    }
}

impl Text for str {}

#[track_caller]
pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

#[track_caller]
pub(crate) fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The whole lines of a log, since one may be on its way.
#[track_caller]
pub(crate) fn json_log(path: impl AsRef<Path>) -> Vec<Value> {
    json_lines(read(path).rsplit_once('\n').map_or("", |(whole, _)| whole))
}

/// A file that is not there reads as empty.
pub(crate) fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

pub(crate) fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// The regular files at any depth, sorted.
pub(crate) fn files_under(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => files.extend(files_under(entry.path())),
            Ok(kind) if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    files.sort();
    files
}

/// For a test that this machine cannot run. `.ci/run` sets the variable, so that none passes there by doing nothing.
#[track_caller]
pub(crate) fn skip(needs: &str) {
    assert!(std::env::var_os("TROUPE_NO_SKIPS").is_none(), "this test needs {needs}");
    eprintln!("skipped: this test needs {needs}");
}
