//! Parses Retry-After, and the times at which a quota resets.

use std::time::Duration;

use jiff::{
    Timestamp,
    civil::DateTime,
    fmt::rfc2822::DateTimeParser,
    tz::{self, TimeZone},
};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;

use crate::decoding::{items, number};

/// A later reset is taken for a mistake.
pub(crate) const LONGEST_RESET: Duration = Duration::from_secs(32 * 24 * 3600);
/// A Unix time above this is in milliseconds.
const MAX_UNIX_SECONDS: f64 = 1e11;

pub(crate) fn in_headers(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    header("retry-after-ms").and_then(seconds).map(|wait| wait / 1000).or_else(|| {
        let value = header(RETRY_AFTER.as_str())?;
        seconds(value).or_else(|| {
            let date = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(value).ok()?;
            until(date)
        })
    })
}

/// Gemini's `"retryDelay": "12s"`.
pub(crate) fn in_body(error: &Value) -> Option<Duration> {
    items(&error["details"])
        .chain([error])
        .find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?))
}

fn seconds(text: &str) -> Option<Duration> {
    let seconds = text.trim().parse().ok().filter(|seconds| *seconds >= 0.0)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// From OpenAI's fields, OpenRouter's copy of its header, or Anthropic's "regain access on 2027-01-01 at 00:00 UTC".
pub(crate) fn reset(error: &Value) -> Option<Duration> {
    let time = |value: &Value| match number(value) {
        Some(unix) => {
            Timestamp::from_millisecond(if unix > MAX_UNIX_SECONDS { unix } else { unix * 1e3 } as i64).ok()
        }
        None => value.as_str()?.parse().ok(),
    };
    let in_words = || {
        let (_, rest) = error["message"].as_str()?.split_once("regain access on ")?;
        let civil = DateTime::strptime("%Y-%m-%d at %H:%M", rest.split_once(" UTC")?.0).ok()?;
        TimeZone::UTC.to_timestamp(civil).ok()
    };
    // Z.ai gives the time in Beijing and does not say so. Asking too early only brings the same answer.
    let with_no_zone = || {
        let (_, rest) = error["message"].as_str()?.split_once("reset at ")?;
        let civil: DateTime = rest.get(.."2027-01-01 00:00:00".len())?.parse().ok()?;
        [8, 0].into_iter().find_map(|hours| until(tz::offset(hours).to_timestamp(civil).ok()?))
    };
    let fields = [&error["resets_at"], &error["metadata"]["headers"]["X-RateLimit-Reset"]];
    // Prefer a duration to a time, since it is right even if this machine's clock is wrong.
    let span = number(&error["resets_in_seconds"]).and_then(|span| Duration::try_from_secs_f64(span).ok());
    span.or_else(|| until(fields.into_iter().find_map(time).or_else(in_words)?))
        .or_else(with_no_zone)
        .filter(|wait| *wait <= LONGEST_RESET)
}

fn until(time: Timestamp) -> Option<Duration> {
    Timestamp::now().duration_until(time).try_into().ok()
}
