//! A Messages request's output limit and thinking fields, which depend on each other.

use serde_json::{Value, json};
use troupe_protocol::conversation::{Message, Thinking};

use crate::{
    Endpoint,
    dialect::{Dialect, claude_version},
    echo::{self, Part},
};

const MIN_BUDGET: u64 = 1024;

/// Fields for the top of the request.
pub(super) fn fields(
    endpoint: &Endpoint,
    asked: Option<Thinking>,
    dialect: Dialect,
    history: &[(&Message, Option<&Value>)],
) -> Value {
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
            if budget >= MIN_BUDGET && may_think(history) {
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

/// With a token budget, the API requires the current turn to have begun with thinking. If another model began it, or
/// compaction removed that thinking, the turn continues without.
fn may_think(history: &[(&Message, Option<&Value>)]) -> bool {
    let replies = history.iter().rev().filter_map(|&(message, echo)| match message {
        Message::Assistant(reply) => Some((reply, echo)),
        Message::User { .. } | Message::Tool { .. } => None,
    });
    let opening = replies.take_while(|(reply, _)| !reply.calls.is_empty()).last();
    opening.is_none_or(|(reply, echo)| matches!(echo::parts(reply, echo)[..], [Part::Reasoning(_), ..]))
}
