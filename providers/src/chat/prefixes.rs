//! Caches the encoded messages of long conversations, so that each request encodes only the new ones.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use troupe_protocol::conversation::Message;

use super::messages::EncodedMessages;
use crate::{Endpoint, Prompt, dialect::Dialect};

/// Shorter conversations are cheap to encode, and are not cached.
const MIN_MESSAGES: usize = 64;
const KEPT_BYTES: usize = 16 * 1024 * 1024;

/// Keyed by the memory address of each conversation's first message.
#[derive(Default)]
pub(crate) struct Prefixes(Mutex<HashMap<usize, Prefix>>);

pub(super) struct Prefix {
    /// All that the bytes depend on besides the messages.
    style: (String, String, Dialect, Arc<str>),
    /// Compared by address: messages are immutable, and a `Weak` keeps its address from being reused.
    covered: Vec<Weak<Message>>,
    pub(super) encoded: EncodedMessages,
}

impl Prefixes {
    /// Removes and returns the cached prefix of this prompt, or an empty one.
    pub(super) fn take(&self, endpoint: &Endpoint, prompt: &Prompt, dialect: Dialect) -> Prefix {
        let style = (endpoint.provider.clone(), endpoint.model.clone(), dialect, prompt.system.clone());
        let kept = self.0.lock().remove(&address(prompt));
        let sent = prompt.messages.iter().map(Arc::as_ptr);
        let begins = |kept: &Prefix| kept.covered.iter().map(Weak::as_ptr).eq(sent.take(kept.covered.len()));
        let kept = kept.filter(|kept| kept.style == style && begins(kept));
        kept.unwrap_or_else(|| Prefix { style, covered: Vec::new(), encoded: EncodedMessages::default() })
    }

    /// Caches `prefix`, which must cover the whole prompt.
    pub(super) fn keep(&self, mut prefix: Prefix, prompt: &Prompt) {
        let mut kept = self.0.lock();
        // Drop the entries whose conversation was unloaded or compacted.
        kept.retain(|_, other| other.covered.first().is_some_and(|first| first.strong_count() > 0));
        let bytes: usize = kept.values().chain([&prefix]).map(|prefix| prefix.encoded.json.len()).sum();
        if prompt.messages.len() >= MIN_MESSAGES && bytes <= KEPT_BYTES {
            let added = &prompt.messages[prefix.covered.len()..];
            prefix.covered.extend(added.iter().map(Arc::downgrade));
            kept.insert(address(prompt), prefix);
        }
    }
}

fn address(prompt: &Prompt) -> usize {
    prompt.messages.first().map_or(0, |first| Arc::as_ptr(first).addr())
}
