//! The process that kernels are forked from.

use std::{
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe,
    sync::{Semaphore, mpsc, oneshot, watch},
    time::timeout,
};
use troupe_protocol::{
    conversation::Restored,
    environment::Environment,
    jobs::NewJob,
    kernel::{FromKernel, Loading, Start, ToKernel},
};

use crate::{
    Kernel, KernelError, KernelOptions, Python,
    failure::{Failure, retry_transient},
    frames::{self, FrameReader},
    memory::MemoryQueue,
    system,
    task::Connection,
    template_link::{Request, TemplateLink},
};

/// Limits the forks that are waiting, since each holds open descriptors.
const WAITING_FORKS: usize = 32;
/// Leaves the processors to the kernel that is starting.
const SPARE_DELAY: Duration = Duration::from_millis(5);
const SPARE_KEPT: Duration = Duration::from_secs(2);
/// Read by `snapshot/keys.py`.
const KEY_FINGERPRINTS: &str = "TROUPE_KEY_MARKS";

/// Asks for a process that waits to be told which kernel it is.
type AskForSpare = oneshot::Sender<oneshot::Sender<Connection>>;

/// A cheap handle. Dropping the last clone ends the template and all its kernels.
#[derive(derive_more::Debug, Clone)]
pub struct Template {
    requests: mpsc::Sender<Request>,
    live_kernels: watch::Receiver<usize>,
    memory: Arc<MemoryQueue>,
    forks: Arc<Semaphore>,
    #[debug(skip)]
    spare: Arc<Mutex<Option<AskForSpare>>>,
    has_forked: Arc<AtomicBool>,
    pid: u32,
}

/// A new process's first frame, or how it died.
enum Started {
    Answered(Box<Connection>, FromKernel),
    Died(String),
}

impl Template {
    /// Resolves once the imports are done. The template's own environment is exactly `environment`.
    /// `state_dir` holds the locks that limit how many kernels save at once.
    ///
    /// A start that is killed or hangs is tried again. A shared environment that turns out to be broken is
    /// rebuilt first.
    pub async fn start(
        python: &Python,
        environment: &Environment,
        state_dir: &Path,
    ) -> Result<Template, KernelError> {
        let mut link = retry_transient(|| TemplateLink::spawn(python, environment, state_dir)).await;
        if let Err(Failure::Permanent(reason)) = &link {
            tracing::warn!("the kernel template did not start: {reason}");
            let python = python.repair().await?;
            link = retry_transient(|| TemplateLink::spawn(&python, environment, state_dir)).await;
        }
        let link = link.map_err(|failure| KernelError::TemplateStart {
            python: python.executable().to_owned(),
            reason: failure.to_string(),
        })?;
        let (requests, inbox) = mpsc::channel(WAITING_FORKS);
        let (live, live_kernels) = watch::channel(0);
        let pid = link.pid();
        tokio::spawn(link.serve(inbox, live));
        let forks = Arc::new(Semaphore::new(WAITING_FORKS));
        Ok(Template {
            requests,
            live_kernels,
            memory: Arc::default(),
            forks,
            spare: Arc::default(),
            has_forked: Arc::default(),
            pid,
        })
    }

    /// Starts a kernel and restores its variables. While less than 256 MiB of memory is available and
    /// another kernel is live, starts queue, for up to 30 s each. A template that hangs is killed, and the
    /// error is `TemplateGone`.
    pub async fn fork(&self, options: KernelOptions) -> Result<(Kernel, Restored), KernelError> {
        let live_kernels = || {
            self.live_kernels
                .borrow()
                .saturating_sub(self.spare.lock().as_ref().is_some_and(|ask| !ask.is_closed()).into())
        };
        self.memory.wait(system::available_memory, live_kernels).await;
        let mut cause = String::new();
        let secrets = options.keys.and(&options.secrets);
        for loading in [Loading::Direct, Loading::Careful, Loading::Skip] {
            match self.start_process(start_frame(&options, loading).await?).await? {
                Started::Answered(connection, FromKernel::Ready { mut restored }) => {
                    let reasons = restored.missing.iter_mut().map(|missing| &mut missing.reason);
                    reasons.chain(&mut restored.remarks).for_each(|text| secrets.blank(text));
                    return Ok((Kernel::new(*connection, &options), restored));
                }
                Started::Answered(..) => cause = "gave a wrong answer".to_owned(),
                Started::Died(how) => cause = how,
            }
        }
        secrets.blank(&mut cause);
        Err(KernelError::Start(format!("it {cause}")))
    }

    /// The fork and its page faults are most of a kernel's start. So while kernels start often, the next one's process is
    /// forked ahead of time.
    fn fork_spare(&self) {
        let (template, (ask, mut asked)) = (self.clone(), oneshot::channel());
        *self.spare.lock() = Some(ask);
        tokio::spawn(async move {
            // A kernel that starts this soon forks for itself.
            if timeout(SPARE_DELAY, &mut asked).await.is_ok() {
                return;
            }
            let spare = template.connect().await;
            drop(template);
            if let (Ok(spare), Ok(Ok(reply))) = (spare, timeout(SPARE_KEPT, asked).await) {
                drop(reply.send(spare));
            }
        });
    }

