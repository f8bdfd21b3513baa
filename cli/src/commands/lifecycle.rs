//! `status`, `shutdown` and `restart`, which work on a node of any release.

use std::time::Duration;

use tokio::time::timeout;
use troupe_protocol::{
    RELEASE,
    client::{NodeStatus, Reply, Request},
};
use troupe_runtime::Client;

use crate::{
    arguments::Format,
    connection::{Backoff, LocalHome, Start, call_once, lost, note_release_mismatch, unpack},
    failure::{Context, Exit, Result},
    node, os,
    terminal::{
        self, table,
        text::{self, one_line},
    },
};

/// How long `status` and `shutdown --force` wait for a running node to answer.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a process may take to exit, or to take the home's lock again, after releasing it.
const LOCK_GRACE: Duration = Duration::from_secs(3);

pub(super) async fn status(local: &LocalHome, format: Format) -> Result {
    let home = local.home.path().display();
    let found = timeout(REPLY_TIMEOUT, running_node(local)).await.map_err(|_| {
        let log = local.home.log_path();
        Exit::Failed.because(format!(
            "a node holds {home} but does not answer; see {}, or end it with `troupe shutdown --force`",
            log.display()
        ))
    })?;
    let (client, status) =
        found?.ok_or_else(|| Exit::Failed.because(format!("no node is running in {home}")))?;
    note_release_mismatch(&client);
    if format.json {
        return terminal::print_json(&status);
    }
    let kernels = text::count(status.kernels, "live kernel");
    let rows = [
        ("node", status.name),
        (
            "pid",
            format!(
                "{} ({})",
                status.pid,
                if node::has_background_keeper(&local.home) {
                    "in the background"
                } else {
                    "in the foreground"
                }
            ),
        ),
        ("version", status.version),
        ("home", status.home),
        (
            "peers",
            status.listen.map_or("not accepted".to_owned(), |address| format!("accepted on {address}")),
        ),
        ("up", text::time_since(status.started)),
        ("agents", format!("{} ({} running, {kernels})", status.agents, status.running)),
    ];
    let rows = rows.into_iter().chain(status.unreplicated.into_iter().map(|note| ("kept", note)));
    let rows = rows.chain(status.warnings.into_iter().map(|warning| ("warning", warning)));
    let rows: Vec<_> = rows.map(|(label, value)| [label.to_owned(), one_line(&value)]).collect();
    terminal::print_lines(&table::align(&rows))
}

pub(super) async fn shutdown(local: &LocalHome, force: bool) -> Result {
    if force {
        if let Ok(done) = timeout(REPLY_TIMEOUT, ask_to_shut_down(local, force)).await {
            return done;
        }
        let pid = node::recorded_pid(&local.home)
            .ok_or_else(|| Exit::Failed.because("the node does not answer, and its pid is unknown"))?;
        terminal::warn(&format!("the node does not answer; killing its process, {pid}"));
        // If a keeper starts a new node, the call below shuts that one down.
        os::kill(pid);
    }
    ask_to_shut_down(local, force).await
}

async fn ask_to_shut_down(local: &LocalHome, force: bool) -> Result {
    if let Some((client, _)) = ask_if_running(local, Request::Shutdown { force }).await? {
        until_gone(local, client.welcome().pid).await;
    } else if local.home.path().is_dir() {
        // A client may be waiting to restart a node that died just now.
        node::mark_shut_down(&local.home).context("cannot mark the shutdown")?;
    }
    Ok(())
}

pub(super) async fn restart(local: &LocalHome) -> Result {
    local.check_config()?;
    let mut status = match running_node(local).await? {
        Some((client, old)) => replace(local, client, &old).await?,
        None => start(local).await?,
    };
    // This keeper can only restart its own binary, and the upgrade was installed at another path.
    if node::has_background_keeper(&local.home) && status.version != RELEASE {
        os::terminate(status.pid);
        until_gone(local, status.pid).await;
        status = start(local).await?;
    }
    let NodeStatus { name, version, pid, .. } = status;
    terminal::print_line(&format!("node {name} runs troupe {version} as pid {pid}"))
}

async fn replace(local: &LocalHome, mut client: Client, old: &NodeStatus) -> Result<NodeStatus> {
    if old.version != RELEASE {
        node::set_next_binary(&local.home, &os::binary_path()?).context("cannot name the new binary")?;
    }
    call_once(&mut client, &Request::Restart).await.map(Some).or_else(lost)?;
    drop(client);
    let backoff = Backoff::default();
    loop {
        let mut client = local.connect(Start::After(LOCK_GRACE)).await?;
        match ask_status(&mut client).await? {
            Some(new) if (new.pid, new.started) != (old.pid, old.started) => return Ok(new),
            _ => backoff.wait().await,
        }
    }
}

async fn start(local: &LocalHome) -> Result<NodeStatus> {
    let status = ask_status(&mut local.connect(Start::AtOnce).await?).await?;
    status.ok_or_else(|| Exit::Failed.because("the node ended as it started; run `troupe doctor`"))
}

async fn running_node(local: &LocalHome) -> Result<Option<(Client, NodeStatus)>> {
    let Some((client, reply)) = ask_if_running(local, Request::Status).await? else { return Ok(None) };
    Ok(Some((client, unpack!(reply, Status { status }))))
}

/// `None` if no node runs. It starts none.
async fn ask_if_running(local: &LocalHome, request: Request) -> Result<Option<(Client, Reply)>> {
    let backoff = Backoff::default();
    while let Some(mut client) = local.connect_if_running().await? {
        match call_once(&mut client, &request).await.map(Some).or_else(lost)? {
            Some(reply) => return Ok(Some((client, reply))),
            None => backoff.wait().await,
        }
    }
    Ok(None)
}

/// `None` if the node is shutting down.
async fn ask_status(client: &mut Client) -> Result<Option<NodeStatus>> {
    let Some(reply) = call_once(client, &Request::Status).await.map(Some).or_else(lost)? else {
        return Ok(None);
    };
    Ok(Some(unpack!(reply, Status { status })))
}

/// Returns when the node's process and its keeper have exited.
async fn until_gone(local: &LocalHome, pid: u32) {
    let backoff = Backoff::default();
    while os::is_running(pid) && local.home.has_node() {
        backoff.wait().await;
    }
    // Bounded, since a program that embeds a node lives on, and another client may start a new keeper.
    let exits = async {
        while os::is_running(pid) || local.home.has_keeper() {
            backoff.wait().await;
        }
    };
    let _ = timeout(LOCK_GRACE, exits).await;
}
