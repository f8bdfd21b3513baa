//! Puts tool calls together from their fragments, and gives them usable ids.

use std::{borrow::Cow, collections::HashSet, iter};

use serde_json::Value;
use troupe_protocol::conversation::ToolCall;

use super::encode::is_object;
use crate::{FaultKind, fault::Failure};

const MAX_CALLS: usize = 256;
/// OpenAI's limit, which is the strictest.
const MAX_PORTABLE_ID_BYTES: usize = 40;

#[derive(Default)]
pub(super) struct Calls {
    /// Each with the index that the server gave it, which may be missing or the same for several.
    calls: Vec<(Option<u64>, ToolCall)>,
}

impl Calls {
    /// Returns how many bytes the fragment brought.
    pub(super) fn add(&mut self, fragment: &Value) -> Result<usize, Failure> {
        let index = fragment["index"].as_u64();
        let id = fragment["id"].as_str().unwrap_or_default();
        let name = fragment["function"]["name"].as_str().unwrap_or_default();
        let arguments: Cow<str> = match &fragment["function"]["arguments"] {
            Value::Null => "".into(),
            Value::String(text) => text.into(),
            parsed => parsed.to_string().into(),
        };

        let position = match self.continued(index, id, name, &arguments) {
            Some(position) => position,
            None if id.is_empty() && name.is_empty() && arguments.is_empty() => return Ok(0),
            None if self.calls.len() == MAX_CALLS => {
                let cause = format!("the reply passed the limit of {MAX_CALLS} tool calls");
                return Err(Failure::new(FaultKind::TooLarge, cause));
            }
            None => {
                self.calls.push((index, ToolCall::default()));
                self.calls.len() - 1
            }
        };
        let (_, call) = &mut self.calls[position];
        let mut bytes = arguments.len();
        call.arguments.push_str(&arguments);
        for (kept, given) in [(&mut call.id, id), (&mut call.name, name)] {
            if kept.is_empty() {
                kept.push_str(given);
                bytes += given.len();
            }
        }
        // Gemini's signature of its reasoning.
        if let Some(extra) = fragment.get("extra_content").filter(|extra| !extra.is_null()) {
            bytes += extra.to_string().len();
            call.echo = Some(extra.clone());
        }
        Ok(bytes)
    }

    /// The call that a fragment belongs to, unless it starts one.
    fn continued(&self, index: Option<u64>, id: &str, name: &str, arguments: &str) -> Option<usize> {
        let in_slot =
            |slot: &Option<u64>| index.is_none() || slot.is_none() && name.is_empty() || *slot == index;
        let same_id =
            self.calls.iter().rposition(|(slot, call)| in_slot(slot) && !id.is_empty() && call.id == id);
        let position = same_id.or_else(|| self.calls.iter().rposition(|(slot, _)| in_slot(slot)))?;
        let (_, call) = &self.calls[position];
        if name.is_empty() || call.name.is_empty() {
            return Some(position);
        }
        let new_id = !id.is_empty() && !call.id.is_empty() && id != call.id;
        // With neither index nor id to go by, only a second set of arguments shows a second call.
        let new_arguments = || arguments.starts_with('{') && is_object(&call.arguments);
        (!new_id && !new_arguments()).then_some(position)
    }

    /// The calls, each with an id that no other in the reply has.
    pub(super) fn finish(self) -> Vec<ToolCall> {
        let mut ids = HashSet::new();
        let identified = |(_, mut call): (_, ToolCall)| {
            while call.id.trim().is_empty() || !ids.insert(call.id.clone()) {
                call.id = "call_".chars().chain(iter::repeat_with(fastrand::alphanumeric).take(24)).collect();
            }
            call
        };
        self.calls.into_iter().map(identified).collect()
    }
}

pub(super) fn is_portable(id: &str) -> bool {
    (1..=MAX_PORTABLE_ID_BYTES).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

/// An id that every provider accepts. It is an FNV-1a hash, which stays the same from build to build.
pub(super) fn portable_id(id: &str) -> Cow<'_, str> {
    if is_portable(id) {
        return id.into();
    }
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    format!("call_{:016x}", id.bytes().fold(0xcbf2_9ce4_8422_2325, step)).into()
}
