//! The handle that requests go through.

use std::{collections::HashMap, fmt, sync::Arc};

use parking_lot::Mutex;
use troupe_protocol::{
    conversation::{Delta, ModelReply, Usage},
    models::{Api, ModelInfo},
};

use crate::{
    Endpoint, Fault, Prompt, anthropic,
    body::Body,
    call_ids, chat,
    connections::Connections,
    decoding::{self, Content, MAX_CALLS, Sink},
    dialect::Dialect,
    echo,
    fault::Failure,
    listing, responses,
};

/// A provider, its base URL, its API and a model.
type Served = (String, String, Api, String);

/// Clones share their connections, and what they have learned about each server.
#[derive(Clone, Default)]
pub struct Models {
    connections: Arc<Connections>,
    /// Where a server has refused the first guess.
    dialects: Arc<Mutex<HashMap<Served, Dialect>>>,
    prefixes: Arc<chat::Prefixes>,
}

/// A request that the server has begun to answer.
struct Accepted {
    body: Body,
    dialect: Dialect,
    request_bytes: usize,
}

impl Models {
    /// Asks once, with no wait and no retry. Only a request that is refused for a field that the server
    /// lacks is sent again, without it. Dropping the future ends the request.
    pub async fn attempt(
        &self,
        endpoint: &Endpoint,
        prompt: &Prompt,
        mut on_delta: impl FnMut(Delta) + Send,
    ) -> Result<ModelReply, Fault> {
        self.ask(endpoint, prompt, &mut on_delta).await.map_err(|failure| failure.explain(endpoint))
    }

    /// The models that the provider lists, by id. `endpoint.model` is not used.
    pub async fn list(&self, endpoint: &Endpoint) -> Result<Vec<ModelInfo>, Fault> {
        let endpoint = Endpoint { model: String::new(), ..endpoint.clone() };
        listing::list(&self.connections, &endpoint).await.map_err(|failure| failure.explain(&endpoint))
    }

    async fn ask(
        &self,
        endpoint: &Endpoint,
        prompt: &Prompt,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<ModelReply, Failure> {
        read(self.send(endpoint, prompt).await?, endpoint, prompt, on_delta).await
    }

    async fn send(&self, endpoint: &Endpoint, prompt: &Prompt) -> Result<Accepted, Failure> {
        let Endpoint { provider, base_url, api, model, .. } = endpoint;
        let served = (provider.clone(), base_url.clone(), *api, model.clone());
        let first = self.dialects.lock().get(&served).copied().unwrap_or_else(|| Dialect::guess(endpoint));
        let mut dialect = first;
        loop {
            let (path, request) = match api {
                Api::OpenaiChat => {
                    ("chat/completions", chat::request(endpoint, prompt, dialect, &self.prefixes)?)
                }
                Api::OpenaiResponses => ("responses", responses::request(endpoint, prompt, dialect)?),
                Api::Anthropic => ("messages", anthropic::request(endpoint, prompt, dialect)?),
            };
            let request_bytes = request.len();
            let response = self.connections.post(endpoint, endpoint.url(path)?, request).await?;
            let accepted = response.status().is_success();
            let body = Body::new(response, endpoint.idle_timeout);
            if accepted {
                // Only a change that helped is kept, so that a misread refusal does no lasting harm.
                if dialect.lasting() != first {
                    self.dialects.lock().insert(served, dialect.lasting());
                }
                return Ok(Accepted { body, dialect, request_bytes });
            }
            let failure = body.into_failure().await;
            dialect = dialect.adapted_to(&failure, *api, prompt).ok_or(failure)?;
        }
    }
}

/// Reads a server's answer as [`Models::attempt`] does, with no request.
pub async fn read_reply(
    response: reqwest::Response,
    endpoint: &Endpoint,
    mut on_delta: impl FnMut(Delta) + Send,
) -> Result<ModelReply, Fault> {
    let body = Body::new(response, endpoint.idle_timeout);
    let accepted = Accepted { body, dialect: Dialect::guess(endpoint), request_bytes: 0 };
    let reply = read(accepted, endpoint, &Prompt::default(), &mut on_delta).await;
    reply.map_err(|failure| failure.explain(endpoint))
}

async fn read(
    accepted: Accepted,
    endpoint: &Endpoint,
    prompt: &Prompt,
    on_delta: &mut (dyn FnMut(Delta) + Send),
) -> Result<ModelReply, Failure> {
    let Accepted { body, dialect, request_bytes } = accepted;
    let mut sink = Sink::new(on_delta);
    let content = match endpoint.api {
        Api::OpenaiChat => decoding::read::<chat::Decoder>(body, &mut sink).await,
        Api::OpenaiResponses => {
            decoding::read::<responses::Decoder>(body, &mut sink).await.map(|content| {
                // llama.cpp calls a response completed even when the limit has cut it off.
                let at_limit =
                    responses::output_limit(endpoint).is_some_and(|limit| sink.usage.output == limit);
                Content { truncated: content.truncated || at_limit, ..content }
            })
        }
        Api::Anthropic => decoding::read::<anthropic::Decoder>(body, &mut sink).await,
    };
    let usage = sink.consumed(content.is_ok(), prompt, request_bytes);
    content
        .and_then(|content| reply(content, usage, endpoint, dialect))
        .map_err(|failure| failure.with_usage(usage))
}

fn reply(
    content: Content,
    usage: Usage,
    endpoint: &Endpoint,
    dialect: Dialect,
) -> Result<ModelReply, Failure> {
    let Content { text, reasoning, mut calls, truncated, echo } = content;
    if calls.len() > MAX_CALLS {
        return Err(decoding::too_large(MAX_CALLS, "tool calls"));
    }
    call_ids::fill_in(&mut calls);
    let needs_echo = !echo.is_empty()
        || !dialect.echoes
        || calls.iter().any(|call| call.echo.is_some() || !call_ids::is_portable(&call.id));
    let echo = needs_echo.then(|| echo::seal(echo, endpoint, dialect));
    Ok(ModelReply { text, reasoning, calls, truncated, usage, echo, ..ModelReply::default() })
}

impl fmt::Debug for Models {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Models").finish_non_exhaustive()
    }
}
