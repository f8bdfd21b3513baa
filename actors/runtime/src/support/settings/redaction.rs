//! The keys and other secrets that a node knows, and so blanks.

use std::{borrow::Cow, cmp::Reverse};

use troupe_kernel::Secret;

use super::Current;
use crate::support::secrets;

/// Local servers take keys such as `x` or `none`, which other text holds by chance.
const SHORTEST_REAL_KEY: usize = 12;

impl Current {
    /// Every provider's key that this node knows. Longest first, so that one which holds another is found whole.
    pub(crate) fn keys(&self) -> &[String] {
        self.keys.get_or_init(|| {
            let variables = self.config.key_variables();
            let exported = variables.iter().flat_map(|name| self.vault.values(name));
            let all = exported.chain(self.config.stored_keys()).chain(self.vault.fetched_keys());
            let mut keys: Vec<_> =
                all.map(|key| key.trim().to_owned()).chain(self.keys_in_headers()).collect();
            keys.retain(|key| key.len() >= SHORTEST_REAL_KEY);
            keys.sort_by_key(|key| Reverse(key.len()));
            keys
        })
    }

    /// Takes the last word of each header value, since the key may follow `Bearer`.
    fn keys_in_headers(&self) -> impl Iterator<Item = String> {
        let headers = self.config.providers().flat_map(|provider| &provider.headers);
        headers.filter_map(|(name, template)| {
            let value = template.fill(|variable| self.vault.values(variable).next()).ok()?;
            let key = value.split_whitespace().last()?;
            secrets::is_secret(&name.replace('-', "_"), key).then(|| key.to_owned())
        })
    }

    /// The strings to redact for the other secrets that clients have brought to this node.
    pub(crate) fn secrets(&self) -> &[Secret] {
        self.secrets.get_or_init(|| {
            // A local server's key may be any word, and `keys` has the real ones.
            let key_variables = self.config.key_variables();
            let others =
                self.vault.secrets().filter(|(name, _)| !key_variables.iter().any(|key| key == name));
            others.flat_map(|(name, value)| secrets::appearances(name, value)).collect()
        })
    }

    pub(crate) fn blank_keys<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.keys().iter().fold(Cow::Borrowed(text), |text, key| {
            if text.contains(key) { Cow::Owned(text.replace(key, "[key]")) } else { text }
        })
    }
}
