//! What a node and its keeper say to each other, as length-prefixed JSON on a socket pair.

use std::{collections::VecDeque, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixStream, unix::OwnedReadHalf},
    sync::mpsc,
};
use troupe_protocol::{
    AgentId, Refusal,
    conversation::{CellResult, Restored},
    jobs::{JobCause, JobId, JobReport, NewJob},
};

use crate::{
    Command, KernelEvent, KernelOptions, Python, Secret,
    frames::{self, FrameError, FrameReader},
};

/// After an upgrade, a new node meets the keeper and the kernels of an earlier release. Raise this if those would
/// misread its frames or it would misread their host calls. They then finish their cells, save, and are replaced.
pub const VERSION: u32 = 2;

/// What passes through has been held to the limits of the kernel protocol.
const FRAME_BYTES: usize = u32::MAX as usize;

/// Random, and chosen by the node that starts the kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct KernelId(pub(super) u64);

/// How to start a kernel or a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub agent: AgentId,
    /// It is killed when the node's lease lapses.
    pub needs_lease: bool,
    pub python: Python,
    /// The keeper fills in `keys` and `secrets`.
    pub options: KernelOptions,
    /// Those in its own environment, which the node's list may lack.
    pub secrets: Vec<Secret>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// Providers' keys, and other secrets. They add to the earlier ones, which a restart of the node loses.
    pub keys: Vec<Secret>,
    pub secrets: Vec<Secret>,
    /// The bytes that one agent's processes may use.
    pub memory_limit: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    Rules(Rules),
    /// On the boot clock. With `only_sooner`, it cannot lengthen the lease.
    Lease {
        until: Duration,
        only_sooner: bool,
    },
    /// Starts this Python's template.
    Prepare(Python),
    /// They are blanked for the agent's kernel and jobs.
    AddSecrets(AgentId, Vec<Secret>),
    /// Answered by `Forked`. With `after_cell`, it is its agent's one kernel and outlives the node, and no later cell
    /// has begun. Otherwise it runs a script, and ends with the node.
    Fork {
        kernel: KernelId,
        launch: Box<Launch>,
        after_cell: Option<u64>,
    },
    /// Answered by `Attached`. The running cell's output and the open calls follow again.
    Attach(KernelId),
    Command(KernelId, Command),
    /// Kills the kernel, and forgets its results.
    Release(KernelId),
    /// Answered by `Done`, after the job's first report.
    StartJob {
        request: u64,
        id: JobId,
        launch: Box<Launch>,
        job: Box<NewJob>,
    },
    TerminateJob(JobId, JobCause),
    /// Kills the agent's jobs, and what ended ones have left behind. Answered by `Done`, after their last reports.
    KillJobs {
        request: u64,
        agent: AgentId,
        cause: JobCause,
    },
    /// The job's end is in the journal.
    ForgetJob(JobId),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    /// The first frame.
    Hello {
        kernels: Vec<(AgentId, KernelId)>,
        jobs: Vec<(AgentId, JobReport)>,
        memory: Vec<(AgentId, u64)>,
    },
    Forked(KernelId, Result<Restored, Refusal>),
    Attached(KernelId, Option<Kept>),
    Event(KernelId, KernelEvent),
    /// The kernel's process has ended, and its last events follow.
    Ending(KernelId),
    Job(AgentId, JobReport),
    Memory(AgentId, u64),
    Done {
        request: u64,
        result: Result<(), Refusal>,
    },
}

/// What the keeper holds of an agent's kernel.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub life: Life,
    pub running: Option<u64>,
    /// The latest results, which the node may not have committed.
    pub finished: VecDeque<(u64, CellResult)>,
    /// No later cell has begun.
    pub last_cell: u64,
    /// The open calls that a node has been given before, and may have acted on.
    pub repeated_calls: Vec<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Life {
    Live,
    /// It takes no more cells, and `Gone` follows.
    Ending,
    #[default]
    Gone,
}

/// Sending never waits, so neither side can block the other. What waits is bounded by the limits on a cell's streamed
/// output, on open calls and on jobs.
pub(super) fn open<Out: Serialize + Send + 'static, In>(
    socket: UnixStream,
) -> (mpsc::UnboundedSender<Out>, Incoming<In>) {
    const FRAMES_PER_WRITE: usize = 256;
    let (reader, mut writer) = socket.into_split();
    let (outbox, mut waiting) = mpsc::unbounded_channel::<Out>();
    tokio::spawn(async move {
        let mut batch = Vec::new();
        while waiting.recv_many(&mut batch, FRAMES_PER_WRITE).await > 0 {
            let encoded = batch.drain(..).map(|frame| frames::encode_within(FRAME_BYTES, &frame));
            match encoded.collect::<Result<Vec<_>, _>>() {
                Ok(bytes) if writer.write_all(&bytes.concat()).await.is_ok() => {}
                Ok(_) => return,
                Err(error) => {
                    return tracing::error!("cannot encode a frame between the node and its keeper: {error}");
                }
            }
        }
    });
    (outbox, Incoming(FrameReader::within(FRAME_BYTES, reader), std::marker::PhantomData))
}

pub(super) struct Incoming<T>(FrameReader<OwnedReadHalf>, std::marker::PhantomData<T>);

impl<T: DeserializeOwned> Incoming<T> {
    /// `None` once the other side has gone. Safe to cancel.
    pub(super) async fn next(&mut self) -> Option<T> {
        match self.0.next().await {
            Ok(frame) => Some(frame),
            Err(FrameError::Closed) => None,
            Err(error) => {
                tracing::error!("cannot read a frame between the node and its keeper: {error}");
                None
            }
        }
    }
}
