//! What servers send when all goes well.

use serde_json::json;
use troupe_protocol::conversation::{Delta, ModelReply, Usage};
use troupe_providers::FaultKind;

use crate::{
    calls, delta, event, finish, fragment, reply, run,
    server::{End, Response},
    text,
};

fn usage(input: u64, output: u64) -> String {
    event(json!({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output}}))
}

#[tokio::test]
async fn text_streams_and_usage_follows_the_finish() {
    let pieces = [delta(json!({"reasoning": "hm"})), text("a"), text("b"), finish("stop"), usage(70, 3)];
    let outcome = run([Response::stream(pieces)]).await;
    let usage = Usage::new(70, 3);
    let expected = ModelReply { text: "ab".into(), reasoning: "hm".into(), usage, ..ModelReply::default() };
    assert_eq!(outcome.result, Ok(expected));
    let deltas = [Delta::Reasoning("hm".into()), Delta::Text("a".into()), Delta::Text("b".into())];
    assert_eq!(outcome.deltas, deltas);
    assert_eq!(outcome.server.requests()[0].json()["stream_options"], json!({"include_usage": true}));
}

#[tokio::test]
async fn missing_usage_is_estimated() {
    let outcome = run([Response::stream([text("twelve bytes"), finish("stop")])]).await;
    let input = outcome.server.requests()[0].body.len().div_ceil(4) as u64;
    assert_eq!(outcome.result.unwrap().usage, Usage::new(input, 3));
}

#[tokio::test]
async fn nulls_comments_and_stray_lines_are_skipped() {
    let nulls = json!({"content": null, "tool_calls": null, "reasoning": null, "reasoning_details": [null]});
    let reply = reply([
        ": waiting\n\ndata: null\n\ndata: {}\n\ndata:\n\ndata: ping\n\nping\nx-trace: 1\nretry: soon\n\n"
            .into(),
        event(json!({"choices": null, "usage": null, "error": null})),
        event(json!({"choices": [null]})),
        event(json!({"choices": [{"delta": null, "finish_reason": ""}]})),
        delta(nulls),
        delta(json!({"tool_calls": [null, {"index": null, "id": null, "function": null}]})),
        delta(json!({"content": [{"type": "text", "text": "ok"}]})),
        finish("stop"),
    ])
    .await;
    assert_eq!((reply.text.as_str(), reply.calls.len()), ("ok", 0));
}

#[tokio::test]
async fn a_stream_may_be_split_anywhere_and_end_its_lines_any_way() {
    for line_end in ["\n", "\r\n", "\r"] {
        let whole = format!("\u{feff}\n{}{}{}data: [DONE]", text("é世🦀"), finish("stop"), usage(5, 6));
        let bytes = whole.replace('\n', line_end).into_bytes();
        for size in [1, 2, 7, bytes.len()] {
            let reply = run([Response::stream(bytes.chunks(size))]).await.result.unwrap();
            assert_eq!((reply.text.as_str(), reply.usage.output), ("é世🦀", 6));
        }
    }
}

#[tokio::test]
async fn a_late_byte_order_mark_and_an_event_with_two_names_do_no_harm() {
    let named = "event: ping\nevent: chunk\n";
    let whole = format!("\n\u{feff}\u{feff}{}{named}{}{named}\n", text("ok"), finish("stop"));
    for size in [1, whole.len()] {
        assert_eq!(run([Response::stream(whole.as_bytes().chunks(size))]).await.result.unwrap().text, "ok");
    }
}

#[tokio::test]
async fn the_last_events_may_lack_their_blank_lines() {
    for ending in ["", "\n", "\ndata: [DONE]\n", "\n\ndata: [DONE]\n"] {
        assert_eq!(reply([text("ok"), finish("stop").trim_end().into(), ending.into()]).await.text, "ok");
    }
}

#[tokio::test]
async fn a_finished_reply_stands_however_the_body_ends() {
    for (marker, end) in [("data: [DONE]\n\n", End::Hold), ("", End::Hold), ("", End::Cut)] {
        let outcome = run([Response::stream([text("ok"), finish("stop"), marker.into()]).end(end)]).await;
        assert_eq!((outcome.result.unwrap().text, outcome.server.requests().len()), ("ok".into(), 1));
    }
}

