//! The processes of a stdio server. They end when this is dropped, and when the node dies.

use std::{io, process::Stdio, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    task::JoinSet,
    time::timeout,
};

use super::launch::Program;
use crate::support::files;

const WATCHDOG: &str = include_str!("watchdog.sh");
const MARK: &str = "TROUPE_MCP_SERVER";
/// How much of the end of stderr is kept.
const TAIL_BYTES: usize = 2_000;
/// How far apart the end of a process and the ends of its pipes may be seen.
pub(super) const EXIT_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Process {
    server: Child,
    /// A watchdog that acts when its stdin closes, as it does when the node dies.
    _watchdog: Child,
    tail: Arc<Mutex<Vec<u8>>>,
    listener: JoinSet<()>,
}

impl Process {
    pub(super) fn start(program: &Program) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        if program.owns_cwd {
            files::create_private_dir(&program.cwd)?;
        }
        let mark = format!("{:032x}", fastrand::u128(..));
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "troupe-mcp-watchdog", &format!("{MARK}={mark}")])
            .env_clear()
            .env("PATH", format!("/usr/bin:/bin:{}", program.environment.get("PATH").unwrap_or_default()))
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group = watchdog.id().ok_or_else(|| io::Error::other("its watchdog has ended"))?;
        let mut server = Command::new(&program.command)
            .args(&program.args)
            .env_clear()
            .envs(&program.environment.0)
            .env(MARK, mark)
            .current_dir(&program.cwd)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(group.cast_signed())
            .spawn()?;
        let pipes = server.stdin.take().zip(server.stdout.take()).zip(server.stderr.take());
        let ((stdin, stdout), stderr) = pipes.ok_or_else(|| io::Error::other("it has no pipes"))?;
        let (tail, mut listener) = (Arc::<Mutex<Vec<u8>>>::default(), JoinSet::new());
        listener.spawn(keep_tail(stderr, tail.clone()));
        Ok((Self { server, _watchdog: watchdog, tail, listener }, stdin, stdout))
    }

    pub(super) async fn exited(&mut self) {
        let _ = self.server.wait().await;
    }

    /// How it ended, if it has, and the end of its stderr: a clause to add to an error.
    pub(super) async fn exit_report(&mut self) -> String {
        let _ =
            timeout(EXIT_WAIT, async { tokio::join!(self.server.wait(), self.listener.join_next()) }).await;
        let status = self.server.try_wait().ok().flatten().map(|status| format!(" ({status})"));
        let tail =
            String::from_utf8_lossy(&self.tail.lock()).replace(|c: char| c.is_control() && c != '\n', " ");
        let said = (!tail.trim().is_empty()).then(|| format!(". The end of its stderr:\n{}", tail.trim()));
        status.into_iter().chain(said).collect()
    }
}

async fn keep_tail(mut stderr: ChildStderr, tail: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = vec![0; 16 * 1024];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        let mut tail = tail.lock();
        tail.extend_from_slice(&buffer[..length]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}
