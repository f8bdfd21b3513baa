//! What is sent.

use std::sync::Arc;

use serde_json::{Value, json};
use troupe_protocol::{
    conversation::{Message, ModelReply},
    models::Api,
};
use troupe_providers::{Endpoint, Models, Prompt};

use crate::{
    KEY, agent_prompt, answer, ask, assert_mentions, calling, delta, endpoint, exchange, finish, fragment,
    prompt, refusal, reply, result, sent_to,
    server::{Request, Server},
    user,
};

async fn sent(prompt: &Prompt, change: impl FnOnce(&mut Endpoint)) -> Request {
    sent_to(Api::OpenaiChat, prompt, change).await
}

async fn sent_back(reply: &ModelReply, provider: &str) -> Value {
    sent(&prompt(exchange(reply)), |endpoint| endpoint.provider = provider.into()).await.json()["messages"]
        .take()
}

#[tokio::test]
async fn a_request_holds_only_what_every_server_accepts() {
    let empty = Message::Assistant(ModelReply::default());
    let messages = [vec![user("a"), user("b")], exchange(&calling("c1", "{}")), vec![empty]].concat();
    let request = sent(&agent_prompt(messages), |_| ()).await;
    let declaration = json!({"name": "run", "description": "Runs.", "parameters": {"type": "object"}});
    let call = json!({"id": "c1", "type": "function", "function": {"name": "run", "arguments": "{}"}});
    let expected = json!({
        "model": "m",
        "stream": true,
        "stream_options": {"include_usage": true},
        "tools": [{"type": "function", "function": declaration}],
        "messages": [
            {"role": "system", "content": "rules"},
            {"role": "user", "content": "a"},
            {"role": "user", "content": "b"},
            {"role": "assistant", "content": null, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "2"},
            {"role": "assistant", "content": "(no reply)"},
        ],
    });
    assert_eq!(request.json(), expected);
    assert_mentions(request.head, &["POST /v1/chat/completions ", "content-type: application/json"]);
}

#[tokio::test]
async fn a_bare_request_has_no_tools_system_prompt_or_key() {
    let request = sent(&prompt([user("a")]), |endpoint| endpoint.api_key = None).await;
    assert_eq!(request.json().get("tools"), None);
    assert_eq!(request.json()["messages"], json!([{"role": "user", "content": "a"}]));
    assert!(!request.head.contains("authorization"));
}

#[tokio::test]
async fn a_pasted_key_is_trimmed_and_a_query_is_kept() {
    let request = sent(&prompt([user("a")]), |endpoint| {
        endpoint.api_key = Some(format!(" {KEY}\r\n"));
        endpoint.base_url.push_str("?version=2");
    })
    .await;
    let expected = [&format!("authorization: Bearer {KEY}\r\n"), "POST /v1/chat/completions?version=2 "];
    assert_mentions(request.head, &expected);
}

#[tokio::test]
async fn a_longer_history_only_appends_bytes() {
    let thoughtful =
        reply([delta(json!({"reasoning_content": "hm"})), fragment(None, "a", "f", "{}"), finish("stop")]);
    let start = exchange(&calling("odd:id", "{"));
    let longer = [start.clone(), exchange(&thoughtful.await)].concat();
    let (before, after) = (sent(&prompt(start), |_| ()).await.body, sent(&prompt(longer), |_| ()).await.body);
    assert!(after.starts_with(before.strip_suffix("]}").unwrap()));
}

