//! The secrets that this node holds in memory: those of its own environment, and those that clients bring.

use std::collections::{BTreeMap, VecDeque};

use troupe_protocol::environment::Environment;

use super::secrets::is_secret;

/// Each address, and the key that goes only to the address that it came with.
const KEYED_ADDRESSES: [(&str, &str); 3] = [
    ("OPENAI_BASE_URL", "OPENAI_API_KEY"),
    ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    ("ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN"),
];
/// A family that starts without one of these has the node's own.
const CHOICES: [&str; 3] = ["OLLAMA_HOST", "OPENAI_MODEL", "ANTHROPIC_MODEL"];
/// Different shells may give one name different values, and each family wants its own back.
const VALUES_PER_NAME: usize = 16;

/// The variables that choose a provider's address or model. Each family keeps those that it started with,
/// so that no shell can send another's conversation or key elsewhere.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Server(BTreeMap<&'static str, String>);

/// A key's variable, and the address that it came with, if any.
type Address = (&'static str, Option<String>);

impl Server {
    pub(crate) fn of(environment: &Environment) -> Self {
        Self(
            Self::variables()
                .filter_map(|name| Some((name, environment.get(name)?.trim().to_owned())))
                .collect(),
        )
    }

    pub(crate) fn variables() -> impl Iterator<Item = &'static str> {
        KEYED_ADDRESSES.map(|(address, _)| address).into_iter().chain(CHOICES)
    }

    fn address(&self, variable: &'static str, key: &'static str) -> Address {
        (key, self.0.get(variable).cloned())
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Vault {
    own: Environment,
    /// Newest first.
    values: BTreeMap<String, VecDeque<String>>,
    server_keys: BTreeMap<Address, String>,
    /// From commands and renewals. Newest first.
    fetched_keys: VecDeque<String>,
}

impl Vault {
    pub(crate) fn new(own: Environment, key_variables: &[String]) -> Self {
        let mut vault = Self { own: own.clone(), ..Self::default() };
        vault.take(&own, key_variables);
        vault
    }

    pub(crate) fn own(&self) -> &Environment {
        &self.own
    }

    pub(crate) fn take(&mut self, client: &Environment, key_variables: &[String]) {
        let server = Server::of(client);
        for (address, key) in KEYED_ADDRESSES {
            self.server_keys
                .extend(client.get(key).map(|value| (server.address(address, key), value.to_owned())));
        }
        for (name, value) in &client.0 {
            if is_secret(name, value) || key_variables.contains(name) {
                let values = self.values.entry(name.clone()).or_default();
                values.retain(|known| known != value);
                values.push_front(value.clone());
                values.truncate(VALUES_PER_NAME);
            }
        }
    }

    /// Newest first.
    pub(crate) fn values<'v>(&'v self, name: &str) -> impl Iterator<Item = &'v str> + use<'v> {
        self.values.get(name).into_iter().flatten().map(String::as_str)
    }

    pub(crate) fn note_fetched_key(&mut self, key: &str) {
        self.fetched_keys.push_front(key.to_owned());
        self.fetched_keys.truncate(VALUES_PER_NAME);
    }

    pub(crate) fn fetched_keys(&self) -> impl Iterator<Item = &str> {
        self.fetched_keys.iter().map(String::as_str)
    }

    /// Each name, with each of its values that is a secret.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs =
            self.values.iter().flat_map(|(name, values)| values.iter().map(move |value| (&**name, &**value)));
        pairs.filter(|(name, value)| is_secret(name, value))
    }

    /// The node's environment with the newest of each key, as a family of that server may use them.
    pub(crate) fn environment_for(&self, server: &Server) -> Environment {
        let mut environment = self.own.clone();
        for name in self.values.keys() {
            let newest = self.values(name).find(|value| !value.trim().is_empty());
            environment.0.extend(newest.map(|value| (name.clone(), value.to_owned())));
        }
        for (address, key) in KEYED_ADDRESSES {
            environment.0.retain(|name, _| name != address && name != key);
            let value = self.server_keys.get(&server.address(address, key));
            environment.0.extend(value.map(|value| (key.to_owned(), value.clone())));
        }
        environment.0.extend(server.0.iter().map(|(&name, value)| (name.to_owned(), value.clone())));
        environment
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_only_to_the_server_that_it_came_with() {
        for (address, key) in KEYED_ADDRESSES {
            let one = Environment::from_iter([(address, "http://one"), (key, "key-one")]);
            let two = Environment::from_iter([(address, "http://two"), ("OTHER_KEY", "later")]);
            let mut vault = Vault::new(one.clone(), &[]);
            vault.take(&two, &[]);
            let seen = |client: &Environment| {
                let environment = vault.environment_for(&Server::of(client));
                [address, key, "OTHER_KEY"].map(|name| environment.get(name).unwrap_or("-").to_owned())
            };
            assert_eq!(seen(&one), ["http://one", "key-one", "later"]);
            assert_eq!(seen(&two), ["http://two", "-", "later"]);
            assert_eq!(seen(&Environment::default()), ["-", "-", "later"]);
        }
    }

    #[test]
    fn a_host_or_model_that_is_exported_after_the_nodes_start_counts() {
        for name in ["OLLAMA_HOST", "OPENAI_MODEL", "ANTHROPIC_MODEL"] {
            let vault = Vault::new(Environment::from_iter([(name, "early")]), &[]);
            let seen = |client| vault.environment_for(&Server::of(&client));
            assert_eq!(seen(Environment::from_iter([(name, "late")])).get(name), Some("late"));
            assert_eq!(seen(Environment::default()).get(name), Some("early"));
        }
    }
}
