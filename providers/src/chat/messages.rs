//! Encodes a conversation as Chat Completions messages.

use std::{borrow::Cow, mem};

use serde::Serialize;
use serde_json::{Value, json};
use troupe_protocol::conversation::{Message, ModelReply};

use super::{REASONING_CONTENT, REASONING_DETAILS};
use crate::{
    call_ids::portable_id,
    dialect::Dialect,
    echo::History,
    encoding::{self, DataUrl, NO_REPLY},
    fault::Failure,
    prefixes::{Encoder, Items, Subject},
    vendor::Vendor,
};

/// Gemini's documented stand-in for the signature of a call that it did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

#[derive(Default)]
pub(super) struct Messages {
    /// A server that has sent `reasoning_content` once may insist on it with every later call.
    wants_reasoning: bool,
}

impl Encoder for Messages {
    fn joins(_: &Message, next: &Message) -> bool {
        matches!(next, Message::Tool { .. })
    }

    fn append(&mut self, items: &mut Items, added: &History, subject: Subject) -> Result<(), Failure> {
        let Subject { endpoint, prompt, dialect } = subject;
        if items.json.is_empty() && !prompt.system.is_empty() {
            items.push(&WireMessage::System { content: &prompt.system })?;
        }
        let deepseek =
            dialect.vendor == Vendor::DeepSeek || endpoint.model.to_lowercase().contains("deepseek");
        // Whether the latest reply, whose calls the results refer to, is known to be this model's.
        let mut own = false;
        // Tool results hold only text and must be adjacent, so their images go in a message after the last one.
        let mut shown = Vec::new();

        let mut history = added.iter().copied().peekable();
        while let Some((message, echo)) = history.next() {
            let wire = match message {
                Message::User { text, images } => match encoding::result(text, images, dialect) {
                    (content, []) => WireMessage::User { content },
                    (text, images) => {
                        let urls = images
                            .iter()
                            .map(|image| Part::ImageUrl { image_url: Link { url: DataUrl(image) } });
                        WireMessage::Images {
                            content: [Part::Text { text: text.into() }].into_iter().chain(urls).collect(),
                        }
                    }
                },
                Message::Tool { call_id, text, images } => {
                    let (tool_call_id, (content, images)) =
                        (portable_id(call_id, own), encoding::result(text, images, dialect));
                    if !images.is_empty() {
                        shown.push(Part::Text { text: format!("Images from tool call {tool_call_id}:") });
                        let urls = images.iter().map(DataUrl);
                        shown.extend(urls.map(|url| Part::ImageUrl { image_url: Link { url } }));
                    }
                    WireMessage::Tool { tool_call_id, content }
                }
                Message::Assistant(reply) => {
                    own = echo.is_some();
                    self.wants_reasoning |= echo.is_some_and(|echo| echo[REASONING_CONTENT] == true);
                    let with_reasoning = deepseek || self.wants_reasoning && !reply.calls.is_empty();
                    assistant(reply, echo, with_reasoning, dialect)
                }
            };
            items.push(&wire)?;
            if !shown.is_empty() && !matches!(history.peek(), Some((Message::Tool { .. }, _))) {
                items.push(&WireMessage::Images { content: mem::take(&mut shown) })?;
            }
        }
        Ok(())
    }
}

/// A copy of the items with Anthropic's cache marks on the first and last.
pub(super) fn with_cache_marks(Items { json, ranges }: &Items) -> Result<Vec<u8>, Failure> {
    let (mut marked, mut copied) = (Vec::with_capacity(json.len() + 256), 0);
    for item in ranges.first().into_iter().chain(ranges.iter().skip(1).next_back()) {
        let mut message: Value = serde_json::from_slice(&json[item.clone()]).unwrap_or_default();
        let content = &mut message["content"];
        // Anthropic refuses a mark on blank text.
        if content.as_str().is_some_and(|text| !text.trim().is_empty()) {
            *content = json!([{"type": "text", "text": content.take()}]);
        }
        if let Some(part) = content.as_array_mut().and_then(|parts| parts.last_mut()) {
            part["cache_control"] = json!({"type": "ephemeral"});
        }
        marked.extend(&json[copied..item.start]);
        encoding::write(&mut marked, &message)?;
        copied = item.end;
    }
    Ok(marked)
}

fn assistant<'a>(
    reply: &'a ModelReply,
    echo: Option<&'a Value>,
    with_reasoning: bool,
    dialect: Dialect,
) -> WireMessage<'a> {
    let own = echo.is_some();
    let calls = reply.calls.iter().map(|call| WireCall {
        id: portable_id(&call.id, own),
        r#type: "function",
        function: Invocation { name: encoding::name(call), arguments: encoding::arguments(call) },
        extra_content: call.echo.as_ref().filter(|_| own).map(Cow::Borrowed),
    });
    let mut tool_calls: Vec<_> = calls.collect();
    if let Some(first) = tool_calls.first_mut().filter(|_| dialect.signed_calls) {
        first
            .extra_content
            .get_or_insert_with(|| Cow::Owned(json!({"google": {"thought_signature": NO_SIGNATURE}})));
    }
    let text = Some(reply.text.as_str()).filter(|text| !text.trim_start().is_empty());
    WireMessage::Assistant {
        content: text.or(tool_calls.is_empty().then_some(NO_REPLY)),
        reasoning_content: with_reasoning.then_some(if own { reply.reasoning.as_str() } else { "" }),
        reasoning_details: echo.and_then(|echo| echo.get(REASONING_DETAILS)),
        tool_calls,
    }
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum WireMessage<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Cow<'a, str>,
    },
    #[serde(rename = "user")]
    Images {
        content: Vec<Part<'a>>,
    },
    Assistant {
        #[serialize_always]
        content: Option<&'a str>,
        reasoning_content: Option<&'a str>,
        reasoning_details: Option<&'a Value>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<WireCall<'a>>,
    },
    Tool {
        tool_call_id: Cow<'a, str>,
        content: Cow<'a, str>,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text { text: String },
    ImageUrl { image_url: Link<'a> },
}

#[derive(Serialize)]
struct Link<'a> {
    url: DataUrl<'a>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct WireCall<'a> {
    id: Cow<'a, str>,
    r#type: &'static str,
    function: Invocation<'a>,
    extra_content: Option<Cow<'a, Value>>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: Cow<'a, str>,
}
