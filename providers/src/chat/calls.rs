//! Puts tool calls together from their fragments.

use std::borrow::Cow;

use serde_json::Value;
use troupe_protocol::conversation::ToolCall;

use crate::{
    decoding::{MAX_CALLS, string, too_large},
    encoding::is_object,
    fault::Failure,
};

#[derive(Default)]
pub(super) struct Calls {
    /// Each with the index that the server gave it, which may be missing or the same for several.
    pub(super) calls: Vec<(Option<u64>, ToolCall)>,
}

impl Calls {
    /// Returns how many bytes the fragment brought.
    pub(super) fn add(&mut self, fragment: &Value) -> Result<usize, Failure> {
        let index = fragment["index"].as_u64();
        let id = string(&fragment["id"]);
        let name = string(&fragment["function"]["name"]);
        let arguments: Cow<str> = match &fragment["function"]["arguments"] {
            Value::Null => "".into(),
            Value::String(text) => text.into(),
            parsed => parsed.to_string().into(),
        };

        let position = match self.continued(index, id, name, &arguments) {
            Some(position) => position,
            None if id.is_empty() && name.is_empty() && arguments.is_empty() => return Ok(0),
            None if self.calls.len() == MAX_CALLS => return Err(too_large(MAX_CALLS, "tool calls")),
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

    /// The index of the call that a fragment continues. `None` if it starts a new call.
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
}
