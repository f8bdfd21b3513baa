//! Tells what kind of fault a server's error is. Vendors agree on neither statuses nor codes.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::header::{HeaderMap, LOCATION, RETRY_AFTER};
use serde_json::Value;

use crate::{FaultKind, fault::Failure};

// Gemini's "exceeded your current quota" is a limit for each minute, so the bare word proves nothing.
const QUOTA: &[&str] = &[
    "insufficient_quota",
    "billing_hard_limit",
    "billing_error",
    "credit balance",
    "insufficient balance",
    "insufficient credits",
    "spend limit",
    "spend_limit",
    "api usage limits",
];
const KEY: &[&str] =
    &["invalid_api_key", "api_key_invalid", "authentication_error", "valid api key", "api key not valid"];
const THROTTLED: &[&str] =
    &["rate limit", "rate_limit", "throttl", "too many requests", "resource_exhausted"];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
    "prompt is too long",
    "maximum context length",
    "exceeds the context window",
    "exceeds the available context size",
    "input token count",
    "exceed context limit",
];
const NO_SUCH: &[&str] = &["not found", "not exist", "not a valid model", "invalid model", "unknown model"];

/// A response that is not a reply, whatever its status.
pub(crate) fn response(status: u16, headers: &HeaderMap, body: &[u8]) -> Failure {
    let text = String::from_utf8_lossy(body);
    let text = text.trim_start_matches('\u{feff}').trim();
    let json = serde_json::from_str(text).unwrap_or(Value::Null);
    let error = error_in(&json);
    let mut failure = match (status, error) {
        (200..300, Some(error)) => reported(error),
        (200..300, None) => Failure::new(FaultKind::NotTheApi, unexpected(text)),
        (300..400, _) => {
            let target = headers.get(LOCATION).and_then(|value| value.to_str().ok()).unwrap_or("nowhere");
            Failure::new(FaultKind::NotTheApi, format!("a redirect to {target}, which is not followed"))
        }
        (_, Some(error)) => described(Some(status), error),
        (_, None) if text.is_empty() || text.starts_with('<') => {
            let kind = match kind_of(Some(status), "") {
                FaultKind::Rejected => FaultKind::NotTheApi,
                FaultKind::Key if status == 403 && !text.is_empty() => FaultKind::NotTheApi,
                kind => kind,
            };
            Failure::new(kind, unexpected(text))
        }
        (_, None) if json.is_object() => described(Some(status), &json),
        (_, None) => described(Some(status), &text.into()),
    };
    failure.status.get_or_insert(status);
    failure.retry_after = wait_in_headers(headers).or(failure.retry_after);
    failure
}

fn unexpected(text: &str) -> String {
    match text.chars().next() {
        None => "the reply is empty".to_owned(),
        Some('<') => "the reply is a web page".to_owned(),
        Some(_) => format!("the reply is not the API's: {text}"),
    }
}

/// The error that a body or an event holds, if it holds one.
pub(crate) fn error_in(json: &Value) -> Option<&Value> {
    let json = json.get(0).unwrap_or(json);
    match &json["error"] {
        Value::Object(fields) if !fields.is_empty() => Some(&json["error"]),
        Value::String(text) if !text.is_empty() => Some(json),
        _ => (json["object"] == "error").then_some(json),
    }
}

/// An error that came under status 200, so that only its own code can say what it is.
pub(crate) fn reported(error: &Value) -> Failure {
    let number = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
    let status =
        ["code", "status"].iter().filter_map(|key| number(&error[key])).find(|n| (400..600).contains(n));
    described(status.map(|code| code as u16), error)
}

fn described(status: Option<u16>, error: &Value) -> Failure {
    let whole = error.to_string();
    let texts = [error, &error["message"], &error["error"], &error["detail"]];
    let message = texts.into_iter().filter_map(Value::as_str).find(|text| !text.is_empty());
    let mut cause = message.unwrap_or(&whole).to_owned();
    // OpenRouter's own message says only that the vendor behind it failed.
    if let Some(raw) = error["metadata"]["raw"].as_str() {
        cause = format!("{cause}: {raw}");
    }
    let kind = kind_of(status, &whole.to_lowercase());
    Failure { status, retry_after: wait_in_body(error), ..Failure::new(kind, cause) }
}

/// The order matters: quota errors come as 429, and throttling is often worded like an overflow.
fn kind_of(status: Option<u16>, text: &str) -> FaultKind {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    match status {
        Some(402) => FaultKind::Quota,
        _ if says(QUOTA) => FaultKind::Quota,
        Some(401) => FaultKind::Key,
        Some(429) => FaultKind::RateLimit,
        _ if says(THROTTLED) => FaultKind::RateLimit,
        _ if says(KEY) => FaultKind::Key,
        Some(413) => FaultKind::Overflow,
        _ if says(OVERFLOW) => FaultKind::Overflow,
        _ if says(&["model_not_found"]) => FaultKind::UnknownModel,
        Some(400 | 422) if says(&["model"]) && says(NO_SUCH) => FaultKind::UnknownModel,
        Some(404) if says(&["model", "no endpoints found"]) => FaultKind::UnknownModel,
        Some(403) => FaultKind::Key,
        Some(404 | 405) => FaultKind::NotTheApi,
        // A plain file server answers a POST with this.
        Some(501) if text.is_empty() => FaultKind::NotTheApi,
        Some(407) => FaultKind::Unreachable,
        Some(408 | 504) => FaultKind::Timeout,
        Some(409 | 500..) => FaultKind::Unavailable,
        Some(_) => FaultKind::Rejected,
        None if says(&["permission_error"]) => FaultKind::Key,
        None if says(&["invalid_request", "invalid_prompt", "invalid_image", "_policy"]) => {
            FaultKind::Rejected
        }
        None => FaultKind::Unavailable,
    }
}

fn wait_in_headers(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    header("retry-after-ms").and_then(seconds).map(|wait| wait / 1000).or_else(|| {
        let value = header(RETRY_AFTER.as_str())?;
        seconds(value).or_else(|| {
            let date = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(value).ok()?;
            Timestamp::now().duration_until(date).try_into().ok()
        })
    })
}

/// Gemini's `"retryDelay": "12s"`.
fn wait_in_body(error: &Value) -> Option<Duration> {
    let details = error["details"].as_array().into_iter().flatten();
    details.chain([error]).find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?))
}

fn seconds(text: &str) -> Option<Duration> {
    let seconds = text.trim().parse().ok().filter(|seconds| *seconds >= 0.0)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}
