//! Writes a Chat Completions request.

use serde::Serialize;
use serde_json::{Value, json};
use troupe_protocol::conversation::Thinking;

use super::messages::{Messages, with_cache_marks};
use crate::{
    Tool,
    dialect::effort,
    encoding,
    fault::Failure,
    prefixes::{Prefixes, Subject},
    vendor::Vendor,
};

pub(crate) fn request(subject: Subject, prefixes: &Prefixes) -> Result<Vec<u8>, Failure> {
    let Subject { endpoint, prompt, dialect } = subject;
    let limit = endpoint.max_output_tokens;
    let cached = dialect.asks_claude_to_cache(endpoint, prompt);
    // OpenRouter places cache marks itself.
    let is_automatic = dialect.vendor == Vendor::OpenRouter;
    let request = Request {
        model: &endpoint.model,
        stream: true,
        stream_options: dialect.stream_options.then(|| json!({"include_usage": true})),
        max_tokens: limit.filter(|_| !dialect.completion_tokens),
        max_completion_tokens: limit.filter(|_| dialect.completion_tokens),
        thinking: dialect.level(prompt.thinking).map(|level| thinking_fields(level, dialect.vendor)),
        prompt_cache_key: prompt.cache_key.as_deref().filter(|_| dialect.cache_key),
        cache_control: (cached && is_automatic).then(|| json!({"type": "ephemeral"})),
        tools: prompt.tool.as_deref().map(|Tool { name, description, parameters }| {
            json!([{"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}])
        }),
    };
    prefixes.encode(subject, |_: &Messages, items| {
        let marked = (cached && !is_automatic).then(|| with_cache_marks(items)).transpose()?;
        encoding::with_array(&request, "messages", &[marked.as_ref().unwrap_or(&items.json)])
    })
}

/// The request without its messages.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    stream_options: Option<Value>,
    max_tokens: Option<u64>,
    max_completion_tokens: Option<u64>,
    #[serde(flatten)]
    thinking: Option<Value>,
    prompt_cache_key: Option<&'a str>,
    cache_control: Option<Value>,
    tools: Option<Value>,
}

/// Each vendor is told a reasoning level in its own way, at the top of the request.
fn thinking_fields(level: Thinking, vendor: Vendor) -> Value {
    let effort = effort(level);
    match (vendor, level) {
        (Vendor::OpenRouter, _) => json!({"reasoning": {"effort": effort}}),
        (Vendor::DeepSeek, Thinking::Off) => json!({"thinking": {"type": "disabled"}}),
        (Vendor::DeepSeek, _) => json!({"thinking": {"type": "enabled"}, "reasoning_effort": effort}),
        // These two leave it to the model's chat template.
        (Vendor::LlamaCpp | Vendor::Vllm, Thinking::Off) => {
            json!({"chat_template_kwargs": {"enable_thinking": false}})
        }
        (Vendor::LlamaCpp, _) => {
            json!({"chat_template_kwargs": {"enable_thinking": true, "reasoning_effort": effort}})
        }
        (Vendor::Vllm, _) => {
            json!({"chat_template_kwargs": {"enable_thinking": true}, "reasoning_effort": effort})
        }
        _ => json!({"reasoning_effort": effort}),
    }
}
