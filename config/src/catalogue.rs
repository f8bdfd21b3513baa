//! Built-in limits and prices of hosted models. `scripts/catalogue.py` generates the data.

use std::{collections::HashMap, sync::LazyLock};

use serde::Deserialize;
use troupe_protocol::{conversation::Thinking, models::Price};

/// The first line credits the source. Each other line is one model.
const ROWS: &str = include_str!("catalogue.jsonl");
/// Gateways usually name a model as one of these does.
const MODEL_VENDORS: [&str; 4] = ["anthropic", "openai", "gemini", "openrouter"];

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct KnownModel {
    host: String,
    id: String,
    pub context_window: u64,
    pub max_output_tokens: u64,
    pub price: Option<Price>,
    /// Empty for a model that does not reason.
    pub levels: Vec<Thinking>,
}

/// The lines by host and id. Each is parsed only when it is needed.
static LINES: LazyLock<HashMap<(&str, &str), &str>> = LazyLock::new(|| {
    let keyed = ROWS.lines().skip(1).filter_map(|line| {
        let mut strings = line.split('"').skip(1).step_by(2);
        Some(((strings.next()?, strings.next()?), line))
    });
    keyed.collect()
});

pub(crate) fn at_host(host: &str, id: &str) -> Option<KnownModel> {
    serde_json::from_str(LINES.get(&(host, id))?).ok()
}

/// Looks a model up under any vendor. The price is dropped, since a gateway sets its own.
pub(crate) fn at_a_gateway(id: &str) -> Option<KnownModel> {
    // Clouds put their own prefixes before it, as in `us.anthropic.claude-sonnet-5`.
    let bare = id.find("claude-").or(id.find("gpt-")).map_or(id, |start| &id[start..]);
    [id, bare]
        .into_iter()
        .find_map(|id| MODEL_VENDORS.iter().find_map(|host| at_host(host, id)))
        .map(|known| KnownModel { price: None, ..known })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::presets;

    #[test]
    fn each_row_is_found_under_a_preset() {
        for line in ROWS.lines().skip(1) {
            let row: KnownModel = serde_json::from_str(line).unwrap();
            assert!(presets::named(&row.host).is_some() && row.context_window > 0, "{line}");
            assert_eq!(at_host(&row.host, &row.id), Some(row));
        }
    }

    #[test]
    fn each_default_model_is_known() {
        for preset in presets::vendors() {
            let id = preset.model.unwrap();
            let priced = at_host(preset.name, id).filter(|known| known.price.is_some());
            // That one tells its prices in its own list.
            assert!(
                priced.is_some() || (preset.name == "prime-inference" && at_a_gateway(id).is_some()),
                "{id}"
            );
        }
    }
}
