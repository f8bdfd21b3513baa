//! The one way to a model. All agents on a node share each provider's limit on concurrent requests.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::{Semaphore, oneshot};
use troupe_config::{Config, ModelChoice};
use troupe_core::prompt;
use troupe_protocol::{
    Refusal, RefusalKind, conversation::ModelReply, environment::Environment, peer::Progress,
};
use troupe_providers::{Endpoint, Models, Progress as Attempt, Prompt, RetryPolicy, Tool};

use crate::{
    settings::Settings,
    supervision::{ChildSpec, Port},
    vault::Server,
};

pub(crate) static TOOL: LazyLock<Arc<Tool>> = LazyLock::new(|| {
    Arc::new(Tool {
        name: prompt::TOOL_NAME,
        description: prompt::TOOL_DESCRIPTION,
        parameters: prompt::tool_parameters(),
    })
});

pub(crate) struct Gateway {
    port: Port<Admit>,
    models: Models,
}

impl Gateway {
    pub(crate) fn new(environment: &Environment) -> Self {
        Self { port: Port::default(), models: Models::new(environment) }
    }

    pub(crate) fn spec(&self) -> ChildSpec {
        let port = self.port.clone();
        ChildSpec::actor("gateway", GatewayActor, move || port.clone())
    }

    /// `model` is `provider/id`. While this node lacks the provider or its key, the request waits for a
    /// client to bring them.
    pub(crate) async fn complete(
        &self,
        settings: &Settings,
        server: &Server,
        model: &str,
        prompt: &Prompt,
        mut update: impl FnMut(Progress) + Send,
    ) -> Result<ModelReply, Refusal> {
        let mut changes = settings.changes();
        let (current, choice, key) = loop {
            let current = changes.borrow_and_update().clone();
            match current.providers(server).and_then(|providers| providers.usable(model)) {
                Ok((choice, key)) => break (current, choice, key),
                Err(lack) => update(Progress::Hindrance(Some(format!("waiting: {lack}")))),
            }
            let _ = changes.changed().await;
        };
        update(Progress::Hindrance(None));

        let provider = &choice.provider;
        let (name, limit) = (&provider.name, provider.max_concurrent_requests);
        let slots = self.port.ask(|reply| Admit { provider: name.clone(), limit, reply }).await;
        // Held through retries, so that a provider in trouble gets no new requests in their place.
        let _slot = slots.acquire().await;

        let endpoint = endpoint(&current.config, choice, key);
        let retry = current.config.retry;
        let policy = RetryPolicy {
            max_attempts: retry.max_attempts,
            initial_delay: retry.initial_delay,
            max_delay: retry.max_delay,
            jitter: retry.jitter,
        };
        let mut retrying = false;
        let progress = |progress| match progress {
            Attempt::Delta(delta) => {
                if std::mem::take(&mut retrying) {
                    update(Progress::Hindrance(None));
                }
                update(Progress::Delta(delta));
            }
            Attempt::Retrying { delay, fault, .. } => {
                retrying = true;
                update(Progress::Hindrance(Some(format!(
                    "retrying in {:.1} s: {fault}",
                    delay.as_secs_f64()
                ))));
            }
        };
        let reply = self.models.complete(&endpoint, prompt, &policy, progress).await;
        reply.map_err(|fault| RefusalKind::Failed.because(fault.to_string()))
    }
}

fn endpoint(config: &Config, ModelChoice { provider, id }: ModelChoice, api_key: Option<String>) -> Endpoint {
    Endpoint {
        provider: provider.name,
        base_url: provider.base_url,
        api_key,
        api_key_env: provider.api_key_env,
        model: id,
        max_output_tokens: provider.max_output_tokens,
        idle_timeout: config.harness.request_timeout,
    }
}

struct Admit {
    provider: String,
    limit: usize,
    reply: oneshot::Sender<Arc<Semaphore>>,
}

/// Holds what requests share. The requests themselves run in their callers' tasks.
#[derive(Clone, Copy)]
struct GatewayActor;

impl Actor for GatewayActor {
    type Msg = Admit;
    /// Each provider's limit and slots.
    type State = HashMap<String, (usize, Arc<Semaphore>)>;
    type Arguments = Port<Admit>;

    async fn pre_start(
        &self,
        myself: ActorRef<Admit>,
        port: Port<Admit>,
    ) -> Result<Self::State, ActorProcessingErr> {
        port.open(myself);
        Ok(HashMap::new())
    }

    async fn handle(
        &self,
        _: ActorRef<Admit>,
        admit: Admit,
        providers: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let fresh = || (admit.limit, Arc::new(Semaphore::new(admit.limit)));
        let entry = providers.entry(admit.provider).or_insert_with(fresh);
        if entry.0 != admit.limit {
            *entry = fresh();
        }
        let _ = admit.reply.send(entry.1.clone());
        Ok(())
    }
}
