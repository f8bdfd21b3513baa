//! Writes a request straight from the history, copying no text but into the output.
//!
//! A message's bytes depend only on itself and those before it, so a longer history keeps the prefix that
//! the provider has cached.

use std::borrow::Cow;

use serde::{Serialize, Serializer, de::IgnoredAny};
use serde_json::{Value, json};
use troupe_protocol::conversation::{Message, ModelReply, ToolCall};

use super::{calls::portable_id, dialect::Dialect, echo};
use crate::{Endpoint, FaultKind, Prompt, fault::Failure};

/// Stands in for an empty assistant message, which some servers refuse.
const NO_TEXT: &str = "(no reply)";
const NO_NAME: &str = "unnamed";

pub(super) fn request(endpoint: &Endpoint, prompt: &Prompt, dialect: Dialect) -> Result<Vec<u8>, Failure> {
    let limit = endpoint.max_output_tokens;
    let request = Request {
        model: &endpoint.model,
        stream: true,
        stream_options: dialect.stream_options.then_some(StreamOptions { include_usage: true }),
        max_tokens: limit.filter(|_| !dialect.completion_tokens),
        max_completion_tokens: limit.filter(|_| dialect.completion_tokens),
        tools: prompt.tool.as_deref().map(|tool| {
            let function =
                Declaration { name: tool.name, description: tool.description, parameters: &tool.parameters };
            [WireTool { r#type: "function", function }]
        }),
        messages: History { endpoint, prompt },
    };
    let mut bytes = Vec::with_capacity(size_hint(prompt));
    serde_json::to_writer(&mut bytes, &request)
        .map_err(|error| Failure::new(FaultKind::Rejected, format!("cannot encode the request: {error}")))?;
    Ok(bytes)
}

/// A little more than the request is likely to take, so that a large buffer is not moved as it grows.
fn size_hint(prompt: &Prompt) -> usize {
    let sizes = prompt.messages.iter().map(|message| match &**message {
        Message::User { text } | Message::Tool { text, .. } => 96 + text.len(),
        Message::Assistant(reply) => {
            64 + reply.text.len() + reply.calls.iter().map(|call| 128 + call.arguments.len()).sum::<usize>()
        }
    });
    (2048 + prompt.system.len() + sizes.sum::<usize>()) * 9 / 8
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_options: Option<StreamOptions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<[WireTool<'a>; 1]>,
    messages: History<'a>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
struct WireTool<'a> {
    r#type: &'static str,
    function: Declaration<'a>,
}

#[derive(Serialize)]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum WireMessage<'a> {
    System {
        content: &'a str,
    },
    User {
        content: &'a str,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_details: Option<&'a Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool_calls: Option<Calls<'a>>,
    },
    Tool {
        tool_call_id: Cow<'a, str>,
        content: &'a str,
    },
}

#[derive(Serialize)]
struct WireCall<'a> {
    id: Cow<'a, str>,
    r#type: &'static str,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: Cow<'a, str>,
}

struct History<'a> {
    endpoint: &'a Endpoint,
    prompt: &'a Prompt,
}

impl Serialize for History<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { endpoint, prompt } = self;
        let names = [&endpoint.provider, &endpoint.base_url, &endpoint.model];
        let deepseek = names.iter().any(|name| name.to_lowercase().contains("deepseek"));
        // A server that has sent `reasoning_content` once may insist on it with every later call.
        let mut wants_reasoning = deepseek;
        // Whether the latest reply, whose calls the results refer to, is known to be this provider's.
        let mut own = false;

        let system = (!prompt.system.is_empty()).then(|| WireMessage::System { content: &prompt.system });
        let messages = prompt.messages.iter().map(|message| match &**message {
            Message::User { text } => WireMessage::User { content: text },
            Message::Tool { call_id, text } => {
                WireMessage::Tool { tool_call_id: wire_id(call_id, own), content: text }
            }
            Message::Assistant(reply) => {
                let echo = reply.echo.as_ref().filter(|echo| echo[echo::PROVIDER] == endpoint.provider);
                own = echo.is_some();
                wants_reasoning |= echo.is_some_and(|echo| echo[echo::REASONING_CONTENT] == true);
                assistant(reply, echo, deepseek || wants_reasoning && !reply.calls.is_empty())
            }
        });
        serializer.collect_seq(system.into_iter().chain(messages))
    }
}

fn assistant<'a>(reply: &'a ModelReply, echo: Option<&'a Value>, with_reasoning: bool) -> WireMessage<'a> {
    let (own, has_calls) = (echo.is_some(), !reply.calls.is_empty());
    let text = Some(reply.text.as_str()).filter(|text| !text.trim_start().is_empty());
    WireMessage::Assistant {
        content: text.or((!has_calls).then_some(NO_TEXT)),
        reasoning_content: with_reasoning.then_some(if own { reply.reasoning.as_str() } else { "" }),
        reasoning_details: echo.and_then(|echo| echo.get(echo::REASONING_DETAILS)),
        tool_calls: has_calls.then_some(Calls { calls: &reply.calls, own }),
    }
}

struct Calls<'a> {
    calls: &'a [ToolCall],
    own: bool,
}

impl Serialize for Calls<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.calls.iter().map(|call| WireCall {
            id: wire_id(&call.id, self.own),
            r#type: "function",
            function: Invocation {
                name: if call.name.is_empty() { NO_NAME } else { &call.name },
                arguments: as_object(&call.arguments),
            },
            extra_content: call.echo.as_ref().filter(|_| self.own),
        }))
    }
}

/// A provider gets its own ids back unchanged, since some carry meaning.
fn wire_id(id: &str, own: bool) -> Cow<'_, str> {
    if own { id.into() } else { portable_id(id) }
}

/// Servers parse the arguments of earlier calls, and refuse the whole request if one is not an object.
fn as_object(arguments: &str) -> Cow<'_, str> {
    if is_object(arguments) {
        arguments.into()
    } else if arguments.trim().is_empty() {
        "{}".into()
    } else {
        json!({ "invalid_arguments": arguments }).to_string().into()
    }
}

pub(super) fn is_object(text: &str) -> bool {
    text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}
