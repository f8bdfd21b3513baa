//! The stand-in's server: streaming Chat Completions on loopback, with [`script`] in place of a model.

use std::{convert::Infallible, io, net::Ipv4Addr, net::SocketAddr};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::script::{self, Conversation, Move};

const REQUEST_BYTES: usize = 4 * 1024 * 1024;
/// The usual rule of thumb, for the usage that the stand-in reports.
const BYTES_PER_TOKEN: usize = 4;

/// Serves until the runtime ends.
pub(super) async fn start() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(respond)));
        }
    });
    Ok(address)
}

async fn respond(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let body = Limited::new(request.into_body(), REQUEST_BYTES).collect().await;
    let events = body.map_err(|error| error.to_string()).and_then(|body| complete(&body.to_bytes()));
    let (status, kind, text) = match events {
        Ok(events) => (StatusCode::OK, "text/event-stream", events),
        Err(message) => (
            StatusCode::BAD_REQUEST,
            "application/json",
            json!({ "error": { "message": message } }).to_string(),
        ),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}

fn complete(body: &[u8]) -> Result<String, String> {
    let request: Value = serde_json::from_slice(body).map_err(|error| error.to_string())?;
    let messages = request["messages"].as_array().ok_or("the request has no messages")?;
    let (delta, finish) = match script::next_move(&conversation(messages))? {
        Move::Answer(text) => (json!({ "role": "assistant", "content": text }), "stop"),
        Move::Run(code) => {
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
    Conversation { heard: said_by("user"), results: said_by("tool") }
}
