//! Writes a Chat Completions request.

use std::{borrow::Cow, mem};

use serde::Serialize;
use serde_json::{Value, json};
use troupe_protocol::conversation::{Message, ModelReply};

use super::{REASONING_CONTENT, REASONING_DETAILS, thinking};
use crate::{
    Endpoint, Prompt,
    call_ids::fitted,
    dialect::Dialect,
    echo,
    encoding::{self, DataUrl, NO_REPLY},
    fault::Failure,
    vendor::Vendor,
};

/// Gemini's documented stand-in for the signature of a call that it did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(crate) fn request(endpoint: &Endpoint, prompt: &Prompt, dialect: Dialect) -> Result<Vec<u8>, Failure> {
    let limit = endpoint.max_output_tokens;
    // Anthropic caches only on request. A request with no tool is never continued.
    let cached = dialect.vendor == Vendor::OpenRouter
        && endpoint.model.contains("anthropic/")
        && prompt.tool.is_some();
    let request = Request {
        model: &endpoint.model,
        stream: true,
        stream_options: dialect.stream_options.then(|| json!({"include_usage": true})),
        max_tokens: limit.filter(|_| !dialect.completion_tokens),
        max_completion_tokens: limit.filter(|_| dialect.completion_tokens),
        thinking: dialect.level(prompt.thinking).map(|level| thinking::fields(level, dialect.vendor)),
        cache_control: cached.then(|| json!({"type": "ephemeral"})),
        tools: prompt.tool.as_deref().map(|tool| {
            let function =
                Declaration { name: tool.name, description: tool.description, parameters: &tool.parameters };
            [WireTool { r#type: "function", function }]
        }),
        messages: messages(endpoint, prompt, dialect),
    };
    encoding::to_bytes(&request, prompt)
}

fn messages<'a>(endpoint: &Endpoint, prompt: &'a Prompt, dialect: Dialect) -> Vec<WireMessage<'a>> {
    let deepseek = dialect.vendor == Vendor::DeepSeek || endpoint.model.to_lowercase().contains("deepseek");
    // A server that has sent `reasoning_content` once may insist on it with every later call.
    let mut wants_reasoning = deepseek;
    // Whether the latest reply, whose calls the results refer to, is known to be this model's.
    let mut own = false;
    // A result holds only text, and nothing may come between results, so images follow the last of them.
    let mut shown = Vec::new();

    let mut messages = Vec::with_capacity(prompt.messages.len() + 1);
    messages.extend((!prompt.system.is_empty()).then(|| WireMessage::System { content: &prompt.system }));
    let mut history = echo::history(endpoint, prompt, dialect).into_iter().peekable();
    while let Some((message, echo)) = history.next() {
        messages.push(match message {
            Message::User { text } => WireMessage::User { content: text },
            Message::Tool { call_id, text, images } => {
                let (tool_call_id, (content, images)) =
                    (fitted(call_id, own), encoding::result(text, images, dialect));
                if !images.is_empty() {
                    shown.push(Part::Text { text: format!("Images from tool call {tool_call_id}:") });
                    shown.extend(
                        images.iter().map(|image| Part::ImageUrl { image_url: Link { url: DataUrl(image) } }),
                    );
                }
                WireMessage::Tool { tool_call_id, content }
            }
            Message::Assistant(reply) => {
                own = echo.is_some();
                wants_reasoning |= echo.is_some_and(|echo| echo[REASONING_CONTENT] == true);
                assistant(reply, echo, deepseek || wants_reasoning && !reply.calls.is_empty(), dialect)
            }
        });
        if !shown.is_empty() && !matches!(history.peek(), Some((Message::Tool { .. }, _))) {
            messages.push(WireMessage::Images { content: mem::take(&mut shown) });
        }
    }
    messages
}

fn assistant<'a>(
    reply: &'a ModelReply,
    echo: Option<&'a Value>,
    with_reasoning: bool,
    dialect: Dialect,
) -> WireMessage<'a> {
    let own = echo.is_some();
    let calls = reply.calls.iter().map(|call| WireCall {
        id: fitted(&call.id, own),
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

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_options: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u64>,
    #[serde(flatten)]
    thinking: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<[WireTool<'a>; 1]>,
    messages: Vec<WireMessage<'a>>,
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
    #[serde(rename = "user")]
    Images {
        content: Vec<Part<'a>>,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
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

#[derive(Serialize)]
struct WireCall<'a> {
    id: Cow<'a, str>,
    r#type: &'static str,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Cow<'a, Value>>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: Cow<'a, str>,
}
