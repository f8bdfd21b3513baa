//! The entry point for model requests.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use troupe_protocol::{
    conversation::{Delta, ModelReply, Usage},
    models::Api,
};

use crate::{
    Endpoint, Fault, FaultKind, Prompt, anthropic,
    body::Body,
    call_ids, chat,
    connections::{Connections, key_headers},
    decoding::{self, Content, MAX_CALLS, OnDelta, Sink},
    dialect::{self, Dialect, Route},
    echo,
    fault::Failure,
    listing, ollama,
    prefixes::{Prefixes, Subject},
    refused_images::{self, ImageSet},
    responses,
    vendor::Vendor,
};

/// A provider, its base URL, its API and a model.
type DialectKey = (String, String, Api, String);

/// Clones share their connections, and what they have learned about each server.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Models {{ .. }}")]
pub struct Models {
    pub(crate) connections: Arc<Connections>,
    /// The adapted dialects of servers that refused the first guess.
    dialects: Arc<Mutex<HashMap<DialectKey, Dialect>>>,
    prefixes: Arc<Prefixes>,
}

/// One form of a request. Another is tried if the server refuses something in this one.
struct Variant<'a> {
    endpoint: &'a Endpoint,
    prompt: &'a Prompt,
    dialect: Dialect,
    /// The images that this request is the first to go without.
    left_out: &'a ImageSet,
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
        on_delta: OnDelta<'_>,
    ) -> Result<ModelReply, Failure> {
        let Endpoint { provider, base_url, api, model, .. } = endpoint;
        let key = (provider.clone(), base_url.clone(), *api, model.clone());
        let first = self.dialects.lock().get(&key).copied().unwrap_or_else(|| Dialect::guess(endpoint));
        let prompt = refused_images::without(prompt, &refused_images::known_bad(endpoint, prompt));
        let (mut dialect, mut candidates, mut left_out) = (first, None, ImageSet::new());
        loop {
            let rerouted = (dialect.route == Route::Responses)
                .then(|| Endpoint { api: Api::OpenaiResponses, ..endpoint.clone() });
            let (endpoint, sent) =
                (rerouted.as_ref().unwrap_or(endpoint), refused_images::without(&prompt, &left_out));
            let variant = Variant { endpoint, prompt: &sent, dialect, left_out: &left_out };
            let failure = match self.send(variant, on_delta).await {
                Ok(reply) => {
                    // Only a change that helped is kept, so that a misread refusal does no lasting harm.
                    if dialect.persistent() != first {
                        self.dialects.lock().insert(key, dialect.persistent());
                    }
                    return Ok(reply);
                }
                // The server began to answer, so it accepted this form of the request.
                Err(failure) if failure.usage.as_ref().is_some_and(|usage| usage.output > 0) => {
                    return Err(failure);
                }
                Err(failure) => failure,
            };
            if let Some(adapted) = dialect.adapted_to(&failure, endpoint.api, &sent) {
                dialect = adapted;
            } else if dialect.takes_images && dialect::may_be_about_an_image(&failure) {
                let candidates =
                    candidates.get_or_insert_with(|| refused_images::candidates(&prompt).into_iter());
                left_out = candidates.next().ok_or(failure)?;
            } else if dialect.route == Route::Responses
                && first.route != dialect.route
                && dialect::may_be_about_the_path(&failure)
            {
                dialect.route = Route::WithoutReasoning;
            } else {
                return Err(failure);
            }
        }
    }

    async fn send(&self, variant: Variant<'_>, on_delta: OnDelta<'_>) -> Result<ModelReply, Failure> {
        let Variant { endpoint, prompt, dialect, .. } = variant;
        let subject = Subject { endpoint, prompt, dialect };
        let (path, request) = match endpoint.api {
            Api::OpenaiChat => ("chat/completions", chat::request(subject, &self.prefixes)?),
            Api::OpenaiResponses => ("responses", responses::request(subject, &self.prefixes)?),
            Api::Anthropic => ("messages", anthropic::request(subject, &self.prefixes)?),
        };
        let request_bytes = request.len();
        ollama::check_limit(endpoint, prompt, request_bytes)?;
        let body = self.connections.send(endpoint, endpoint.url(path)?, key_headers(endpoint), Some(request));
        let body = body.await?.error_for_status().await.map_err(|failure| {
            match (dialect.vendor, failure.status, failure.kind) {
                // Cerebras refuses a prompt that is too long with an empty body.
                (Vendor::Cerebras, Some(400), FaultKind::NotTheApi) => {
                    Failure { kind: FaultKind::Overflow, ..failure }
                }
                _ => failure,
            }
        })?;
        variant.read(body, request_bytes, on_delta).await
    }
}

/// Reads a server's answer as [`Models::attempt`] does, with no request.
pub async fn read_reply(
    response: reqwest::Response,
    endpoint: &Endpoint,
    mut on_delta: impl FnMut(Delta) + Send,
) -> Result<ModelReply, Fault> {
    let (prompt, left_out) = (&Prompt::default(), &ImageSet::new());
    let variant = Variant { endpoint, prompt, dialect: Dialect::guess(endpoint), left_out };
    let reply = variant.read(Body::new(response, endpoint.idle_timeout), 0, &mut on_delta).await;
    reply.map_err(|failure| failure.explain(endpoint))
}

impl Variant<'_> {
    async fn read(
        &self,
        body: Body,
        request_bytes: usize,
        on_delta: OnDelta<'_>,
    ) -> Result<ModelReply, Failure> {
        let mut sink = Sink::new(on_delta);
        let content = match self.endpoint.api {
            Api::OpenaiChat => decoding::read::<chat::Decoder>(body, &mut sink).await,
            Api::OpenaiResponses => {
                decoding::read::<responses::Decoder>(body, &mut sink).await.map(|content| {
                    // llama.cpp calls a response completed even when the limit has cut it off.
                    let at_limit = responses::output_limit(self.endpoint) == Some(sink.usage.output);
                    Content { truncated: content.truncated || at_limit, ..content }
                })
            }
            Api::Anthropic => decoding::read::<anthropic::Decoder>(body, &mut sink).await,
        };
        let usage = sink.consumed(content.is_ok(), self.prompt, request_bytes);
        let reply = content.and_then(|content| self.reply(content, usage));
        reply.map_err(|failure| Failure { usage: Some(Box::new(usage)), ..failure })
    }

    fn reply(&self, content: Content, usage: Usage) -> Result<ModelReply, Failure> {
        let Content { text, reasoning, mut calls, truncated, mut echo } = content;
        if text.trim().is_empty() && calls.is_empty() && !truncated && !self.prompt.may_be_empty {
            return Err(FaultKind::NoAnswer.because("the model's reply was empty"));
        }
        if calls.len() > MAX_CALLS {
            return Err(decoding::too_large(MAX_CALLS, "tool calls"));
        }
        if !self.left_out.is_empty() {
            echo.insert(refused_images::LEFT_OUT.into(), self.left_out.iter().copied().collect());
        }
        call_ids::fill_in(&mut calls);
        let needs_echo = !echo.is_empty()
            || !self.dialect.echoes
            || calls.iter().any(|call| call.echo.is_some() || !call_ids::is_portable(&call.id));
        let echo = needs_echo.then(|| echo::with_origin(echo, self.endpoint, self.dialect));
        Ok(ModelReply { text, reasoning, calls, truncated, usage, echo, ..ModelReply::default() })
    }
}
