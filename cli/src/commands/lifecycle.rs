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
    failure::{Context, Exit, Result},
    node, os,
    session::{Pause, Place, Start, call_once, lost, remark_on_release, unpack},
    terminal::{
        self, table,
        text::{self, one_line},
    },
};

/// How long `status` and `shutdown --force` give a node that holds the home to answer.
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// How long a process may take from freeing its lock to being gone, or to taking the lock again.
const HANDOVER: Duration = Duration::from_secs(3);

pub(super) async fn status(place: &Place, format: Format) -> Result {
    let home = place.home.path().display();
    let found = timeout(ANSWER_TIME, running_node(place)).await.map_err(|_| {
        let log = place.home.log_path();
        Exit::Failed.because(format!(
            "a node holds {home} but does not answer; see {}, or end it with `troupe shutdown --force`",
            log.display()
        ))
    })?;
    let (client, status) =
        found?.ok_or_else(|| Exit::Failed.because(format!("no node is running in {home}")))?;
    remark_on_release(&client);
    if format.json {
        return terminal::print_json(&status);
    }
    let kernels = text::count(status.kernels, "live kernel");
    let rows = [
        ("node", status.name),
        (
            "pid",
            format!("{} ({})", status.pid, if status.kept { "under a keeper" } else { "in the foreground" }),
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

pub(super) async fn shutdown(place: &Place, force: bool) -> Result {
    if force {
        if let Ok(done) = timeout(ANSWER_TIME, ask_to_shut_down(place, force)).await {
            return done;
        }
        let pid = node::recorded_pid(&place.home)
            .ok_or_else(|| Exit::Failed.because("the node does not answer, and its pid is unknown"))?;
        terminal::warn(&format!("the node does not answer; killing its process, {pid}"));
        // If a keeper starts another, that one is asked in its turn.
        os::kill(pid);
    }
    ask_to_shut_down(place, force).await
}

async fn ask_to_shut_down(place: &Place, force: bool) -> Result {
    if let Some((client, _)) = ask_if_running(place, Request::Shutdown { force }).await? {
        until_gone(place, client.welcome().pid).await;
    } else if place.home.path().is_dir() {
        // A client may be waiting to restart a node that died just now.
        node::mark_shut_down(&place.home).context("cannot mark the shutdown")?;
    }
    Ok(())
}

pub(super) async fn restart(place: &Place) -> Result {
    place.check_config()?;
    let mut status = match running_node(place).await? {
        Some((client, old)) => replace(place, client, &old).await?,
        None => start(place).await?,
    };
    // A keeper starts the binary at its own path, and an upgrade may have put this one elsewhere.
    if status.kept && status.version != RELEASE {
        os::terminate(status.pid);
        until_gone(place, status.pid).await;
        status = start(place).await?;
    }
    let NodeStatus { name, version, pid, .. } = status;
    terminal::print_line(&format!("node {name} runs troupe {version} as pid {pid}"))
}

async fn replace(place: &Place, mut client: Client, old: &NodeStatus) -> Result<NodeStatus> {
    call_once(&mut client, &Request::Restart).await.map(Some).or_else(lost)?;
    drop(client);
    let mut pause = Pause::default();
    loop {
        let mut client = place.connect(Start::After(HANDOVER)).await?;
        match ask_status(&mut client).await? {
            Some(new) if (new.pid, new.started) != (old.pid, old.started) => return Ok(new),
            _ => pause.take().await,
        }
    }
}

async fn start(place: &Place) -> Result<NodeStatus> {
    let status = ask_status(&mut place.connect(Start::AtOnce).await?).await?;
    status.ok_or_else(|| Exit::Failed.because("the node ended as it started; run `troupe doctor`"))
}

async fn running_node(place: &Place) -> Result<Option<(Client, NodeStatus)>> {
    let Some((client, reply)) = ask_if_running(place, Request::Status).await? else { return Ok(None) };
    Ok(Some((client, unpack!(reply, Status { status }))))
}

/// `None` if no node runs. It starts none.
async fn ask_if_running(place: &Place, request: Request) -> Result<Option<(Client, Reply)>> {
    let mut pause = Pause::default();
    while let Some(mut client) = place.connect_if_running().await? {
        match call_once(&mut client, &request).await.map(Some).or_else(lost)? {
            Some(reply) => return Ok(Some((client, reply))),
            None => pause.take().await,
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
async fn until_gone(place: &Place, pid: u32) {
    let mut pause = Pause::default();
    while os::is_running(pid) && place.home.has_node() {
        pause.take().await;
    }
    // Bounded, since a program that embeds a node lives on, and another client may start a new keeper.
    let exits = async {
        while os::is_running(pid) || node::has_keeper(&place.home) {
            pause.take().await;
        }
    };
    let _ = timeout(HANDOVER, exits).await;
}
