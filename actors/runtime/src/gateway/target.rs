//! A model with all that a request to it needs, as one family sees it.

use std::sync::Arc;

use tokio::sync::Semaphore;
use troupe_config::{ModelChoice, Provider};
use troupe_protocol::{AgentId, Refusal};
use troupe_providers::{Endpoint, KeySource, Proxies};

use super::{Admit, limiter::ModelLimiter};
use crate::{journal::Fact, node::Shared, settings::Providers};

/// A model, and the way to its server.
#[derive(Clone)]
pub(super) struct Access {
    pub(super) providers: Arc<Providers>,
    pub(super) choice: ModelChoice,
    /// A key that expires is added as it is used.
    pub(super) endpoint: Endpoint,
}

pub(super) struct Target {
    /// `provider/id`.
    pub(super) name: String,
    pub(super) access: Access,
    pub(super) slots: Arc<Semaphore>,
    pub(super) limiter: Arc<ModelLimiter>,
}

impl Access {
    /// Refuses with what this node lacks to use the model.
    pub(super) async fn find(node: &Shared, root: AgentId, name: &str) -> Result<Self, Refusal> {
        Self::new(node.providers(root).await?, &node.families.proxies(root, &node.settings).await?, name)
    }

    pub(super) fn new(providers: Arc<Providers>, proxies: &Proxies, name: &str) -> Result<Self, Refusal> {
        let choice = providers.usable(name)?;
        Self::to(providers, proxies, choice)
    }

    /// The choice's id may be empty, for a request about no model.
    pub(super) fn to(
        providers: Arc<Providers>,
        proxies: &Proxies,
        choice: ModelChoice,
    ) -> Result<Self, Refusal> {
        let (provider, known) = (&choice.provider, choice.provider.known_model(&choice.id));
        let endpoint = Endpoint {
            provider: provider.name.clone(),
            api: provider.api,
            base_url: provider.base_url.clone(),
            api_key: providers.key_of(provider)?,
            api_key_env: provider.api_key_env.clone(),
            key_source: key_source(provider),
            headers: providers.headers_of(provider)?,
            model: choice.id.clone(),
            max_output_tokens: choice.max_output_tokens(),
            output_ceiling: None,
            levels: known.map(|known| known.levels),
            served_window: None,
            idle_timeout: providers.config().harness.request_timeout,
            proxies: provider.proxy.as_deref().map_or_else(|| proxies.clone(), Proxies::fixed),
            has_answered: false,
        };
        Ok(Self { providers, choice, endpoint })
    }
}

impl Target {
    pub(super) async fn find(node: &Shared, root: AgentId, name: &str) -> Result<Self, Refusal> {
        let mut access = Access::find(node, root, name).await?;
        access.endpoint.has_answered = has_answered(node, &access.endpoint).await;
        let ModelChoice { provider, id } = &access.choice;
        let admit = |reply| Admit {
            provider: provider.name.clone(),
            limit: provider.max_concurrent_requests,
            limiter: (provider.base_url.clone(), id.clone()),
            reply,
        };
        let (slots, limiter) = node.gateway.port.ask(admit).await;
        Ok(Self { name: name.to_owned(), access, slots, limiter })
    }

    /// From now on, and after a restart, a failure to connect here is an outage and not a mistake.
    pub(super) async fn note_answer(&self, node: &Shared) {
        if self.access.endpoint.has_answered {
            return;
        }
        let key = fact_key(&self.access.endpoint);
        if node.gateway.answered.insert(key.clone(), true) != Some(true)
            && let Err(error) = node.journal.set(Fact::Answered, key, Some(&true)).await
        {
            tracing::warn!("cannot note that {} has answered: {error}", self.name);
        }
    }
}

fn key_source(provider: &Provider) -> KeySource {
    match (&provider.stored_key, &provider.grant, &provider.api_key_command) {
        (Some(_), Some(_), _) => KeySource::OAuth,
        (Some(_), None, _) => KeySource::Login,
        (None, _, Some(_)) => KeySource::Command,
        (None, _, None) => KeySource::Variable,
    }
}

async fn has_answered(node: &Shared, endpoint: &Endpoint) -> bool {
    let key = fact_key(endpoint);
    if let Some(known) = node.gateway.answered.get(&key) {
        return *known;
    }
    let stored = node.journal.get::<bool>(Fact::Answered, key.clone()).await;
    *node.gateway.answered.entry(key).or_insert(matches!(stored, Ok(Some(true))))
}

/// A digest, because an address may hold a token.
fn fact_key(endpoint: &Endpoint) -> String {
    format!("{:08x}", crc32fast::hash(format!("{} {:?}", endpoint.base_url, endpoint.proxies).as_bytes()))
}
