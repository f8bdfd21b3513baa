//! What happens when a model or a tool fails: fault classes, breakers, fallbacks and tool rules.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use smart_default::SmartDefault;
use strum::{IntoStaticStr, VariantArray};
use troupe_protocol::tools::Fallback;
pub use troupe_protocol::tools::FaultClass;

use crate::{
    ConfigError, de,
    document::Document,
    values::{Parsed, count, flag, list, text, variant},
};

const MAX_SEVERITY_CHARS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, SmartDefault, Deserialize)]
#[serde(default)]
pub struct Retry {
    /// Includes the first attempt.
    #[serde(deserialize_with = "de::attempts")]
    #[default(3)]
    pub max_attempts: u32,
    #[serde(rename = "initial_delay_ms", deserialize_with = "de::milliseconds_or_zero")]
    #[default(Duration::from_millis(500))]
    pub initial_delay: Duration,
    #[serde(rename = "max_delay_ms", deserialize_with = "de::milliseconds_or_zero")]
    #[default(Duration::from_secs(8))]
    pub max_delay: Duration,
    #[serde(rename = "jitter_ms", deserialize_with = "de::milliseconds_or_zero")]
    #[default(Duration::from_millis(300))]
    pub jitter: Duration,
}

/// The settings of the circuit breakers. A node has one for each model and each tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, SmartDefault, Deserialize)]
#[serde(default)]
pub struct Breaker {
    #[serde(deserialize_with = "de::positive")]
    #[default(5)]
    pub fail_threshold: u32,
    #[serde(rename = "reset_timeout_seconds", deserialize_with = "de::seconds")]
    #[default(Duration::from_secs(30))]
    pub reset_timeout: Duration,
    #[serde(deserialize_with = "de::attempts")]
    #[default(2)]
    pub half_open_probes: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum LlmFallback {
    FallbackModel,
    QueueAndRetry,
}

/// What is tried once the attempts have run out. Neither list repeats an entry.
#[derive(Debug, Clone, PartialEq, Eq, SmartDefault, Deserialize)]
#[serde(default)]
pub struct Degrade {
    #[serde(rename = "llm_fallback_order", deserialize_with = "de::llm_fallbacks")]
    #[default(vec![LlmFallback::FallbackModel, LlmFallback::QueueAndRetry])]
    pub llm_order: Vec<LlmFallback>,
    /// How long a request may wait for an outage to end.
    #[serde(rename = "max_queue_seconds", deserialize_with = "de::seconds_or_zero")]
    #[default(Duration::from_secs(3600))]
    pub max_queue: Duration,
    #[serde(rename = "tool_fallback_order", deserialize_with = "de::tool_fallbacks")]
    pub tool_order: Vec<Fallback>,
}

/// `fault_classification` and `retry_on`, as far as they depart from the defaults.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Faults {
    severities: BTreeMap<FaultClass, String>,
    unrecoverable: Vec<FaultClass>,
    retry_on: Option<Vec<FaultClass>>,
}

impl Faults {
    /// The user's own number or word, for the recovery log.
    pub fn severity(&self, class: FaultClass) -> &str {
        let usual = match class {
            FaultClass::Timeout | FaultClass::RateLimit | FaultClass::ServiceUnavailable => "2",
            FaultClass::ToolError | FaultClass::FormatError => "3",
            FaultClass::BusinessError => "5",
        };
        self.severities.get(&class).map_or(usual, String::as_str)
    }

    pub fn is_recoverable(&self, class: FaultClass) -> bool {
        class != FaultClass::BusinessError && !self.unrecoverable.contains(&class)
    }

    pub fn is_retried(&self, class: FaultClass) -> bool {
        self.is_recoverable(class) && self.retry_on.as_ref().is_none_or(|chosen| chosen.contains(&class))
    }

    pub(crate) fn read(config: &mut Document, settings: &mut Document) -> Result<Self, ConfigError> {
        let retry_on = config.section(&["harness", "retry"]).get("retry_on", list(variant))?;
        let mut faults = Self { retry_on, ..Self::default() };
        for &class in FaultClass::VARIANTS {
            let mut keys = settings.section(&["fault_classification", class.as_str()]);
            faults.severities.extend(keys.get("severity", severity)?.map(|severity| (class, severity)));
            match keys.get("recoverable", flag)? {
                Some(false) => faults.unrecoverable.push(class),
                Some(true) if class == FaultClass::BusinessError => settings.warn(
                    "`business_error.recoverable: true` has no effect: such an error is never retried or degraded",
                ),
                _ => {}
            }
        }
        for &class in faults.retry_on.iter().flatten().filter(|&&class| !faults.is_recoverable(class)) {
            config.warn(&format!(
                "`retry_on` holds `{}`, which is not recoverable and so not retried",
                class.as_str()
            ));
        }
        Ok(faults)
    }
}

fn severity(value: &Value) -> Parsed<String> {
    let word = text(|word| Ok(word.to_owned()))(value).ok();
    let word = word.filter(|word| word.chars().count() <= MAX_SEVERITY_CHARS);
    word.or_else(|| count::<u32>(0..=100)(value).ok().map(|level| level.to_string())).ok_or_else(|| {
        format!("a whole number from 0 to 100, or a word of at most {MAX_SEVERITY_CHARS} characters")
    })
}

/// The default applies to a tool that has no rule.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ToolRule {
    #[serde(rename = "timeout_ms", deserialize_with = "de::milliseconds")]
    pub timeout: Option<Duration>,
    #[serde(deserialize_with = "de::flag")]
    pub retryable: bool,
    #[serde(deserialize_with = "de::flag")]
    pub idempotent: bool,
    #[serde(deserialize_with = "de::tool_fallback")]
    pub fallback: Option<Fallback>,
    #[serde(rename = "cache_ttl_seconds", deserialize_with = "de::seconds_or_zero")]
    pub cache_ttl: Option<Duration>,
}
