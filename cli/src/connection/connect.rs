//! The home that a command works with, and reaching its node, which may be starting, restarting, slow or absent.

use std::time::Duration;

use smart_default::SmartDefault;
use tokio::time::{Instant, sleep, timeout};
use troupe_config::Config;
use troupe_protocol::{
    client::{Reply, Request},
    environment::Environment,
};
use troupe_runtime::{Client, Home};

use super::{Connection, lost};
use crate::{
    failure::{Exit, Result},
    node::{self, Launch},
    terminal,
};

/// How long a command waits for its node before it tells the user.
const NOTICE_DELAY: Duration = Duration::from_secs(3);

/// How long to wait for a running node to reload its configuration.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(2);

/// When a client that finds no node starts one. All but `AtOnce` respect a `shutdown`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    AtOnce,
    After(Duration),
    Never,
}

#[derive(Clone)]
pub(crate) struct LocalHome {
    pub home: Home,
    pub environment: Environment,
    /// The command starts or continues a root.
    pub expects_root: bool,
}

impl LocalHome {
    pub(crate) fn from_process() -> Result<Self> {
        let environment = troupe_runtime::process_environment();
        Ok(Self { home: Home::from_environment(&environment)?, environment, expects_root: false })
    }

    pub(crate) fn config(&self) -> Result<Config> {
        Ok(Config::load(self.home.path(), &self.environment)?)
    }

    /// One request on a connection of its own.
    pub(crate) async fn call(&self, request: Request) -> Result<Reply> {
        Connection::open(self).await?.call(&request).await
    }

    /// Shows the configuration's warnings, and fails on a wrong value.
    pub(crate) fn check_config(&self) -> Result {
        self.home.check_config(&self.environment)?.iter().for_each(|warning| terminal::warn(warning));
        Ok(())
    }

    /// Waits for as long as a node or keeper holds the home's lock, however slow it is.
    pub(crate) async fn connect(&self, start: Start) -> Result<Client> {
        self.with_notice_if_slow(self.keep_trying(start), start == Start::Never).await
    }

    /// Connects to a node that is running or starting. Never starts one.
    pub(crate) async fn connect_if_running(&self) -> Result<Option<Client>> {
        let connecting = async {
            let backoff = Backoff::default();
            loop {
                match self.try_connect().await? {
                    None if self.is_held() => backoff.wait().await,
                    found => return Ok(found),
                }
            }
        };
        self.with_notice_if_slow(connecting, false).await
    }

    /// Makes a running node reload its configuration, which it does whenever a client connects.
    pub(crate) async fn reload_node(&self) {
        let _ = timeout(RELOAD_TIMEOUT, self.try_connect()).await;
    }

    async fn with_notice_if_slow<T>(&self, connecting: impl Future<Output = T>, awaits_serve: bool) -> T {
        let mut connecting = std::pin::pin!(connecting);
        if let Ok(connected) = timeout(NOTICE_DELAY, &mut connecting).await {
            return connected;
        }
        terminal::note(&if awaits_serve && !self.is_held() {
            "the node is gone; waiting for `troupe serve` to run again".to_owned()
        } else {
            format!("waiting for the node in {} to answer", self.home.path().display())
        });
        connecting.await
    }

    fn is_held(&self) -> bool {
        self.home.has_keeper() || self.home.has_node()
    }

    pub(crate) async fn try_connect(&self) -> Result<Option<Client>> {
        Client::connect(&self.home, &self.environment).await.map(Some).or_else(lost)
    }

    async fn keep_trying(&self, start: Start) -> Result<Client> {
        let backoff = Backoff::default();
        let mut launch: Option<Launch> = None;
        let mut last_held = Instant::now();
        loop {
            if let Some(client) = self.try_connect().await? {
                return Ok(client);
            }
            if let Some(keeper) = &mut launch {
                if !keeper.is_in_progress()? {
                    launch = None;
                }
            } else if self.is_held() {
                last_held = Instant::now();
            } else {
                let is_due = match start {
                    Start::AtOnce => true,
                    _ if node::was_shut_down(&self.home) => {
                        return Err(Exit::Failed.because("the node was shut down"));
                    }
                    Start::After(delay) => last_held.elapsed() >= delay,
                    Start::Never => false,
                };
                if is_due {
                    launch = Launch::begin(&self.home, self.expects_root)?;
                }
            }
            backoff.wait().await;
        }
    }
}

/// The delay between polls: a tenth of the time waited so far, so short waits are quick and long ones cheap.
#[derive(SmartDefault)]
pub(crate) struct Backoff(#[default(Instant::now())] Instant);

impl Backoff {
    pub(crate) async fn wait(&self) {
        sleep((self.0.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200))).await;
    }
}
