//! The demo's temporary folder. A separate process removes it, however the demo ends.
//!
//! That process waits for the end of a pipe that the demo and each node hold open.

use std::{
    io::{self, BufRead, BufReader, PipeWriter},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use backon::{BlockingRetryable, ConstantBuilder};

use crate::{
    failure::{Context, Exit, Result},
    folders, os, terminal,
};

/// A kernel that is dying with its node may still be writing, so removal is tried for a while.
const REMOVAL_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(50);

pub(super) struct Scratch {
    path: PathBuf,
    // Dropped in this order: the pipe closes, and then its reader is waited for.
    keep_alive: PipeWriter,
    _holder: Awaited,
}

impl Scratch {
    pub(super) fn create() -> Result<Self> {
        let binary = os::binary_path()?;
        let start = || -> io::Result<_> {
            let (reader, keep_alive) = io::pipe()?;
            let mut holder = os::in_own_group(&mut Command::new(binary))
                .arg("__scratch")
                .stdin(reader)
                .stdout(Stdio::piped())
                .spawn()?;
            let path = holder.stdout.take().and_then(|stdout| BufReader::new(stdout).lines().next());
            Ok((path.transpose()?, keep_alive, holder))
        };
        match start().context("cannot make a temporary folder")? {
            (Some(path), keep_alive, holder) => {
                Ok(Self { path: path.into(), keep_alive, _holder: Awaited(holder) })
            }
            // The process has printed its own error.
            (None, ..) => Err(Exit::Failed.silently()),
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// The folder stays for as long as this is open in any process.
    pub(super) fn keep_alive(&self) -> io::Result<PipeWriter> {
        self.keep_alive.try_clone()
    }
}

struct Awaited(Child);

impl Drop for Awaited {
    fn drop(&mut self) {
        // It reports its own failures.
        let _ = self.0.wait();
    }
}

/// The hidden command behind [`Scratch`].
pub(crate) fn hold_scratch_folder() -> Result {
    // Hidden, so that a survey of the temporary folder itself leaves it out.
    let folder = os::private_temporary_folder(".troupe-demo-").context("cannot make a temporary folder")?;
    terminal::print_line(&folders::absolute(folder.path()).context("cannot use the temporary folder")?)?;
    io::copy(&mut io::stdin(), &mut io::sink()).context("cannot wait for the demo")?;
    let remove = || std::fs::remove_dir_all(folder.path());
    remove.retry(REMOVAL_RETRIES).call().context("cannot remove the demo's temporary folder")
}
