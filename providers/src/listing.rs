//! Fetches a provider's list of models, with their limits and prices.

use std::{collections::BTreeMap, time::Duration};

use reqwest::Url;
use serde_json::Value;
use tokio::time::timeout;
use troupe_protocol::models::{Api, ModelInfo, Price};

use crate::{
    Endpoint, FaultKind,
    connections::{BEARER, Connections, KeyHeader, key_headers},
    decoding::{items, non_empty, number},
    fault::{Failure, is_unprintable},
    vendor::Vendor,
};

const MAX_PAGES: usize = 10;
/// The most that Anthropic and Gemini put on a page.
const PAGE_SIZE: &str = "1000";
const MAX_MODELS: usize = 10_000;
const MAX_ID_BYTES: usize = 256;
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// For the request that only adds details to a list.
const DETAILS_TIME_LIMIT: Duration = Duration::from_secs(3);

/// The window actually served comes before the trained one. llama.cpp's `n_ctx_train` is never used.
const WINDOW_FIELDS: &[&str] = &[
    "/max_model_len",
    "/meta/n_ctx",
    "/top_provider/context_length",
    "/max_input_tokens",
    "/context_length",
    "/context_window",
    "/max_context_length",
    "/inputTokenLimit",
];
const OUTPUT_FIELDS: &[&str] = &[
    "/top_provider/max_completion_tokens",
    "/max_completion_tokens",
    "/max_output_tokens",
    "/outputTokenLimit",
];

#[derive(Debug, Clone, Default)]
pub struct Listed {
    /// By id.
    pub models: Vec<ModelInfo>,
    pub is_ollama: bool,
}

struct Listing<'a> {
    connections: &'a Connections,
    endpoint: &'a Endpoint,
    vendor: Vendor,
    models: BTreeMap<String, ModelInfo>,
}

pub(crate) async fn list(connections: &Connections, endpoint: &Endpoint) -> Result<Listed, Failure> {
    let mut listing =
        Listing { connections, endpoint, vendor: Vendor::of(endpoint), models: BTreeMap::new() };
    timeout(TIME_LIMIT, listing.read_pages()).await.map_err(|_| {
        let cause = format!("timed out: the list of models took over {} s", TIME_LIMIT.as_secs());
        FaultKind::Timeout.because(cause).with_remedy("Try again later.")
    })??;
    if listing.models.values().any(|model| model.context_window.is_none()) {
        // Details are optional, so errors are ignored.
        timeout(DETAILS_TIME_LIMIT, listing.add_details()).await.ok();
    }
    Ok(Listed { is_ollama: listing.vendor == Vendor::Ollama, models: listing.models.into_values().collect() })
}

