//! A kernel's process group.

use std::time::Duration;

use rustix::process::Signal;
use tokio::{sync::watch, time::timeout};

use crate::system;

const EXIT_REPORT_LIMIT: Duration = Duration::from_secs(5);

/// Kills the group when dropped.
#[derive(Debug)]
pub(crate) struct Process {
    pid: u32,
    /// How it ended, once the template reports that. The pid may then be reused, so it must not be signalled.
    exit: watch::Receiver<Option<String>>,
}

impl Process {
    /// Also returns the sender on which to report its exit.
    pub(crate) fn new(pid: u32) -> (Self, watch::Sender<Option<String>>) {
        let (report, exit) = watch::channel(None);
        (Self { pid, exit }, report)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.exit.borrow().is_some()
    }

    /// Signals the kernel alone, because its group also holds the processes of earlier cells.
    pub(crate) fn signal(&self, signal: Signal) {
        if !self.has_exited() {
            system::signal(self.pid, signal);
        }
    }

    /// Returns how it ended, as [`Self::exited`] does.
    pub(crate) async fn kill_and_wait(&self) -> String {
        self.kill();
        timeout(EXIT_REPORT_LIMIT, self.exited()).await.unwrap_or_else(|_| "died".to_owned())
    }

    pub(crate) fn kill(&self) {
        if !self.has_exited() {
            system::kill_group(self.pid);
        }
    }

    /// Waits for the exit, and describes it in words that continue "the kernel ...".
    pub(crate) async fn exited(&self) -> String {
        let mut exit = self.exit.clone();
        let how = exit.wait_for(Option::is_some).await.ok().and_then(|how| how.clone());
        how.unwrap_or_else(|| "ended with its keeper".to_owned())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
