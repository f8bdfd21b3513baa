//! Gates hold a cell or a model's reply until the test lets it go, so that no test depends on timing.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use super::{read, until, write};

#[derive(Clone)]
pub(crate) struct Gates(PathBuf);

impl Gates {
    pub(super) fn within(folder: PathBuf) -> Self {
        write(folder.join("gate.py"), include_str!("gate.py"));
        Self(folder)
    }

    /// For `PYTHONPATH`.
    pub(super) fn folder(&self) -> &Path {
        &self.0
    }

    pub(crate) fn open(&self, name: &str) {
        write(self.file(name, "open"), "");
    }

    /// How many cells and requests have come to the gate, open or not.
    pub(crate) fn arrivals(&self, name: &str) -> usize {
        read(self.file(name, "arrivals")).len()
    }

    #[track_caller]
    pub(crate) fn reached(&self, name: &str) {
        self.reached_by(name, 1);
    }

    #[track_caller]
    pub(crate) fn reached_by(&self, name: &str, count: usize) {
        until(&format!("{count} have reached the gate {name:?}"), || self.arrivals(name) >= count);
    }

    /// The model's half. It also returns once the test is over.
    pub(super) fn wait(&self, name: &str) {
        if let Ok(mut arrivals) = File::options().create(true).append(true).open(self.file(name, "arrivals"))
        {
            arrivals.write_all(b".").unwrap();
        }
        while self.0.exists() && !self.file(name, "open").exists() {
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn file(&self, name: &str, kind: &str) -> PathBuf {
        self.0.join(format!("{name}.{kind}"))
    }
}
