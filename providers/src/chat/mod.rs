//! OpenAI's Chat Completions API, as the many servers that imitate it really speak it.

mod calls;
mod decode;
mod dialect;
mod encode;

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::timeout;
use troupe_protocol::conversation::{Delta, ModelReply};

use self::{decode::Decoder, dialect::Dialect};
use crate::{
    Endpoint, Prompt,
    body::{Body, LINGER},
    connections::Connections,
    fault::Failure,
};

type OnDelta<'a> = &'a mut (dyn FnMut(Delta) + Send);

/// The keys of a reply's `echo`, which is sent back only to the provider that it came from.
mod echo {
    pub(super) const PROVIDER: &str = "provider";
    /// `true` if the reasoning came in the field of this name.
    pub(super) const REASONING_CONTENT: &str = "reasoning_content";
    pub(super) const REASONING_DETAILS: &str = "reasoning_details";
}

#[derive(Default)]
pub(crate) struct Chat {
    /// By base URL and model, where a server has refused the first guess.
    dialects: Mutex<HashMap<(String, String), Dialect>>,
}

impl Chat {
    pub(crate) async fn attempt(
        &self,
        connections: &Connections,
        endpoint: &Endpoint,
        prompt: &Prompt,
        on_delta: OnDelta<'_>,
    ) -> Result<ModelReply, Failure> {
        let server = (endpoint.base_url.clone(), endpoint.model.clone());
        let mut dialect =
            self.dialects.lock().get(&server).copied().unwrap_or_else(|| Dialect::guess(endpoint));
        loop {
            let request = encode::request(endpoint, prompt, dialect)?;
            let request_bytes = request.len();
            let response = connections.post(endpoint, "chat/completions", request).await?;
            let accepted = response.status().is_success();
            let body = Body::new(response, endpoint.idle_timeout);
            if accepted {
                return read(body, on_delta).await?.into_reply(&endpoint.provider, request_bytes);
            }
            let failure = body.into_failure().await;
            dialect = dialect.adapted_to(&failure).ok_or(failure)?;
            self.dialects.lock().insert(server.clone(), dialect);
        }
    }
}

async fn read(mut body: Body, on_delta: OnDelta<'_>) -> Result<Decoder, Failure> {
    let mut decoder = Decoder::default();
    if !body.is_event_stream().await? {
        // Some servers ignore the request to stream.
        let json: Value = serde_json::from_slice(body.whole().await?).unwrap_or_default();
        if !json["choices"][0]["message"].is_object() {
            return Err(body.into_failure().await);
        }
        decoder.chunk(&json, on_delta)?;
        return Ok(decoder);
    }
    while !decoder.is_done() {
        let events = if decoder.has_finish() {
            // Only the usage is still to come, and a whole reply is not thrown away for that.
            timeout(LINGER, body.events()).await.ok().and_then(Result::ok).flatten()
        } else {
            body.events().await?
        };
        let Some(events) = events else { break };
        for event in &events {
            decoder.event(event, on_delta)?;
        }
    }
    body.release();
    Ok(decoder)
}
