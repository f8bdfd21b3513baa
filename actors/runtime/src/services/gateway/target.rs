//! A model with all that a request to it needs, as one family sees it.

use std::sync::Arc;

use troupe_config::{ModelChoice, Provider};
use troupe_protocol::{AgentId, Refusal};
use troupe_providers::{Endpoint, KeySource, Proxies};

use super::{Gateway, limits::LimitedModel};
use crate::{services::environments::Unusable, storage::journal::Fact, support::settings::Providers};

/// A model, and the way to its server.
#[derive(Clone)]
pub(super) struct Access {
    pub(super) providers: Arc<Providers>,
    pub(super) choice: ModelChoice,
    /// A key that expires is added as it is used.
    pub(super) endpoint: Endpoint,
}

pub(super) struct Target {
    pub(super) model: Arc<LimitedModel>,
    pub(super) access: Access,
}

impl Access {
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

fn key_source(provider: &Provider) -> KeySource {
    match (&provider.stored_key, &provider.grant, &provider.api_key_command) {
        (Some(_), Some(_), _) => KeySource::OAuth,
        (Some(_), None, _) => KeySource::Login,
        (None, _, Some(_)) => KeySource::Command,
        (None, _, None) => KeySource::Variable,
    }
}

impl Gateway {
    pub(super) async fn access(&self, root: AgentId, name: &str) -> Result<Access, Unusable> {
        let providers = self.environments.providers(root).await?;
        Ok(Access::new(providers, &self.environments.proxies(root).await?, name)?)
    }

    pub(super) async fn target(&self, root: AgentId, name: &str) -> Result<Target, Unusable> {
        let mut access = self.access(root, name).await?;
        access.endpoint.has_answered = self.has_answered(&access.endpoint).await;
        let ModelChoice { provider, id } = &access.choice;
        let model = LimitedModel {
            name: name.to_owned(),
            provider: provider.name.clone(),
            max_concurrent: provider.max_concurrent_requests,
            key: (provider.base_url.clone(), id.clone()),
        };
        Ok(Target { model: Arc::new(model), access })
    }

    /// From now on, and after a restart, a failure to connect here is an outage and not a mistake.
    pub(super) async fn note_answer(&self, target: &Target) {
        if target.access.endpoint.has_answered {
            return;
        }
        let key = fact_key(&target.access.endpoint);
        if self.answered.insert(key.clone(), true) != Some(true)
            && let Err(error) = self.journal.set(Fact::Answered, key, Some(&true)).await
        {
            tracing::warn!("cannot note that {} has answered: {error}", target.model.name);
        }
    }

    async fn has_answered(&self, endpoint: &Endpoint) -> bool {
        let key = fact_key(endpoint);
        if let Some(known) = self.answered.get(&key) {
            return *known;
        }
        let stored = self.journal.get::<bool>(Fact::Answered, key.clone()).await;
        *self.answered.entry(key).or_insert(matches!(stored, Ok(Some(true))))
    }
}

/// A digest, because an address may hold a token.
fn fact_key(endpoint: &Endpoint) -> String {
    format!("{:08x}", crc32fast::hash(format!("{} {:?}", endpoint.base_url, endpoint.proxies).as_bytes()))
}
