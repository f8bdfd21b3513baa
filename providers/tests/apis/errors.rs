//! Which failures are worth another attempt, after how long, and what the user is told.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimePrinter};
use serde_json::json;
use troupe_providers::{Endpoint, FaultKind, FaultKind::*, Models};

use crate::{
    APIS, KEY, answer_in, ask, assert_mentions, endpoint, event, finish, fragment, run, run_in,
    server::{End, Response, Server},
    text,
};

fn error(status: u16, code: &str, message: &str) -> Response {
    Response::new(status, json!({"error": {"code": code, "message": message}}))
}

/// The response means the same under every API, and is not asked for twice.
async fn check(response: Response, kind: FaultKind) -> String {
    let mut message = String::new();
    for api in APIS {
        let outcome = run_in(api, [response.clone()]).await;
        let fault = outcome.result.unwrap_err();
        assert_eq!((fault.kind, outcome.server.requests().len()), (kind, 1), "{api:?}: {fault}");
        message = fault.to_string();
    }
    message
}

async fn kind_in_chat(response: Response) -> FaultKind {
    run([response]).await.result.unwrap_err().kind
}

#[tokio::test]
async fn passing_failures_are_worth_another_attempt() {
    for (status, kind) in
        [(408, Timeout), (409, Unavailable), (429, RateLimit), (500, Unavailable), (529, Unavailable)]
    {
        assert_mentions(check(error(status, "", "busy"), kind).await, &[&status.to_string(), "busy"]);
        assert!(kind.is_retryable());
    }
    check(Response::new(502, "<html>Bad Gateway</html>"), Unavailable).await;
    check(Response::new(503, "").end(End::Cut), Unavailable).await;
    check(error(429, "", "You exceeded your current quota for this minute"), RateLimit).await;
}

#[tokio::test]
async fn what_no_retry_mends_fails_at_once() {
    for (response, kind, remedy) in [
        (error(401, "", "no"), Key, "LOCAL_KEY"),
        (error(400, "", "API key not valid"), Key, "LOCAL_KEY"),
        (error(429, "insufficient_quota", "no"), Quota, "credit"),
        (error(402, "", "no"), Quota, "credit"),
        (error(400, "", "Your credit balance is too low"), Quota, "credit"),
        (error(404, "not_found_error", "model: m"), UnknownModel, "troupe model list"),
        (error(429, "rate_limit_error", "You have reached your monthly spend limit"), Quota, "limit"),
        (error(503, "model_not_found", "no"), UnknownModel, "--model"),
        (Response::new(404, json!({"error": "model 'm' not found"})), UnknownModel, "--model"),
        (error(400, "", "m is not a valid model ID"), UnknownModel, "--model"),
        (error(400, "", "odd request"), Rejected, "change it"),
    ] {
        assert_mentions(check(response, kind).await, &["local/m", "HTTP ", remedy]);
        assert!(!kind.is_retryable());
    }
    assert_eq!(kind_in_chat(error(400, "", "max_completion_tokens is refused too")).await, Rejected);
    assert_eq!(kind_in_chat(Response::stream([text("a"), finish("content_filter")])).await, Refused);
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
        check(error(status, code, message), Overflow).await;
    }
    check(error(429, "", "input token count per minute is used up"), RateLimit).await;
    check(error(400, "ThrottlingException", "input token count is too high"), RateLimit).await;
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
        assert_mentions(check(Response::new(200, shape(502)), Unavailable).await, &["502", "boom"]);
        check(Response::new(200, shape(400)), Rejected).await;
    }
    check(Response::new(200, event(json!({"error": "boom"}))), Unavailable).await;
    assert_eq!(kind_in_chat(Response::stream([text("half"), finish("error")])).await, Unavailable);
}

#[tokio::test]
async fn a_reply_that_is_not_the_apis_points_at_the_base_url() {
    for status in [200, 404] {
        for body in ["<!DOCTYPE html><p>Hello", "", "OK", r#"{"status": "fine"}"#] {
            assert_mentions(check(Response::new(status, body), NotTheApi).await, &["base_url", "127.0.0.1"]);
        }
    }
    check(Response::new(501, "<html>Unsupported method</html>"), NotTheApi).await;
}

