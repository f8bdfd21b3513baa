//! The keeper: the node's parent process. It holds the kernels and jobs, and starts the node again after a crash or a
//! `restart`.

use std::{
    env,
    ffi::OsString,
    fs::File,
    future,
    path::{Path, PathBuf},
    pin::Pin,
    process::ExitStatus,
    time::Duration,
};

use tokio::{
    process::Command,
    runtime::Builder,
    time::{Instant, sleep, timeout},
};
use troupe_runtime::{
    Home,
    keeper::{self, Keeper},
};

use super::{
    files::{self, Place},
    log::Log,
    restarts::{MAX_CRASHES, Next, Policy},
    serve::{THREAD_IDLE, already_running},
};
use crate::{
    arguments::Serve,
    connection::{Backoff, LocalHome},
    failure::{Context, Exit, Result},
    os,
};

/// How long a node in the background may take to stop after SIGTERM.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long `serve` waits for another keeper that may be about to exit, as after a `kill`.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(3);

type StopSignal<'a> = Pin<&'a mut dyn Future<Output = ()>>;

pub(crate) fn keep(local: &LocalHome, options: &Serve) -> Result {
    // In the background the client has checked it already, or must stop an agent despite a bad configuration.
    if options.kept {
        os::leave_session();
    } else {
        local.check_config()?;
    }
    Log::start(local.home.log_path());
    if let Err(error) = os::raise_open_file_limit() {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let runtime = Builder::new_current_thread()
        .thread_keep_alive(THREAD_IDLE)
        .enable_all()
        .build()
        .context("cannot start")?;
    let successor = runtime.block_on(run(local, options));
    runtime.shutdown_background();
    let Some(binary) = successor? else { return Ok(()) };
    let mut again = std::process::Command::new(&binary);
    again.arg("serve").args(options.kept.then_some("--kept")).args(options.tethered.then_some("--tethered"));
    Err(os::replace_process(&mut again)).context(format!("cannot run {}", binary.display()))
}

/// Returns the binary that is to take this process over, if any.
async fn run(local: &LocalHome, options: &Serve) -> Result<Option<PathBuf>> {
    let _claim = if options.kept { None } else { Some(claim_foreground(local).await?) };
    os::ignore_sigxfsz().context("cannot catch signals")?;
    let signal = os::keeper_termination(options.kept).context("cannot catch signals")?;
    let stop = std::pin::pin!(async {
        tokio::select! {
            () = signal => {}
            () = stdin_closed(options.tethered) => {}
        }
    });
    let keeper = Keeper::start(local.home.kernels_dir());
    if options.expects_root {
        troupe_runtime::ready_python(&local.home, &local.environment)
            .into_iter()
            .for_each(|python| keeper.prepare(python));
    }
    let successor = tokio::select! {
        successor = run_nodes(&local.home, options, &keeper, stop) => successor,
        () = keeper.ended() => Err(Exit::Crashed.because("the keeper crashed; all work goes on at the next start")),
    };
    keeper.stop().await;
    successor
}

async fn run_nodes(
    home: &Home,
    options: &Serve,
    keeper: &Keeper,
    mut stop: StopSignal<'_>,
) -> Result<Option<PathBuf>> {
    let (mut binary, mut policy) = (os::binary_path()?, Policy::default());
    loop {
        // The home remembers the options once a node has started, and an invite is good only once.
        let arguments = match keeper.status().await.has_served {
            true => Vec::new(),
            false => env::args_os().skip(2).collect(),
        };
        let began = Instant::now();
        let Some(status) = run_node(&binary, arguments, keeper, options.kept, stop.as_mut()).await? else {
            return Ok(None);
        };
        let code = if os::was_terminated(status) { Some(0) } else { status.code() };
        let is_restart = code == Some(Exit::Restart as i32);
        if is_restart && let Some(next) = files::take_next_binary(home) {
            binary = next;
        }
        let pause: Pin<Box<dyn Future<Output = bool>>> = match policy.after(code, began.elapsed()) {
            Next::Stop => return Ok(None),
            Next::Fail(Exit::Taken) if !options.kept => return Err(already_running(home)),
            Next::Fail(exit) => return Err(exit.silently()),
            Next::GiveUp => {
                let message =
                    format!("the node crashed {MAX_CRASHES} times in a row ({status}); run `troupe doctor`");
                return Err(Exit::Failed.because(message));
            }
            // With nothing to hold, the keeper is upgraded too.
            Next::Start(_) if is_restart && keeper.status().await.is_empty => return Ok(Some(binary)),
            Next::Start(delay) => Box::pin(async move {
                tracing::info!("the node ended ({status}); starting it again in {} ms", delay.as_millis());
                sleep(delay).await;
                false
            }),
            Next::Retire => Box::pin(async {
                tracing::warn!(
                    "the new release cannot speak to these kernels, so it starts once their cells have ended"
                );
                keeper.retire().await;
                true
            }),
        };
        tokio::select! {
            has_retired = pause => if has_retired { return Ok(Some(binary)) },
            () = stop.as_mut() => return Ok(None),
        }
    }
}

/// The node's exit status, or `None` if the keeper was told to stop.
async fn run_node(
    binary: &Path,
    arguments: Vec<OsString>,
    keeper: &Keeper,
    is_in_background: bool,
    stop: StopSignal<'_>,
) -> Result<Option<ExitStatus>> {
    let mut node = Command::new(binary)
        .args(["__node", "--keeper-version", &keeper::VERSION.to_string()])
        .args(arguments)
        .stdin(keeper.connect().context("cannot start the node")?)
        .kill_on_drop(true)
        .spawn()
        .context(format!("cannot run {}", binary.display()))?;
    tokio::select! {
        biased;
        () = stop => {}
        status = node.wait() => return status.map(Some).context("cannot watch the node"),
    }
    node.id().into_iter().for_each(os::terminate);
    // In the foreground, it is for the user or the service manager to say how long saves may take.
    let _ = timeout(if is_in_background { STOP_TIMEOUT } else { Duration::MAX }, node.wait()).await;
    Ok(None)
}

/// Keeps clients from starting a node of their own while this keeper is between two.
async fn claim_foreground(local: &LocalHome) -> Result<File> {
    let home = &local.home;
    let unusable = format!("cannot use the home {}", home.path().display());
    home.create().context(&unusable)?;
    let (backoff, began) = (Backoff::default(), Instant::now());
    loop {
        match files::claim_keeper(home, Place::Foreground).context(&unusable)? {
            Some(claim) if !files::has_background_keeper(home) => return Ok(claim),
            _ if began.elapsed() > CLAIM_TIMEOUT => {
                return Err(already_running(home));
            }
            _ => {}
        }
        backoff.wait().await;
    }
}

async fn stdin_closed(watched: bool) {
    if !watched {
        return future::pending().await;
    }
    // A read error counts as end of input.
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
}
