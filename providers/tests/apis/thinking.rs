//! Reasoning levels, as each API and vendor spells them.

use serde_json::{Value, json};
use troupe_protocol::{
    conversation::{Message, ModelReply, Thinking, Thinking::*},
    models::{Api, Api::*},
};
use troupe_providers::{Endpoint, Models, Prompt};

use crate::{
    APIS, answer_in, anthropic, calling, endpoint, exchange, prompt, refusal, run_in, sent_to,
    server::Server, user,
};

fn at(level: Thinking) -> Prompt {
    Prompt { thinking: Some(level), ..prompt([user("a")]) }
}

/// What a request holds beyond the fields that it has with no level.
fn extras(mut body: Value) -> Value {
    let usual = ["model", "stream", "stream_options", "messages", "store", "include", "input", "max_tokens"];
    body.as_object_mut().unwrap().retain(|key, _| !usual.contains(&key.as_str()));
    body
}

fn adaptive(effort: &str) -> Value {
    json!({"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}})
}

fn budget(tokens: u64) -> Value {
    json!({"thinking": {"type": "enabled", "budget_tokens": tokens}})
}

#[tokio::test]
async fn no_level_sends_no_field() {
    for api in APIS {
        assert_eq!(extras(sent_to(api, &prompt([user("a")]), |_| ()).await.json()), json!({}));
    }
}

#[tokio::test]
async fn each_vendor_gets_its_nearest_level_in_its_own_field() {
    let effort = |level: &str| json!({"reasoning_effort": level});
    let template = |arguments: Value| json!({"chat_template_kwargs": arguments});
    for (api, provider, level, expected) in [
        (OpenaiChat, "gateway", XHigh, effort("xhigh")),
        (OpenaiChat, "gateway", Off, effort("none")),
        (OpenaiChat, "gemini", Max, effort("high")),
        (OpenaiChat, "ollama", Minimal, effort("low")),
        (OpenaiChat, "openrouter", Max, json!({"reasoning": {"effort": "max"}})),
        (OpenaiChat, "deepseek", Off, json!({"thinking": {"type": "disabled"}})),
        (
            OpenaiChat,
            "deepseek",
            Medium,
            json!({"thinking": {"type": "enabled"}, "reasoning_effort": "high"}),
        ),
        (OpenaiChat, "llama.cpp", Low, template(json!({"enable_thinking": true, "reasoning_effort": "low"}))),
        (OpenaiChat, "vllm", Off, template(json!({"enable_thinking": false}))),
        (OpenaiResponses, "openai", High, json!({"reasoning": {"effort": "high", "summary": "auto"}})),
        (OpenaiResponses, "openai", Off, json!({"reasoning": {"effort": "none"}})),
    ] {
        let body = sent_to(api, &at(level), |to| to.provider = provider.into()).await.json();
        assert_eq!(extras(body), expected, "{provider} {level}");
    }
}

#[tokio::test]
async fn newer_claude_models_get_an_effort_and_older_ones_a_budget_below_the_limit() {
    for (model, limit, level, expected) in [
        ("claude-opus-4-7", None, XHigh, adaptive("xhigh")),
        ("claude-sonnet-5", None, Minimal, adaptive("low")),
        ("anthropic/claude-sonnet-4.6", None, Max, adaptive("max")),
        ("claude-sonnet-5", None, Off, json!({"thinking": {"type": "disabled"}})),
        ("claude-sonnet-4-20250514", None, Medium, budget(8192)),
        ("claude-3-7-sonnet-latest", None, Minimal, budget(1024)),
        ("claude-haiku-4-5", Some(4000), High, budget(3000)),
        ("claude-haiku-4-5", Some(1000), High, json!({})),
    ] {
        let change = |to: &mut Endpoint| (to.model, to.max_output_tokens) = (model.into(), limit);
        assert_eq!(extras(sent_to(Anthropic, &at(level), change).await.json()), expected, "{model} {level}");
    }
}

#[tokio::test]
async fn a_budget_waits_for_the_next_turn_if_this_one_began_without_thinking() {
    let thoughtful = run_in(Anthropic, [anthropic::thoughtful_call()]).await.result.unwrap();
    let plain = exchange(&calling("a", "{}"));
    let next_turn = vec![Message::Assistant(ModelReply::default()), user("b")];
    for (history, thinks) in [
        (plain.clone(), false),
        ([plain.clone(), vec![user("steer")]].concat(), false),
        ([plain.clone(), next_turn].concat(), true),
        ([exchange(&thoughtful), plain].concat(), true),
    ] {
        let body =
            sent_to(Anthropic, &Prompt { thinking: Some(Low), ..prompt(history) }, |_| ()).await.json();
        assert_eq!(extras(body), if thinks { budget(2048) } else { json!({}) });
    }
}

/// The fields that are sent after these refusals, and from then on.
async fn settled(api: Api, model: &str, level: Thinking, refusals: &[&str]) -> Value {
    let server = Server::start(refusals.iter().map(|message| refusal(message)).chain([answer_in(api)])).await;
    let (models, endpoint) =
        (Models::default(), Endpoint { api, model: model.into(), ..endpoint(&server.url) });
    for _ in 0..2 {
        models.attempt(&endpoint, &at(level), drop).await.unwrap();
    }
    let [accepted, next] = &server.requests()[refusals.len()..] else { panic!("not two accepted requests") };
    assert_eq!(accepted.body, next.body);
    extras(next.json())
}

#[tokio::test]
async fn a_refused_level_or_form_gives_way_to_the_nearest() {
    let no_value = "Unsupported value: 'reasoning_effort' does not support that with this model";
    assert_eq!(settled(OpenaiChat, "m", Max, &[no_value; 2]).await, json!({"reasoning_effort": "high"}));
    assert_eq!(settled(OpenaiChat, "m", Off, &[no_value]).await, json!({"reasoning_effort": "minimal"}));
    assert_eq!(settled(OpenaiChat, "m", Low, &["\"m\" does not support thinking"]).await, json!({}));

    let no_field = "Unsupported parameter: 'reasoning.effort' is not supported with this model.";
    let unverified = "Your organization must be verified to generate reasoning summaries.";
    let no_minimal = "Unsupported value: 'minimal' is not supported with the 'm' model.";
    assert_eq!(settled(OpenaiResponses, "m", Low, &[no_field]).await, json!({}));
    let expected = json!({"reasoning": {"effort": "low"}});
    assert_eq!(settled(OpenaiResponses, "m", Minimal, &[unverified, no_minimal]).await, expected);

    let no_budget =
        r#""thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive""#;
    let always_on =
        r#""thinking.type.disabled" is not supported for this model. Use "thinking.type.adaptive""#;
    let no_xhigh = "This model does not support effort level 'xhigh'.";
    assert_eq!(settled(Anthropic, "alias", Low, &[no_budget]).await, adaptive("low"));
    assert_eq!(
        settled(Anthropic, "claude-x", Low, &["adaptive thinking is not supported"]).await,
        budget(2048)
    );
    assert_eq!(settled(Anthropic, "claude-x", Off, &[always_on]).await, adaptive("low"));
    assert_eq!(settled(Anthropic, "claude-opus-4-6", XHigh, &[no_xhigh]).await, adaptive("high"));
}

#[tokio::test]
async fn a_server_that_refuses_everything_is_asked_a_bounded_number_of_times() {
    for api in APIS {
        let server =
            Server::start([refusal("adaptive thinking display stream_options reasoning.summary")]).await;
        Models::default()
            .attempt(&Endpoint { api, ..endpoint(&server.url) }, &at(Max), drop)
            .await
            .unwrap_err();
        assert!(server.requests().len() <= 10);
    }
}
