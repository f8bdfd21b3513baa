//! Builds a reply from Chat Completions chunks.

use std::borrow::Cow;

use serde_json::Value;
use troupe_protocol::conversation::{Delta, ToolCall, Usage};

use super::{REASONING_CONTENT, REASONING_DETAILS};
use crate::{
    FaultKind, classify,
    decoding::{
        self, Content, MAX_CALLS, Sink, Stage, items, non_empty, reported_cost, string, tokens, too_large,
    },
    echo,
    encoding::is_object,
    fault::Failure,
};

/// Gemini's and Bedrock's own reasons to finish, which some gateways pass on.
const FILTERS: &[&str] = &[
    "safety",
    "recitation",
    "blocklist",
    "prohibited_content",
    "spii",
    "model_armor",
    "sensitive",
    "content_filtered",
    "guardrail_intervened",
];
const MALFORMED: &[&str] = &[
    "malformed_function_call",
    "malformed_response",
    "unexpected_tool_call",
    "too_many_tool_calls",
    "malformed_tool_use",
    "malformed_model_output",
];

#[derive(Default)]
pub(crate) struct Decoder {
    text: String,
    reasoning: String,
    refusal: String,
    sent_reasoning_content: bool,
    reasoning_details: Vec<Value>,
    /// Each with the index that the server gave it, which may be missing or the same for several.
    calls: Vec<(Option<u64>, ToolCall)>,
    finish: Option<String>,
}

impl decoding::Decoder for Decoder {
    fn is_whole_reply(json: &Value) -> bool {
        json["choices"][0]["message"].is_object()
    }

    fn take(&mut self, chunk: &Value, sink: &mut Sink) -> Result<(), Failure> {
        sink.count(usage(&chunk["usage"]));
        let choice = &chunk["choices"][0];
        if let Some(error) = classify::error_in(choice) {
            return Err(classify::reported(error));
        }
        sink.started |= chunk["choices"].is_array();
        sink.saw_another_api |= chunk.get("type").or(chunk.get("candidates")).is_some();
        if let Some(reason) = non_empty(&choice["finish_reason"]) {
            self.finish = Some(reason.to_lowercase());
        }
        if choice["delta"].is_object() {
            self.delta(&choice["delta"], sink)?;
        } else if choice["message"].is_object() && sink.bytes == 0 {
            self.delta(&choice["message"], sink)?;
            self.finish.get_or_insert_default();
        }
        if self.finish.is_some() {
            sink.stage = Stage::Finished;
        }
        Ok(())
    }

    fn finish(self, sink: &Sink) -> Result<Content, Failure> {
        let calls: Vec<_> = self.calls.into_iter().map(|(_, call)| call).collect();
        // Gemini adds its own reason, as in `content_filter: SAFETY`.
        let reason = self.finish.as_deref().map(|whole| whole.split_once(':').unwrap_or((whole, "")));
        let detail = reason.unwrap_or_default().1.trim().to_uppercase();
        let truncated = match reason.map(|(reason, _)| reason) {
            Some(_) if !self.refusal.is_empty() => return Err(decoding::refused(&self.refusal)),
            Some("length" | "max_tokens") => true,
            Some("model_length" | "model_context_window_exceeded") => {
                return Err(decoding::context_overflow());
            }
            Some("content_filter" | "refusal") => return Err(decoding::refused(&detail)),
            Some(reason) if FILTERS.contains(&reason) => return Err(decoding::refused(reason)),
            Some("function_call_filter") => return Err(decoding::malformed(&detail)),
            Some(reason) if MALFORMED.contains(&reason) => return Err(decoding::malformed(reason)),
            Some("tool_calls") if calls.is_empty() => {
                return Err(decoding::malformed("it lacks its tool call"));
            }
            Some("error" | "network_error" | "abort" | "insufficient_system_resource") => {
                let cause = "the server gave up in the middle of the reply";
                return Err(FaultKind::Unavailable.because(cause));
            }
            Some(_) => false,
            None => return Err(sink.unfinished("Chat Completions")),
        };
        let mut echo = echo::Fields::new();
        if self.sent_reasoning_content {
            echo.insert(REASONING_CONTENT.into(), true.into());
        }
        if !self.reasoning_details.is_empty() {
            echo.insert(REASONING_DETAILS.into(), self.reasoning_details.into());
        }
        Ok(Content { text: self.text, reasoning: self.reasoning, calls, truncated, echo })
    }
}

impl Decoder {
    fn delta(&mut self, delta: &Value, sink: &mut Sink) -> Result<(), Failure> {
        // Some servers send the same reasoning under both names.
        let reasoning_content = non_empty(&delta["reasoning_content"]);
        self.sent_reasoning_content |= reasoning_content.is_some();
        if let Some(piece) = reasoning_content.or(non_empty(&delta["reasoning"])) {
            sink.show(Delta::Reasoning, &mut self.reasoning, piece);
        }
        let parts = items(&delta["content"]).map(|part| &part["text"]);
        for piece in parts.chain([&delta["content"]]).filter_map(non_empty) {
            sink.show(Delta::Text, &mut self.text, piece);
        }
        sink.keep(&mut self.refusal, string(&delta["refusal"]));
        for detail in items(&delta["reasoning_details"]) {
            self.detail(detail, sink);
        }
        for fragment in items(&delta["tool_calls"]) {
            sink.bytes += self.call_fragment(fragment)?;
        }
        Ok(())
    }

    /// OpenRouter streams each block of reasoning in pieces, and needs it back whole with its signature.
    fn detail(&mut self, detail: &Value, sink: &mut Sink) {
        let Some(fields) = detail.as_object() else { return };
        let open = self.reasoning_details.last_mut().filter(|last| {
            let same_block = last["type"] == detail["type"] && last["index"] == detail["index"];
            same_block && non_empty(&last["data"]).or(non_empty(&last["signature"])).is_none()
        });
        let Some(block) = open else {
            sink.bytes += detail.to_string().len();
            self.reasoning_details.push(detail.clone());
            return;
        };
        for (key, value) in fields {
            match (&mut block[key], value) {
                (Value::String(kept), Value::String(more))
                    if kept.is_empty() || key == "text" || key == "summary" =>
                {
                    sink.bytes += more.len();
                    kept.push_str(more);
                }
                (kept @ Value::Null, value) if !value.is_null() => {
                    sink.bytes += value.to_string().len();
                    kept.clone_from(value);
                }
                _ => {}
            }
        }
    }

    /// Returns how many bytes the fragment brought.
    fn call_fragment(&mut self, fragment: &Value) -> Result<usize, Failure> {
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

fn usage(report: &Value) -> Usage {
    let (input, details) = (tokens(&report["prompt_tokens"]), &report["prompt_tokens_details"]);
    // Gemini includes reasoning only in the total.
    let rest = if input == 0 { 0 } else { tokens(&report["total_tokens"]).saturating_sub(input) };
    Usage {
        input,
        output: tokens(&report["completion_tokens"]).max(rest),
        // The second is DeepSeek's.
        cache_read: tokens(&details["cached_tokens"]).max(tokens(&report["prompt_cache_hit_tokens"])),
        cache_write: tokens(&details["cache_write_tokens"]),
        cost: reported_cost(report),
    }
}
