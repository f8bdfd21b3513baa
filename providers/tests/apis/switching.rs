//! One conversation under every API, and from one provider or model to another.

use std::sync::Arc;

use serde_json::{Value, json};
use troupe_protocol::{
    conversation::{Message, ModelReply, Thinking},
    models::Api,
};
use troupe_providers::{Endpoint, FaultKind, Models, Prompt};

use crate::{
    APIS, agent_prompt, answer_in, anthropic, assert_mentions, calling, endpoint, exchange, finish, fragment,
    prompt, refusal, responses, result, run_in, sent_to,
    server::{Response, Server},
    user,
};

/// Its reasoning is signed `sig`.
fn thoughtful_call(api: Api) -> Response {
    let details = json!({"reasoning_details": [{"type": "reasoning.encrypted", "data": "sig"}]});
    match api {
        Api::OpenaiChat => {
            Response::stream([crate::delta(details), fragment(None, "a", "run", "{}"), finish("stop")])
        }
        Api::OpenaiResponses => responses::thoughtful_call(),
        Api::Anthropic => anthropic::thoughtful_call(),
    }
}

async fn thoughtful_reply(api: Api) -> ModelReply {
    run_in(api, [thoughtful_call(api)]).await.result.unwrap()
}

fn signatures(body: &str) -> usize {
    body.matches("\"sig\"").count()
}

