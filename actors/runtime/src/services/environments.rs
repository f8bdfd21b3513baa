//! The environment that each family's kernels start in. Its secrets stay in memory; the rest is journaled.

use std::{collections::BTreeMap, sync::Arc};

use dashmap::DashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use troupe_protocol::{AgentId, Refusal, environment::Environment};
use troupe_providers::Proxies;

use crate::{
    storage::journal::{Fact, Journal, JournalError},
    support::{
        secrets::is_secret,
        settings::{Current, Providers, Settings, misconfigured},
        vault::Server,
    },
};

pub(crate) struct Environments {
    journal: Journal,
    settings: Settings,
    /// By root: the secrets that it started with or, after a restart, those of the latest command for it.
    secrets: DashMap<AgentId, Secrets>,
    /// Marks each change to any family's environment.
    changed: watch::Sender<()>,
    servers: DashMap<AgentId, Server>,
    proxies: DashMap<AgentId, Proxies>,
}

#[derive(Clone, PartialEq)]
enum Secrets {
    Own(Environment),
    Offered(Environment),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    plain: Environment,
    secrets: BTreeMap<String, u16>,
}

/// Why a family cannot use a model on this node.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unusable {
    /// A provider, key or password is missing, which a client or an edit may bring.
    #[error(transparent)]
    Unconfigured(#[from] Refusal),
    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl From<Unusable> for Refusal {
    fn from(error: Unusable) -> Self {
        match error {
            Unusable::Unconfigured(refusal) => refusal,
            Unusable::Journal(error) => error.into(),
        }
    }
}

impl Environments {
    pub(crate) fn new(journal: Journal, settings: Settings) -> Self {
        Self {
            journal,
            settings,
            secrets: DashMap::new(),
            changed: watch::Sender::default(),
            servers: DashMap::new(),
            proxies: DashMap::new(),
        }
    }

    pub(crate) async fn remember(&self, root: AgentId, client: &Environment) -> Result<(), JournalError> {
        let (secrets, plain) = split(without_provider_keys(client, &self.settings.current()));
        let hints = secrets.0.iter().map(|(name, value)| (name.clone(), hint(root, value)));
        self.journal
            .set_unsynced(Fact::Environment, root.to_string(), &Stored { plain, secrets: hints.collect() })
            .await?;
        self.secrets.insert(root, Secrets::Own(secrets));
        Ok(())
    }

    /// Replaces the family's environment with that of a client that continues it. It keeps its model server, so
    /// that no shell can send the conversation elsewhere, and the Python that its variables were made on.
    pub(crate) async fn renew(&self, root: AgentId, client: &Environment) -> Result<(), JournalError> {
        let earlier = self.stored_or_own(root).await?.plain;
        let mut renewed = client.clone();
        for name in Server::variables().chain(["TROUPE_KERNEL_PYTHON"]) {
            renewed.0.remove(name);
            renewed.0.extend(earlier.0.get(name).map(|value| (name.to_owned(), value.clone())));
        }
        self.remember(root, &renewed).await?;
        self.proxies.remove(&root);
        self.changed.send_replace(());
        Ok(())
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// A command addressed to a family may supply a new value for a secret that the family lost.
    pub(crate) fn offer(&self, root: AgentId, client: &Environment) {
        if !self.secrets.get(&root).is_some_and(|secrets| matches!(*secrets, Secrets::Own(_))) {
            let offered = Secrets::Offered(split(client.clone()).0);
            if self.secrets.insert(root, offered.clone()) != Some(offered) {
                self.changed.send_replace(());
            }
        }
    }

    /// The journaled part goes with the root's records.
    pub(crate) fn forget(&self, root: AgentId) {
        self.secrets.remove(&root);
        self.servers.remove(&root);
        self.proxies.remove(&root);
    }

    /// The providers that this family can use here.
    pub(crate) async fn providers(&self, root: AgentId) -> Result<Arc<Providers>, Unusable> {
        let server = self.server(root).await?;
        Ok(self.settings.current().providers(&server)?)
    }

    async fn server(&self, root: AgentId) -> Result<Server, JournalError> {
        if let Some(server) = self.servers.get(&root) {
            return Ok(server.clone());
        }
        let server = Server::of(&self.stored_or_own(root).await?.plain);
        Ok(self.servers.entry(root).or_insert(server).clone())
    }

    /// The proxies of the shell that started the family, or of this node if the family started elsewhere.
    pub(crate) async fn proxies(&self, root: AgentId) -> Result<Proxies, Unusable> {
        if let Some(proxies) = self.proxies.get(&root) {
            return Ok(proxies.clone());
        }
        let current = self.settings.current();
        let Stored { mut plain, secrets } = self.stored_or_own(root).await?;
        for (name, &hint) in secrets.iter().filter(|(name, _)| Proxies::VARIABLES.contains(&name.as_str())) {
            let value = self.find_secret(root, name, hint, &current).ok_or_else(|| {
                misconfigured(format!(
                    "a restart lost the password in {name}. Export it and run any troupe command."
                ))
            })?;
            plain.0.insert(name.clone(), value);
        }
        Ok(self.proxies.entry(root).or_insert(Proxies::from_environment(&plain)).clone())
    }

    /// Until the node restarts, the family's model requests use this client's proxies.
    pub(crate) fn reroute(&self, root: AgentId, client: &Environment) {
        self.proxies.insert(root, Proxies::from_environment(client));
    }

    /// Also names the secrets that a restart has lost, and that no client has brought since.
    pub(crate) async fn environment(
        &self,
        root: AgentId,
    ) -> Result<(Environment, Vec<String>), JournalError> {
        let (Stored { mut plain, secrets }, current) =
            (self.stored_or_own(root).await?, self.settings.current());
        let mut lost = Vec::new();
        for (name, hint) in secrets {
            match self.find_secret(root, &name, hint, &current) {
                Some(value) => drop(plain.0.insert(name, value)),
                None => lost.push(name),
            }
        }
        Ok((without_provider_keys(&plain, &current), lost))
    }

    /// Gives a new root another family's environment, as it is now.
    pub(crate) async fn inherit(&self, from: AgentId, to: AgentId) -> Result<Environment, JournalError> {
        let (environment, _) = self.environment(from).await?;
        self.remember(to, &environment).await.map(|()| environment)
    }

    /// The non-secret variables, unless the family started on another node.
    pub(crate) async fn plain(&self, root: AgentId) -> Result<Option<Environment>, JournalError> {
        Ok(self.stored(root).await?.map(|stored| stored.plain))
    }

    fn find_secret(&self, root: AgentId, name: &str, wanted: u16, current: &Current) -> Option<String> {
        let offered = match self.secrets.get(&root).as_deref() {
            Some(Secrets::Own(own)) => return own.0.get(name).cloned(),
            Some(Secrets::Offered(offered)) => offered.0.get(name).cloned(),
            None => None,
        };
        current.vault.values(name).find(|value| hint(root, value) == wanted).map(str::to_owned).or(offered)
    }

    /// A family that started on another node gets this node's environment.
    async fn stored_or_own(&self, root: AgentId) -> Result<Stored, JournalError> {
        let own = || Stored { plain: self.settings.current().vault.own().clone(), secrets: BTreeMap::new() };
        Ok(self.stored(root).await?.unwrap_or_else(own))
    }

    async fn stored(&self, root: AgentId) -> Result<Option<Stored>, JournalError> {
        self.journal.get(Fact::Environment, root.to_string()).await
    }
}

/// A hash that distinguishes one shell's value from another's, and is too short to reveal the value.
fn hint(root: AgentId, value: &str) -> u16 {
    crc32fast::hash(format!("{root}{value}").as_bytes()) as u16
}

/// For a process that serves every family.
pub(crate) fn without_secrets(environment: &Environment, current: &Current) -> Environment {
    split(without_provider_keys(environment, current)).1
}

/// Also removes copies of a key under other names.
fn without_provider_keys(environment: &Environment, current: &Current) -> Environment {
    let (variables, keys) = (current.config.key_variables(), current.keys());
    let is_key =
        |name: &String, value: &str| variables.contains(name) || keys.iter().any(|key| value.contains(key));
    environment.0.iter().filter(|(name, value)| !is_key(name, value)).collect()
}

/// The secrets, and the rest.
fn split(environment: Environment) -> (Environment, Environment) {
    let (secrets, plain) =
        environment.0.into_iter().partition(|(name, value)| !value.is_empty() && is_secret(name, value));
    (Environment(secrets), Environment(plain))
}
