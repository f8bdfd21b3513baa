//! Which failures are tried again, after how long, and what the user is told.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimePrinter};
use serde_json::json;
use tokio::sync::mpsc;
use troupe_providers::{Endpoint, FaultKind, FaultKind::*, Models, Progress};

use crate::{
    KEY, THREE_TRIES, answer, ask, assert_mentions, endpoint, event, finish, fragment, prompt, run,
    server::{End, Response, Server},
    text, user,
};

fn error(status: u16, code: &str, message: &str) -> Response {
    Response::new(status, json!({"error": {"code": code, "message": message}}))
}

async fn check(response: Response, kind: FaultKind, attempts: usize) -> String {
    let outcome = run([response]).await;
    let fault = outcome.result.unwrap_err();
    assert_eq!((fault.kind, outcome.server.requests().len()), (kind, attempts), "{fault}");
    fault.to_string()
}

#[tokio::test]
async fn passing_failures_use_every_attempt() {
    for (status, kind) in
        [(408, Timeout), (409, Unavailable), (429, RateLimit), (500, Unavailable), (529, Unavailable)]
    {
        assert_mentions(check(error(status, "", "busy"), kind, 3).await, &[&status.to_string(), "busy"]);
    }
    check(Response::new(502, "<html>Bad Gateway</html>"), Unavailable, 3).await;
    check(Response::new(503, "").end(End::Cut), Unavailable, 3).await;
    check(error(429, "", "You exceeded your current quota for this minute"), RateLimit, 3).await;
}

#[tokio::test]
async fn what_no_retry_mends_fails_at_once() {
    for (response, kind, remedy) in [
        (error(401, "", "no"), Key, "LOCAL_KEY"),
        (error(400, "", "API key not valid"), Key, "LOCAL_KEY"),
        (error(429, "insufficient_quota", "no"), Quota, "credit"),
        (error(402, "", "no"), Quota, "credit"),
        (error(429, "rate_limit_error", "You have reached your monthly spend limit"), Quota, "limit"),
        (error(503, "model_not_found", "no"), UnknownModel, "--model"),
        (Response::new(404, json!({"error": "model 'm' not found"})), UnknownModel, "--model"),
        (error(400, "", "m is not a valid model ID"), UnknownModel, "--model"),
        (error(400, "", "odd request"), Rejected, "change it"),
    ] {
        assert_mentions(check(response, kind, 1).await, &["local/m", "HTTP ", remedy]);
    }
    check(error(400, "", "max_completion_tokens is refused too"), Rejected, 2).await;
    check(Response::stream([text("a"), finish("content_filter")]), Rejected, 1).await;
}

#[tokio::test]
async fn an_overflow_is_known_by_its_words_unless_it_is_throttling() {
    for (status, code, message) in [
        (400, "context_length_exceeded", ""),
        (500, "exceed_context_size_error", ""),
        (413, "request_too_large", ""),
        (400, "", "Prompt is too long: 9 > 8"),
        (400, "", "This model's maximum context length is 8"),
        (400, "", "Your input exceeds the context window"),
        (400, "", "The input token count (9) is over the maximum"),
    ] {
        check(error(status, code, message), Overflow, 1).await;
    }
    check(error(429, "", "input token count per minute is used up"), RateLimit, 3).await;
    check(error(400, "ThrottlingException", "input token count is too high"), RateLimit, 3).await;
}

#[tokio::test]
async fn an_error_may_come_under_status_200() {
    let shapes: [fn(u16) -> String; 6] = [
        |code| text("half") + &event(json!({"error": {"code": code, "message": "boom"}})),
        |code| event(json!({"object": "error", "code": code, "message": "boom"})),
        |code| format!("{}error: {}\n\n", text("half"), json!({"code": code, "message": "boom"})),
        |code| format!("event: error\n{}", event(json!({"code": code, "message": "boom"}))),
        |code| json!({"error": {"code": code.to_string(), "message": "boom"}}).to_string(),
        |code| format!("{:#}", json!([{"error": {"code": code, "message": "boom"}}])),
    ];
    for shape in shapes {
        assert_mentions(check(Response::new(200, shape(502)), Unavailable, 3).await, &["502", "boom"]);
        check(Response::new(200, shape(400)), Rejected, 1).await;
    }
    check(Response::new(200, event(json!({"error": "boom"}))), Unavailable, 3).await;
    check(Response::stream([text("half"), finish("error")]), Unavailable, 3).await;
}

