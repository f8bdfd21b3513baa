//! Everything that depends on the operating system: signals, descriptors and processes.

use std::{
    env, fs,
    fs::{File, OpenOptions},
    io,
    os::fd::{AsFd, OwnedFd},
    os::unix::{
        ffi::OsStrExt,
        fs::{OpenOptionsExt, PermissionsExt},
        process::{CommandExt, ExitStatusExt},
    },
    path::{Path, PathBuf},
    pin::pin,
    process::{Command, ExitStatus},
};

use rustix::{
    process::{self, Pid, Resource, Rlimit},
    termios::{self, LocalModes, OptionalActions, Termios},
};

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{Context, Exit, Result};

/// Catches Ctrl-C, so that it no longer ends the process.
pub(crate) struct Interrupts(Signal);

impl Interrupts {
    pub(crate) fn catch() -> Result<Self> {
        signal(SignalKind::interrupt()).map(Self).context("cannot catch Ctrl-C")
    }

    /// Runs `work` until it ends or Ctrl-C is pressed.
    pub(crate) async fn race<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            _ = self.0.recv() => None,
        }
    }

    /// As [`Self::race`], with Ctrl-C as a failure.
    pub(crate) async fn or_interrupted<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.race(work).await.unwrap_or_else(|| Err(Exit::Interrupted.silently()))
    }

    /// Lets `work` finish after one Ctrl-C, and returns `false` so that the caller undoes it. A second aborts it.
    pub(crate) async fn finish_first<T>(
        &mut self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, bool)> {
        let mut work = pin!(work);
        match self.race(&mut work).await {
            Some(done) => Ok((done?, true)),
            None => Ok((self.or_interrupted(work).await?, false)),
        }
    }
}

pub(crate) async fn until_interrupted(work: impl Future<Output = Result>) -> Result {
    Interrupts::catch()?.or_interrupted(work).await
}

/// While it lives, the terminal on stdin does not show what is typed. Ctrl-C must be caught meanwhile.
pub(crate) struct HiddenInput {
    before: Termios,
}

impl HiddenInput {
    pub(crate) fn begin() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut hidden = before.clone();
        hidden.local_modes.remove(LocalModes::ECHO);
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &hidden)?;
        Ok(Self { before })
    }
}

impl Drop for HiddenInput {
    fn drop(&mut self) {
        // This fails only if the terminal is gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
    }
}

/// Makes a write past the file size limit return an error instead of killing the process.
pub(crate) fn ignore_sigxfsz() -> io::Result<()> {
    signal(SignalKind::from_raw(process::Signal::XFSZ.as_raw())).map(drop)
}

/// Installs handlers for SIGTERM and SIGINT now. The future resolves when either arrives.
pub(crate) fn termination() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// As [`termination`]. In the background SIGQUIT counts too, and SIGHUP does nothing. Catching a signal also undoes an
/// inherited "ignore", which would otherwise reach every kernel.
pub(crate) fn keeper_termination(is_in_background: bool) -> io::Result<impl Future<Output = ()>> {
    let termination = termination()?;
    let mut quit =
        is_in_background.then(|| signal(SignalKind::hangup()).and(signal(SignalKind::quit()))).transpose()?;
    Ok(async move {
        tokio::select! {
            () = termination => {}
            Some(()) = async { quit.as_mut()?.recv().await } => {}
        }
    })
}

/// Has the system kill this process when its parent ends, even if it is stopped or stuck. Linux only.
pub(crate) fn die_with_parent() {
    #[cfg(target_os = "linux")]
    let _ = process::set_parent_process_death_signal(Some(process::Signal::KILL));
}

/// Leaves an empty stdin in its place, so that no child process inherits it.
pub(crate) fn take_stdin() -> io::Result<OwnedFd> {
    let taken = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(taken)
}

/// Detaches from the terminal, so that Ctrl-C and hang-ups do not reach this process.
pub(crate) fn leave_session() {
    // It fails only for a process that has done so before.
    let _ = process::setsid();
}

/// Runs the command in its own process group, so that the terminal's Ctrl-C does not reach it.
pub(crate) fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

/// Keeps inherited descriptors from child processes. A background child would hold a caller's pipe open.
pub(crate) fn close_inherited_on_exec() {
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
}

/// Each kernel and connection takes descriptors, and the usual soft limit is 1,024 or less.
pub(crate) fn raise_open_file_limit() -> io::Result<()> {
    /// The most that macOS accepts when its hard limit reads "unlimited".
    const OPEN_MAX: u64 = 10_240;
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
    let wanted = maximum.or(current.map(|current| current.max(OPEN_MAX)));
    Ok(process::setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum })?)
}

/// The path of this binary, or of the one that has replaced it.
pub(crate) fn binary_path() -> Result<PathBuf> {
    let path = env::current_exe().context("cannot find the troupe binary")?;
    // Linux adds this to the name of a file that was replaced.
    Ok(match path.as_os_str().as_bytes().strip_suffix(b" (deleted)") {
        Some(original) if !path.exists() => std::ffi::OsStr::from_bytes(original).into(),
        _ => path,
    })
}

/// Replaces this process with the command, and returns only if that failed.
pub(crate) fn replace_process(command: &mut Command) -> io::Error {
    command.exec()
}

/// Opens a file for appending, creating it for its owner alone.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).read(true).append(true).mode(0o600).open(path)
}

pub(crate) fn private_temporary_folder(prefix: &str) -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix(prefix).permissions(fs::Permissions::from_mode(0o700)).tempdir()
}

/// Sends SIGTERM, ignoring a process that has already exited.
pub(crate) fn terminate(pid: u32) {
    send(pid, process::Signal::TERM);
}

/// As [`terminate`], with SIGKILL.
pub(crate) fn kill(pid: u32) {
    send(pid, process::Signal::KILL);
}

/// Kills the process group of a command started with [`in_own_group`].
pub(crate) fn kill_group(leader: u32) {
    if let Some(leader) = as_pid(leader) {
        let _ = process::kill_process_group(leader, process::Signal::KILL);
    }
}

fn send(pid: u32, signal: process::Signal) {
    if let Some(pid) = as_pid(pid) {
        let _ = process::kill_process(pid, signal);
    }
}

/// Whether stdin is some process's stdout, as in a shell's pipeline. It is false where there is no `/proc`.
pub(crate) fn is_stdin_fed_by_a_command() -> bool {
    let Ok(pipe) = fs::read_link("/proc/self/fd/0") else { return false };
    let mut processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    pipe.as_os_str().as_bytes().starts_with(b"pipe:")
        && processes
            .any(|process| fs::read_link(process.path().join("fd/1")).is_ok_and(|stdout| stdout == pipe))
}

/// A zombie counts as not running, where `/proc` shows it.
pub(crate) fn is_running(pid: u32) -> bool {
    let is_zombie = fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('Z')));
    !is_zombie && as_pid(pid).is_some_and(|pid| process::test_kill_process(pid).is_ok())
}

/// Whether SIGTERM killed the process, as happens to a node before it installs its handler.
pub(crate) fn was_terminated(status: ExitStatus) -> bool {
    status.signal() == Some(process::Signal::TERM.as_raw())
}

fn as_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(pid.try_into().ok()?)
}