impl Listing<'_> {
    async fn read_pages(&mut self) -> Result<(), Failure> {
        let paged = self.endpoint.api == Api::Anthropic;
        let mut after: Option<String> = None;
        for _ in 0..MAX_PAGES {
            let mut url = self.endpoint.url("models")?;
            if paged {
                let after = after.iter().map(|id| ("after_id", id.as_str()));
                url.query_pairs_mut().append_pair("limit", PAGE_SIZE).extend_pairs(after);
            }
            let is_list =
                |json: &Value| json.is_array() || json["data"].is_array() || json["object"] == "list";
            let page = self.get(url, key_headers(self.endpoint), is_list).await.map_err(no_list)?;
            items(page.get("data").unwrap_or(&page)).for_each(|entry| self.add(entry));
            match non_empty(&page["last_id"]) {
                Some(last) if paged && page["has_more"] == true && after.as_deref() != Some(last) => {
                    after = Some(last.to_owned());
                }
                _ => break,
            }
        }
        Ok(())
    }

    fn add(&mut self, entry: &Value) {
        let Some(id) = id_in(&entry["id"], self.vendor).filter(|_| self.models.len() < MAX_MODELS) else {
            return;
        };
        match entry["owned_by"].as_str() {
            Some("llamacpp") => self.vendor = Vendor::LlamaCpp,
            Some("library") => self.vendor = Vendor::Ollama,
            _ => {}
        }
        // Elsewhere `max_tokens` may mean the window.
        let anthropic_output = count(&entry["max_tokens"]).filter(|_| entry["type"] == "model");
        let provider = &self.endpoint.provider;
        let model = ModelInfo {
            selector: format!("{provider}/{id}"),
            provider: provider.clone(),
            id: id.to_owned(),
            context_window: first_count(entry, WINDOW_FIELDS),
            max_output_tokens: first_count(entry, OUTPUT_FIELDS).or(anthropic_output),
            price: price(&entry["pricing"]),
        };
        self.models.insert(id.to_owned(), model);
    }

    /// Some servers tell their limits only in an API of their own, one level above the base URL.
    async fn add_details(&mut self) -> Result<(), Failure> {
        let (path, header) = match self.vendor {
            Vendor::LlamaCpp => ("../props", BEARER),
            // Only a loaded model has a window, and it is often far below the trained one.
            Vendor::Ollama => ("../api/ps", BEARER),
            Vendor::Gemini => ("../models", ("x-goog-api-key", "")),
            _ => return Ok(()),
        };
        let mut url = self.endpoint.url(path)?;
        if self.vendor == Vendor::Gemini {
            url.query_pairs_mut().append_pair("pageSize", PAGE_SIZE);
        }
        let details = self.get(url, &[header], Value::is_object).await?;
        let served = count(&details["default_generation_settings"]["n_ctx"]);
        for model in self.models.values_mut() {
            model.context_window = model.context_window.or(served);
        }
        for entry in items(&details["models"]) {
            if let Some(model) = id_in(&entry["name"], self.vendor).and_then(|id| self.models.get_mut(id)) {
                model.context_window = model.context_window.or(first_count(entry, WINDOW_FIELDS));
                model.max_output_tokens = model.max_output_tokens.or(first_count(entry, OUTPUT_FIELDS));
            }
        }
        Ok(())
    }

    async fn get(
        &self,
        url: Url,
        keys: &[KeyHeader],
        expected: fn(&Value) -> bool,
    ) -> Result<Value, Failure> {
        let mut body =
            self.connections.send(self.endpoint, url, keys, None).await?.error_for_status().await?;
        let json = body.json().await?;
        if expected(&json) && crate::classify::error_in(&json).is_none() {
            return Ok(json);
        }
        Err(body.into_failure().await)
    }
}

/// A 404 that names the path `/models` is not about any one model.
fn no_list(failure: Failure) -> Failure {
    match failure.kind {
        FaultKind::UnknownModel => Failure { kind: FaultKind::NotTheApi, ..failure },
        _ => failure,
    }
}

/// An id that is fit to show and to send. Gemini lists `models/ID`, where a local server may list a path.
fn id_in(value: &Value, vendor: Vendor) -> Option<&str> {
    let id = value.as_str()?;
    let short =
        id.strip_prefix("models/").filter(|rest| vendor == Vendor::Gemini || rest.starts_with("gemini-"));
    Some(short.unwrap_or(id))
        .filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains(is_unprintable))
}

fn count(value: &Value) -> Option<u64> {
    number(value).map(|number| number as u64).filter(|count| *count > 0)
}

fn first_count(entry: &Value, fields: &[&str]) -> Option<u64> {
    fields.iter().find_map(|field| count(entry.pointer(field)?))
}

/// OpenRouter gives dollars for one token, and -1 where the price varies. Prime Intellect gives them for a million.
fn price(pricing: &Value) -> Option<Price> {
    let rate = |for_one: &str, for_a_million: &str| {
        let scaled = number(&pricing[for_one]).map(|dollars| (dollars * 1e12).round() / 1e6);
        scaled.or_else(|| number(&pricing[for_a_million]))
    };
    Some(Price {
        input: rate("prompt", "input_usd_per_mtok")?,
        output: rate("completion", "output_usd_per_mtok")?,
        cache_read: rate("input_cache_read", "cache_read_usd_per_mtok"),
        cache_write: rate("input_cache_write", "cache_write_usd_per_mtok"),
        long: None,
    })
}
