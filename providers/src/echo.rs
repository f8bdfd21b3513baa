//! An echo is provider-specific data, such as signed reasoning, that is stored with a reply and sent back in later
//! requests. Only the provider, API and model that produced it receive it.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use troupe_protocol::conversation::{Message, ModelReply, ToolCall};

use crate::{Endpoint, dialect::Dialect};

const PROVIDER: &str = "provider";
const API: &str = "api";
const MODEL: &str = "model";
/// Marks a reply that was generated without earlier echoes. Its signature is valid only if they stay left out.
const FRESH_START: &str = "fresh_start";
/// The order of a reply's [`Part`]s. Its text and calls are not stored a second time.
const LAYOUT: &str = "layout";
const REASONING: &str = "reasoning";
const TEXT_BYTES: &str = "text_bytes";

pub(crate) type Fields = Map<String, Value>;
/// Messages, each with its echo if that is to be sent.
pub(crate) type History<'a> = [(&'a Message, Option<&'a Value>)];

pub(crate) fn with_origin(mut fields: Fields, endpoint: &Endpoint, dialect: Dialect) -> Value {
    fields.insert(PROVIDER.into(), json!(endpoint.provider));
    fields.insert(API.into(), json!(endpoint.api));
    fields.insert(MODEL.into(), json!(endpoint.model));
    if !dialect.echoes {
        fields.insert(FRESH_START.into(), true.into());
    }
    fields.into()
}

/// Whether this provider and model produced the echo, through any API.
pub(crate) fn is_from(echo: &Value, endpoint: &Endpoint) -> bool {
    echo[PROVIDER] == endpoint.provider && echo[MODEL] == endpoint.model
}

/// No earlier echo may be sent along with this message.
pub(crate) fn is_fresh_start(message: &Message) -> bool {
    matches!(message, Message::Assistant(ModelReply { echo: Some(echo), .. }) if echo[FRESH_START] == true)
}

/// The messages, each with its echo if that is to be sent.
pub(crate) fn history<'a>(
    endpoint: &Endpoint,
    messages: &'a [Arc<Message>],
    dialect: Dialect,
) -> Vec<(&'a Message, Option<&'a Value>)> {
    let api = json!(endpoint.api);
    let is_own = |echo: &&Value| is_from(echo, endpoint) && echo[API] == api;
    let mut wanted = dialect.echoes;
    let newest_first = messages.iter().rev().map(|message| match &**message {
        Message::Assistant(reply) if wanted => {
            let echo = reply.echo.as_ref().filter(is_own);
            wanted = echo.is_none_or(|echo| echo[FRESH_START] != true);
            (&**message, echo)
        }
        message => (message, None),
    });
    let mut history: Vec<_> = newest_first.collect();
    history.reverse();
    history
}

/// Records the order of a reply, for the APIs whose reasoning must go back in its place.
#[derive(Default)]
pub(crate) struct Layout {
    entries: Vec<Value>,
    /// Whether the layout must be stored, because the reply's text and calls do not imply it.
    needed: bool,
}

impl Layout {
    pub(crate) fn reasoning(&mut self, block: Value) {
        self.needed = true;
        self.entries.push(json!({ REASONING: block }));
    }

    pub(crate) fn text(&mut self, text: &str, mut labels: Fields) {
        self.needed |= !labels.is_empty();
        labels.insert(TEXT_BYTES.into(), text.len().into());
        self.entries.push(labels.into());
    }

    pub(crate) fn call(&mut self, labels: Fields) {
        self.needed |= !labels.is_empty();
        self.entries.push(labels.into());
    }

    pub(crate) fn into_fields(self) -> Fields {
        self.needed.then(|| (LAYOUT.to_owned(), self.entries.into())).into_iter().collect()
    }
}

/// Text and calls come with the labels that the layout holds for them, or with null.
pub(crate) enum Part<'a> {
    Reasoning(&'a Value),
    Text(&'a str, &'a Value),
    Call(&'a ToolCall, &'a Value),
}

/// A reply in the order it was written. Both APIs refuse blank text, and reasoning that nothing follows.
pub(crate) fn parts<'a>(reply: &'a ModelReply, echo: Option<&'a Value>) -> Vec<Part<'a>> {
    let (mut text, mut calls, mut parts) = (reply.text.as_str(), reply.calls.iter(), Vec::new());
    for entry in echo.and_then(|echo| echo[LAYOUT].as_array()).into_iter().flatten() {
        if let Some(block) = entry.get(REASONING) {
            parts.push(Part::Reasoning(block));
        } else if let Some(bytes) = entry[TEXT_BYTES].as_u64() {
            let (piece, rest) = text.split_at_checked(bytes as usize).unwrap_or((text, ""));
            parts.push(Part::Text(piece, entry));
            text = rest;
        } else {
            parts.extend(calls.next().map(|call| Part::Call(call, entry)));
        }
    }
    parts.push(Part::Text(text, &Value::Null));
    parts.extend(calls.map(|call| Part::Call(call, &Value::Null)));
    parts.retain(|part| !matches!(part, Part::Text(text, _) if text.trim_start().is_empty()));
    while let Some(Part::Reasoning(_)) = parts.last() {
        parts.pop();
    }
    if parts.is_empty() {
        parts.push(Part::Text(crate::encoding::NO_REPLY, &Value::Null));
    }
    parts
}
