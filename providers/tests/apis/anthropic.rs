//! Anthropic Messages.

use serde_json::{Value, json};
use troupe_protocol::{
    conversation::{Delta, Message, ModelReply, Usage},
    models::Api::Anthropic,
};
use troupe_providers::{Endpoint, Fault, FaultKind, Models, Prompt};

use crate::{
    KEY, agent_prompt, ask, assert_mentions, calling, calls, endpoint, exchange, prompt, refusal, result,
    run_in, sent_to,
    server::{Response, Server},
    typed, user,
};

fn start() -> Value {
    let usage = json!({
        "input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30, "output_tokens": 1,
    });
    json!({"type": "message_start", "message": {"content": [], "stop_reason": null, "usage": usage}})
}

fn block(index: usize, opening: Value, deltas: &[(&str, &str)]) -> Vec<Value> {
    let deltas = deltas.iter().map(|&(field, piece)| {
        let kind = if field == "partial_json" { "input_json" } else { field };
        json!({"type": "content_block_delta", "index": index, "delta": {"type": format!("{kind}_delta"), field: piece}})
    });
    let start = json!({"type": "content_block_start", "index": index, "content_block": opening});
    [start].into_iter().chain(deltas).chain([json!({"type": "content_block_stop", "index": index})]).collect()
}

fn said(index: usize, text: &str) -> Vec<Value> {
    block(index, json!({"type": "text", "text": ""}), &[("text", text)])
}

fn thought(index: usize, text: &str) -> Vec<Value> {
    let opening = json!({"type": "thinking", "thinking": "", "signature": ""});
    block(index, opening, &[("thinking", text), ("signature", "sig")])
}

fn tool_use(index: usize, id: &str) -> Vec<Value> {
    block(index, json!({"type": "tool_use", "id": id, "name": "run", "input": {}}), &[("partial_json", "")])
}

fn stop(reason: &str, output: u64) -> Value {
    json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": output}})
}

fn message(blocks: &[Vec<Value>], reason: &str) -> Vec<Value> {
    [vec![start()], blocks.concat(), vec![stop(reason, 9), json!({"type": "message_stop"})]].concat()
}

pub(crate) fn answer() -> Response {
    typed(message(&[said(0, "ok")], "end_turn"))
}

/// Signs its reasoning `sig`, and calls `toolu_1`.
pub(crate) fn thoughtful_call() -> Response {
    typed(message(&[thought(0, "hm"), tool_use(1, "toolu_1")], "tool_use"))
}

async fn read(events: Vec<Value>) -> Result<ModelReply, Fault> {
    run_in(Anthropic, [typed(events)]).await.result
}

async fn sent(prompt: &Prompt) -> Value {
    sent_to(Anthropic, prompt, |_| ()).await.json()
}

#[tokio::test]
async fn a_request_has_results_first_and_marks_for_the_cache() {
    let history =
        [user("a"), Message::Assistant(calling("c1", r#"{"code": "1"}"#)), user("steer"), result("c1", 0)];
    let request = sent_to(Anthropic, &agent_prompt(history), |_| ()).await;
    let marked = |text| json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}});
    let expected = json!({
        "model": "m",
        "stream": true,
        "max_tokens": 8192,
        "tools": [{"name": "run", "description": "Runs.", "input_schema": {"type": "object"}}],
        "system": [marked("rules")],
        "messages": [
            {"role": "user", "content": [marked("a")]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "run", "input": {"code": "1"}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "2"}, marked("steer")]},
        ],
    });
    assert_eq!(request.json(), expected);
    assert_mentions(
        &request.head,
        &["POST /v1/messages ", &format!("x-api-key: {KEY}"), "anthropic-version: 2023-06-01"],
    );
    assert!(!request.head.contains("authorization"));
}

