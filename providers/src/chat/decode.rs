//! Builds a reply from chunks. Any field may be missing, null or of another type, so they are read untyped.

use serde_json::{Value, json};
use sse_stream::Sse;
use troupe_protocol::conversation::{Delta, ModelReply, Usage};

use super::{
    OnDelta,
    calls::{Calls, is_portable},
    echo,
};
use crate::{FaultKind, classify, fault::Failure};

/// Text, reasoning and calls together. Even fully escaped, a reply fits one frame of the client protocol.
const MAX_REPLY_MIB: usize = 4;
/// For a server that reports no usage.
const BYTES_PER_TOKEN: usize = 4;
const END_MARKER: &str = "[DONE]";

#[derive(Default)]
pub(super) struct Decoder {
    text: String,
    reasoning: String,
    sent_reasoning_content: bool,
    reasoning_details: Vec<Value>,
    calls: Calls,
    usage: Usage,
    finish: Option<String>,
    /// The size of all of the above.
    bytes: usize,
    done: bool,
    saw_choices: bool,
    saw_another_api: bool,
}

impl Decoder {
    pub(super) fn has_finish(&self) -> bool {
        self.finish.is_some()
    }

    pub(super) fn is_done(&self) -> bool {
        self.done
    }

    pub(super) fn event(&mut self, event: &Sse, on_delta: OnDelta) -> Result<(), Failure> {
        if self.done {
            return Ok(());
        }
        // With no blank line before it, the end marker shares an event with the last chunk.
        let data = event.data.as_deref().unwrap_or_default().trim();
        self.done = data.ends_with(END_MARKER);
        let data = data.trim_end_matches(END_MARKER);
        let json = serde_json::from_str::<Value>(data);
        if event.event.as_deref().map(str::trim) == Some("error") {
            let json = json.unwrap_or_else(|_| data.into());
            return Err(classify::reported(classify::error_in(&json).unwrap_or(&json)));
        }
        match json {
            Ok(chunk) => self.chunk(&chunk, on_delta),
            Err(error) if data.starts_with('{') && !self.has_finish() => {
                Err(Failure::new(FaultKind::BrokenStream, format!("a chunk is not JSON: {error}")))
            }
            // A keep-alive, or the stump of the usage.
            Err(_) => Ok(()),
        }
    }

    /// Takes one chunk of a stream, or a whole reply that was not streamed.
    pub(super) fn chunk(&mut self, chunk: &Value, on_delta: OnDelta) -> Result<(), Failure> {
        let choice = &chunk["choices"][0];
        if let Some(error) = classify::error_in(chunk).or_else(|| classify::error_in(choice)) {
            return Err(classify::reported(error));
        }
        self.saw_choices |= chunk["choices"].is_array();
        self.saw_another_api |= chunk.get("type").or(chunk.get("candidates")).is_some();
        self.count(&chunk["usage"]);
        if let Some(reason) = filled(&choice["finish_reason"]) {
            self.finish = Some(reason.to_lowercase());
        }
        if choice["delta"].is_object() {
            self.delta(&choice["delta"], on_delta)?;
        } else if choice["message"].is_object() && self.bytes == 0 {
            self.delta(&choice["message"], on_delta)?;
            self.finish.get_or_insert_default();
        }
        if self.bytes > MAX_REPLY_MIB << 20 {
            return Err(Failure::new(
                FaultKind::TooLarge,
                format!("the reply passed the limit of {MAX_REPLY_MIB} MiB"),
            ));
        }
        Ok(())
    }

