//! Blanks secrets in everything that leaves a kernel. A kernel is never given a provider's key, but a cell may
//! find one, such as in a `.env` file.

use std::{mem, sync::Arc};

use data_encoding::HEXLOWER;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const BLANK: &str = "[key]";
/// Shorter keys are not blanked. Local servers take keys such as `x` or `none`, which occur in ordinary text.
const SHORTEST_KEY: usize = 12;
/// How many leading bytes of a key its fingerprint reveals. In most keys that is only the vendor's prefix.
const PREFIX_BYTES: usize = 4;

/// A source of secrets. It is called on each use, so a key that the node learns later is blanked at once.
#[derive(derive_more::Debug, Clone)]
#[debug("Keys")]
pub struct Keys(Arc<dyn Fn() -> Vec<Secret> + Send + Sync>);

#[derive(derive_more::Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[debug("Secret")]
pub struct Secret {
    text: String,
    /// The length of the label that `text` starts with. The label is matched, but not blanked.
    label_bytes: usize,
}

impl Secret {
    /// `value` is blanked where it follows `label`, which may be empty.
    pub fn after(label: &str, value: &str) -> Self {
        Self { text: [label, value].concat(), label_bytes: label.len() }
    }
}

impl Keys {
    pub fn new(known: impl Fn() -> Vec<String> + Send + Sync + 'static) -> Self {
        Self::of_secrets(move || {
            known().iter().filter(|key| key.len() >= SHORTEST_KEY).map(|key| Secret::after("", key)).collect()
        })
    }

    pub fn of_secrets(known: impl Fn() -> Vec<Secret> + Send + Sync + 'static) -> Self {
        Self(Arc::new(known))
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        let (one, other) = (self.0.clone(), other.0.clone());
        Self::of_secrets(move || one().into_iter().chain(other()).collect())
    }

    /// Longest first, so that one which contains another is still found whole.
    fn known(&self) -> Vec<Secret> {
        let mut keys = (self.0)();
        keys.sort_by_key(|key| usize::MAX - key.text.len());
        keys
    }

    pub fn blank(&self, text: &mut String) {
        blank(text, &self.known());
    }

    pub fn blank_json(&self, value: &mut Value) {
        blank_json(value, &self.known());
    }

    /// Lets a kernel recognize each key without being given it. `snapshot/keys.py` reads these.
    pub(crate) fn fingerprints(&self) -> Option<String> {
        let fingerprint = |Secret { text: key, .. }: &Secret| {
            let (start, whole) = (&key.as_bytes()[..PREFIX_BYTES], digest(&SHA256, key.as_bytes()));
            json!([HEXLOWER.encode(start), key.len(), HEXLOWER.encode(whole.as_ref())])
        };
        let fingerprints: Vec<Value> = self.known().iter().map(fingerprint).collect();
        (!fingerprints.is_empty()).then(|| Value::from(fingerprints).to_string())
    }
}

impl Default for Keys {
    fn default() -> Self {
        Self::new(Vec::new)
    }
}

fn blank(text: &mut String, keys: &[Secret]) {
    for Secret { text: key, label_bytes } in keys {
        if text.contains(key) {
            *text = text.replace(key, &[&key[..*label_bytes], BLANK].concat());
        }
    }
}

fn blank_json(value: &mut Value, keys: &[Secret]) {
    match value {
        Value::String(text) => blank(text, keys),
        Value::Array(items) => items.iter_mut().for_each(|item| blank_json(item, keys)),
        Value::Object(fields) => {
            let blanked = mem::take(fields).into_iter().map(|(mut name, mut field)| {
                blank(&mut name, keys);
                blank_json(&mut field, keys);
                (name, field)
            });
            *fields = blanked.collect();
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Blanks streamed text. If a piece ends with what may be the start of a key, that part waits for the next.
#[derive(Default)]
pub(crate) struct Blanker {
    keys: Keys,
    held: String,
}

impl Blanker {
    pub(crate) fn new(keys: Keys) -> Self {
        Self { keys, held: String::new() }
    }

    pub(crate) fn feed(&mut self, piece: String) -> String {
        if piece.is_empty() {
            return piece;
        }
        let keys = self.keys.known();
        let mut text = if self.held.is_empty() { piece } else { mem::take(&mut self.held) + &piece };
        blank(&mut text, &keys);
        let earliest = text.len().saturating_sub(keys.first().map_or(0, |key| key.text.len()));
        let may_begin_a_key = |end: &str| keys.iter().any(|key| key.text.starts_with(end));
        let cut = (earliest..text.len()).find(|&start| text.get(start..).is_some_and(may_begin_a_key));
        self.held = text.split_off(cut.unwrap_or(text.len()));
        text
    }

    /// As `feed` would give this piece, without taking it.
    pub(crate) fn preview(&self, piece: &str) -> String {
        Self::new(self.keys.clone()).feed(piece.to_owned())
    }

    /// Returns the text that was held back.
    pub(crate) fn finish(&mut self) -> String {
        mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys() -> Keys {
        Keys::new(|| ["sk-one-0123456s", "clé-0123456789", "none"].map(Into::into).into())
    }

    /// The result must not depend on where reads split the text.
    #[track_caller]
    fn check(text: &str, expected: &str) {
        let characters: Vec<char> = text.chars().collect();
        for size in 1..=characters.len() {
            let mut blanker = Blanker::new(keys());
            let fed: String =
                characters.chunks(size).map(|piece| blanker.feed(piece.iter().collect())).collect();
            assert_eq!(fed + &blanker.finish(), expected, "in pieces of {size}");
        }
    }

    #[test]
    fn a_key_is_blanked_wherever_the_text_is_split() {
        check("A=sk-one-0123456s\nB=clé-0123456789", "A=[key]\nB=[key]");
        check("ssk-one-0123456ssk-one-0123456s漢sk-one-0123456s", "s[key][key]漢[key]");
    }

    #[test]
    fn other_text_and_short_keys_stay() {
        check("none of sk-one-0123 is one, nor is sk", "none of sk-one-0123 is one, nor is sk");
    }

    #[test]
    fn a_call_is_blanked_at_any_depth() {
        let mut call = json!({ "to": [{ "clé-0123456789": "use sk-one-0123456s" }], "n": 1 });
        keys().blank_json(&mut call);
        assert_eq!(call, json!({ "to": [{ "[key]": "use [key]" }], "n": 1 }));
    }
}
