//! Caches the encoded messages of long conversations, so that each request encodes only the new ones.

use std::{
    any::Any,
    collections::HashMap,
    ops::Range,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::Serialize;
use troupe_protocol::conversation::Message;

use crate::{
    Endpoint, Prompt,
    dialect::Dialect,
    echo::{self, History},
    encoding,
    fault::Failure,
};

/// Shorter conversations are cheap to encode, and are not cached.
const MIN_MESSAGES: usize = 64;
const KEPT_BYTES: usize = 16 * 1024 * 1024;

/// One API's way to write messages. It holds what later messages need to know of earlier ones.
pub(crate) trait Encoder: Default + Send + 'static {
    /// Whether `next` changes how `last` is written, so that a prefix cannot end between them.
    fn joins(last: &Message, next: &Message) -> bool;

    fn append(&mut self, items: &mut Items, added: &History, subject: Subject) -> Result<(), Failure>;
}

/// What a request is made from.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) prompt: &'a Prompt,
    pub(crate) dialect: Dialect,
}

/// The items of a JSON array, with no brackets.
#[derive(Default)]
pub(crate) struct Items {
    pub(crate) json: Vec<u8>,
    /// Where each is in `json`.
    pub(crate) ranges: Vec<Range<usize>>,
}

impl Items {
    pub(crate) fn push(&mut self, item: &impl Serialize) -> Result<(), Failure> {
        if !self.json.is_empty() {
            self.json.push(b',');
        }
        let start = self.json.len();
        encoding::write(&mut self.json, item)?;
        self.ranges.push(start..self.json.len());
        Ok(())
    }
}

/// Keyed by the memory address of each conversation's first message.
#[derive(Default)]
pub(crate) struct Prefixes(Mutex<HashMap<usize, Prefix>>);

struct Prefix {
    /// All that the bytes depend on besides the messages and the encoder.
    style: (String, String, Dialect, Arc<str>),
    /// Compared by address: messages are immutable, and a `Weak` keeps its address from being reused.
    covered: Vec<Weak<Message>>,
    items: Items,
    encoder: Box<dyn Any + Send>,
}

impl Prefixes {
    /// Encodes the messages that are new, and has `finish` make the request from all of them.
    pub(crate) fn encode<E: Encoder>(
        &self,
        subject: Subject,
        finish: impl FnOnce(&E, &Items) -> Result<Vec<u8>, Failure>,
    ) -> Result<Vec<u8>, Failure> {
        let Subject { endpoint, prompt, dialect } = subject;
        let style = (endpoint.provider.clone(), endpoint.model.clone(), dialect, prompt.system.clone());
        let kept = self.0.lock().remove(&address(prompt));
        let (mut covered, mut items, mut encoder) = kept
            .filter(|kept| kept.style == style && kept.begins::<E>(&prompt.messages))
            .and_then(|kept| Some((kept.covered, kept.items, kept.encoder.downcast::<E>().ok()?)))
            .unwrap_or_default();

        let added = &prompt.messages[covered.len()..];
        encoder.append(&mut items, &echo::history(endpoint, added, dialect), subject)?;
        let request = finish(&encoder, &items)?;

        let mut kept = self.0.lock();
        // Drop the entries whose conversation was unloaded or compacted.
        kept.retain(|_, other| other.covered.first().is_some_and(|first| first.strong_count() > 0));
        let others: usize = kept.values().map(|other| other.items.json.len()).sum();
        if prompt.messages.len() >= MIN_MESSAGES && others + items.json.len() <= KEPT_BYTES {
            covered.extend(added.iter().map(Arc::downgrade));
            kept.insert(address(prompt), Prefix { style, covered, items, encoder });
        }
        Ok(request)
    }
}

impl Prefix {
    /// Whether these messages are written as this prefix and then some more.
    fn begins<E: Encoder>(&self, messages: &[Arc<Message>]) -> bool {
        let Some((old, added)) = messages.split_at_checked(self.covered.len()) else { return false };
        self.covered.iter().map(Weak::as_ptr).eq(old.iter().map(Arc::as_ptr))
            && !old.last().zip(added.first()).is_some_and(|(last, next)| E::joins(last, next))
            && !added.iter().any(|message| echo::is_fresh_start(message))
    }
}

fn address(prompt: &Prompt) -> usize {
    prompt.messages.first().map_or(0, |first| Arc::as_ptr(first).addr())
}
