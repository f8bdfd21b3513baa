//! A model with all that a request to it needs, as one family sees it.

use std::sync::Arc;

use tokio::sync::Semaphore;
use troupe_config::{Config, ModelChoice, Provider};
use troupe_protocol::{AgentId, Refusal};
use troupe_providers::{Endpoint, Proxies};

use super::{Admit, lane::Lane};
use crate::{journal::Fact, node::Shared};

pub(super) struct Target {
    /// `provider/id`.
    pub(super) name: String,
    pub(super) choice: ModelChoice,
    pub(super) endpoint: Endpoint,
    pub(super) slots: Arc<Semaphore>,
    pub(super) lane: Arc<Lane>,
}

impl Target {
    /// Refuses with what this node lacks to use the model.
    pub(super) async fn find(node: &Shared, root: AgentId, name: &str) -> Result<Self, Refusal> {
        let (providers, proxies) =
            (node.providers(root).await?, node.families.proxies(root, &node.settings).await?);
        let (choice, key) = providers.usable(name)?;
        let provider = &choice.provider;
        let mut endpoint = Endpoint {
            model: choice.id.clone(),
            max_output_tokens: choice.max_output_tokens(),
            ..endpoint(providers.config(), provider, key, &proxies)
        };
        endpoint.has_answered = has_answered(node, &endpoint).await;
        let admit = |reply| Admit {
            provider: provider.name.clone(),
            limit: provider.max_concurrent_requests,
            lane: (provider.base_url.clone(), choice.id.clone()),
            reply,
        };
        let (slots, lane) = node.gateway.port.ask(admit).await;
        Ok(Self { name: name.to_owned(), choice, endpoint, slots, lane })
    }

    /// From now on, and after a restart, a failure to connect here is an outage and not a mistake.
    pub(super) async fn note_answer(&self, node: &Shared) {
        if self.endpoint.has_answered {
            return;
        }
        let key = fact_key(&self.endpoint);
        if node.gateway.answered.insert(key.clone(), true) != Some(true)
            && let Err(error) = node.journal.set(Fact::Answered, key, Some(&true)).await
        {
            tracing::warn!("cannot note that {} has answered: {error}", self.name);
        }
    }
}

/// With no model chosen.
pub(super) fn endpoint(
    config: &Config,
    provider: &Provider,
    key: Option<String>,
    proxies: &Proxies,
) -> Endpoint {
    Endpoint {
        provider: provider.name.clone(),
        api: provider.api,
        base_url: provider.base_url.clone(),
        api_key: key,
        api_key_env: provider.api_key_env.clone(),
        key_from_login: provider.stored_key.is_some(),
        model: String::new(),
        max_output_tokens: None,
        idle_timeout: config.harness.request_timeout,
        proxies: provider.proxy.as_deref().map_or_else(|| proxies.clone(), Proxies::fixed),
        has_answered: false,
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
