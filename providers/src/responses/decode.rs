//! Builds a reply from the events of a Responses stream.

use serde_json::{Value, json};
use troupe_protocol::conversation::{Delta, ToolCall, Usage};

use crate::{
    FaultKind, classify,
    decoding::{self, Content, Sink, Stage, items, non_empty, reported_cost, string, tokens},
    echo::{Fields, Layout},
    fault::Failure,
};

/// Between the parts of a summary.
const PARAGRAPH: &str = "\n\n";
const ENCRYPTED: &str = "encrypted_content";

#[derive(Default)]
pub(crate) struct Decoder {
    items: Vec<Item>,
    /// Whether the response ran into the output limit.
    truncated: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    #[default]
    Message,
    Reasoning,
    Call,
}

#[derive(Default)]
struct Item {
    kind: Kind,
    index: Option<u64>,
    /// As the server has described it, less its arguments or text.
    fields: Fields,
    /// Its text, its reasoning or its arguments.
    written: String,
    is_refusal: bool,
    done: bool,
}

impl decoding::Decoder for Decoder {
    fn is_whole_reply(json: &Value) -> bool {
        json["output"].is_array() && json["status"].is_string()
    }

    fn take(&mut self, event: &Value, sink: &mut Sink) -> Result<(), Failure> {
        let Some(name) = string(&event["type"]).strip_prefix("response.") else {
            sink.saw_another_api |= event["type"] == "message_start" || event.get("choices").is_some();
            let is_whole = Self::is_whole_reply(event);
            return if is_whole { self.end(string(&event["status"]), event, sink) } else { Ok(()) };
        };
        sink.started = true;
        let (index, id) = (event["output_index"].as_u64(), [&event["item_id"]]);
        let (delta, response) = (string(&event["delta"]), &event["response"]);
        match name {
            "output_item.added" => {
                if let Some(kind) = Kind::of(&event["item"]) {
                    self.add(kind, index)?.describe(&event["item"], sink);
                }
            }
            "output_item.done" => {
                let given = &event["item"];
                if let Some(kind) = Kind::of(given) {
                    self.item(kind, index, &[&given["id"], &given["call_id"]])?.complete(given, sink);
                }
            }
            "output_text.delta" | "refusal.delta" => {
                let item = self.item(Kind::Message, index, &id)?;
                item.is_refusal |= name == "refusal.delta";
                item.write(delta, sink);
            }
            "output_text.done" => {
                self.item(Kind::Message, index, &id)?.catch_up(string(&event["text"]), sink)
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                self.item(Kind::Reasoning, index, &id)?.write(delta, sink);
            }
            "reasoning_summary_part.added" if tokens(&event["summary_index"]) > 0 => {
                self.item(Kind::Reasoning, index, &id)?.write(PARAGRAPH, sink);
            }
            "function_call_arguments.delta" => self.item(Kind::Call, index, &id)?.write(delta, sink),
            "function_call_arguments.done" => {
                self.item(Kind::Call, index, &id)?.catch_up(string(&event["arguments"]), sink);
            }
            "completed" | "done" => {
                self.end(non_empty(&response["status"]).unwrap_or("completed"), response, sink)?
            }
            "incomplete" | "failed" | "cancelled" => self.end(name, response, sink)?,
            _ => {}
        }
        Ok(())
    }

    fn finish(self, sink: &Sink) -> Result<Content, Failure> {
        if sink.stage != Stage::Ended {
            return Err(sink.unfinished("Responses"));
        }
        if let Some(refusal) = self.items.iter().find(|item| item.is_refusal) {
            return Err(decoding::refused(&refusal.written));
        }
        // The server refuses an item's id unless the reasoning before it is sent too.
        let mut after_reasoning = false;
        let (mut content, mut layout) = (Content::default(), Layout::default());
        for item in self.items {
            let labels = item.pick(if after_reasoning { &["id", "phase"] } else { &["phase"] });
            match item.kind {
                Kind::Message => {
                    layout.text(&item.written, labels);
                    content.text.push_str(&item.written);
                }
                Kind::Reasoning => {
                    content.reasoning.push_str(&item.written);
                    let kept = item.reasoning_to_send_back();
                    after_reasoning = kept.is_some();
                    kept.into_iter().for_each(|kept| layout.reasoning(kept));
                }
                Kind::Call => {
                    layout.call(labels);
                    let [id, name] =
                        ["call_id", "name"].map(|key| item.field(key).unwrap_or_default().to_owned());
                    content.calls.push(ToolCall { id, name, arguments: item.written, echo: None });
                }
            }
        }
        Ok(Content { truncated: self.truncated, echo: layout.into_fields(), ..content })
    }
}

impl Decoder {
    fn add(&mut self, kind: Kind, index: Option<u64>) -> Result<&mut Item, Failure> {
        let position = self.items.len();
        decoding::check_limit(position)?;
        self.items.push(Item { kind, index, ..Item::default() });
        Ok(&mut self.items[position])
    }

    /// The item that an event is about. llama.cpp gives no index, and names a call by its `call_id`.
    fn item(&mut self, kind: Kind, index: Option<u64>, ids: &[&Value]) -> Result<&mut Item, Failure> {
        let last = |test: &dyn Fn(&Item) -> bool| {
            self.items.iter().rposition(|item| item.kind == kind && test(item))
        };
        let found = last(&|item| index.is_some() && item.index == index && !item.done)
            .or_else(|| last(&|item| item.has_id(ids)))
            .or_else(|| last(&|item| !item.done && (index.is_none() || item.index.is_none())));
        match found {
            Some(position) => Ok(&mut self.items[position]),
            None => self.add(kind, index),
        }
    }