    async fn next_process(&self) -> Result<Connection, KernelError> {
        let (reply, spare) = oneshot::channel();
        drop(self.spare.lock().take().map(move |ask| ask.send(reply)));
        let connection = match spare.await {
            Ok(spare) if !spare.process.has_exited() => spare,
            _ => self.connect().await?,
        };
        if self.has_forked.swap(true, Ordering::Relaxed) {
            self.fork_spare();
        }
        Ok(connection)
    }

    /// Starts the process that runs a job, under the confinement of a kernel with these options. Also returns the
    /// pid of the job's shell.
    pub(crate) async fn start_job(
        &self,
        options: &KernelOptions,
        job: NewJob,
    ) -> Result<(Connection, u32), KernelError> {
        let start = Start { job: Some(job), ..start_frame(options, Loading::Skip).await? };
        match self.start_process(start).await? {
            Started::Answered(connection, FromKernel::JobStarted { pid }) => Ok((*connection, pid)),
            Started::Answered(..) => Err(KernelError::Start("it gave a wrong answer".to_owned())),
            Started::Died(how) => Err(KernelError::Start(format!("it {how}"))),
        }
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.requests.is_closed()
    }

    /// Resolves when the template process has died.
    pub async fn exited(&self) {
        let mut live = self.live_kernels.clone();
        while live.changed().await.is_ok() {}
    }

    /// Ends the template and every kernel, and waits for that.
    pub async fn stop(&self) {
        let _ = self.requests.send(Request::Stop).await;
        self.exited().await;
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    async fn start_process(&self, start: Start) -> Result<Started, KernelError> {
        let start = frames::encode(&ToKernel::Start(Box::new(start)))
            .map_err(|error| KernelError::Start(format!("its options cannot be sent: {error}")))?;
        let mut connection = self.next_process().await?;
        // A kernel that is already dead shows in the read below.
        let _ = connection.writer.write_all(&start).await;
        let first_frame = tokio::select! {
            biased;
            frame = connection.reader.next() => frame.ok(),
            _ = connection.process.exited() => None,
        };
        match first_frame {
            Some(FromKernel::NotReady { reason }) => Err(KernelError::Start(reason)),
            Some(frame) => Ok(Started::Answered(Box::new(connection), frame)),
            None => {
                let how = connection.process.kill_and_wait().await;
                let printed = system::take_buffered(&connection.output).unwrap_or_default();
                let printed = String::from_utf8_lossy(&printed);
                let last_line = printed.lines().next_back().unwrap_or_default();
                Ok(Started::Died(format!("{how}. {}", last_line.escape_debug())))
            }
        }
    }

    async fn connect(&self) -> Result<Connection, KernelError> {
        let _turn = self.forks.acquire().await;
        let (ours, channel) = system::socket_pair()?;
        let (reader, writer) = ours.into_split();
        let (output, their_output) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let (reply, forked) = oneshot::channel();
        let request = Request::Fork { channel, output: their_output.into(), reply };
        // A request that cannot be sent is dropped, with its `reply`.
        drop(self.requests.send(request).await);
        let Ok(process) = forked.await else {
            // Wait for the exit, so that a caller who retries is not given this dead template again.
            self.exited().await;
            return Err(KernelError::TemplateGone);
        };
        let process = Arc::new(process?);
        Ok(Connection { process, reader: FrameReader::new(reader), writer, output })
    }
}

/// Paths are made absolute, because the template's folder is not the node's.
async fn start_frame(options: &KernelOptions, loading: Loading) -> Result<Start, KernelError> {
    let absolute = |path: &Path| {
        std::path::absolute(path).map_err(|error| KernelError::Start(format!("{path:?}: {error}")))
    };
    let context = options.context.as_ref().map(|(path, format)| absolute(path).map(|path| (path, *format)));
    let mut environment = options.environment.clone();
    environment
        .0
        .extend(options.keys.fingerprints().map(|fingerprints| (KEY_FINGERPRINTS.to_owned(), fingerprints)));
    let sandbox = match options.sandbox.clone() {
        Some(mut sandbox) => {
            let folders =
                options.skills.iter().flat_map(|skill| skill.dependencies.iter().chain([&skill.folder]));
            sandbox.readable.extend(folders.filter_map(|folder| folder.canonicalize().ok()));
            Some(system::blocking(move || Ok(sandbox.confinement())).await?)
        }
        None => None,
    };
    Ok(Start {
        cwd: absolute(&options.cwd)?,
        environment,
        secret_names: options.secret_names.clone(),
        session_dir: absolute(&options.session_dir)?,
        context: context.transpose()?,
        snapshots: options.snapshots.is_some(),
        reports_saves: options.snapshots.is_some_and(|snapshots| snapshots.reports_saves),
        save_history: options.save_history,
        skills: options.skills.clone(),
        loading,
        sandbox,
        start_in: options.start_in.clone(),
        copy: options.copy.clone(),
        python: options.python.clone(),
        packages: options.packages.as_deref().map(absolute).transpose()?,
        job: None,
    })
}
