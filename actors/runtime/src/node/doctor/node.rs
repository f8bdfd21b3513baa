//! The home's lock and socket, and the node behind them.

use std::{fs, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};
use troupe_net::local::HomeLock;
use troupe_protocol::{
    RELEASE,
    client::{NodeStatus, Reply, Request},
    environment::Environment,
};

use super::{
    Check, Finding,
    Health::{Bad, Fixed, Good, Warning},
};
use crate::{
    api::client::{Client, ClientError},
    storage::home::Home,
    support::files,
};

const LOCK: Check = Check("lock");
const MONITORING: Check = Check("monitoring");
const SOCKET: Check = Check("socket");
pub(super) const SOCKET_NAME: &str = "node.sock";
const ANSWER_LIMIT: Duration = Duration::from_secs(4);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// A stopping node first gives its kernels some seconds to save.
const STOP_LIMIT: Duration = Duration::from_secs(30);
/// Shorter than the next node takes to start.
const LOCK_AGAIN_AFTER: Duration = Duration::from_micros(200);

pub(super) enum Presence {
    Absent,
    Running(NodeStatus),
    /// A process holds the lock, but asking it for its status failed with this error.
    Silent(String),
    /// Why the lock cannot be checked.
    Unknown(String),
}

impl Presence {
    /// A node that is starting or stopping gets a few seconds to finish.
    pub(super) async fn find(home: &Home, environment: &Environment) -> Self {
        let deadline = Instant::now() + ANSWER_LIMIT;
        loop {
            match HomeLock::is_held(home.path()) {
                Ok(true) => {}
                Ok(false) => return Self::Absent,
                Err(error) => return Self::Unknown(error.to_string()),
            }
            let cause = match timeout_at(deadline, ask(home, environment, &Request::Status)).await {
                Ok(Ok(Reply::Status { status })) => return Self::Running(status),
                Ok(Ok(_)) => "its answer makes no sense".to_owned(),
                Ok(Err(ClientError::NoNode)) => "nothing listens on the socket".to_owned(),
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("no answer in {} s", ANSWER_LIMIT.as_secs()),
            };
            if Instant::now() + ASK_AGAIN_AFTER >= deadline {
                return Self::Silent(cause);
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
    }
}

async fn ask(home: &Home, environment: &Environment, request: &Request) -> Result<Reply, ClientError> {
    Client::connect(home, environment).await?.call(request).await
}

pub(super) fn lock(home: &Home, presence: &Presence) -> Finding {
    match presence {
        Presence::Absent => LOCK.finds(Good, "free; no node is running"),
        Presence::Running(NodeStatus { name, pid, version, .. }) if version == RELEASE => {
            LOCK.finds(Good, format!("held by node {name}, pid {pid}"))
        }
        Presence::Running(NodeStatus { name, pid, version, .. }) => LOCK.finds(
            Warning,
            format!(
                "node {name}, pid {pid}, runs release {version} and this is {RELEASE}. `troupe restart` replaces it, and all work goes on."
            ),
        ),
        Presence::Silent(cause) => LOCK.finds(
            Bad,
            format!(
                "a process holds the lock but does not answer ({cause}). See {}. Killing the pid in node.pid keeps all work; `troupe shutdown --force` also stops the families.",
                home.log_path().display()
            ),
        ),
        Presence::Unknown(cause) => {
            LOCK.finds(Bad, format!("{cause}. Set TROUPE_HOME to a folder of your own."))
        }
    }
}

pub(super) fn monitoring(presence: &Presence) -> Vec<Finding> {
    let Presence::Running(status) = presence else { return Vec::new() };
    status.warnings.iter().map(|warning| MONITORING.finds(Warning, warning)).collect()
}

pub(super) fn socket(home: &Home, presence: &Presence, fix: bool) -> Finding {
    let path = home.path().join(SOCKET_NAME);
    let stale = format!("{} was left by a node that did not end in order", path.display());
    match presence {
        Presence::Running(_) => SOCKET.finds(Good, format!("the node answers on {}", path.display())),
        Presence::Silent(_) | Presence::Unknown(_) => SOCKET.finds(Warning, "no node answers; see the lock"),
        Presence::Absent if path.symlink_metadata().is_err() => {
            SOCKET.finds(Good, "none, as no node is running")
        }
        Presence::Absent if !fix => SOCKET.finds(
            Warning,
            format!("{stale}. The next node replaces it, or `troupe doctor --fix` removes it."),
        ),
        // Only holding the lock proves that no node has bound the socket since.
        Presence::Absent => match HomeLock::try_acquire(home.path())
            .and_then(|lock| lock.map(|_held| fs::remove_file(&path)).transpose())
        {
            Ok(Some(())) => SOCKET.finds(Fixed, format!("{stale}, and is now removed")),
            Ok(None) => SOCKET.finds(Good, "a node has just started and replaces the stale socket"),
            Err(error) => {
                SOCKET.finds(Bad, format!("{stale}, and cannot be removed: {error}. Remove it by hand."))
            }
        },
    }
}

/// Takes the home's lock. A node that holds it is asked to restart, which keeps all its work, and the lock
/// is taken as it exits. The node that was to follow it then finds the home taken and gives up.
pub(super) async fn take_over(home: &Home, environment: &Environment) -> Result<HomeLock, String> {
    let deadline = Instant::now() + STOP_LIMIT;
    let mut patience = Duration::ZERO;
    while Instant::now() < deadline {
        let watched = home.clone();
        let taken = files::blocking(move || take_within(&watched, patience));
        // Asking again is harmless, and reaches the next node if that node got the lock first.
        let asked = async {
            if !patience.is_zero() {
                let _ = tokio::time::timeout(patience, ask(home, environment, &Request::Restart)).await;
            }
        };
        if let Some(lock) = tokio::join!(taken, asked).0.map_err(|error| error.to_string())? {
            return Ok(lock);
        }
        patience = Duration::from_secs(1);
    }
    Err(format!(
        "the node did not let go of the home in {} s. End it with SIGTERM, which keeps all work, and try again.",
        STOP_LIMIT.as_secs()
    ))
}

fn take_within(home: &Home, patience: Duration) -> std::io::Result<Option<HomeLock>> {
    let deadline = Instant::now() + patience;
    loop {
        match HomeLock::try_acquire(home.path())? {
            None if Instant::now() < deadline => std::thread::sleep(LOCK_AGAIN_AFTER),
            taken => return Ok(taken),
        }
    }
}
