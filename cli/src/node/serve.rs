//! The process that holds a node. Its parent is the keeper.

use std::{thread, time::Duration};

use tokio::{runtime::Builder, time::timeout};
use troupe_protocol::RELEASE;
use troupe_runtime::{
    Client, ClientError, Ending, Home, Node, NodeOptions, StartError,
    keeper::{self, KeeperLink},
};

use super::{files, log::Log};
use crate::{
    arguments::{KeptNode, Serve},
    connection::LocalHome,
    failure::{Context, Exit, Failure, Result},
    os,
};

const LOCK_RETRY: Duration = Duration::from_millis(200);
/// Idle blocking threads are woken in turn, so a trickle of work keeps all that a burst once needed, each with its
/// stack and its allocator's cache. With tokio's 10 s, a busy node keeps over a hundred.
pub(super) const THREAD_IDLE: Duration = Duration::from_millis(100);

pub(crate) fn serve(local: LocalHome, KeptNode { keeper_version, serve: options }: KeptNode) -> Result {
    if keeper_version != keeper::VERSION {
        return Err(Exit::Incompatible.silently());
    }
    os::die_with_parent();
    let log = Log::start(local.home.log_path());

    // Use half the cores, leaving the rest for kernels and the journal. More threads mostly wake each other.
    let threads = thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    super::allocator::limit_arenas(threads).context("cannot start")?;
    let runtime = Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_keep_alive(THREAD_IDLE)
        .enable_all()
        .build()
        .context("cannot start")?;
    let ending = runtime.block_on(run_node(local, options, log));
    runtime.shutdown_background();

    match ending? {
        None | Some(Ending::Shutdown) => Ok(()),
        Some(Ending::Crashed) => Err(Exit::Crashed.because("the node's supervisor gave up")),
        Some(Ending::Restart) => Err(Exit::Restart.silently()),
    }
}

pub(super) fn already_running(home: &Home) -> Failure {
    Exit::Failed.because(format!(
        "a node is already running in {}. End it with `kill {}`, which keeps all work, and serve again. Or set TROUPE_HOME to another folder.",
        home.path().display(),
        files::recorded_pid(home).map_or_else(|| "PID".to_owned(), |pid| pid.to_string())
    ))
}

/// Runs the node until it ends. Returns `None` if a signal stopped it.
async fn run_node(local: LocalHome, options: Serve, log: Log) -> Result<Option<Ending>> {
    let Serve { name, listen, advertise, labels, role, join, .. } = options;
    let LocalHome { home, environment, .. } = local;
    os::ignore_sigxfsz().context("cannot catch signals")?;
    let mut stop_signal = std::pin::pin!(os::termination().context("cannot catch signals")?);
    let keeper = KeeperLink::open(os::take_stdin().context("cannot reach the keeper")?)
        .await
        .context("cannot reach the keeper")?;
    let watched = keeper.clone();
    tokio::spawn(async move {
        watched.closed().await;
        // The kernels are gone, and a new keeper may be waiting for the home.
        std::process::exit(Exit::Crashed as i32);
    });

    let starting = start(
        &home,
        keeper,
        NodeOptions { name, listen, advertise, labels, role, join, kept: true, environment },
    );
    let node = tokio::select! {
        started = starting => started,
        () = &mut stop_signal => return Ok(None),
    };
    let node = node.map_err(|error| match error {
        StartError::AlreadyRunning => Exit::Taken.silently(),
        StartError::Refused(refusal) => refusal.into(),
    })?;
    log.follow_rules(node.log_rules());
    let record =
        files::record_pid(&home).inspect_err(|error| tracing::warn!(%error, "cannot record the pid"));
    if let Err(error) = files::unmark_shut_down(&home) {
        tracing::warn!(%error, "cannot clear the mark of the last shutdown");
    }
    tracing::info!(pid = std::process::id(), "troupe {RELEASE} is serving {}", home.path().display());

    let ending = tokio::select! {
        ending = node.ended() => Some(ending),
        () = stop_signal => None,
    };
    if matches!(ending, Some(Ending::Shutdown))
        && let Err(error) = files::mark_shut_down(&home)
    {
        tracing::warn!(%error, "cannot mark the shutdown, so a waiting client may start the node again");
    }
    node.stop().await;
    tracing::info!("the node has stopped");
    drop(record);
    Ok(ending)
}

/// Retries while the lock's holder is not listening: a repair, or a node that is starting or stopping.
async fn start(home: &Home, keeper: KeeperLink, options: NodeOptions) -> Result<Node, StartError> {
    loop {
        let started = Node::start_under(Some(keeper.clone()), home.clone(), options.clone()).await;
        let nobody_listens = async || {
            matches!(
                timeout(LOCK_RETRY, Client::connect(home, &Default::default())).await,
                Ok(Err(ClientError::NoNode | ClientError::Disconnected(_)))
            )
        };
        if !matches!(started, Err(StartError::AlreadyRunning)) || !nobody_listens().await {
            return started;
        }
        tokio::time::sleep(LOCK_RETRY).await;
    }
}
