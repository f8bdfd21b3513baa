//! The Chat Completions client against a real HTTP server on loopback.
#![cfg(test)]

mod errors;
mod network;
mod requests;
mod server;
mod streams;

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use troupe_protocol::conversation::{Message, ModelReply};
use troupe_providers::{Endpoint, Fault, Models, Progress, Prompt, RetryPolicy};

use crate::server::{Response, Server};

const KEY: &str = "sk-test-0123456789";
const THREE_TRIES: RetryPolicy = RetryPolicy {
    max_attempts: 3,
    initial_delay: Duration::ZERO,
    max_delay: Duration::ZERO,
    jitter: Duration::ZERO,
};

fn endpoint(base_url: &str) -> Endpoint {
    Endpoint {
        provider: "local".into(),
        base_url: base_url.into(),
        api_key: Some(KEY.into()),
        api_key_env: Some("LOCAL_KEY".into()),
        model: "m".into(),
        max_output_tokens: None,
        idle_timeout: Duration::from_secs(600),
    }
}

fn prompt(messages: impl IntoIterator<Item = Message>) -> Prompt {
    Prompt { messages: messages.into_iter().map(Arc::new).collect(), ..Prompt::default() }
}

fn user(text: &str) -> Message {
    Message::User { text: text.into() }
}

fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

fn delta(fields: Value) -> String {
    event(json!({"choices": [{"index": 0, "delta": fields, "finish_reason": null}]}))
}

fn text(content: &str) -> String {
    delta(json!({"content": content}))
}

fn finish(reason: &str) -> String {
    event(json!({"choices": [{"delta": {}, "finish_reason": reason}]}))
}

fn fragment(index: Option<u32>, id: &str, name: &str, arguments: &str) -> String {
    delta(
        json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}),
    )
}

fn answer(content: &str) -> Response {
    Response::stream([text(content), finish("stop"), "data: [DONE]\n\n".into()])
}

async fn ask(models: &Models, endpoint: &Endpoint) -> Result<ModelReply, Fault> {
    models.complete(endpoint, &prompt([user("hi")]), &THREE_TRIES, drop).await
}

struct Outcome {
    result: Result<ModelReply, Fault>,
    progress: Vec<Progress>,
    server: Server,
}

/// Asks a server that gives these responses in order, and repeats the last.
async fn run(responses: impl IntoIterator<Item = Response>) -> Outcome {
    let server = Server::start(responses).await;
    let (endpoint, prompt) = (endpoint(&server.url), prompt([user("hi")]));
    let mut progress = Vec::new();
    let result =
        Models::default().complete(&endpoint, &prompt, &THREE_TRIES, |step| progress.push(step)).await;
    Outcome { result, progress, server }
}

async fn reply(pieces: impl IntoIterator<Item = String>) -> ModelReply {
    run([Response::stream(pieces)]).await.result.unwrap()
}

#[track_caller]
fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
