//! The environment that each family's kernels start in. Its secrets stay in memory; the rest is journaled.

use dashmap::DashMap;
use serde::{Deserialize, Serialize};
use troupe_protocol::{AgentId, environment::Environment};

use crate::{
    journal::{Fact, Journal, JournalError},
    secrets::is_secret,
    settings::{Current, Settings},
};

pub(crate) struct Families {
    journal: Journal,
    /// For the families whose root is on another node.
    node_environment: Environment,
    /// By root. A restart empties it.
    secrets: DashMap<AgentId, Environment>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    plain: Environment,
    secret_names: Vec<String>,
}

impl Families {
    pub(crate) fn new(journal: Journal, node_environment: Environment) -> Self {
        Self { journal, node_environment, secrets: DashMap::new() }
    }

    pub(crate) async fn remember(
        &self,
        root: AgentId,
        client: &Environment,
        current: &Current,
    ) -> Result<(), JournalError> {
        let (secrets, plain) = split(without_provider_keys(client, current));
        let stored = Stored { plain, secret_names: secrets.0.keys().cloned().collect() };
        self.journal.set(Fact::Environment, root.to_string(), Some(&stored)).await?;
        self.secrets.insert(root, secrets);
        Ok(())
    }

    /// The journaled part goes with the root's records.
    pub(crate) fn forget(&self, root: AgentId) {
        self.secrets.remove(&root);
    }

    /// If a restart lost one of the family's secrets, this waits until a client brings it, and says so.
    pub(crate) async fn environment(
        &self,
        root: AgentId,
        settings: &Settings,
        hinder: impl Fn(Option<String>),
    ) -> Result<Environment, JournalError> {
        let Some(Stored { mut plain, secret_names }) = self.stored(root).await? else {
            return Ok(without_provider_keys(&self.node_environment, &settings.current()));
        };
        let mut changes = settings.changes();
        loop {
            let current = changes.borrow_and_update().clone();
            let own = self.secrets.get(&root).map(|secrets| secrets.clone());
            let source = own.as_ref().unwrap_or(&current.vault);
            let Some(missing) = secret_names.iter().find(|name| !source.0.contains_key(*name)) else {
                hinder(None);
                let secrets = source.0.iter().filter(|(name, _)| secret_names.contains(name));
                plain.0.extend(secrets.map(|(name, value)| (name.clone(), value.clone())));
                return Ok(without_provider_keys(&plain, &current));
            };
            hinder(Some(format!(
                "waiting for the secret {missing}, which a restart lost. Export it and run any troupe command, or run `{missing}= troupe list` to go on without it."
            )));
            let _ = changes.changed().await;
        }
    }

    async fn stored(&self, root: AgentId) -> Result<Option<Stored>, JournalError> {
        self.journal.get(Fact::Environment, root.to_string()).await
    }
}

/// For a process that serves every family.
pub(crate) fn without_secrets(environment: &Environment, current: &Current) -> Environment {
    split(without_provider_keys(environment, current)).1
}

/// A copy of a key under another name goes too.
fn without_provider_keys(environment: &Environment, current: &Current) -> Environment {
    /// Local servers take keys such as `x` or `none`, which other variables hold by chance.
    const SHORTEST_REAL_KEY: usize = 12;
    let variables = current.config.key_variables();
    let keys = variables.iter().filter_map(|name| current.vault.get(name)).map(str::trim);
    let keys: Vec<&str> = keys.filter(|key| key.len() >= SHORTEST_REAL_KEY).collect();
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
