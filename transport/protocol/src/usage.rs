//! What requests consume: tokens and money.

use std::{fmt, iter::Sum, ops::AddAssign, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Usage {
    /// Tokens, those read from a cache and written to one included.
    pub input: u64,
    /// Tokens, reasoning included.
    pub output: u64,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub cache_read: u64,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub cache_write: u64,
    /// Covers the requests whose price was known or reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
}

impl Usage {
    pub fn new(input: u64, output: u64) -> Self {
        Self { input, output, ..Self::default() }
    }

    pub fn tokens(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        if let Some(more) = other.cost {
            self.cost = Some(Cost(self.cost.map_or(0, |cost| cost.0).saturating_add(more.0)));
        }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        let mut total = Self::default();
        usages.for_each(|usage| total += usage);
        total
    }
}

/// US dollars: a plain number in JSON, and whole billionths here, so that sums do not drift.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(from = "f64", into = "f64")]
pub struct Cost(u64);

impl Cost {
    pub const fn from_billionths(billionths: u64) -> Self {
        Self(billionths)
    }

    pub fn billionths(self) -> u64 {
        self.0
    }
}

/// A limit as a user writes it: `5`, `$5` or `0.50`.
impl FromStr for Cost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let dollars = text.trim().trim_matches('$').trim().parse::<f64>().ok();
        let dollars = dollars.filter(|dollars| (0.0001..=1e6).contains(dollars));
        dollars.map(Self::from).ok_or("expected US dollars from 0.0001 to 1000000, such as 5 or 0.50")
    }
}

impl From<f64> for Cost {
    fn from(dollars: f64) -> Self {
        Self((dollars * 1e9).round() as u64)
    }
}

impl From<Cost> for f64 {
    fn from(cost: Cost) -> Self {
        cost.0 as f64 / 1e9
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = f64::from(*self);
        write!(f, "${dollars:.*}", if dollars < 1.0 { 4 } else { 2 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_add_up_exactly_and_an_unknown_one_stays_unknown() {
        let priced = |dollars: f64| Usage { cost: Some(dollars.into()), ..Usage::new(1, 2) };
        let total: Usage = [priced(0.1), Usage::new(1, 2), priced(0.2)].into_iter().sum();
        assert_eq!(serde_json::to_string(&total).unwrap(), r#"{"input":3,"output":6,"cost":0.3}"#);
        assert_eq!([Usage::new(1, 2)].into_iter().sum::<Usage>().cost, None);
    }
}
