//! Turns a server's error into a failure, with the table in `errors.toml`.

use std::{sync::LazyLock, time::Duration};

use reqwest::header::{HeaderMap, LOCATION};
use serde::Deserialize;
use serde_json::Value;

use crate::{FaultKind, fault::Failure, retry_after};

const MINUTE: Duration = Duration::from_secs(60);

/// Classifies a response that holds no reply, whatever its status.
pub(crate) fn response(status: u16, headers: &HeaderMap, body: &[u8]) -> Failure {
    let text = String::from_utf8_lossy(body);
    let text = text.trim_start_matches('\u{feff}').trim();
    let json = serde_json::from_str(text).unwrap_or(Value::Null);
    let error = error_in(&json);
    let mut failure = match (status, error) {
        (200..300, Some(error)) => reported(error),
        (200..300, None) => FaultKind::NotTheApi.because(unexpected(text)),
        (300..400, _) => {
            let target = headers.get(LOCATION).and_then(|value| value.to_str().ok()).unwrap_or("nowhere");
            FaultKind::NotTheApi.because(format!("a redirect to {target}, which is not followed"))
        }
        (_, Some(error)) => described(Some(status), error),
        (_, None) if text.is_empty() || text.starts_with('<') => {
            let kind = match kind_of(Some(status), "") {
                FaultKind::Rejected => FaultKind::NotTheApi,
                // A plain file server answers a POST with this.
                _ if status == 501 => FaultKind::NotTheApi,
                FaultKind::Key if status == 403 && !text.is_empty() => FaultKind::NotTheApi,
                kind => kind,
            };
            kind.because(unexpected(text))
        }
        (_, None) if json.is_object() => described(Some(status), &json),
        (_, None) => described(Some(status), &text.into()),
    };
    failure.status.get_or_insert(status);
    failure.retry_after = retry_after::in_headers(headers).or(failure.retry_after);
    note_reset(&mut failure, &text.to_lowercase());
    match headers.get("x-should-retry").map(|value| value.as_bytes()) {
        Some(b"true") if !failure.kind.is_retryable() && failure.kind != FaultKind::Overflow => {
            failure.kind = FaultKind::Unavailable;
        }
        Some(b"false") => failure.is_final = true,
        _ => {}
    }
    failure
}

/// For a periodic quota, Retry-After is the time of its reset. An empty balance never resets.
fn note_reset(failure: &mut Failure, text: &str) {
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let is_a_period = match failure.kind {
        FaultKind::Quota => !says(&["balance", "credit", "billing"]),
        FaultKind::RateLimit => {
            failure.retry_after > Some(MINUTE) && says(&["quota", "day", "daily", "usage"])
        }
        _ => false,
    };
    failure.resets_in = failure
        .resets_in
        .or(failure.retry_after.filter(|wait| is_a_period && *wait <= retry_after::LONGEST_RESET));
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

/// Classifies an error that came with status 200, using the code in its body.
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
    if let Some(raw) =
        error["metadata"]["raw"].as_str().or(error["misalignment"]["detailed_explanation"].as_str())
    {
        cause = format!("{cause}: {raw}");
    }
    // `Dialect` adapts by the words in the cause, and some servers mention images only in the code.
    if let Some(code) =
        error["code"].as_str().filter(|code| code.contains("image") && !cause.contains("image"))
    {
        cause = format!("{cause} ({code})");
    }
    let text = whole.to_lowercase();
    let kind = kind_of(status, &text);
    let resets_in =
        retry_after::reset(error).filter(|_| matches!(kind, FaultKind::Quota | FaultKind::RateLimit));
    let mut failure =
        Failure { status, retry_after: retry_after::in_body(error), resets_in, ..kind.because(cause) };
    note_reset(&mut failure, &text);
    failure
}

#[expect(clippy::expect_used, reason = "the table is part of the program, and a test reads it")]
static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("errors.toml")).expect("errors.toml is valid"));

#[derive(Deserialize)]
struct Table {
    rule: Vec<Rule>,
    implied: Vec<Implied>,
}

#[derive(Deserialize)]
struct Rule {
    kind: FaultKind,
    status: Option<Vec<u16>>,
    says: Option<Vec<String>>,
    also_says: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Implied {
    status: u16,
    says: Vec<String>,
}

/// `text` is the whole error, in lower case.
fn kind_of(status: Option<u16>, text: &str) -> FaultKind {
    let says = |phrases: &Vec<String>| phrases.iter().any(|phrase| text.contains(phrase));
    let implied = || TABLE.implied.iter().find(|implied| says(&implied.says)).map(|implied| implied.status);
    let status = status.or_else(implied).unwrap_or(0);
    let fits = |rule: &&Rule| {
        rule.status.as_ref().is_none_or(|listed| listed.contains(&status))
            && rule.says.iter().chain(&rule.also_says).all(says)
    };
    match TABLE.rule.iter().find(fits) {
        Some(rule) => rule.kind,
        None if (400..500).contains(&status) => FaultKind::Rejected,
        None => FaultKind::Unavailable,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_has_a_source_and_no_earlier_row_hides_it() {
        let table: toml::Table = toml::from_str(include_str!("errors.toml")).unwrap();
        for row in table.values().flat_map(|rows| rows.as_array().unwrap()) {
            assert!(row.get("source").is_some(), "{row:?}");
        }
        for rule in &TABLE.rule {
            let status = rule.status.as_ref().map_or(400, |listed| listed[listed.len() - 1]);
            let also = rule.also_says.as_ref().map_or("", |phrases| &phrases[0]);
            for phrase in rule.says.as_deref().unwrap_or(&[String::new()]) {
                let text = format!("{phrase} {also}").to_lowercase();
                assert_eq!(kind_of(Some(status), &text), rule.kind, "{text}");
            }
        }
    }
}
