//! Builds a reply from the events of a Messages stream.

use serde_json::{Value, json};
use troupe_protocol::conversation::{Delta, ToolCall, Usage};

use crate::{
    decoding::{self, Content, Sink, Stage, items, non_empty, reported_cost, string, tokens},
    echo::{Fields, Layout},
    fault::Failure,
};

#[derive(Default)]
pub(crate) struct Decoder {
    /// Each with the index that the server gave it.
    blocks: Vec<(Option<u64>, Block)>,
    /// Input that was neither read from the cache nor written to it.
    fresh_input: u64,
    stop_reason: Option<String>,
    /// The vendor's explanation of a refusal.
    explanation: String,
    in_block: bool,
}

enum Block {
    Text(String),
    Thinking {
        text: String,
        signature: String,
    },
    Redacted(Value),
    /// `input` comes with the block's start, and is used if no argument fragments follow.
    Call {
        call: ToolCall,
        input: String,
    },
    Unknown,
}

impl decoding::Decoder for Decoder {
    fn is_whole_reply(json: &Value) -> bool {
        json["type"] == "message" && json["content"].is_array()
    }

    fn take(&mut self, event: &Value, sink: &mut Sink) -> Result<(), Failure> {
        let index = event["index"].as_u64();
        match string(&event["type"]) {
            "message" => {
                self.message(event, sink)?;
                sink.stage = Stage::Ended;
            }
            "message_start" => self.message(&event["message"], sink)?,
            "content_block_start" => {
                self.in_block = true;
                self.start(index, &event["content_block"], sink)?;
            }
            "content_block_delta" => self.delta(index, &event["delta"], sink)?,
            "content_block_stop" => self.in_block = false,
            "message_delta" => self.note(&event["delta"], &event["usage"], sink),
            "message_stop" => sink.stage = Stage::Ended,
            other => sink.saw_another_api |= other.starts_with("response.") || event.get("choices").is_some(),
        }
        Ok(())
    }

    fn finish(self, sink: &Sink) -> Result<Content, Failure> {
        if sink.stage != Stage::Ended || self.in_block && self.stop_reason.is_none() {
            return Err(sink.unfinished("Anthropic Messages"));
        }
        let truncated = match self.stop_reason.as_deref() {
            Some("max_tokens") => true,
            Some("model_context_window_exceeded") => return Err(decoding::context_overflow()),
            Some("refusal") => return Err(decoding::refused(&self.explanation)),
            Some(reason @ ("schema_enforcement_failed" | "pause_turn")) => {
                return Err(decoding::malformed(reason));
            }
            Some("tool_use") if !self.blocks.iter().any(|(_, block)| matches!(block, Block::Call { .. })) => {
                return Err(decoding::malformed("it lacks its tool call"));
            }
            _ => false,
        };
        let (mut content, mut layout) = (Content { truncated, ..Content::default() }, Layout::default());
        for (_, block) in self.blocks {
            match block {
                Block::Text(text) => {
                    layout.text(&text, Fields::new());
                    content.text.push_str(&text);
                }
                Block::Thinking { text, signature } => {
                    content.reasoning.push_str(&text);
                    layout.reasoning(json!({"type": "thinking", "thinking": text, "signature": signature}));
                }
                Block::Redacted(block) => layout.reasoning(block),
                Block::Call { mut call, input } => {
                    if call.arguments.trim().is_empty() {
                        call.arguments = input;
                    }
                    layout.call(Fields::new());
                    content.calls.push(call);
                }
                Block::Unknown => {}
            }
        }
        Ok(Content { echo: layout.into_fields(), ..content })
    }
}

impl Decoder {
    fn message(&mut self, message: &Value, sink: &mut Sink) -> Result<(), Failure> {
        sink.started = true;
        self.note(message, &message["usage"], sink);
        items(&message["content"]).try_for_each(|block| self.start(None, block, sink))
    }

    fn note(&mut self, ending: &Value, report: &Value, sink: &mut Sink) {
        if let Some(reason) = non_empty(&ending["stop_reason"]) {
            let details = &ending["stop_details"];
            non_empty(&details["explanation"])
                .unwrap_or(string(&details["category"]))
                .clone_into(&mut self.explanation);
            self.stop_reason = Some(reason.to_owned());
        }
        sink.count(Usage {
            input: 0,
            output: tokens(&report["output_tokens"]),
            cache_read: tokens(&report["cache_read_input_tokens"]),
            cache_write: tokens(&report["cache_creation_input_tokens"]),
            cost: reported_cost(report),
        });
        // A gateway may open with an estimate of all the input, and tell only at the end what was cached.
        if let fresh @ 1.. = tokens(&report["input_tokens"]) {
            self.fresh_input = fresh;
        }
        let usage = &mut sink.usage;
        usage.input = self.fresh_input.saturating_add(usage.cache_read).saturating_add(usage.cache_write);
    }

    fn start(&mut self, index: Option<u64>, given: &Value, sink: &mut Sink) -> Result<(), Failure> {
        decoding::check_limit(self.blocks.len())?;
        let mut block = match string(&given["type"]) {
            "text" | "text_delta" => Block::Text(String::new()),
            "thinking" | "thinking_delta" => {
                Block::Thinking { text: String::new(), signature: String::new() }
            }
            "redacted_thinking" => {
                sink.bytes += given.to_string().len();
                Block::Redacted(given.clone())
            }
            "tool_use" => {
                let mut call = ToolCall::default();
                sink.keep(&mut call.id, string(&given["id"]));
                sink.keep(&mut call.name, string(&given["name"]));
                let input = if given["input"].is_object() { given["input"].to_string() } else { "{}".into() };
                sink.bytes += input.len();
                Block::Call { call, input }
            }
            _ => Block::Unknown,
        };
        block.extend(given, sink);
        self.blocks.push((index, block));
        Ok(())
    }

    fn delta(&mut self, index: Option<u64>, delta: &Value, sink: &mut Sink) -> Result<(), Failure> {
        match self.blocks.iter_mut().rfind(|(slot, _)| index.is_none() || *slot == index) {
            Some((_, block)) => block.extend(delta, sink),
            None => self.start(index, delta, sink)?,
        }
        Ok(())
    }
}

impl Block {
    /// A block's start and its deltas name their fields alike.
    fn extend(&mut self, piece: &Value, sink: &mut Sink) {
        match self {
            Self::Text(text) => sink.show(Delta::Text, text, string(&piece["text"])),
            Self::Thinking { text, signature } => {
                sink.show(Delta::Reasoning, text, string(&piece["thinking"]));
                sink.keep(signature, string(&piece["signature"]));
            }
            Self::Call { call, .. } => sink.keep(&mut call.arguments, string(&piece["partial_json"])),
            Self::Redacted(_) | Self::Unknown => {}
        }
    }
}
