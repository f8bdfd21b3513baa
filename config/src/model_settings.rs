//! What the user says about a model: its limits and its price.

use serde::Deserialize;
use troupe_protocol::models::Price;

use crate::{ConfigError, de, document::Section, values::amount};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct ModelSettings {
    #[serde(deserialize_with = "de::tokens")]
    pub(crate) context_window: Option<u64>,
    #[serde(deserialize_with = "de::tokens")]
    pub(crate) max_output_tokens: Option<u64>,
    #[serde(skip)]
    pub(crate) price: Option<Price>,
}

impl ModelSettings {
    pub(crate) fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self { price: price(&mut keys.within("price"))?, ..keys.read()? })
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            context_window: self.context_window.or(other.context_window),
            max_output_tokens: self.max_output_tokens.or(other.max_output_tokens),
            price: self.price.or(other.price),
        }
    }
}

fn price(keys: &mut Section) -> Result<Option<Price>, ConfigError> {
    let dollars = &amount("US dollars for a million tokens,", 0.0..=1e6);
    let (input, output) = (keys.get("input", dollars)?, keys.get("output", dollars)?);
    let (cache_read, cache_write) = (keys.get("cache_read", dollars)?, keys.get("cache_write", dollars)?);
    if [input, output, cache_read, cache_write] == [None; 4] {
        return Ok(None);
    }
    // With only one of the two prices, costs would be silently too low.
    let missing = |key| keys.invalid(key, "set too, in US dollars for a million tokens");
    Ok(Some(Price {
        input: input.ok_or_else(|| missing("input"))?,
        output: output.ok_or_else(|| missing("output"))?,
        cache_read,
        cache_write,
        long: None,
    }))
}
