//! Models as providers list them, and the APIs that serve them.

use serde::{Deserialize, Serialize};

use crate::conversation::{Cost, Usage};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    #[default]
    OpenaiChat,
    OpenaiResponses,
    Anthropic,
}

/// US dollars for a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// As `input` if absent.
    pub cache_read: Option<f64>,
    /// As `input` if absent.
    pub cache_write: Option<f64>,
}

impl Price {
    pub fn of(&self, usage: Usage) -> Cost {
        let fresh = usage.input.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
        let parts = [
            (fresh, self.input),
            (usage.cache_read, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write, self.cache_write.unwrap_or(self.input)),
            (usage.output, self.output),
        ];
        parts.iter().map(|&(tokens, price)| tokens as f64 * price / 1e6).sum::<f64>().into()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ModelInfo {
    /// `provider/id`, as `--model` and `rlm` take it.
    pub selector: String,
    pub provider: String,
    pub id: String,
    /// Tokens.
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub price: Option<Price>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_tokens_have_their_own_price() {
        let price = Price { input: 3.0, output: 15.0, cache_read: Some(0.3), cache_write: None };
        let usage = Usage { cache_read: 600_000, cache_write: 100_000, ..Usage::new(1_000_000, 10_000) };
        assert_eq!(price.of(usage), Cost::from(0.9 + 0.18 + 0.3 + 0.15));
    }
}
