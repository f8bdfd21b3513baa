//! The handle that requests go through.

use std::{collections::HashMap, fmt, sync::Arc};

use parking_lot::Mutex;
use troupe_protocol::{
    conversation::{Delta, ModelReply, Usage},
    models::Api,
};

use crate::{
    Endpoint, Fault, FaultKind, Prompt, anthropic,
    body::Body,
    call_ids, chat,
    connections::Connections,
    decoding::{self, Content, MAX_CALLS, Sink},
    dialect::{self, Dialect, Route},
    echo,
    fault::Failure,
    listing, ollama,
    pictures::{self, Pictures},
    responses,
    vendor::Vendor,
};

/// A provider, its base URL, its API and a model.
type Served = (String, String, Api, String);

/// Clones share their connections, and what they have learned about each server.
#[derive(Clone, Default)]
pub struct Models {
    pub(crate) connections: Arc<Connections>,
    /// Where a server has refused the first guess.
    dialects: Arc<Mutex<HashMap<Served, Dialect>>>,
    prefixes: Arc<chat::Prefixes>,
}

/// A request that the server has begun to answer.
struct Accepted<'a> {
    body: Body,
    dialect: Dialect,
    request_bytes: usize,
    /// The pictures that this request is the first to go without.
    left_out: &'a Pictures,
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

    /// The models that the provider lists. `endpoint.model` is not used.
    pub async fn list(&self, endpoint: &Endpoint) -> Result<listing::Listed, Fault> {
        let endpoint = Endpoint { model: String::new(), ..endpoint.clone() };
        listing::list(&self.connections, &endpoint).await.map_err(|failure| failure.explain(&endpoint))
    }

    /// The window that Ollama gives this model, which it loads to find out. `None` if it does not say.
    pub async fn ollama_window(&self, endpoint: &Endpoint) -> Option<u64> {
        ollama::window(&self.connections, endpoint).await
    }

    async fn ask(
        &self,
        endpoint: &Endpoint,
        prompt: &Prompt,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<ModelReply, Failure> {
        let Endpoint { provider, base_url, api, model, .. } = endpoint;
        let served = (provider.clone(), base_url.clone(), *api, model.clone());
        let first = self.dialects.lock().get(&served).copied().unwrap_or_else(|| Dialect::guess(endpoint));
        let prompt = pictures::without(prompt, &pictures::known_bad(endpoint, prompt));
        let (mut dialect, mut suspects, mut left_out) = (first, None, Pictures::new());
        loop {
            let rerouted = (dialect.route == Route::Responses)
                .then(|| Endpoint { api: Api::OpenaiResponses, ..endpoint.clone() });
            let (endpoint, sent) =
                (rerouted.as_ref().unwrap_or(endpoint), pictures::without(&prompt, &left_out));
            let failure = match self.send(endpoint, &sent, dialect, &left_out).await {
                Ok(accepted) => match read(accepted, endpoint, &sent, on_delta).await {
                    Ok(reply) => {
                        // Only a change that helped is kept, so that a misread refusal does no lasting harm.
                        if dialect.lasting() != first {
                            self.dialects.lock().insert(served, dialect.lasting());
                        }
                        return Ok(reply);
                    }
                    // A server that has begun to answer has taken the request as it is.
                    Err(failure) if failure.usage.as_ref().is_some_and(|usage| usage.output > 0) => {
                        return Err(failure);
                    }
                    Err(failure) => failure,
                },
                Err(failure) => failure,
            };
            if let Some(adapted) = dialect.adapted_to(&failure, endpoint.api, &sent) {
                dialect = adapted;
            } else if dialect.takes_images && dialect::blames_an_image(&failure) {
                let suspects = suspects.get_or_insert_with(|| pictures::suspects(&prompt).into_iter());
                left_out = suspects.next().ok_or(failure)?;
            } else if dialect.route == Route::Responses
                && first.route != dialect.route
                && dialect::blames_the_path(&failure)
            {
                dialect.route = Route::WithoutReasoning;
            } else {
                return Err(failure);
            }
        }
    }

    async fn send<'a>(
        &self,
        endpoint: &Endpoint,
        prompt: &Prompt,
        dialect: Dialect,
        left_out: &'a Pictures,
    ) -> Result<Accepted<'a>, Failure> {
        let (path, request) = match endpoint.api {
            Api::OpenaiChat => {
                ("chat/completions", chat::request(endpoint, prompt, dialect, &self.prefixes)?)
            }
            Api::OpenaiResponses => ("responses", responses::request(endpoint, prompt, dialect)?),
            Api::Anthropic => ("messages", anthropic::request(endpoint, prompt, dialect)?),
        };
        let request_bytes = request.len();
        ollama::check_room(endpoint, prompt, request_bytes)?;
        let response = self.connections.post(endpoint, endpoint.url(path)?, request).await?;
        let is_accepted = response.status().is_success();
        let body = Body::new(response, endpoint.idle_timeout);
        if is_accepted {
            return Ok(Accepted { body, dialect, request_bytes, left_out });
        }
        let mut failure = body.into_failure().await;
        // Cerebras refuses a prompt that is too long with no word.
        if (dialect.vendor, failure.status, failure.kind)
            == (Vendor::Cerebras, Some(400), FaultKind::NotTheApi)
        {
            failure.kind = FaultKind::Overflow;
        }
        Err(failure)
    }
}

/// Reads a server's answer as [`Models::attempt`] does, with no request.
pub async fn read_reply(
    response: reqwest::Response,
    endpoint: &Endpoint,
    mut on_delta: impl FnMut(Delta) + Send,
) -> Result<ModelReply, Fault> {
    let body = Body::new(response, endpoint.idle_timeout);
    let accepted =
        Accepted { body, dialect: Dialect::guess(endpoint), request_bytes: 0, left_out: &Pictures::new() };
    let reply = read(accepted, endpoint, &Prompt::default(), &mut on_delta).await;
    reply.map_err(|failure| failure.explain(endpoint))
}

async fn read(
    accepted: Accepted<'_>,
    endpoint: &Endpoint,
    prompt: &Prompt,
    on_delta: &mut (dyn FnMut(Delta) + Send),
) -> Result<ModelReply, Failure> {
    let Accepted { body, dialect, request_bytes, left_out } = accepted;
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
        .and_then(|mut content| {
            let is_empty = content.text.trim().is_empty() && content.calls.is_empty() && !content.truncated;
            if is_empty && !prompt.may_be_empty {
                return Err(Failure::new(FaultKind::NoAnswer, "the model's reply was empty"));
            }
            if !left_out.is_empty() {
                content.echo.insert(pictures::LEFT_OUT.into(), left_out.iter().copied().collect());
            }
            reply(content, usage, endpoint, dialect)
        })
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
