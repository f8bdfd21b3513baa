//! OpenAI Responses.

use serde_json::{Value, json};
use troupe_protocol::{
    conversation::{Delta, Message, ModelReply, Usage},
    models::Api::OpenaiResponses,
};
use troupe_providers::{Endpoint, Fault, FaultKind, Models, Prompt};

use crate::{
    KEY, agent_prompt, ask, assert_mentions, calling, calls, endpoint, exchange, prompt, result, run_in,
    sent_to,
    server::{Response, Server},
    typed, user,
};

fn item(stage: &str, index: Option<u32>, item: Value) -> Value {
    json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item})
}

fn delta(of: &str, index: Option<u32>, id: &str, piece: &str) -> Value {
    json!({"type": format!("response.{of}.delta"), "output_index": index, "item_id": id, "delta": piece})
}

fn call(name: &str, arguments: &str) -> Value {
    let (id, call_id) = (format!("fc_{name}"), format!("call_{name}"));
    json!({"type": "function_call", "id": id, "call_id": call_id, "name": "run", "arguments": arguments})
}

fn reasoning(encrypted: &str) -> Value {
    let summary = json!([{"type": "summary_text", "text": "hm"}]);
    json!({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": encrypted})
}

fn ended(status: &str, mut response: Value) -> Value {
    response["status"] = status.into();
    response["usage"] =
        json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60}, "output_tokens": 9});
    json!({"type": format!("response.{status}"), "response": response})
}

fn completed() -> Value {
    ended("completed", json!({}))
}

pub(crate) fn answer() -> Response {
    typed([delta("output_text", Some(0), "msg_1", "ok"), completed()])
}

/// Encrypts its reasoning as `sig`, and calls `call_1`.
pub(crate) fn thoughtful_call() -> Response {
    typed([item("done", Some(0), reasoning("sig")), item("done", Some(1), call("1", "{}")), completed()])
}

async fn read(events: impl IntoIterator<Item = Value>) -> Result<ModelReply, Fault> {
    run_in(OpenaiResponses, [typed(events)]).await.result
}

async fn input(prompt: &Prompt) -> Value {
    sent_to(OpenaiResponses, prompt, |_| ()).await.json()["input"].take()
}

#[tokio::test]
async fn a_request_stores_nothing_and_results_refer_to_the_call_id() {
    let reply = read([
        delta("output_text", Some(0), "msg_1", "so"),
        item("done", Some(1), call("a", "{}")),
        completed(),
    ]);
    let history = [vec![user("a")], exchange(&reply.await.unwrap())].concat();
    let request =
        sent_to(OpenaiResponses, &agent_prompt(history), |to| to.max_output_tokens = Some(99)).await;
    let expected = json!({
        "model": "m",
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 99,
        "tools": [{"type": "function", "name": "run", "description": "Runs.", "parameters": {"type": "object"}, "strict": false}],
        "instructions": "rules",
        "input": [
            {"role": "user", "content": "a"},
            {
                "type": "message", "id": "msg_1", "status": "completed", "role": "assistant",
                "content": [{"type": "output_text", "text": "so", "annotations": []}],
            },
            {"type": "function_call", "status": "completed", "call_id": "call_a", "name": "run", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "call_a", "output": "2"},
        ],
    });
    assert_eq!(request.json(), expected);
    assert_mentions(request.head, &["POST /v1/responses ", &format!("authorization: Bearer {KEY}")]);
}

#[tokio::test]
async fn reasoning_goes_back_as_it_was_when_done_with_what_followed_it() {
    let content = json!([{"type": "output_text", "text": "ab", "annotations": []}]);
    let message = json!({"type": "message", "id": "msg_1", "status": "completed", "phase": "commentary", "role": "assistant", "content": content});
    let events = [
        item("added", Some(0), reasoning("partial")),
        delta("reasoning_summary_text", Some(0), "rs_1", "hm"),
        item("done", Some(0), reasoning("whole")),
        item("added", Some(1), json!({"type": "message", "id": "msg_1"})),
        delta("output_text", Some(1), "msg_1", "a"),
        item("done", Some(1), message.clone()),
        item("done", Some(2), call("a", "{}")),
        ended("completed", json!({"output": [reasoning("other"), message, call("a", "{}")]})),
    ];
    let outcome = run_in(OpenaiResponses, [typed(events)]).await;
    assert_eq!(
        outcome.deltas,
        [Delta::Reasoning("hm".into()), Delta::Text("a".into()), Delta::Text("b".into())]
    );
    let reply = outcome.result.unwrap();
    assert_eq!(reply.usage, Usage { cache_read: 60, ..Usage::new(100, 9) });
    let sent = input(&prompt([Message::Assistant(reply)])).await;
    let mut called = call("a", "{}");
    called["status"] = "completed".into();
    assert_eq!(sent, json!([reasoning("whole"), message, called]));
}