    fn end(&mut self, status: &str, response: &Value, sink: &mut Sink) -> Result<(), Failure> {
        sink.count(usage(&response["usage"]));
        if let Some(error) = classify::error_in(response) {
            return Err(classify::reported(error));
        }
        self.truncated = match (status, string(&response["incomplete_details"]["reason"])) {
            ("completed", _) => false,
            ("incomplete", "content_filter") => return Err(decoding::refused("")),
            ("incomplete", "model_context_window_exceeded") => return Err(decoding::context_overflow()),
            ("incomplete", "" | "max_output_tokens" | "max_tokens" | "length") => true,
            ("incomplete", reason) => return Err(decoding::malformed(reason)),
            _ => return Err(FaultKind::Unavailable.because(format!("the response ended as {status}"))),
        };
        // The final list makes up for events that never came. Gateways change ids, so it is matched by order.
        let mut seen = [0; 3];
        for (kind, given) in items(&response["output"]).filter_map(|given| Some((Kind::of(given)?, given))) {
            let streamed = self.items.iter_mut().filter(|item| item.kind == kind).nth(seen[kind as usize]);
            seen[kind as usize] += 1;
            match streamed {
                // Azure sends the encrypted reasoning only here.
                Some(item) if item.done && item.field(ENCRYPTED).is_none() => {
                    item.keep(given, &[ENCRYPTED], sink)
                }
                Some(item) if item.done => {}
                Some(item) => item.complete(given, sink),
                None => self.add(kind, None)?.complete(given, sink),
            }
        }
        sink.stage = Stage::Ended;
        Ok(())
    }
}

impl Kind {
    fn of(item: &Value) -> Option<Self> {
        match string(&item["type"]) {
            "message" => Some(Self::Message),
            "reasoning" => Some(Self::Reasoning),
            "function_call" => Some(Self::Call),
            _ => None,
        }
    }
}

impl Item {
    fn field(&self, key: &str) -> Option<&str> {
        non_empty(self.fields.get(key)?)
    }

    fn has_id(&self, ids: &[&Value]) -> bool {
        ids.iter()
            .filter_map(|id| non_empty(id))
            .any(|id| [self.field("id"), self.field("call_id")].contains(&Some(id)))
    }

    fn pick(&self, keys: &[&str]) -> Fields {
        keys.iter().filter_map(|&key| Some((key.to_owned(), self.fields.get(key)?.clone()))).collect()
    }

    fn keep(&mut self, given: &Value, keys: &[&str], sink: &mut Sink) {
        for &key in keys {
            if non_empty(&given[key]).is_some() || items(&given[key]).next().is_some() {
                sink.bytes += given[key].to_string().len();
                self.fields.insert(key.to_owned(), given[key].clone());
            }
        }
    }

    fn describe(&mut self, given: &Value, sink: &mut Sink) {
        self.keep(given, &["id", "call_id", "name", "phase"], sink);
    }

    fn write(&mut self, piece: &str, sink: &mut Sink) {
        match self.kind {
            Kind::Message => sink.show(Delta::Text, &mut self.written, piece),
            Kind::Reasoning => sink.show(Delta::Reasoning, &mut self.written, piece),
            Kind::Call => sink.keep(&mut self.written, piece),
        }
    }

    /// Adds what the deltas have left out. Whole arguments overrule deltas that differ.
    fn catch_up(&mut self, whole: &str, sink: &mut Sink) {
        if let Some(rest) = whole.strip_prefix(&self.written) {
            self.write(rest, sink);
        } else if self.kind == Kind::Call && !whole.is_empty() {
            self.written.clear();
            self.write(whole, sink);
        }
    }

    fn complete(&mut self, given: &Value, sink: &mut Sink) {
        self.describe(given, sink);
        self.done = true;
        self.is_refusal |= items(&given["content"]).any(|part| non_empty(&part["refusal"]).is_some());
        let texts = |key: &str| -> Vec<&str> {
            items(&given[key])
                .filter_map(|part| non_empty(&part["text"]).or(non_empty(&part["refusal"])))
                .collect()
        };
        let whole = match self.kind {
            Kind::Message => texts("content").concat(),
            Kind::Reasoning => {
                // The item was incomplete when it was added, so these fields are read only now.
                self.keep(given, &["summary", "content", ENCRYPTED], sink);
                [texts("summary"), texts("content")].concat().join(PARAGRAPH)
            }
            Kind::Call if given["arguments"].is_object() => given["arguments"].to_string(),
            Kind::Call => string(&given["arguments"]).to_owned(),
        };
        self.catch_up(&whole, sink);
    }

    /// `None` for an item without content: the server would try to look it up by id, and it stores nothing.
    fn reasoning_to_send_back(&self) -> Option<Value> {
        self.fields.get(ENCRYPTED).or(self.fields.get("content"))?;
        let mut item = self.pick(&["id", "summary", "content", ENCRYPTED]);
        item.insert("type".into(), "reasoning".into());
        item.entry("summary").or_insert(json!([]));
        Some(item.into())
    }
}

fn usage(report: &Value) -> Usage {
    let details = &report["input_tokens_details"];
    Usage {
        input: tokens(&report["input_tokens"]),
        output: tokens(&report["output_tokens"]),
        cache_read: tokens(&details["cached_tokens"]),
        cache_write: tokens(&details["cache_write_tokens"]),
        cost: reported_cost(report),
    }
}