#[tokio::test]
async fn arguments_always_go_back_as_an_object() {
    for (written, sent) in
        [("", "{}"), ("{\"a", r#"{"invalid_arguments":"{\"a"}"#), ("1", r#"{"invalid_arguments":"1"}"#)]
    {
        let messages = sent_back(&calling("a", written), "local").await;
        assert_eq!(messages[0]["tool_calls"][0]["function"]["arguments"], sent);
    }
}

#[tokio::test]
async fn ids_are_made_to_fit_another_provider() {
    for id in ["functions.run:0", &"x".repeat(41)] {
        let reply = reply([fragment(Some(0), id, "f", "{}"), finish("tool_calls")]).await;
        let own = sent_back(&reply, "local").await;
        assert_eq!([&own[0]["tool_calls"][0]["id"], &own[1]["tool_call_id"]], [id, id]);

        let other = sent_back(&reply, "other").await;
        let fitted = other[1]["tool_call_id"].as_str().unwrap();
        assert_eq!(other[0]["tool_calls"][0]["id"], fitted);
        assert!(fitted.len() <= 40 && fitted.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
    }
}

#[tokio::test]
async fn extra_content_goes_back_to_its_provider_alone() {
    let extra = json!({"google": {"thought_signature": "sig"}});
    let call = json!({"id": "a", "function": {"name": "f", "arguments": "{}"}, "extra_content": extra});
    let reply = reply([delta(json!({"tool_calls": [call]})), finish("stop")]).await;
    assert_eq!(sent_back(&reply, "local").await[0]["tool_calls"][0]["extra_content"], extra);
    assert_eq!(sent_back(&reply, "other").await[0]["tool_calls"][0].get("extra_content"), None);
}

#[tokio::test]
async fn reasoning_content_goes_back_with_calls_even_if_empty() {
    let both = delta(json!({"reasoning_content": "hm", "reasoning": "hm"}));
    let reply = reply([both, fragment(None, "a", "f", "{}"), finish("stop")]).await;
    let plain = calling("b", "{}");
    let messages =
        &sent(&prompt([exchange(&reply), exchange(&plain)].concat()), |_| ()).await.json()["messages"];
    assert_eq!([&messages[0]["reasoning_content"], &messages[2]["reasoning_content"]], ["hm", ""]);
    assert_eq!(sent_back(&plain, "deepseek").await[0]["reasoning_content"], "");
    assert_eq!(sent_back(&reply, "other").await[0].get("reasoning_content"), None);
}

#[tokio::test]
async fn reasoning_details_go_back_whole() {
    let pieces = [
        json!({"type": "reasoning.text", "index": 0, "text": "a", "signature": ""}),
        json!({"type": "reasoning.text", "index": 0, "text": "b"}),
        json!({"type": "reasoning.text", "index": 0, "signature": "sig"}),
        json!({"type": "reasoning.encrypted", "index": 0, "data": "x"}),
        json!({"type": "reasoning.encrypted", "index": 0, "data": "y"}),
    ];
    let whole = json!([{"type": "reasoning.text", "index": 0, "text": "ab", "signature": "sig"}, pieces[3], pieces[4]]);
    let chunks = pieces.map(|detail| delta(json!({"reasoning_details": [detail]})));
    let reply = reply(chunks.into_iter().chain([crate::text("ok"), finish("stop")])).await;
    assert_eq!(sent_back(&reply, "local").await[0]["reasoning_details"], whole);
    assert_eq!(sent_back(&reply, "other").await[0].get("reasoning_details"), None);
}

#[tokio::test]
async fn the_output_limit_goes_in_the_field_that_the_model_reads() {
    let (old, new) = ("max_tokens", "max_completion_tokens");
    for (model, used, unused) in
        [("olmo2", old, new), ("gpt-oss:20b", old, new), ("o3", new, old), ("gpt-5.5", new, old)]
    {
        let change =
            |endpoint: &mut Endpoint| (endpoint.model, endpoint.max_output_tokens) = (model.into(), Some(9));
        let body = sent(&prompt([user("a")]), change).await.json();
        assert_eq!((body.get(used), body.get(unused)), (Some(&json!(9)), None), "{model}");
    }
}

#[tokio::test]
async fn a_refused_field_is_changed_once_and_for_all() {
    let refusals = ["Use 'max_completion_tokens' instead.", "stream_options: extra inputs are not permitted"];
    let server = Server::start(refusals.map(refusal).into_iter().chain([answer("ok")])).await;
    let (models, endpoint) =
        (Models::default(), Endpoint { max_output_tokens: Some(9), ..endpoint(&server.url) });
    for _ in 0..2 {
        ask(&models, &endpoint).await.unwrap();
    }
    let [.., last] = <[_; 4]>::try_from(server.requests()).ok().unwrap().map(|request| request.json());
    assert_eq!((&last["max_completion_tokens"], last.get("stream_options")), (&json!(9), None));
}

#[tokio::test]
async fn images_follow_the_last_result_in_a_user_message() {
    let mut reply = calling("a", "{}");
    reply.calls.extend(calling("b", "{}").calls);
    let history = [Message::Assistant(reply), result("a", 1), result("b", 0), user("go on")];
    let body = sent(&prompt(history), |_| ()).await.json();
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let expected = [
        json!({"role": "tool", "tool_call_id": "a", "content": "2"}),
        json!({"role": "tool", "tool_call_id": "b", "content": "2"}),
        json!({"role": "user", "content": [{"type": "text", "text": "Images from tool call a:"}, image]}),
        json!({"role": "user", "content": "go on"}),
    ];
    assert_eq!(body["messages"].as_array().unwrap()[1..], expected);
}

#[tokio::test]
async fn gemini_gets_a_stand_in_signature_for_a_call_that_it_did_not_make() {
    let messages = sent_back(&calling("a", "{}"), "gemini").await;
    let expected = json!({"google": {"thought_signature": "skip_thought_signature_validator"}});
    assert_eq!(messages[0]["tool_calls"][0]["extra_content"], expected);
}

#[tokio::test]
async fn openrouter_is_asked_to_cache_for_anthropics_models() {
    for (model, expected) in [("anthropic/claude-opus-5", json!({"type": "ephemeral"})), ("a/b", Value::Null)]
    {
        let change = |to: &mut Endpoint| (to.provider, to.model) = ("openrouter".into(), model.into());
        assert_eq!(sent(&agent_prompt([user("a")]), change).await.json()["cache_control"], expected);
    }
}

#[tokio::test]
async fn a_request_that_goes_on_from_the_last_is_the_same_as_one_written_anew() {
    let server = Server::start([answer("ok")]).await;
    let (models, mut endpoint) = (Models::default(), endpoint(&server.url));
    let mut prompt = agent_prompt((0..100).map(|number| user(&number.to_string())));
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..150 {
        let (messages, id) = (Arc::make_mut(&mut prompt.messages), format!("odd id {round}"));
        match random.u8(..12) {
            0 => endpoint.model = format!("model-{}", random.u8(..2)),
            1 => prompt.system = format!("rules {round}").into(),
            2 => messages[random.usize(..100)] = user("changed").into(),
            3 => messages.truncate(messages.len().max(102) - 2),
            4 => messages.push(result(&id, 1).into()),
            5 => messages.push(user("more").into()),
            _ => {
                let echo = json!({"provider": endpoint.provider, "reasoning_details": [round],
                                  "reasoning_content": random.bool(), "fresh_start": random.u8(..5) == 0});
                let reply = ModelReply { echo: random.bool().then_some(echo), ..calling(&id, "{}") };
                messages.extend([Message::Assistant(reply), result(&id, random.usize(..2))].map(Arc::new));
            }
        }
        for models in [&models, &Models::default()] {
            models.attempt(&endpoint, &prompt, drop).await.unwrap();
        }
    }
    for (round, pair) in server.requests().chunks(2).enumerate() {
        assert!(pair[0].body == pair[1].body, "the requests of round {round} differ");
    }
}
