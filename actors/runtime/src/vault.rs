//! The secrets that this node holds in memory: those of its own environment, and those that clients bring.

use std::collections::{BTreeMap, VecDeque};

use troupe_protocol::environment::Environment;

use crate::secrets::is_secret;

const SERVER_VARIABLE: &str = "OPENAI_BASE_URL";
const SERVER_KEY_VARIABLE: &str = "OPENAI_API_KEY";
/// Different shells may give one name different values, and each family wants its own back.
const VALUES_PER_NAME: usize = 16;

/// An `OPENAI_BASE_URL`. Each family keeps the one it started with, and each has a key of its own, so
/// that no shell can send another's conversation or key elsewhere.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Server(Option<String>);

impl Server {
    pub(crate) fn of(environment: &Environment) -> Self {
        Self(environment.get(SERVER_VARIABLE).map(|url| url.trim().to_owned()))
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Vault {
    own: Environment,
    /// Newest first. An empty value is how a user says to go on without a secret that was lost.
    values: BTreeMap<String, VecDeque<String>>,
    server_keys: BTreeMap<Server, String>,
}

impl Vault {
    pub(crate) fn new(own: Environment, key_variables: &[String]) -> Self {
        let mut vault = Self { own: own.clone(), values: BTreeMap::new(), server_keys: BTreeMap::new() };
        vault.take(&own, key_variables);
        vault
    }

    /// The node's own environment.
    pub(crate) fn own(&self) -> &Environment {
        &self.own
    }

    pub(crate) fn take(&mut self, client: &Environment, key_variables: &[String]) {
        if let Some(key) = client.get(SERVER_KEY_VARIABLE) {
            self.server_keys.insert(Server::of(client), key.to_owned());
        }
        for (name, value) in &client.0 {
            if value.is_empty() || is_secret(name, value) || key_variables.contains(name) {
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

    /// The node's environment with the newest of each key, as a family of that server may use them.
    pub(crate) fn environment_for(&self, server: &Server) -> Environment {
        let mut environment = self.own.clone();
        for name in self.values.keys() {
            let newest = self.values(name).find(|value| !value.trim().is_empty());
            environment.0.extend(newest.map(|value| (name.clone(), value.to_owned())));
        }
        for (name, value) in
            [(SERVER_VARIABLE, server.0.as_ref()), (SERVER_KEY_VARIABLE, self.server_keys.get(server))]
        {
            match value {
                Some(value) => environment.0.insert(name.to_owned(), value.clone()),
                None => environment.0.remove(name),
            };
        }
        environment
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_only_to_the_server_that_it_came_with() {
        let one = Environment::from_iter([(SERVER_VARIABLE, "http://one"), (SERVER_KEY_VARIABLE, "key-one")]);
        let two = Environment::from_iter([(SERVER_VARIABLE, "http://two"), ("OTHER_KEY", "later")]);
        let mut vault = Vault::new(one.clone(), &[]);
        vault.take(&two, &[]);
        let seen = |client: &Environment| {
            let environment = vault.environment_for(&Server::of(client));
            [SERVER_VARIABLE, SERVER_KEY_VARIABLE, "OTHER_KEY"]
                .map(|name| environment.get(name).unwrap_or("-").to_owned())
        };
        assert_eq!(seen(&one), ["http://one", "key-one", "later"]);
        assert_eq!(seen(&two), ["http://two", "-", "later"]);
        assert_eq!(seen(&Environment::default()), ["-", "-", "later"]);
    }
}