#[tokio::test]
async fn a_long_history_has_three_marks_and_a_side_request_none() {
    let steps = (0..30).flat_map(|step| exchange(&calling(&format!("c{step}"), "{}")));
    let marks = |body: Value| body.to_string().matches("cache_control").count();
    assert_eq!(marks(sent(&agent_prompt([user("a")].into_iter().chain(steps))).await), 3);
    assert_eq!(marks(sent(&Prompt { system: "rules".into(), ..prompt([user("a")]) }).await), 0);
}

#[tokio::test]
async fn no_block_is_blank_and_no_input_is_broken() {
    let blank = ModelReply { text: " \n".into(), ..ModelReply::default() };
    let silent = Message::Tool { call_id: "a".into(), text: String::new(), images: Vec::new() };
    let history =
        [user(""), Message::Assistant(blank), user("b"), Message::Assistant(calling("a", "{\"co")), silent];
    let body = sent(&prompt(history)).await;
    let first = |turn: usize| &body["messages"][turn]["content"][0];
    assert_eq!(
        [&first(0)["text"], &first(1)["text"], &first(4)["content"]],
        ["(empty)", "(no reply)", "(empty)"]
    );
    assert_eq!(first(3)["input"], json!({"invalid_arguments": "{\"co"}));
}

#[tokio::test]
async fn images_go_inside_the_result() {
    let body = sent(&prompt([Message::Assistant(calling("a", "{}")), result("a", 1)])).await;
    let image =
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}});
    assert_eq!(body["messages"][1]["content"][0]["content"], json!([{"type": "text", "text": "2"}, image]));
}

#[tokio::test]
async fn thinking_streams_and_goes_back_unchanged_in_its_place() {
    let redacted = json!({"type": "redacted_thinking", "data": "xyz"});
    let blocks = [
        thought(0, "hm"),
        said(1, "é"),
        block(2, redacted.clone(), &[]),
        tool_use(3, "a"),
        thought(4, ""),
        said(5, "b"),
    ];
    let outcome = run_in(Anthropic, [typed(message(&blocks, "tool_use"))]).await;
    assert_eq!(
        outcome.deltas,
        [Delta::Reasoning("hm".into()), Delta::Text("é".into()), Delta::Text("b".into())]
    );
    let reply = outcome.result.unwrap();
    assert_eq!((&*reply.text, &*reply.reasoning), ("éb", "hm"));
    let expected = json!([
        {"type": "thinking", "thinking": "hm", "signature": "sig"},
        {"type": "text", "text": "é"},
        redacted,
        {"type": "tool_use", "id": "a", "name": "run", "input": {}},
        {"type": "thinking", "thinking": "", "signature": "sig"},
        {"type": "text", "text": "b"},
    ]);
    assert_eq!(sent(&prompt(exchange(&reply))).await["messages"][0]["content"], expected);
}

#[tokio::test]
async fn thinking_that_the_limit_cut_off_is_not_sent_back() {
    let reply = read(message(&[thought(0, "hm")], "max_tokens")).await.unwrap();
    assert!(reply.truncated);
    let body = sent(&prompt(exchange(&reply))).await;
    assert_eq!(body["messages"][0]["content"], json!([{"type": "text", "text": "(no reply)"}]));
}

#[tokio::test]
async fn input_may_come_in_fragments_whole_or_not_at_all() {
    let pieces = [("partial_json", "{\"a\""), ("partial_json", ":1}")];
    let blocks = [
        block(0, json!({"type": "tool_use", "id": "a", "name": "run"}), &pieces),
        block(1, json!({"type": "tool_use", "id": "b", "name": "run", "input": {"b": 2}}), &[]),
        block(2, json!({"type": "tool_use", "id": "c", "name": "run"}), &[]),
        tool_use(3, "d"),
    ];
    let reply = read(message(&blocks, "tool_use")).await.unwrap();
    let expected =
        [["a", "run", "{\"a\":1}"], ["b", "run", "{\"b\":2}"], ["c", "run", "{}"], ["d", "run", "{}"]];
    assert_eq!((calls(&reply), &reply.echo), (expected.to_vec(), &None));
}

