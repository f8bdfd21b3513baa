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

/// Under a cost limit, a reply may be this long unless the configuration says otherwise.
const USUAL_REPLY_TOKENS: u64 = 32_000;
/// For a model whose own limit is unknown.
const MODEST_REPLY_TOKENS: u64 = 16_000;
/// A reply may cost the limit divided by this, so that several can run at once and little is left over.
const REPLIES_PER_LIMIT: u64 = 8;

/// The most that one reply may cost under this limit, both in billionths of a dollar.
pub fn reply_allowance(limit: u64) -> u64 {
    limit / REPLIES_PER_LIMIT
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub long: Option<LongPrice>,
}

/// The rates for a request with a long input. They apply to all of it, and cache rates rise in proportion.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LongPrice {
    /// Tokens of input.
    pub above: u64,
    pub input: f64,
    pub output: f64,
}

// Sound, because a parsed price is never NaN.
impl Eq for Price {}

/// What an agent needs to know of its model before a request: the context window and the price.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// The context window in tokens. The configuration of the agent's node overrides it.
    pub window: Option<u64>,
    /// The real window of a server that silently truncates longer prompts. Nothing overrides it.
    pub served_window: Option<u64>,
    pub price: Option<Price>,
    /// The cap on a reply's tokens under a cost limit, however high the limit is.
    pub reply_tokens: u64,
}

pub const WIDER_WINDOW: &str = "Restart Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more.";
/// In a smaller window, the system prompt and the output of a cell or two leave no room.
const WORKING_WINDOW: u64 = 16_000;

impl Terms {
    /// `configured` is the user's own output limit.
    pub fn of(model: &ModelInfo, configured: Option<u64>, served_window: Option<u64>) -> Self {
        let usual = model.max_output_tokens.map_or(MODEST_REPLY_TOKENS, |most| most.min(USUAL_REPLY_TOKENS));
        // Some servers refuse a request whose input and output limit together pass the window.
        let room = served_window.or(model.context_window).map_or(u64::MAX, |window| window / 5);
        let reply_tokens = configured.unwrap_or(usual.min(room));
        Self { window: model.context_window, served_window, price: model.price, reply_tokens }
    }

    /// The output limit that keeps a reply within `allowance`. None if output is free.
    pub fn reply_limit(&self, input: u64, allowance: Cost) -> Option<u64> {
        let price = self.price?;
        let rate = price.long.filter(|long| input > long.above).map_or(price.output, |long| long.output);
        (rate > 0.0).then(|| self.reply_tokens.min((f64::from(allowance) * 1e6 / rate) as u64).max(1))
    }

    /// The most that a request can cost: nothing read from the cache, and the longest reply. 0 with no price.
    pub fn worst_cost(&self, input: u64, allowance: Cost) -> Cost {
        let usage = Usage::new(input, self.reply_limit(input, allowance).unwrap_or(0));
        let cost = |price: Price| price.of(usage).max(price.of(Usage { cache_write: input, ..usage }));
        self.price.map_or(Cost::from_billionths(0), cost)
    }

    /// A warning for the user, if the served window is too small.
    pub fn warning(&self) -> Option<String> {
        let window = self.served_window.filter(|&window| window < WORKING_WINDOW)?;
        Some(format!(
            "Ollama serves this model a window of {window} tokens, which is too small to work in. {WIDER_WINDOW}"
        ))
    }
}

impl Price {
    pub fn of(&self, usage: Usage) -> Cost {
        let fresh = usage.input.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
        let long = self.long.filter(|long| usage.input > long.above && self.input > 0.0);
        let (rise, output) = long.map_or((1.0, self.output), |long| (long.input / self.input, long.output));
        let parts = [
            (fresh, self.input * rise),
            (usage.cache_read, self.cache_read.unwrap_or(self.input) * rise),
            (usage.cache_write, self.cache_write.unwrap_or(self.input) * rise),
            (usage.output, output),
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
        let price = Price { input: 3.0, output: 15.0, cache_read: Some(0.3), cache_write: None, long: None };
        let usage = Usage { cache_read: 600_000, cache_write: 100_000, ..Usage::new(1_000_000, 10_000) };
        assert_eq!(price.of(usage), Cost::from(0.9 + 0.18 + 0.3 + 0.15));
        let long = |above| Price { long: Some(LongPrice { above, input: 6.0, output: 30.0 }), ..price };
        assert_eq!([999_999, 1_000_000].map(|above| long(above).of(usage)), [3.06.into(), 1.53.into()]);
    }
}