#[tokio::test]
async fn an_unfinished_stream_never_becomes_a_reply() {
    let call = fragment(Some(0), "a", "f", "{\"co");
    for broken in [
        Response::stream([call.clone()]),
        Response::stream([call.clone()]).end(End::Cut),
        Response::stream([&call[..30]]),
        Response::stream([text("half"), "data: [DONE]\n\n".into()]),
        Response::stream([text("half"), "data: [DO".into()]),
        Response::stream(["data: ping\n\nevent: keepalive\ndata: 1\n\ndata: {\"ping\": 1}\n\n"]),
        Response::stream([": waiting\n\n"]),
    ] {
        assert_eq!(kind_in_chat(broken).await, BrokenStream);
    }
    assert_mentions(check(Response::new(200, r#"{"id": "a", "cont"#), BrokenStream).await, &["cut off"]);
}

#[tokio::test]
async fn a_stream_of_other_data_is_garbled_and_is_quoted() {
    for data in ["hello there", "{hello: 1}", r#"{"hello": ["#, r#"{"token": "hello"}"#, r#""hello""#] {
        for ending in ["", "data: [DONE]\n\n"] {
            let stream = Response::stream([format!("data: {data}\n\n{ending}")]);
            assert_mentions(check(stream, Garbled).await, &[data, "base_url"]);
        }
    }
    for broken in [
        Response::stream([text("half"), "data: {\"choi\n\n".into(), finish("stop")]),
        Response::stream([text("half"), "data: Bad Gateway\n\n".into()]),
    ] {
        assert_eq!(kind_in_chat(broken).await, Garbled);
    }
}

#[tokio::test]
async fn a_reply_too_deep_to_store_is_garbled() {
    let deep = (0..120).fold(json!(1), |inner, _| json!([inner]));
    let chunk = event(json!({"choices": [{"delta": {"reasoning_details": [{"data": deep}]}}]}));
    assert_mentions(check(Response::stream([chunk, finish("stop")]), Garbled).await, &["64 levels"]);
}

#[tokio::test]
async fn a_stream_of_another_api_points_at_the_setting() {
    for (asked, spoken) in APIS.into_iter().flat_map(|asked| APIS.map(|spoken| (asked, spoken))) {
        match run_in(asked, [answer_in(spoken)]).await.result {
            Ok(_) => assert_eq!(asked, spoken),
            Err(fault) => {
                assert!(asked != spoken && fault.kind == NotTheApi, "{fault}");
                assert_mentions(fault, &["`api`"]);
            }
        }
    }
}

async fn delay_after(response: Response) -> Duration {
    run([response]).await.result.unwrap_err().retry_after.unwrap_or_default()
}

#[tokio::test]
async fn the_server_says_how_long_to_wait() {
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
        (after("1e99"), Duration::MAX.as_millis()),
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
    for (key, expected) in [
        (None, "export LOCAL_KEY"),
        (Some(" \n"), "LOCAL_KEY is unset or empty"),
        (Some("sk-a\nsk-b"), "line break"),
        (Some("“sk-a”"), "ASCII"),
    ] {
        let endpoint = Endpoint { api_key: key.map(Into::into), ..endpoint(&server.url) };
        assert_mentions(ask(&Models::default(), &endpoint).await.unwrap_err(), &[expected]);
    }
    assert_eq!(server.requests().len(), 2);
}

#[tokio::test]
async fn a_refused_key_from_a_login_points_to_login() {
    let server = Server::start([error(401, "", "no")]).await;
    let endpoint = Endpoint { key_source: troupe_providers::KeySource::Login, ..endpoint(&server.url) };
    let message = ask(&Models::default(), &endpoint).await.unwrap_err().to_string();
    assert!(message.contains("`troupe login`") && !message.contains("LOCAL_KEY"), "{message}");
}
