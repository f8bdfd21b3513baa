//! Which entries matter most, to a conversation or to a search.

use std::{cmp::Reverse, collections::BTreeSet};

use troupe_protocol::harness::{Entry, Kind};

use crate::text;

/// Ranking reads no more of an entry than this.
const RANKED_BYTES: usize = 1024;
/// Shorter words are mostly those that every text has.
const MIN_WORD_BYTES: usize = 4;
const SEARCH_WORDS: usize = 32;

pub(super) fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// Prompt notes first. Then by the words shared with `focus`, and then the newest.
pub(crate) fn ranked<'a>(entries: &'a [Entry], focus: &str) -> Vec<&'a Entry> {
    let wanted: BTreeSet<_> = words(focus).filter(|word| word.len() >= MIN_WORD_BYTES).collect();
    let shared = |text: &str| words(text).filter(|word| wanted.contains(word)).collect::<BTreeSet<_>>().len();
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_cached_key(|entry| {
        let score = 2 * shared(&entry.title) + shared(text::head(&entry.content, RANKED_BYTES));
        (entry.kind != Kind::PromptNote, Reverse(score), Reverse(entry.revision))
    });
    entries
}

/// The entries that hold the text or any of its words, in any case. The best match comes first.
pub fn search(entries: Vec<Entry>, text: &str) -> Vec<Entry> {
    let phrase = text.trim().to_lowercase();
    let wanted: BTreeSet<_> = words(text).take(SEARCH_WORDS).collect();
    let score = |entry: Entry| {
        let name = format!("{} {}", entry.id, entry.title).to_lowercase();
        let whole = format!("{name} {}", entry.content.to_lowercase());
        let held = |text: &str| wanted.iter().filter(|word| text.contains(*word)).count();
        ((whole.contains(&phrase), held(&whole), held(&name)), entry)
    };
    let mut found: Vec<_> =
        entries.into_iter().map(score).filter(|(score, _)| score.0 || score.1 > 0).collect();
    found.sort_by_key(|(score, entry)| (Reverse(*score), entry.scope, Reverse(entry.revision)));
    found.into_iter().map(|(_, entry)| entry).collect()
}
