//! How a client starts a keeper in the background, and learns why its node did not start.

use std::{
    io,
    path::PathBuf,
    process::{Child, Command},
};

use troupe_runtime::Home;

use super::{
    files::{self, Place},
    log::{LOG_BYTES, rotate},
};
use crate::{
    failure::{Context, Exit, Result},
    os,
};

pub(crate) struct Launch {
    keeper: Child,
    log: PathBuf,
    log_start: u64,
}

impl Launch {
    /// Starts a keeper, unless the home has one.
    pub(crate) fn begin(home: &Home, expects_root: bool) -> Result<Option<Self>> {
        let binary = os::binary_path()?;
        let start = || -> io::Result<_> {
            home.create()?;
            let Some(claim) = files::claim_keeper(home, Place::Background)? else { return Ok(None) };
            let log = os::open_private(&home.log_path())?;
            rotate(&log, &home.log_path(), LOG_BYTES)?;
            let log_start = log.metadata()?.len();
            os::close_inherited_on_exec();
            // The keeper inherits the lock as its stdin, so a second keeper can never start in between.
            let keeper = Command::new(binary)
                .args(["serve", "--kept"])
                .args(expects_root.then_some("--expects-root"))
                .env("TROUPE_HOME", home.path())
                .current_dir(home.path())
                .stdin(claim)
                .stdout(log.try_clone()?)
                .stderr(log)
                .spawn()?;
            Ok(Some(Self { keeper, log: home.log_path(), log_start }))
        };
        start().context(format!("cannot start a node in {}", home.path().display()))
    }

    /// Whether the keeper is still running. Fails if it exited because its node could not start.
    pub(crate) fn is_in_progress(&mut self) -> Result<bool> {
        let Some(status) = self.keeper.try_wait().context("cannot watch the keeper")? else {
            return Ok(true);
        };
        let exit = match status.code() {
            Some(code) if code == Exit::Taken as i32 => return Ok(false),
            Some(0) => return Err(Exit::Failed.because("the node was shut down as it started")),
            Some(code) if code == Exit::Usage as i32 => Exit::Usage,
            _ => Exit::Failed,
        };
        let cause = files::last_error(&self.log, self.log_start)
            .unwrap_or_else(|| format!("{status}; see {}", self.log.display()));
        Err(exit.because(format!("the node cannot start: {cause}")))
    }
}
