//! The demo's temporary folder. A separate process removes it, however the demo ends.
//!
//! That process waits for the end of a pipe that the demo and each node hold open.

use std::{
    io::{self, BufRead, BufReader, PipeWriter},
    path::PathBuf,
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
    pub path: PathBuf,
    /// The folder stays for as long as a clone of this is open in any process.
    pub keep_alive: PipeWriter,
    /// Must come last, so that the pipe has closed when its reader is waited for.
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
        let (path, keep_alive, holder) = start().context("cannot make a temporary folder")?;
        // With no path, the process has printed its own error.
        let path = path.ok_or_else(|| Exit::Failed.silently())?.into();
        Ok(Self { path, keep_alive, _holder: Awaited(holder) })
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
