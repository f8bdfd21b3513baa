//! The task that owns the template process and its socket.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    process::Stdio,
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    process::{Child, ChildStderr},
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use troupe_protocol::{
    environment::Environment,
    kernel::{FromTemplate, ToTemplate, VERSION},
};

use crate::{
    KernelError, Python,
    failure::Failure,
    frames::{self, FrameReader},
    process::Process,
    stall::StallDetector,
    system,
};

/// Starting the template may take this many times as long as a fork.
const START_FACTOR: u32 = 2;
const STOP_LIMIT: Duration = Duration::from_secs(5);
/// Requests in flight. Few enough that neither side can fill the socket and wait for the other.
const FORKS_AT_ONCE: usize = 16;

type ForkReply = oneshot::Sender<Result<Process, KernelError>>;

#[derive(Debug)]
pub(crate) enum Request {
    Fork { channel: OwnedFd, output: OwnedFd, reply: ForkReply },
    Stop,
}

pub(crate) struct TemplateLink {
    child: Child,
    reader: FrameReader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
    stall: StallDetector,
    next_id: u64,
    forking: HashMap<u64, ForkReply>,
    kernels: HashMap<u32, watch::Sender<Option<String>>>,
}

impl TemplateLink {
    /// Returns once the template has sent its hello.
    pub(crate) async fn spawn(
        python: &Python,
        environment: &Environment,
        state_dir: &Path,
    ) -> Result<Self, Failure> {
        let (mut child, socket) = launch(python, environment, state_dir)?;
        let stderr_task = tokio::spawn(log_stderr(child.stderr.take()));
        let (reader, writer) = socket.into_split();
        let mut reader = FrameReader::new(reader);
        let (pid, limit) = (child.id().unwrap_or_default(), StallDetector::limit(environment));
        let mut start = StallDetector::new(pid, limit * START_FACTOR);
        let first_frame = tokio::select! {
            biased;
            frame = reader.next() => Some(frame),
            () = start.reached() => None,
        };
        let (problem, status) = match first_frame {
            Some(Ok(FromTemplate::Hello { version: VERSION })) => {
                let (stall, (forking, kernels)) = (StallDetector::new(pid, limit), Default::default());
                return Ok(Self { child, reader, writer, stall, next_id: 0, forking, kernels });
            }
            Some(Ok(other)) => (format!("its driver does not speak version {VERSION}: {other:?}"), None),
            Some(Err(_)) => match timeout(STOP_LIMIT, child.wait()).await {
                Ok(Ok(status)) => (format!("it ended ({status})"), Some(status)),
                _ => ("it closed its channel".to_owned(), None),
            },
            None => ("it hung".to_owned(), None),
        };
        let _ = child.kill().await;
        let last_line = timeout(STOP_LIMIT, stderr_task).await.ok().and_then(Result::ok).unwrap_or_default();
        let reason = format!("{problem}. {last_line}");
        Err(match status {
            Some(status) => Failure::of_exit(status, reason),
            None => Failure::Transient(reason),
        })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id().unwrap_or_default()
    }

    /// Publishes the number of kernels in `live`, and drops `live` once every process has ended.
    pub(crate) async fn serve(mut self, mut requests: mpsc::Receiver<Request>, live: watch::Sender<usize>) {
        loop {
            tokio::select! {
                biased;
                request = requests.recv(), if self.forking.len() < FORKS_AT_ONCE => match request {
                    Some(Request::Fork { channel, output, reply }) => self.fork(channel, output, reply).await,
                    Some(Request::Stop) | None => break,
                },
                frame = self.reader.next() => match frame {
                    Ok(frame) => self.handle_frame(frame),
                    Err(_) => break,
                },
                () = self.stall.reached(), if !self.forking.is_empty() => {
                    tracing::warn!("the kernel template has stopped answering, so it is killed");
                    let _ = self.child.start_kill();
                    break;
                }
            }
            live.send_replace(self.kernels.len() + self.forking.len());
        }
        drop(requests);
        self.end().await;
    }

    async fn fork(&mut self, channel: OwnedFd, output: OwnedFd, reply: ForkReply) {
        if self.forking.is_empty() {
            self.stall.reset();
        }
        self.next_id += 1;
        match self.send(&ToTemplate::Fork { id: self.next_id }, [channel, output]).await {
            Ok(()) => drop(self.forking.insert(self.next_id, reply)),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => drop(reply),
            Err(error) => drop(reply.send(Err(error.into()))),
        }
    }

    async fn send(&mut self, request: &ToTemplate, descriptors: [OwnedFd; 2]) -> io::Result<()> {
        let frame = frames::encode(request).map_err(io::Error::other)?;
        let socket: &UnixStream = self.writer.as_ref();
        let send = || system::send_descriptors(socket, &frame, descriptors.each_ref().map(AsFd::as_fd));
        let sent = socket.async_io(Interest::WRITABLE, send).await?;
        self.writer.write_all(&frame[sent..]).await
    }

    fn handle_frame(&mut self, frame: FromTemplate) {
        self.stall.reset();
        match frame {
            FromTemplate::Forked { id, pid } => {
                let (process, report) = Process::new(pid);
                self.kernels.insert(pid, report);
                self.reply(id, Ok(process));
            }
            FromTemplate::NotForked { id, reason } => self.reply(id, Err(io::Error::other(reason).into())),
            FromTemplate::Exited { pid, how } => {
                if let Some(report) = self.kernels.remove(&pid) {
                    report.send_replace(Some(how));
                }
            }
            FromTemplate::Hello { .. } => {}
        }
    }

    /// If the caller has given up, the process is dropped, which kills it.
    fn reply(&mut self, id: u64, result: Result<Process, KernelError>) {
        if let Some(reply) = self.forking.remove(&id) {
            let _ = reply.send(result);
        }
    }

    async fn end(mut self) {
        let kernels: Vec<u32> = self.kernels.keys().copied().collect();
        // The template does this too, unless it was killed.
        for (pid, report) in self.kernels.drain() {
            system::kill_group(pid);
            report.send_replace(Some("ended with the process that it was forked from".to_owned()));
        }
        drop((self.reader, self.writer));
        let has_cleaned_up =
            matches!(timeout(STOP_LIMIT, self.child.wait()).await, Ok(Ok(status)) if status.success());
        if !has_cleaned_up {
            let _ = self.child.start_kill();
            let _ = tokio::task::spawn_blocking(move || system::kill_tagged(&kernels)).await;
        }
    }
}

/// The socket goes in as standard input, the one way to pass a descriptor without unsafe code.
fn launch(python: &Python, environment: &Environment, state_dir: &Path) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = system::socket_pair()?;
    let child = python
        .driver_command("template", environment)
        .arg(std::path::absolute(state_dir)?)
        .args(&python.borrowed_packages)
        .stdin(theirs)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    Ok((child, ours))
}

/// Returns the last line, which in a traceback is the error.
async fn log_stderr(stderr: Option<ChildStderr>) -> String {
    let Some(stderr) = stderr else { return String::new() };
    let mut lines = BufReader::new(stderr).split(b'\n');
    let mut last = String::new();
    while let Ok(Some(line)) = lines.next_segment().await {
        last = String::from_utf8_lossy(&line).into_owned();
        tracing::warn!("kernel template: {last}");
    }
    last
}
