//! The process that holds a node, in the foreground or under a keeper.

use std::{future, process::Command, thread, time::Duration};

use tokio::{runtime::Builder, time::timeout};
use troupe_protocol::RELEASE;
use troupe_runtime::{Client, ClientError, Ending, Home, Node, NodeOptions, StartError};

use super::{files, log::Log};
use crate::{
    arguments::Serve,
    connection::LocalHome,
    failure::{Context, Exit, Result},
    os,
};

const LOCK_RETRY: Duration = Duration::from_millis(200);
/// Idle blocking threads are woken in turn, so a trickle of work keeps all that a burst once needed, each with its
/// stack and its allocator's cache. With tokio's 10 s, a busy node keeps over a hundred.
const THREAD_IDLE: Duration = Duration::from_millis(100);

pub(crate) fn serve(local: LocalHome, options: Serve) -> Result {
    let (kept, tethered) = (options.kept, options.tethered);
    // Under a keeper the client has checked it already, or must stop an agent despite a bad configuration.
    if !kept {
        local.check_config()?;
    }
    let log = Log::start(local.home.log_path());
    if let Err(error) = os::raise_open_file_limit() {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let binary = os::binary_path()?;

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
        Some(Ending::Crashed) => {
            let exit = if kept { Exit::Crashed } else { Exit::Failed };
            Err(exit.because("the node's supervisor gave up; its work goes on at the next start"))
        }
        Some(Ending::Restart) if kept => Err(Exit::Restart.silently()),
        Some(Ending::Restart) => {
            // The home remembers the other options, and an invite is good only once.
            let mut again = Command::new(&binary);
            again.arg("serve").args(tethered.then_some("--tethered"));
            Err(os::replace_process(&mut again)).context(format!("cannot run {}", binary.display()))
        }
    }
}

/// Runs the node until it ends. Returns `None` if a signal or a closed stdin stopped it.
async fn run_node(local: LocalHome, options: Serve, log: Log) -> Result<Option<Ending>> {
    let Serve { name, listen, advertise, labels, role, join, kept, tethered } = options;
    let LocalHome { home, environment } = local;
    os::ignore_sigxfsz().context("cannot catch signals")?;
    let signal = os::termination().context("cannot catch signals")?;
    let mut stop_signal = std::pin::pin!(async {
        tokio::select! {
            () = signal => {}
            () = stdin_closed(tethered) => {}
        }
    });

    let starting =
        start(&home, NodeOptions { name, listen, advertise, labels, role, join, kept, environment });
    let node = tokio::select! {
        started = starting => started,
        () = &mut stop_signal => return Ok(None),
    };
    let node = node.map_err(|error| match error {
        StartError::AlreadyRunning if kept => Exit::Taken.silently(),
        StartError::AlreadyRunning => Exit::Failed.because(format!(
            "a node is already running in {}. End it with `kill {}`, which keeps all work, and serve again. Or set TROUPE_HOME to another folder.",
            home.path().display(),
            files::recorded_pid(&home).map_or_else(|| "PID".to_owned(), |pid| pid.to_string())
        )),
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
async fn start(home: &Home, options: NodeOptions) -> Result<Node, StartError> {
    loop {
        let started = Node::start(home.clone(), options.clone()).await;
        let nobody_listens = async || {
            matches!(
                timeout(LOCK_RETRY, Client::connect(home, &Default::default())).await,
                Ok(Err(ClientError::NoNode))
            )
        };
        if !matches!(started, Err(StartError::AlreadyRunning)) || !nobody_listens().await {
            return started;
        }
        tokio::time::sleep(LOCK_RETRY).await;
    }
}

async fn stdin_closed(watched: bool) {
    if !watched {
        return future::pending().await;
    }
    // A read error counts as end of input.
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
}
