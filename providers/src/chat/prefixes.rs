//! The bytes that a long conversation's last request held, so that the next writes only what is new.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use troupe_protocol::conversation::Message;

use super::messages::EncodedMessages;
use crate::{Endpoint, Prompt, dialect::Dialect};

/// A shorter one is written anew in next to no time.
const MIN_MESSAGES: usize = 64;
const KEPT_BYTES: usize = 16 * 1024 * 1024;

/// By the address of each conversation's first message.
#[derive(Default)]
pub(crate) struct Prefixes(Mutex<HashMap<usize, Prefix>>);

pub(super) struct Prefix {
    /// All that the bytes depend on besides the messages.
    style: (String, String, Dialect, Arc<str>),
    /// Messages never change, and no other can take the address of one that is held here.
    covered: Vec<Weak<Message>>,
    pub(super) encoded: EncodedMessages,
}

impl Prefixes {
    /// An empty one, unless this prompt goes on from an earlier one.
    pub(super) fn take(&self, endpoint: &Endpoint, prompt: &Prompt, dialect: Dialect) -> Prefix {
        let style = (endpoint.provider.clone(), endpoint.model.clone(), dialect, prompt.system.clone());
        let kept = self.0.lock().remove(&address(prompt));
        kept.filter(|kept| kept.style == style && kept.begins(prompt)).unwrap_or_else(|| Prefix {
            style,
            covered: Vec::new(),
            encoded: EncodedMessages::default(),
        })
    }

    /// `prefix` holds the bytes of the whole prompt now.
    pub(super) fn keep(&self, mut prefix: Prefix, prompt: &Prompt) {
        let mut kept = self.0.lock();
        // Those of agents that have gone to sleep, or compacted their context.
        kept.retain(|_, other| other.covered.first().is_some_and(|first| first.strong_count() > 0));
        let bytes: usize = kept.values().chain([&prefix]).map(|prefix| prefix.encoded.json.len()).sum();
        if prompt.messages.len() >= MIN_MESSAGES && bytes <= KEPT_BYTES {
            let added = &prompt.messages[prefix.covered.len()..];
            prefix.covered.extend(added.iter().map(Arc::downgrade));
            kept.insert(address(prompt), prefix);
        }
    }
}

impl Prefix {
    fn begins(&self, prompt: &Prompt) -> bool {
        let is_same = |(old, new): (&Weak<_>, _)| old.as_ptr() == Arc::as_ptr(new);
        self.covered.len() <= prompt.messages.len() && self.covered.iter().zip(&*prompt.messages).all(is_same)
    }
}

fn address(prompt: &Prompt) -> usize {
    prompt.messages.first().map_or(0, |first| Arc::as_ptr(first).addr())
}
