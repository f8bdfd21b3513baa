//! Writes a Messages request.

use serde::Serialize;
use serde_json::{Value, json};
use troupe_protocol::conversation::Thinking;

use super::turns::Turns;
use crate::{
    Endpoint, Tool,
    dialect::{Dialect, claude_version},
    encoding,
    fault::Failure,
    prefixes::{Prefixes, Subject},
};

const MIN_BUDGET: u64 = 1024;

pub(crate) fn request(subject: Subject, prefixes: &Prefixes) -> Result<Vec<u8>, Failure> {
    let Subject { endpoint, prompt, dialect } = subject;
    // Cache writes cost extra, so skip them for requests without a tool, which have no follow-up.
    let cached = dialect.cache_marks && prompt.tool.is_some();
    prefixes.encode(subject, |turns: &Turns, items| {
        let request = Request {
            model: &endpoint.model,
            stream: true,
            limits: limits(endpoint, prompt.thinking, dialect, turns.may_think()),
            tools: prompt.tool.as_deref().map(|Tool { name, description, parameters }| {
                json!([{"name": name, "description": description, "input_schema": parameters}])
            }),
            system: (!prompt.system.trim_start().is_empty()).then(|| {
                let cache_control = cached.then(|| json!({"type": "ephemeral"}));
                [System { r#type: "text", text: &prompt.system, cache_control }]
            }),
        };
        let pieces = if cached { turns.with_cache_marks(items) } else { vec![&items.json[..]] };
        encoding::with_array(&request, "messages", &pieces)
    })
}

/// The request without its messages.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    #[serde(flatten)]
    limits: Value,
    tools: Option<Value>,
    system: Option<[System<'a>; 1]>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct System<'a> {
    r#type: &'static str,
    text: &'a str,
    cache_control: Option<Value>,
}

/// The output limit and the thinking fields, which depend on each other.
fn limits(endpoint: &Endpoint, asked: Option<Thinking>, dialect: Dialect, may_think: bool) -> Value {
    let level = dialect.level(asked);
    let usual = match claude_version(&endpoint.model) {
        Some(version) if version >= (4, 5) && level >= Some(Thinking::XHigh) => 64_000,
        Some(version) if version >= (3, 7) => 32_000,
        _ => 8192,
    };
    let limit = endpoint.max_output_tokens.unwrap_or(usual).min(dialect.output_ceiling.unwrap_or(u64::MAX));
    let mut fields = json!({"max_tokens": limit});
    match level {
        None => {}
        Some(Thinking::Off) => fields["thinking"] = json!({"type": "disabled"}),
        Some(level) if dialect.adaptive => {
            fields["thinking"] = json!({"type": "adaptive"});
            if dialect.summary {
                fields["thinking"]["display"] = "summarized".into();
            }
            fields["output_config"] = json!({"effort": level});
        }
        Some(level) => {
            // The budget is a part of the limit, and the answer needs room too.
            let budget = budget(level).min(limit - limit / 4);
            if budget >= MIN_BUDGET && may_think {
                fields["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
            }
        }
    }
    fields
}

fn budget(level: Thinking) -> u64 {
    match level {
        Thinking::Off => 0,
        Thinking::Minimal => MIN_BUDGET,
        Thinking::Low => 2048,
        Thinking::Medium => 8192,
        Thinking::High => 16_384,
        Thinking::XHigh => 32_768,
        Thinking::Max => 48_000,
    }
}
