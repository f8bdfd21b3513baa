//! The functions that fields name in `deserialize_with`, each with the range or the words that it accepts.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use troupe_protocol::{harness::Kind, limits, models::Api, tools::Fallback};

use crate::{
    APIS, ChildResultMode, LlmFallback, LogLevel, ResumeStrategy,
    sections::REFINE_TARGETS,
    values::{self, count, distinct, duration, list, one_of, text},
};

const DAY_SECONDS: f64 = 86_400.0;
/// Longer than anyone waits, and safe to add to any clock.
const MAX_DAYS: f64 = 36_500.0;

/// Turns each parser of [`values`] into a function that fills a field of that type, or an `Option` of it.
macro_rules! deserializers {
    ($($name:ident: $type:ty = $parse:expr;)*) => {$(
        pub(crate) fn $name<'de, D: Deserializer<'de>, T: From<$type>>(input: D) -> Result<T, D::Error> {
            $parse(&Value::deserialize(input)?).map(T::from).map_err(D::Error::custom)
        }
    )*};
}

deserializers! {
    flag: bool = values::flag;

    positive: u32 = count(1..=1_000_000_000);
    attempts: u32 = count(1..=10_000);
    depth: u32 = count(0..=100);
    tokens: u64 = count(1..=1_000_000_000);
    checkpoints: usize = count(0..=10_000);
    kernels: usize = count(0..=1_000_000);
    sleepers: usize = count(0..=1_000_000_000);
    children: usize = count(1..=limits::CHILDREN as u32);
    requests: usize = count(1..=100_000);
    port: u16 = count(1..=u16::MAX.into());

    milliseconds: Duration = duration("milliseconds", 1e-3, 1.0..=DAY_SECONDS * 1e3);
    milliseconds_or_zero: Duration = duration("milliseconds", 1e-3, 0.0..=DAY_SECONDS * 1e3);
    seconds: Duration = duration("seconds", 1.0, 0.001..=MAX_DAYS * DAY_SECONDS);
    seconds_or_zero: Duration = duration("seconds", 1.0, 0.0..=MAX_DAYS * DAY_SECONDS);
    days: Duration = duration("days", DAY_SECONDS, 0.000_001..=MAX_DAYS);

    any_text: String = values::any_text;
    model_id: String = text(values::model_id);
    provider_name: String = text(values::provider_name);
    harness_name: String = text(values::harness_name);
    variable_name: String = text(values::variable_name);
    base_url: String = text(values::base_url);
    proxy: String = values::proxy;

    api: Api = one_of(&APIS);
    log_level: LogLevel = one_of(LogLevel::NAMES);
    resume_strategy: ResumeStrategy = values::variant;
    child_result_mode: ChildResultMode = values::variant;
    refine_targets: Vec<Kind> = list(one_of(&REFINE_TARGETS));
    llm_fallbacks: Vec<LlmFallback> = distinct(values::variant);
    tool_fallback: Fallback = one_of(TOOL_FALLBACKS);
    tool_fallbacks: Vec<Fallback> = distinct(one_of(TOOL_FALLBACKS));
}

const TOOL_FALLBACKS: &[(&str, Fallback)] = &[
    ("cache", Fallback::Cache),
    ("readonly_api", Fallback::ReadonlyApi),
    ("manual_review", Fallback::ManualReview),
];