#[tokio::test]
async fn a_reply_that_is_not_streamed_is_accepted() {
    let call = json!({"id": "a", "function": {"name": "f", "arguments": {"code": "1"}}});
    let body = json!({"choices": [{"message": {"content": "ok", "tool_calls": [call]}}]});
    let reply = reply([format!("\n \n{body:#}")]).await;
    assert_eq!((reply.text.as_str(), calls(&reply)), ("ok", vec![["a", "f", r#"{"code":"1"}"#]]));
}

#[tokio::test]
async fn calls_are_told_apart_by_index_or_by_a_new_id_with_a_name() {
    let (first, second) = (Some(0), Some(1));
    for fragments in [
        [(first, "a", "f", "{"), (second, "b", "g", "{"), (first, "", "", "}"), (second, "", "", " }")],
        [(None, "a", "f", "{"), (None, "", "", "}"), (None, "b", "g", "{"), (None, "", "", " }")],
        [(None, "a", "f", "{"), (None, "b", "g", "{"), (None, "a", "", "}"), (None, "b", "", " }")],
        [(first, "a", "f", "{"), (first, "", "", "}"), (first, "b", "g", "{"), (first, "", "", " }")],
        [(first, "a", "f", "{"), (first, "x", "", "}"), (second, "b", "g", "{"), (second, "y", "", " }")],
        [(first, "a", "f", "{"), (first, "a", "f", "}"), (second, "", "g", "{"), (second, "b", "g", " }")],
    ] {
        let pieces = fragments.map(|(index, id, name, arguments)| fragment(index, id, name, arguments));
        // Gemini ends with "stop" even after calls.
        let reply = reply(pieces.into_iter().chain([finish("stop")])).await;
        assert_eq!(calls(&reply), [["a", "f", "{}"], ["b", "g", "{ }"]], "{fragments:?}");
    }
}

#[tokio::test]
async fn missing_and_repeated_ids_are_made_up() {
    for (indexes, id) in [([None, None], ""), ([Some(0), Some(1)], ""), ([Some(0), Some(1)], "same")] {
        let pieces = indexes.map(|index| fragment(index, id, "f", "{}"));
        let reply = reply(pieces.into_iter().chain([finish("tool_calls")])).await;
        let [[first, ..], [second, ..]] = calls(&reply)[..] else { panic!("{reply:?}") };
        assert!(first != second && !first.is_empty() && !second.is_empty());
    }
}

#[tokio::test]
async fn the_output_limit_marks_the_reply_as_truncated() {
    let reply = reply([fragment(Some(0), "a", "f", "{\"co"), finish("length")]).await;
    assert_eq!((reply.truncated, calls(&reply)), (true, vec![["a", "f", "{\"co"]]));
}

#[tokio::test]
async fn a_reply_has_limits() {
    let much_text = vec![text(&"x".repeat(1 << 20)); 5];
    let many_calls = (0..300).map(|index| fragment(Some(index), "", "f", "{}")).collect();
    let endless_line = vec!["data: ".to_owned(), "x".repeat(17 << 20)];
    for pieces in [much_text, many_calls, endless_line] {
        let outcome = run([Response::stream(pieces)]).await;
        assert_eq!(
            (outcome.result.unwrap_err().kind, outcome.server.requests().len()),
            (FaultKind::TooLarge, 1)
        );
    }
}

#[tokio::test]
async fn usage_holds_cached_tokens_hidden_reasoning_and_a_reported_cost() {
    let cached = |cache_read, cache_write| Usage { cache_read, cache_write, ..Usage::new(100, 5) };
    let priced = |dollars: f64| Usage { cost: Some(dollars.into()), ..Usage::new(100, 5) };
    let upstream = json!({"upstream_inference_cost": 2});
    for (mut report, expected) in [
        (json!({"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}), cached(60, 30)),
        (json!({"prompt_cache_hit_tokens": 64, "prompt_tokens_details": null}), cached(64, 0)),
        (json!({"total_tokens": 140}), Usage::new(100, 40)),
        (json!({"cost": 0.25, "cost_details": upstream}), priced(0.25)),
        (json!({"cost": 0.25, "cost_details": upstream, "is_byok": true}), priced(2.25)),
    ] {
        (report["prompt_tokens"], report["completion_tokens"]) = (100.into(), 5.into());
        assert_eq!(reply([text("a"), finish("stop"), event(json!({"usage": report}))]).await.usage, expected);
    }
}

#[tokio::test]
async fn a_failed_attempt_tells_what_it_consumed() {
    let reported = run([Response::stream([text("a"), usage(70, 30)])]).await;
    assert_eq!(reported.result.unwrap_err().usage, Usage::new(70, 30));

    let cut = run([Response::stream([text("twelve bytes")]).end(End::Cut)]).await;
    let input = cut.server.requests()[0].body.len().div_ceil(4) as u64;
    assert_eq!(cut.result.unwrap_err().usage, Usage::new(input, 3));

    for nothing in [Response::new(500, ""), Response::stream([": waiting\n\n"])] {
        assert_eq!(run([nothing]).await.result.unwrap_err().usage, Usage::default());
    }
}
