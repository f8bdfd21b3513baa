//! What happens when a model or a tool fails: fault classes, breakers, fallbacks and tool rules.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;
use troupe_protocol::tools::Fallback;

use crate::{
    ConfigError,
    document::Document,
    values::{Parsed, count, flag, list, one_of, seconds, seconds_or_zero, text, timeout_ms},
};

const MAX_SEVERITY_CHARS: usize = 32;

/// One for each model and each tool on a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Breaker {
    pub fail_threshold: u32,
    pub reset_timeout: Duration,
    pub half_open_probes: u32,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { fail_threshold: 5, reset_timeout: Duration::from_secs(30), half_open_probes: 2 }
    }
}

impl Breaker {
    pub(crate) fn read(config: &mut Document) -> Result<Self, ConfigError> {
        let default = Self::default();
        let mut keys = config.section(&["harness", "circuit_breaker"]);
        Ok(Self {
            fail_threshold: keys
                .get("fail_threshold", count(1..=1_000_000_000))?
                .unwrap_or(default.fail_threshold),
            reset_timeout: keys.get("reset_timeout_seconds", seconds)?.unwrap_or(default.reset_timeout),
            half_open_probes: keys
                .get("half_open_probes", count(1..=10_000))?
                .unwrap_or(default.half_open_probes),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LlmFallback {
    FallbackModel,
    QueueAndRetry,
}

const TOOL_FALLBACKS: [(&str, Fallback); 3] = [
    ("cache", Fallback::Cache),
    ("readonly_api", Fallback::ReadonlyApi),
    ("manual_review", Fallback::ManualReview),
];

/// What is tried once the attempts have run out. Neither order repeats an entry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Degrade {
    pub llm_order: Vec<LlmFallback>,
    /// How long a request may stay parked.
    pub max_queue: Duration,
    pub tool_order: Vec<Fallback>,
}

impl Default for Degrade {
    fn default() -> Self {
        Self {
            llm_order: vec![LlmFallback::FallbackModel, LlmFallback::QueueAndRetry],
            max_queue: Duration::from_secs(3600),
            tool_order: Vec::new(),
        }
    }
}

impl Degrade {
    pub(crate) fn read(config: &mut Document) -> Result<Self, ConfigError> {
        let default = Self::default();
        let ways =
            [("fallback_model", LlmFallback::FallbackModel), ("queue_and_retry", LlmFallback::QueueAndRetry)];
        let mut keys = config.section(&["harness", "degrade"]);
        Ok(Self {
            llm_order: keys
                .get("llm_fallback_order", list(one_of(&ways)))?
                .map_or(default.llm_order, distinct),
            max_queue: keys.get("max_queue_seconds", seconds_or_zero)?.unwrap_or(default.max_queue),
            tool_order: keys
                .get("tool_fallback_order", list(one_of(&TOOL_FALLBACKS)))?
                .map_or(default.tool_order, distinct),
        })
    }
}

fn distinct<T: PartialEq>(items: Vec<T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FaultClass {
    Timeout,
    RateLimit,
    ServiceUnavailable,
    ToolError,
    FormatError,
    BusinessError,
}

impl FaultClass {
    pub const ALL: [Self; 6] = [
        Self::Timeout,
        Self::RateLimit,
        Self::ServiceUnavailable,
        Self::ToolError,
        Self::FormatError,
        Self::BusinessError,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::RateLimit => "rate_limit",
            Self::ServiceUnavailable => "service_unavailable",
            Self::ToolError => "tool_error",
            Self::FormatError => "format_error",
            Self::BusinessError => "business_error",
        }
    }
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
        let classes = FaultClass::ALL.map(|class| (class.as_str(), class));
        let retry_on = config.section(&["harness", "retry"]).get("retry_on", list(one_of(&classes)))?;
        let mut faults = Self { retry_on, ..Self::default() };
        for (name, class) in classes {
            let mut keys = settings.section(&["fault_classification", name]);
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
    word.or_else(|| count(0..=100)(value).ok().map(|level| level.to_string())).ok_or_else(|| {
        format!("a whole number from 0 to 100, or a word of at most {MAX_SEVERITY_CHARS} characters")
    })
}

/// The default is the rule of a tool that has none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ToolRule {
    pub timeout: Option<Duration>,
    pub retryable: bool,
    pub idempotent: bool,
    pub fallback: Option<Fallback>,
    pub cache_ttl: Option<Duration>,
}

impl ToolRule {
    pub(crate) fn read_all(settings: &mut Document) -> Result<BTreeMap<String, Self>, ConfigError> {
        let mut rules = BTreeMap::new();
        for name in settings.section(&["tools"]).keys()? {
            let mut keys = settings.section(&["tools", &name]);
            let rule = Self {
                timeout: keys.get("timeout_ms", timeout_ms)?,
                retryable: keys.get("retryable", flag)?.unwrap_or_default(),
                idempotent: keys.get("idempotent", flag)?.unwrap_or_default(),
                fallback: keys.get("fallback", one_of(&TOOL_FALLBACKS))?,
                cache_ttl: keys.get("cache_ttl_seconds", seconds_or_zero)?,
            };
            rules.insert(name, rule);
        }
        Ok(rules)
    }
}
