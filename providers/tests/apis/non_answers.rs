//! Replies that arrive whole and are no answer, and errors in each of the forms that servers give them.

use jiff::Timestamp;
use troupe_providers::FaultKind::{self, *};

use super::*;

async fn fault(api: Api, response: Response) -> Fault {
    run_in(api, [response]).await.result.unwrap_err()
}

fn claude_stops(ending: Value) -> Response {
    let start = json!({"type": "message_start", "message": {"content": []}});
    typed([start, json!({"type": "message_delta", "delta": ending}), json!({"type": "message_stop"})])
}

fn gpt_writes(output: Value) -> Response {
    typed([json!({"type": "response.completed", "response": {"output": output}})])
}

#[tokio::test]
async fn an_empty_reply_fails_unless_the_prompt_allows_it() {
    let thought = Response::stream([delta(json!({"reasoning": "hm", "content": " \n"})), finish("stop")]);
    let empty = [thought, gpt_writes(json!([])), claude_stops(json!({"stop_reason": "end_turn"}))];
    for (api, response) in APIS.into_iter().zip(empty) {
        let failed = fault(api, response.clone()).await;
        assert!(failed.kind == NoAnswer && failed.usage.input > 0, "{api:?}: {failed}");
        let server = Server::start([response]).await;
        let allowed = Prompt { may_be_empty: true, ..prompt([user("news")]) };
        Models::default().attempt(&Endpoint { api, ..endpoint(&server.url) }, &allowed, drop).await.unwrap();
    }
}

#[tokio::test]
async fn each_way_of_stopping_has_its_class_and_its_explanation() {
    let chat = |reason| (Api::OpenaiChat, Response::stream([text("half"), finish(reason)]));
    let claude = |ending| (Api::Anthropic, claude_stops(ending));
    let declined = json!([{"type": "message", "content": [{"type": "refusal", "refusal": "Not that"}]}]);
    for ((api, response), kind, words) in [
        (chat("function_call_filter: MALFORMED_FUNCTION_CALL"), NoAnswer, "MALFORMED_FUNCTION_CALL"),
        (chat("tool_calls"), NoAnswer, "lacks its tool call"),
        (chat("content_filter: RECITATION"), Refused, "RECITATION"),
        (chat("SAFETY"), Refused, "safety"),
        (chat("model_context_window_exceeded"), Overflow, "window"),
        (
            (Api::OpenaiChat, Response::stream([delta(json!({"refusal": "Not that"})), finish("stop")])),
            Refused,
            "Not that",
        ),
        ((Api::OpenaiResponses, gpt_writes(declined)), Refused, "Not that"),
        (
            claude(json!({"stop_reason": "refusal", "stop_details": {"explanation": "Not that"}})),
            Refused,
            "Not that",
        ),
        (claude(json!({"stop_reason": "model_context_window_exceeded"})), Overflow, "window"),
    ] {
        let failed = fault(api, response).await;
        assert_eq!(failed.kind, kind, "{failed}");
        assert_mentions(failed, &[words]);
    }
}

#[tokio::test]
async fn an_error_means_the_same_inside_a_stream_as_outside() {
    let cases: [(u16, &str, &str, FaultKind); 13] = [
        (400, "", "Input is too long for requested model.", Overflow),
        (400, "", "This model's maximum prompt length is 10 but the request contains 12 tokens", Overflow),
        (429, "rate_limit_exceeded", "Request too large for m on tokens per min (TPM): Limit 10", Overflow),
        (413, "rate_limit_exceeded", "Request too large for model `m` on tokens per minute (TPM)", Overflow),
        (400, "ThrottlingException", "Too many tokens, please wait before trying again.", RateLimit),
        (402, "in_flight_budget_exhausted", "This would exceed your available credits", RateLimit),
        (429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted.", Quota),
        (404, "not_found_error", "model: m", UnknownModel),
        (400, "image_too_small", "no", Rejected),
        (
            429,
            "",
            "Your team has either used all available credits or reached its monthly spending limit",
            Quota,
        ),
        (400, "", "The decoder prompt (length 12) is longer than the maximum model length of 10", Overflow),
        (403, "", "This model requires moderation. Your input was flagged", Refused),
        (400, "bio_policy", "no", Refused),
    ];
    for (status, code, message, kind) in cases {
        let error = json!({"error": {"code": code, "message": message}});
        for api in APIS {
            let inside = Response::stream([format!("event: error\ndata: {error}\n\n")]);
            let kinds = [fault(api, Response::new(status, &error)).await.kind, fault(api, inside).await.kind];
            assert_eq!(kinds, [kind; 2], "{api:?}: {error}");
        }
    }
}

#[tokio::test]
async fn the_server_has_the_last_word_on_retrying() {
    let told = |status, word| Response::new(status, json!({"error": "no"})).header("x-should-retry", word);
    assert!(fault(Api::Anthropic, told(400, "true")).await.kind.is_retryable());
    assert!(fault(Api::Anthropic, told(500, "false")).await.is_final);
}

#[tokio::test]
async fn a_quota_tells_its_reset_in_any_vendors_way_and_an_empty_balance_has_none() {
    let then = Timestamp::now() + Duration::from_secs(7260);
    let in_words =
        then.strftime("API usage limits reached. You will regain access on %Y-%m-%d at %H:%M UTC.");
    let headers = json!({"X-RateLimit-Reset": then.as_millisecond().to_string()});
    for (error, hours) in [
        (json!({"type": "usage_limit_reached", "resets_at": then.as_second()}), Some(2)),
        (json!({"type": "usage_limit_reached", "resets_in_seconds": 7260}), Some(2)),
        (json!({"message": "Rate limit exceeded", "metadata": {"headers": headers}}), Some(2)),
        (json!({"message": in_words.to_string()}), Some(2)),
        (json!({"type": "usage_limit_reached"}), Some(1)),
        (json!({"message": "Quota exceeded for requests per day"}), Some(1)),
        (
            json!({"code": "1308", "message": then.strftime("Your limit will reset at %F %T").to_string()}),
            Some(2),
        ),
        (json!({"code": "insufficient_quota", "message": "Check your billing details"}), None),
    ] {
        let response = Response::new(429, json!({"error": error})).header("retry-after", "3600");
        let wait = fault(Api::OpenaiChat, response).await.resets_in;
        assert_eq!(wait.map(|wait| (wait.as_secs() + 1800) / 3600), hours, "{error}");
    }
}

#[tokio::test]
async fn keep_alives_alone_do_not_hold_a_request() {
    for filler in [": ping\n\n".to_owned(), delta(json!({})), " ".to_owned()] {
        let server = Server::start([Response::stream([filler]).end(server::End::Repeat)]).await;
        let endpoint = Endpoint { idle_timeout: Duration::from_millis(100), ..endpoint(&server.url) };
        assert_eq!(ask(&Models::default(), &endpoint).await.unwrap_err().kind, Timeout);
    }
}
