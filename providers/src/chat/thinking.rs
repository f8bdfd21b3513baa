//! How each vendor's Chat Completions API is told a reasoning level.

use serde_json::{Value, json};
use troupe_protocol::conversation::Thinking;

use crate::{dialect::effort, vendor::Vendor};

/// Fields for the top of the request.
pub(super) fn fields(level: Thinking, vendor: Vendor) -> Value {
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
