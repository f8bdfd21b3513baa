//! The demo's model server: streaming Chat Completions on loopback, with [`script`] choosing the replies.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{StatusCode, header::CONTENT_TYPE},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::script::{self, Action, Conversation};

const REQUEST_BYTES: usize = 4 * 1024 * 1024;
/// A rule of thumb, for the usage that the server reports.
const BYTES_PER_TOKEN: usize = 4;

/// Serves until the runtime ends.
pub(super) async fn start() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let respond = async |body: Bytes| match complete(&body) {
        Ok(events) => (StatusCode::OK, [(CONTENT_TYPE, "text/event-stream")], events),
        Err(message) => (StatusCode::BAD_REQUEST, [(CONTENT_TYPE, "text/plain")], message),
    };
    let router = Router::new().fallback(respond).layer(DefaultBodyLimit::max(REQUEST_BYTES));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
}

fn complete(body: &[u8]) -> Result<String, String> {
    let request: Value = serde_json::from_slice(body).map_err(|error| error.to_string())?;
    let messages = request["messages"].as_array().ok_or("the request has no messages")?;
    let (delta, finish) = match script::next_action(&conversation(messages))? {
        Action::Answer(text) => (json!({ "role": "assistant", "content": text }), "stop"),
        Action::Run(code) => {
            let function = json!({ "name": "ipython", "arguments": json!({ "code": code }).to_string() });
            let id = format!("call_{}", messages.len());
            let call = json!({ "index": 0, "id": id, "type": "function", "function": function });
            (json!({ "role": "assistant", "tool_calls": [call] }), "tool_calls")
        }
    };
    let usage = json!({
        "prompt_tokens": body.len() / BYTES_PER_TOKEN,
        "completion_tokens": delta.to_string().len() / BYTES_PER_TOKEN,
    });
    let chunks = [
        json!({ "choices": [{ "index": 0, "delta": delta }] }),
        json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": finish }] }),
        json!({ "choices": [], "usage": usage }),
    ];
    Ok(chunks.map(|chunk| format!("data: {chunk}\n\n")).concat() + "data: [DONE]\n\n")
}

fn conversation(messages: &[Value]) -> Conversation<'_> {
    let said_by = |role: &'static str| {
        let messages = messages.iter().filter(move |message| message["role"] == role);
        messages.map(|message| message["content"].as_str().unwrap_or_default()).collect()
    };
    Conversation { messages: said_by("user"), results: said_by("tool") }
}