#[tokio::test]
async fn a_reply_that_is_not_the_apis_points_at_the_base_url() {
    let anthropic = event(json!({"type": "message_start"}));
    for status in [200, 404] {
        for body in ["<!DOCTYPE html><p>Hello", "", "OK", r#"{"status": "fine"}"#, &anthropic] {
            assert_mentions(
                check(Response::new(status, body), NotTheApi, 1).await,
                &["base_url", "127.0.0.1"],
            );
        }
    }
    check(Response::new(501, "<html>Unsupported method</html>"), NotTheApi, 1).await;
}

#[tokio::test]
async fn an_unfinished_stream_is_asked_again_with_the_same_bytes() {
    let call = fragment(Some(0), "a", "f", "{\"co");
    for broken in [
        Response::stream([call.clone()]),
        Response::stream([call.clone()]).end(End::Cut),
        Response::stream([&call[..30]]),
        Response::stream([text("half"), "data: [DONE]\n\n".into()]),
        Response::stream([text("half"), "data: {\"choi\n\n".into(), finish("stop")]),
        Response::stream([": waiting\n\n"]),
    ] {
        let outcome = run([broken, answer("whole")]).await;
        let reply = outcome.result.unwrap();
        assert_eq!((reply.text.as_str(), reply.calls.len()), ("whole", 0));
        let retried = |step: &Progress| matches!(step, Progress::Retrying { attempt: 1, fault, .. } if fault.kind == BrokenStream);
        assert!(outcome.progress.iter().any(retried));
        let requests = outcome.server.requests();
        assert_eq!(requests[0].body, requests[1].body);
    }
}

/// The delay that is announced after `response`, which the test does not wait out.
async fn delay_after(response: Response) -> Duration {
    let server = Server::start([response]).await;
    let (models, endpoint, prompt) = (Models::default(), endpoint(&server.url), prompt([user("hi")]));
    let (sender, mut steps) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        models.complete(&endpoint, &prompt, &THREE_TRIES, move |step| drop(sender.send(step))).await
    });
    match steps.recv().await {
        Some(Progress::Retrying { delay, .. }) => delay,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn the_server_says_how_long_to_wait_up_to_a_cap() {
    let after = |value: &str| error(429, "", "slow down").header("Retry-After", value);
    let date = |seconds| {
        DateTimePrinter::new()
            .timestamp_to_rfc9110_string(&(Timestamp::now() + Duration::from_secs(seconds)))
            .unwrap()
    };
    let gemini = json!([{"error": {"code": 429, "details": [{}, {"retryDelay": "7.5s"}]}}]);
    for (response, millis) in [
        (after("2"), 2_000),
        (after("2").header("retry-after-ms", "250"), 250),
        (Response::new(429, gemini), 7_500),
        (after("1e99"), 300_000),
        (after(&date(86_400)), 300_000),
        (after("Sun, 06 Nov 1994 08:49:37 GMT"), 0),
        (after("-1"), 0),
        (after("NaN"), 0),
    ] {
        assert_eq!(delay_after(response).await.as_millis(), millis);
    }
    assert!((1..=200).contains(&delay_after(after(&date(200))).await.as_secs()));
}

#[tokio::test]
async fn a_fault_is_one_short_line_without_the_key() {
    let message = format!("bad {KEY}\n\u{1b}[2J\u{9b}{}{KEY}{}", "x".repeat(475), "y".repeat(9_000));
    let fault = run([error(401, "", &message)]).await.result.unwrap_err();
    let shown = format!("{fault} {fault:?} {:?}", endpoint("http://localhost"));
    assert!(!shown.contains("sk-") && !shown.contains(char::is_control), "{shown}");
    assert!(fault.to_string().len() < 800);
    assert_eq!(fault.status, Some(401));
}

#[tokio::test]
async fn a_missing_or_mangled_key_is_named() {
    let server = Server::start([error(401, "", "no")]).await;
    for (key, expected) in
        [(None, "export LOCAL_KEY"), (Some("sk-a\nsk-b"), "line break"), (Some("“sk-a”"), "ASCII")]
    {
        let endpoint = Endpoint { api_key: key.map(Into::into), ..endpoint(&server.url) };
        assert_mentions(ask(&Models::default(), &endpoint).await.unwrap_err(), &[expected]);
    }
    assert_eq!(server.requests().len(), 1);
}