#[tokio::test]
async fn usage_is_cumulative_and_input_includes_the_cache() {
    let mut events = message(&[said(0, "a"), vec![stop("end_turn", 4)]], "end_turn");
    let expected = Usage { cache_read: 200, cache_write: 30, ..Usage::new(240, 9) };
    assert_eq!(read(events.clone()).await.unwrap().usage, expected);
    let last_delta = events.len() - 2;
    events[last_delta]["usage"]["input_tokens"] = 10.into();
    events[last_delta]["usage"]["cache_read_input_tokens"] = 200.into();
    assert_eq!(read(events).await.unwrap().usage, expected);
}

#[tokio::test]
async fn an_end_before_message_stop_is_a_fault_that_tells_its_usage() {
    let events = message(&[tool_use(0, "a")], "tool_use");
    for end in 1..events.len() {
        let fault = read(events[..end].to_vec()).await.unwrap_err();
        assert_eq!((fault.kind, fault.usage.input), (FaultKind::BrokenStream, 240));
    }
}

#[tokio::test]
async fn an_error_may_come_inside_the_stream() {
    for (name, kind) in [
        ("overloaded_error", FaultKind::Unavailable),
        ("rate_limit_error", FaultKind::RateLimit),
        ("billing_error", FaultKind::Quota),
        ("invalid_request_error", FaultKind::Rejected),
    ] {
        let error = json!({"type": "error", "error": {"type": name, "message": "boom"}});
        let fault = read(message(&[said(0, "half"), vec![error]], "end_turn")).await.unwrap_err();
        assert_eq!(fault.kind, kind);
        assert_mentions(fault, &["boom"]);
    }
    assert_eq!(read(message(&[], "refusal")).await.unwrap_err().kind, FaultKind::Refused);
}

#[tokio::test]
async fn unknown_events_blocks_and_stop_reasons_are_accepted() {
    let strange = block(0, json!({"type": "server_tool_use", "id": "s"}), &[("partial_json", "{}")]);
    let events = vec![json!({"type": "ping"}), json!({"type": "novelty", "index": 7})];
    let reply = read(message(&[strange, events, said(1, "ok")], "something_new")).await.unwrap();
    assert_eq!((&*reply.text, reply.calls.len(), reply.truncated), ("ok", 0, false));
}

#[tokio::test]
async fn a_reply_that_is_not_streamed_is_accepted() {
    let content = json!([{"type": "text", "text": "ok"}, {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}}]);
    let body =
        json!({"type": "message", "content": content, "usage": {"input_tokens": 3, "output_tokens": 4}});
    let reply = run_in(Anthropic, [Response::new(200, body)]).await.result.unwrap();
    assert_eq!(
        (&*reply.text, calls(&reply), reply.usage),
        ("ok", vec![["a", "f", "{\"x\":1}"]], Usage::new(3, 4))
    );
}

#[tokio::test]
async fn an_output_limit_above_the_models_is_lowered() {
    let too_many = refusal("max_tokens: 8192 > 4096, which is the maximum allowed number of output tokens");
    let server = Server::start([too_many, answer()]).await;
    ask(&Models::default(), &Endpoint { api: Anthropic, ..endpoint(&server.url) }).await.unwrap();
    assert_eq!(server.requests()[1].json()["max_tokens"], 4096);
}

#[tokio::test]
async fn a_reply_has_limits() {
    let much_text: Vec<_> = (0..5).map(|index| said(index, &"x".repeat(1 << 20))).collect();
    let many_calls = (0..300).map(|index| tool_use(index, "a")).collect();
    let many_blocks = vec![vec![json!({"type": "content_block_start"}); 5000]];
    for blocks in [much_text, many_calls, many_blocks] {
        assert_eq!(read(message(&blocks, "end_turn")).await.unwrap_err().kind, FaultKind::TooLarge);
    }
}
