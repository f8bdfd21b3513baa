//! What providers say they offer: for `model list`, `rlm.find_models`, and a model or window that is not configured.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use futures_util::future::join_all;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};
use troupe_config::{ConfigError, ModelChoice};
use troupe_protocol::{Refusal, models::ModelInfo};
use troupe_providers::{Endpoint, Models, Proxies};

use super::target::{self, Target};
use crate::{
    node::Shared,
    settings::{Providers, misconfigured},
};

const LISTING_LIMIT: Duration = Duration::from_secs(10);
/// How long a turn's first reply waits for its model's window. The listing goes on without it.
const WINDOW_WAIT: Duration = Duration::from_secs(1);
/// A local server may be restarted with another window, and one that failed may have come back.
const WINDOWS_KEPT: Duration = Duration::from_secs(1800);
/// Of the models that a refusal offers to choose from.
const NAMED: usize = 10;

type Listing = Arc<OnceCell<Vec<ModelInfo>>>;

/// By address, each with the time at which it was asked for.
#[derive(Default)]
pub(super) struct Listings(DashMap<String, (Instant, Listing)>);

/// The models whose names hold every word of `query`, and a warning for each provider that did not say.
pub(crate) async fn find_models(
    node: &Shared,
    providers: &Providers,
    proxies: &Proxies,
    query: &str,
) -> (Vec<ModelInfo>, Vec<String>) {
    let config = providers.config();
    let listings = config.providers().map(|provider| async move {
        let listed = match providers.key_of(provider) {
            Ok(key) => list(&node.gateway.models, &target::endpoint(config, provider, key, proxies)).await,
            Err(lack) => Err(lack.message),
        };
        (provider, listed)
    });
    let (mut models, mut warnings) = (Vec::new(), Vec::new());
    for (provider, listed) in join_all(listings).await {
        let mut listed = listed.unwrap_or_else(|cause| {
            warnings.push(format!("provider {} did not list its models: {cause}", provider.name));
            Vec::new()
        });
        for own in provider.configured_models() {
            let theirs = listed.iter().position(|model| model.id == own.id).map(|index| listed.remove(index));
            models.push(match theirs {
                Some(theirs) => ModelInfo {
                    context_window: own.context_window.or(theirs.context_window),
                    max_output_tokens: own.max_output_tokens.or(theirs.max_output_tokens),
                    price: own.price.or(theirs.price),
                    ..own
                },
                None => own,
            });
        }
        listed.sort_by(|a, b| a.id.cmp(&b.id));
        models.extend(listed);
    }
    let query = query.to_lowercase();
    models.retain(|model| query.split_whitespace().all(|word| model.selector.to_lowercase().contains(word)));
    (models, warnings)
}

/// What `name` stands for. A provider with no model chosen is asked, since a local server often has only one.
pub(crate) async fn model_or_sole(
    models: &Models,
    providers: &Providers,
    proxies: &Proxies,
    name: Option<&str>,
) -> Result<ModelChoice, Refusal> {
    let config = providers.config();
    let unchosen = match config.model(name) {
        Err(error @ ConfigError::NoModel { .. }) => error,
        choice => return choice.map_err(misconfigured),
    };
    let provider = config.provider_of(name).map_err(misconfigured)?;
    let endpoint = target::endpoint(config, provider, providers.key_of(provider)?, proxies);
    let offer = match list(models, &endpoint).await.as_deref() {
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

/// Asks a provider that has just answered for its windows, unless they are known or configured.
pub(super) async fn learn_window(node: &Shared, target: &Target, wait: bool) {
    if target.choice.context_window().is_some() {
        return;
    }
    let (now, listings) = (Instant::now(), &node.gateway.listings.0);
    let listing = match listings.entry(target.endpoint.base_url.clone()) {
        dashmap::Entry::Occupied(known) if now < known.get().0 + WINDOWS_KEPT => return,
        entry => entry.insert((now, Listing::default())).1.clone(),
    };
    let (models, endpoint) = (node.gateway.models.clone(), target.endpoint.clone());
    let learning = tokio::spawn(async move {
        let listed = list(&models, &endpoint).await;
        let _ = listing
            .set(listed.inspect_err(|cause| tracing::debug!("no listing: {cause}")).unwrap_or_default());
    });
    if wait {
        let _ = timeout(WINDOW_WAIT, learning).await;
    }
}

pub(super) fn window(node: &Shared, target: &Target) -> Option<u64> {
    target.choice.context_window().or_else(|| {
        let listing = node.gateway.listings.0.get(&target.endpoint.base_url)?;
        match listing.1.get()?.as_slice() {
            // A server with one model takes any name for it.
            [only] => only.context_window,
            all => all.iter().find(|model| model.id == target.choice.id)?.context_window,
        }
    })
}

async fn list(models: &Models, endpoint: &Endpoint) -> Result<Vec<ModelInfo>, String> {
    match timeout(LISTING_LIMIT, models.list(endpoint)).await {
        Ok(listed) => listed.map_err(|fault| fault.to_string()),
        Err(_) => Err(format!("it did not answer in {} s", LISTING_LIMIT.as_secs())),
    }
}
