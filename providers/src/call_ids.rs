//! Ids of tool calls: generated where a server gives none, and rewritten to suit another provider.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    iter,
};

use troupe_protocol::conversation::ToolCall;

/// OpenAI's limit, which is the strictest.
const MAX_PORTABLE_BYTES: usize = 40;

/// Gives each call an id that no other in the reply has.
pub(crate) fn fill_in(calls: &mut [ToolCall]) {
    let mut ids = HashSet::new();
    for call in calls {
        while call.id.trim().is_empty() || !ids.insert(call.id.clone()) {
            call.id = "call_".chars().chain(iter::repeat_with(fastrand::alphanumeric).take(24)).collect();
        }
    }
}

pub(crate) fn is_portable(id: &str) -> bool {
    crate::encoding::is_identifier(id, MAX_PORTABLE_BYTES)
}

/// A provider gets its `own` ids back unchanged, since some carry meaning.
pub(crate) fn portable_id(id: &str, own: bool) -> Cow<'_, str> {
    if own || is_portable(id) { id.into() } else { hashed(id).into() }
}

/// FNV-1a, which stays the same from build to build.
fn hashed(id: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    format!("call_{:016x}", id.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

/// Makes repeated ids unique. Some servers number each reply's calls from zero, and some APIs refuse repeats.
#[derive(Default)]
pub(crate) struct UniqueIds {
    /// For each id: how often it has been used, and the id sent for its latest use.
    seen: HashMap<String, (usize, String)>,
}

impl UniqueIds {
    pub(crate) fn of_call(&mut self, id: &str, own: bool) -> String {
        let (uses, sent) = self.seen.entry(id.to_owned()).or_default();
        *sent = if *uses == 0 { portable_id(id, own).into() } else { hashed(&format!("{id} {uses}")) };
        *uses += 1;
        sent.clone()
    }

    pub(crate) fn of_result(&self, id: &str) -> String {
        self.seen.get(id).map_or_else(|| portable_id(id, false).into(), |(_, sent)| sent.clone())
    }
}
