//! A process's environment variables.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// Holds secrets, so its `Debug` form shows no value.
#[derive(derive_more::Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[debug("Environment({} variables)", _0.len())]
pub struct Environment(pub BTreeMap<String, String>);

impl Environment {
    /// The variable's value, unless it is unset or blank.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.trim().is_empty())
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Replaces a first component `~` with `home`, as a shell would have.
pub fn expand_home(path: impl AsRef<Path>, home: Option<impl AsRef<Path>>) -> PathBuf {
    let path = path.as_ref();
    path.strip_prefix("~")
        .ok()
        .zip(home)
        .map_or_else(|| path.to_owned(), |(rest, home)| home.as_ref().join(rest))
}
