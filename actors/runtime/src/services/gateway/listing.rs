//! What providers say they offer: for `model list`, `rlm.find_models`, and a model that is not configured.

use std::sync::Arc;

use futures_util::future::join_all;
use troupe_config::{ConfigError, ModelChoice, Provider};
use troupe_protocol::{Refusal, models::ModelInfo};
use troupe_providers::Proxies;

use super::{credentials::Servers, target::Access};
use crate::support::settings::{Providers, misconfigured};

/// Of the models that a refusal offers to choose from.
const NAMED: usize = 10;

/// The models whose names hold every word of `query`, and a warning for each provider that did not say.
pub(crate) async fn find_models(
    servers: &Servers,
    providers: &Arc<Providers>,
    proxies: &Proxies,
    query: &str,
) -> (Vec<ModelInfo>, Vec<String>) {
    let listings = providers
        .config()
        .providers()
        .map(|provider| async move { (provider, list(servers, providers, proxies, provider).await) });
    let (mut models, mut warnings) = (Vec::new(), Vec::new());
    for (provider, listed) in join_all(listings).await {
        let mut listed = listed.unwrap_or_else(|cause| {
            warnings.push(format!("provider {} did not list its models: {cause}", provider.name));
            Vec::new()
        });
        for own in provider.configured_models() {
            let theirs = listed.iter().position(|model| model.id == own.id).map(|index| listed.remove(index));
            models.push(provider.describe(&own.id, theirs.as_ref()));
        }
        models.extend(listed.iter().map(|model| provider.describe(&model.id, Some(model))));
    }
    let query = query.to_lowercase();
    models.retain(|model| query.split_whitespace().all(|word| model.selector.to_lowercase().contains(word)));
    (models, warnings)
}

/// What `name` stands for. A provider with no model chosen is asked, since a local server often has only one.
pub(crate) async fn model_or_sole(
    servers: &Servers,
    providers: &Arc<Providers>,
    proxies: &Proxies,
    name: Option<&str>,
) -> Result<ModelChoice, Refusal> {
    let config = providers.config();
    let unchosen = match config.model(name) {
        Err(error @ ConfigError::NoModel { .. }) => error,
        choice => return choice.map_err(misconfigured),
    };
    let provider = config.provider_of(name).map_err(misconfigured)?;
    providers.key_of(provider)?;
    let offer = match list(servers, providers, proxies, provider).await.as_deref() {
        Ok([sole]) => return config.model(Some(&sole.selector)).map_err(misconfigured),
        Ok([]) => "lists no models".to_owned(),
        Ok(all) => {
            let named: Vec<_> = all.iter().take(NAMED).map(|model| model.id.as_str()).collect();
            let rest = if all.len() > NAMED { ", ..." } else { "" };
            format!("lists {} models: {}{rest}", all.len(), named.join(", "))
        }
        Err(cause) => format!("did not list its models: {cause}"),
    };
    Err(misconfigured(format!("{unchosen}\n\nIts server {offer}")))
}

async fn list(
    servers: &Servers,
    providers: &Arc<Providers>,
    proxies: &Proxies,
    provider: &Provider,
) -> Result<Vec<ModelInfo>, String> {
    let choice = ModelChoice { provider: provider.clone(), id: String::new() };
    let access = Access::to(providers.clone(), proxies, choice).map_err(|lack| lack.message)?;
    let endpoint = servers.signed(&access).await.map_err(|error| error.message)?;
    servers.models.list(&endpoint).await.map(|listed| listed.models).map_err(|fault| fault.to_string())
}