#[tokio::test]
async fn reasoning_that_nothing_followed_or_that_is_not_encrypted_stays_behind() {
    let limit = ended("incomplete", json!({"incomplete_details": {"reason": "max_output_tokens"}}));
    let cut_short = read([item("done", Some(0), reasoning("sig")), limit]).await.unwrap();
    assert!(cut_short.truncated);
    let bare =
        read([item("done", Some(0), reasoning("")), item("done", Some(1), call("a", "{}")), completed()]);
    for reply in [cut_short, bare.await.unwrap()] {
        let sent = input(&prompt(exchange(&reply))).await.to_string();
        assert!(!sent.contains("reasoning") && !sent.contains("fc_"), "{sent}");
    }
}

#[tokio::test]
async fn arguments_may_come_in_any_one_place() {
    let (first, second) = (Some(0), Some(1));
    let opened = |a, b| vec![item("added", a, call("a", "")), item("added", b, call("b", ""))];
    let piece = |index, id, piece| delta("function_call_arguments", index, id, piece);
    let whole = |index, arguments| json!({"type": "response.function_call_arguments.done", "output_index": index, "arguments": arguments});
    let done = |a, b| vec![item("done", first, call("a", a)), item("done", second, call("b", b))];
    let deltas = vec![piece(first, "fc_a", "{"), piece(second, "fc_b", "{ }"), piece(first, "fc_a", "}")];
    for events in [
        [opened(first, second), deltas.clone()].concat(),
        [opened(first, second), deltas.clone(), done("", "")].concat(),
        [opened(first, second), deltas, done("{}", "{ }")].concat(),
        [opened(first, second), vec![whole(first, "{}"), whole(second, "{ }")]].concat(),
        [opened(None, None), vec![piece(None, "call_a", "{}"), piece(None, "call_b", "{ }")]].concat(),
        done("{}", "{ }"),
        [done("{}", "{ }"), done("{}", "{ }")].concat(),
        vec![ended("completed", json!({"output": [call("a", "{}"), call("b", "{ }")]}))],
    ] {
        let reply = read([events.clone(), vec![completed()]].concat()).await.unwrap();
        assert_eq!(calls(&reply), [["call_a", "run", "{}"], ["call_b", "run", "{ }"]], "{events:?}");
    }
}

#[tokio::test]
async fn a_response_may_fail_or_never_end() {
    let failed = |code| ended("failed", json!({"error": {"code": code, "message": "boom"}}));
    for (ending, kind) in [
        (failed("server_error"), FaultKind::Unavailable),
        (failed("rate_limit_exceeded"), FaultKind::RateLimit),
        (failed("context_length_exceeded"), FaultKind::Overflow),
        (failed("invalid_prompt"), FaultKind::Refused),
        (ended("failed", json!({})), FaultKind::Unavailable),
        (
            ended("incomplete", json!({"incomplete_details": {"reason": "content_filter"}})),
            FaultKind::Refused,
        ),
        (json!({"type": "error", "code": "insufficient_quota", "message": "boom"}), FaultKind::Quota),
        (json!({"type": "response.in_progress"}), FaultKind::BrokenStream),
    ] {
        let fault = read([item("done", Some(0), call("a", "{}")), ending]).await.unwrap_err();
        assert_eq!(fault.kind, kind, "{fault}");
    }
    assert_eq!(read([failed("server_error")]).await.unwrap_err().usage.tokens(), 109);
}

#[tokio::test]
async fn a_reply_that_is_not_streamed_is_accepted() {
    let body =
        json!({"object": "response", "status": "completed", "error": null, "output": [call("a", "{}")]});
    let reply = run_in(OpenaiResponses, [Response::new(200, body)]).await.result.unwrap();
    assert_eq!(calls(&reply), [["call_a", "run", "{}"]]);
}

#[tokio::test]
async fn images_go_inside_the_output() {
    let sent = input(&prompt([Message::Assistant(calling("a", "{}")), result("a", 1)])).await;
    let image = json!({"type": "input_image", "image_url": "data:image/png;base64,AAAA"});
    assert_eq!(sent[1]["output"], json!([{"type": "input_text", "text": "2"}, image]));
}

#[tokio::test]
async fn a_response_that_fills_its_limit_is_truncated_whatever_it_says() {
    let ending = json!({"type": "response.completed", "response": {"usage": {"output_tokens": 16}}});
    let server = Server::start([typed([item("done", None, call("a", "{")), ending])]).await;
    for (limit, truncated) in [(Some(16), true), (Some(17), false), (None, false)] {
        let endpoint = Endpoint { api: OpenaiResponses, max_output_tokens: limit, ..endpoint(&server.url) };
        assert_eq!(ask(&Models::default(), &endpoint).await.unwrap().truncated, truncated);
    }
}
