//! What the user says about a model: its limits and its price.

use troupe_protocol::models::Price;

use crate::{
    ConfigError,
    document::Section,
    values::{count, dollars},
};

const MAX_TOKENS: u32 = 1_000_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Traits {
    pub(crate) context_window: Option<u64>,
    pub(crate) max_output_tokens: Option<u64>,
    pub(crate) price: Option<Price>,
}

impl Traits {
    pub(crate) fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        Ok(Self {
            context_window: keys.get("context_window", count(1..=MAX_TOKENS))?.map(u64::from),
            max_output_tokens: keys.get("max_output_tokens", count(1..=MAX_TOKENS))?.map(u64::from),
            price: price(&mut keys.within("price"))?,
        })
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
    let (input, output) = (keys.get("input", dollars)?, keys.get("output", dollars)?);
    let (cache_read, cache_write) = (keys.get("cache_read", dollars)?, keys.get("cache_write", dollars)?);
    if [input, output, cache_read, cache_write] == [None; 4] {
        return Ok(None);
    }
    // Half a price would pass for the whole cost.
    let missing = |key| keys.wrong(key, "set too, in US dollars for a million tokens".to_owned());
    Ok(Some(Price {
        input: input.ok_or_else(|| missing("input"))?,
        output: output.ok_or_else(|| missing("output"))?,
        cache_read,
        cache_write,
        long: None,
    }))
}
