//! A model's window and price, learned before it is asked: from the configuration, its server, or the catalogue.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, timeout_at},
};
use troupe_protocol::models::Terms;
use troupe_providers::{FaultKind, Listed};

use super::{Gateway, target::Access};

/// How long a request waits for a server's first list. The listing goes on without it.
const LIST_WAIT: Duration = Duration::from_secs(3);
const LIST_KEPT: Duration = Duration::from_secs(1800);
/// Ollama may be restarted with another window at any time, and is quick to ask once its model is loaded.
const SERVED_WINDOW_KEPT: Duration = Duration::from_secs(2);
/// Agents may name any model, so the windows are forgotten past this many.
const KEPT_WINDOWS: usize = 256;

#[derive(Default)]
pub(super) struct Learned {
    /// By address.
    listings: DashMap<String, watch::Sender<Listing>>,
    /// By address and model.
    windows: DashMap<(String, String), Arc<Mutex<ServedWindow>>>,
}

#[derive(Clone, Default)]
struct Listing {
    /// When the server was asked. None if that is due.
    asked: Option<Instant>,
    /// The last listing, used while the next is fetched.
    last: Option<Arc<Listed>>,
}

#[derive(Default)]
struct ServedWindow {
    asked: Option<Instant>,
    tokens: Option<u64>,
}

impl Gateway {
    /// With the highest output limit that the model takes, if that is known.
    pub(super) async fn terms_of(&self, access: &Access, needs_price: bool) -> (Terms, Option<u64>) {
        let (choice, endpoint) = (&access.choice, &access.endpoint);
        let lacks = choice.context_window().is_none() || (needs_price && choice.price().is_none());
        // Ollama under another provider name can be recognized only by its model list. It uses plain HTTP.
        let wants_list = (lacks || endpoint.base_url.starts_with("http:")) && !endpoint.is_ollama();
        let listed = if wants_list { self.listing(access).await } else { None };
        let models = listed.as_ref().map_or(&[][..], |listed| &listed.models);
        let entry = models.iter().find(|model| model.id == choice.id);
        let is_ollama = endpoint.is_ollama() || listed.as_ref().is_some_and(|listed| listed.is_ollama);
        let served_window = if is_ollama { Box::pin(self.served_window(access)).await } else { None };
        let mut model = choice.provider.describe(&choice.id, entry.filter(|_| !is_ollama));
        // A server with one model takes any name for it.
        if let ([only], false) = (models, is_ollama) {
            model.context_window = model.context_window.or(only.context_window);
        }
        (Terms::of(&model, choice.max_output_tokens(), served_window), model.max_output_tokens)
    }

    async fn listing(&self, access: &Access) -> Option<Arc<Listed>> {
        let state = self.learned.listings.entry(access.endpoint.base_url.clone()).or_default().clone();
        let now = Instant::now();
        let is_due = state.send_if_modified(|listing| {
            let is_due = listing.asked.is_none_or(|asked| asked + LIST_KEPT <= now);
            listing.asked = if is_due { Some(now) } else { listing.asked };
            is_due
        });
        if is_due {
            let (gateway, access, state) = (self.servers.clone(), access.clone(), state.clone());
            tokio::spawn(async move {
                let listed = match gateway.signed(&access).await {
                    Ok(endpoint) => gateway.models.list(&endpoint).await.map_err(|fault| Some(fault.kind)),
                    Err(_) => Err(None),
                };
                state.send_modify(|listing| match listed {
                    Ok(listed) => listing.last = Some(Arc::new(listed)),
                    // The request itself fails too, and its next attempt asks again.
                    Err(None | Some(FaultKind::Unreachable | FaultKind::Unavailable)) => listing.asked = None,
                    Err(_) => drop(listing.last.get_or_insert_default()),
                });
            });
        }
        let mut changes = state.subscribe();
        let deadline = changes.borrow().asked.unwrap_or(now) + LIST_WAIT;
        let _ = timeout_at(
            deadline,
            changes.wait_for(|listing| listing.last.is_some() || listing.asked.is_none()),
        )
        .await;
        changes.borrow().last.clone()
    }

    async fn served_window(&self, access: &Access) -> Option<u64> {
        let (windows, endpoint) = (&self.learned.windows, &access.endpoint);
        if windows.len() > KEPT_WINDOWS {
            windows.clear();
        }
        let known = windows.entry((endpoint.base_url.clone(), endpoint.model.clone())).or_default().clone();
        let mut known = known.lock().await;
        if known.asked.is_none_or(|asked| asked.elapsed() >= SERVED_WINDOW_KEPT) {
            let servers = &self.servers;
            let tokens = servers.models.ollama_window(&servers.signed(access).await.ok()?).await;
            *known = ServedWindow { asked: Some(Instant::now()), tokens: tokens.or(known.tokens) };
        }
        known.tokens
    }
}