/// The strings under any of `keys`, at any depth.
fn strings<'a>(json: &'a Value, keys: &[&str]) -> Vec<&'a str> {
    match json {
        Value::Array(items) => items.iter().flat_map(|item| strings(item, keys)).collect(),
        Value::Object(fields) => {
            let own = keys.iter().filter_map(|key| fields.get(*key)?.as_str());
            own.chain(fields.values().flat_map(|value| strings(value, keys))).collect()
        }
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn reasoning_goes_back_only_to_the_provider_api_and_model_that_wrote_it() {
    for writer in APIS {
        let reply = thoughtful_reply(writer).await;
        let history = prompt(exchange(&reply));
        for reader in APIS {
            assert_eq!(
                signatures(&sent_to(reader, &history, |_| ()).await.body),
                usize::from(reader == writer)
            );
        }
        let compacted = prompt(exchange(&ModelReply { echo: None, ..reply }));
        for request in [
            sent_to(writer, &history, |to| to.model = "other".into()).await,
            sent_to(writer, &history, |to| to.provider = "other".into()).await,
            sent_to(writer, &compacted, |_| ()).await,
        ] {
            assert!(signatures(&request.body) == 0 && !request.body.contains("fc_1"), "{}", request.body);
        }
    }
}

#[tokio::test]
async fn foreign_ids_fit_and_are_not_repeated() {
    let ids = ["functions.run:0", "functions.run:0", "call_0", "call_0", &"x".repeat(99)];
    let history = prompt(ids.iter().flat_map(|id| exchange(&calling(id, "{}"))));
    for api in [Api::Anthropic, Api::OpenaiResponses] {
        let body = sent_to(api, &history, |_| ()).await.json();
        let sent = strings(&body, &["id", "tool_use_id", "call_id"]);
        let mut distinct = std::collections::HashSet::new();
        for pair in sent.chunks(2) {
            assert!(pair[0] == pair[1] && distinct.insert(pair[0]), "{sent:?}");
            assert!(pair[0].len() <= 40 && pair[0].chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
        }
        assert_eq!(distinct.len(), ids.len());
    }
}

#[tokio::test]
async fn each_request_appends_to_the_last_apart_from_cache_marks() {
    let mut steps = vec![vec![user("a")], vec![user("b")]];
    for api in APIS {
        steps.push(exchange(&thoughtful_reply(api).await));
        steps.push(vec![Message::Assistant(calling("odd:id", "{")), result("odd:id", 2)]);
        steps.push(vec![user("steer")]);
    }
    for api in APIS {
        let mut before = String::new();
        for end in 1..=steps.len() {
            let body = sent_to(api, &agent_prompt(steps[..end].concat()), |_| ()).await.body;
            let body = body.replace(r#","cache_control":{"type":"ephemeral"}"#, "");
            assert!(body.starts_with(before.trim_end_matches([']', '}'])), "{before}\n{body}");
            before = body;
        }
    }
}

#[tokio::test]
async fn reasoning_that_is_refused_is_dropped_and_later_reasoning_is_kept() {
    for (api, message) in [
        (Api::Anthropic, "messages.1.content.0: Invalid `signature` in `thinking` block"),
        (Api::OpenaiResponses, "The encrypted content for item rs_1 could not be verified."),
        (Api::OpenaiChat, "Thought signature is not valid"),
    ] {
        let server = Server::start([refusal(message), thoughtful_call(api)]).await;
        let (models, endpoint) = (Models::default(), Endpoint { api, ..endpoint(&server.url) });
        let mut history = exchange(&thoughtful_reply(api).await);
        for _ in 0..3 {
            let reply = models.attempt(&endpoint, &prompt(history.clone()), drop).await.unwrap();
            history.extend(exchange(&reply));
        }
        let sent: Vec<_> = server.requests().iter().map(|request| signatures(&request.body)).collect();
        assert_eq!(sent, [1, 0, 1, 2], "{api:?}");
    }
}

#[tokio::test]
async fn a_model_that_refuses_images_is_told_of_them() {
    let history = prompt([Message::Assistant(calling("a", "{}")), result("a", 1)]);
    for api in APIS {
        for (refused, note, remembered) in [
            (refusal("unknown variant `image_url`, expected `text`"), "takes no images", true),
            (Response::new(500, "image input is not supported"), "takes no images", true),
            (Response::new(404, "No endpoints found that support image input"), "takes no images", true),
            (refusal("Could not process image"), "refused it", false),
        ] {
            let server = Server::start([refused, answer_in(api)]).await;
            let (models, endpoint) = (Models::default(), Endpoint { api, ..endpoint(&server.url) });
            for _ in 0..2 {
                models.attempt(&endpoint, &history, drop).await.unwrap();
            }
            let requests = server.requests();
            assert_mentions(&requests[1].body, &["left out", note]);
            let with_image: Vec<_> = requests.iter().map(|request| request.body.contains("AAAA")).collect();
            assert_eq!(with_image, [true, false, !remembered]);
        }
    }
}

#[tokio::test]
async fn a_change_that_did_not_help_is_forgotten() {
    let history = prompt([Message::Assistant(calling("a", "{}")), result("a", 1)]);
    let server = Server::start([refusal("image-maker does not support tools")]).await;
    let (models, endpoint) = (Models::default(), endpoint(&server.url));
    for _ in 0..2 {
        assert_eq!(models.attempt(&endpoint, &history, drop).await.unwrap_err().kind, FaultKind::Rejected);
    }
    let with_image: Vec<_> = server.requests().iter().map(|request| request.body.contains("AAAA")).collect();
    assert_eq!(with_image, [true, false, true, false]);
}

#[tokio::test]
async fn a_long_conversation_is_sent_as_if_it_were_encoded_anew() {
    for api in APIS {
        let thoughtful = thoughtful_reply(api).await;
        let mut fresh = thoughtful.clone();
        fresh.echo.as_mut().unwrap()["fresh_start"] = true.into();
        let said = || Message::Assistant(ModelReply { text: "so".into(), ..ModelReply::default() });
        let steps = [
            (0..40).flat_map(|_| exchange(&calling("same", "{}"))).collect(),
            exchange(&thoughtful),
            vec![],
            vec![said(), user("next")],
            exchange(&thoughtful),
            exchange(&calling("same", "{")),
            vec![user("steer")],
            vec![Message::Assistant(calling("odd:id", "{}"))],
            vec![result("odd:id", 1)],
            vec![result("odd:id", 1), said()],
            vec![said(), user("again")],
            exchange(&fresh),
            exchange(&thoughtful),
        ];
        let (server, models) = (Server::start([answer_in(api)]).await, Models::default());
        let endpoint = Endpoint { api, ..endpoint(&server.url) };
        let mut prompt = Prompt { thinking: Some(Thinking::Low), ..agent_prompt([user("go")]) };
        for (number, step) in steps.into_iter().enumerate() {
            Arc::make_mut(&mut prompt.messages).extend(step.into_iter().map(Arc::new));
            models.attempt(&endpoint, &prompt, drop).await.unwrap();
            let anew = sent_to(api, &prompt, |_| ()).await.body;
            assert_eq!(server.requests().pop().unwrap().body, anew, "{api:?}, step {number}");
        }
    }
}