    fn delta(&mut self, delta: &Value, on_delta: OnDelta) -> Result<(), Failure> {
        // Some servers send the same reasoning under both names.
        let reasoning_content = filled(&delta["reasoning_content"]);
        self.sent_reasoning_content |= reasoning_content.is_some();
        if let Some(piece) = reasoning_content.or(filled(&delta["reasoning"])) {
            self.bytes += piece.len();
            self.reasoning.push_str(piece);
            on_delta(Delta::Reasoning(piece.to_owned()));
        }
        let parts = items(&delta["content"]).map(|part| &part["text"]);
        for piece in parts.chain([&delta["content"], &delta["refusal"]]).filter_map(filled) {
            self.bytes += piece.len();
            self.text.push_str(piece);
            on_delta(Delta::Text(piece.to_owned()));
        }
        for detail in items(&delta["reasoning_details"]) {
            self.detail(detail);
        }
        for fragment in items(&delta["tool_calls"]) {
            self.bytes += self.calls.add(fragment)?;
        }
        Ok(())
    }

    /// OpenRouter streams each block of reasoning in pieces, and needs it back whole with its signature.
    fn detail(&mut self, detail: &Value) {
        let Some(fields) = detail.as_object() else { return };
        let open = self.reasoning_details.last_mut().filter(|last| {
            let same_block = last["type"] == detail["type"] && last["index"] == detail["index"];
            same_block && filled(&last["data"]).or(filled(&last["signature"])).is_none()
        });
        let Some(block) = open else {
            self.bytes += detail.to_string().len();
            self.reasoning_details.push(detail.clone());
            return;
        };
        for (key, value) in fields {
            match (&mut block[key], value) {
                (Value::String(kept), Value::String(more))
                    if kept.is_empty() || key == "text" || key == "summary" =>
                {
                    self.bytes += more.len();
                    kept.push_str(more);
                }
                (kept @ Value::Null, value) if !value.is_null() => {
                    self.bytes += value.to_string().len();
                    kept.clone_from(value);
                }
                _ => {}
            }
        }
    }

    /// Counts are running totals. Gemini includes reasoning only in `total_tokens`.
    fn count(&mut self, usage: &Value) {
        let tokens = |key: &str| usage[key].as_f64().unwrap_or_default() as u64;
        let input = tokens("prompt_tokens");
        let rest = if input == 0 { 0 } else { tokens("total_tokens").saturating_sub(input) };
        self.usage.input = self.usage.input.max(input);
        self.usage.output = self.usage.output.max(tokens("completion_tokens")).max(rest);
    }

    /// Whether the reply hit the output limit, or why it cannot be used.
    fn truncated(&self) -> Result<bool, Failure> {
        let (kind, cause) = match self.finish.as_deref() {
            Some("length" | "max_tokens" | "model_length") => return Ok(true),
            Some("content_filter") => {
                (FaultKind::Rejected, "the provider's content filter stopped the reply")
            }
            Some("error" | "abort" | "insufficient_system_resource") => {
                (FaultKind::Unavailable, "the server gave up in the middle of the reply")
            }
            Some(_) => return Ok(false),
            None if self.saw_another_api && !self.saw_choices => {
                (FaultKind::NotTheApi, "the stream is not in the Chat Completions format")
            }
            None => (FaultKind::BrokenStream, "the stream ended before the reply was finished"),
        };
        Err(Failure::new(kind, cause))
    }

    pub(super) fn into_reply(self, provider: &str, request_bytes: usize) -> Result<ModelReply, Failure> {
        let truncated = self.truncated()?;
        let calls = self.calls.finish();
        let estimate =
            |tokens, bytes: usize| if tokens > 0 { tokens } else { bytes.div_ceil(BYTES_PER_TOKEN) as u64 };
        let usage = Usage {
            input: estimate(self.usage.input, request_bytes),
            output: estimate(self.usage.output, self.bytes),
        };

        let needs_echo = self.sent_reasoning_content
            || !self.reasoning_details.is_empty()
            || calls.iter().any(|call| call.echo.is_some() || !is_portable(&call.id));
        let echo = needs_echo.then(|| {
            let mut echo =
                json!({ echo::PROVIDER: provider, echo::REASONING_CONTENT: self.sent_reasoning_content });
            if !self.reasoning_details.is_empty() {
                echo[echo::REASONING_DETAILS] = self.reasoning_details.into();
            }
            echo
        });
        Ok(ModelReply { text: self.text, reasoning: self.reasoning, calls, truncated, usage, echo })
    }
}

fn filled(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
