//! The inputs of a request: the endpoint and the prompt.

use std::{sync::Arc, time::Duration};

use reqwest::Url;
use troupe_protocol::{
    conversation::{Message, Thinking},
    models::Api,
};

use crate::{FaultKind, Proxies, decoding, encoding, fault::Failure, vendor::Vendor};

pub(crate) const AZURE_DEPLOYMENT: &str = "/openai/deployments/";

/// Where a key came from. It decides the header to use, and the remedy if the key is refused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum KeySource {
    #[default]
    Variable,
    Login,
    Command,
    OAuth,
}

#[derive(Clone, Default, derive_more::Debug)]
#[debug("Endpoint {{ {provider}/{model} at {}, .. }}", self.address())]
pub struct Endpoint {
    pub provider: String,
    pub api: Api,
    /// The API's root, version included.
    pub base_url: String,
    pub api_key: Option<String>,
    /// The variable that the key would come from.
    pub api_key_env: Option<String>,
    pub key_source: KeySource,
    /// They replace any of the same name. Their values may be secret.
    pub headers: Vec<(String, String)>,
    pub model: String,
    pub max_output_tokens: Option<u64>,
    /// The highest output limit that the model takes, and its reasoning levels, if they are known.
    pub output_ceiling: Option<u64>,
    pub levels: Option<Vec<Thinking>>,
    /// Set for a server that silently truncates longer prompts. Such a prompt fails without being sent.
    pub served_window: Option<u64>,
    /// How long the server may stay silent, before the reply or within it.
    pub idle_timeout: Duration,
    pub proxies: Proxies,
    /// The caller knows that this address has answered through these proxies, so a failure to connect is
    /// an outage and not a mistake.
    pub has_answered: bool,
}

impl Endpoint {
    /// Judged by name or address. For other servers, `Listed::is_ollama` tells.
    pub fn is_ollama(&self) -> bool {
        Vendor::of(self) == Vendor::Ollama
    }

    /// The key without the spaces or line end that pasting adds.
    pub(crate) fn key(&self) -> Option<&str> {
        self.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty())
    }

    /// The base URL without its query and its credentials, which may be secret.
    pub(crate) fn address(&self) -> String {
        let address = self.base_url.split('?').next().unwrap_or_default();
        match Url::parse(address) {
            Ok(url) if url.has_host() => format!("{}{}", url.origin().ascii_serialization(), url.path()),
            _ => address.rsplit('@').next().unwrap_or_default().to_owned(),
        }
    }

    /// `path` under the base URL, whose query is kept.
    pub(crate) fn url(&self, path: &str) -> Result<Url, Failure> {
        let mut url = Url::parse(&self.base_url)
            .map_err(|error| FaultKind::NotTheApi.because(format!("the address is not a URL: {error}")))?;
        match url.path().trim_end_matches('/').split_once(AZURE_DEPLOYMENT) {
            // An Azure deployment's address has no Responses API. The resource's has, and takes no version.
            Some((resource, _)) if path == "responses" => {
                url.set_path(&format!("{resource}/openai/v1/{path}"));
                url.set_query(None);
            }
            _ => url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/'))),
        }
        Ok(url)
    }
}

#[derive(Debug, Clone)]
pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// A JSON Schema.
    pub parameters: serde_json::Value,
}

#[derive(Debug, Clone, Default)]
pub struct Prompt {
    /// Empty for none.
    pub system: Arc<str>,
    pub messages: Arc<Vec<Arc<Message>>>,
    pub tool: Option<Arc<Tool>>,
    /// `None` leaves it to the provider.
    pub thinking: Option<Thinking>,
    /// Requests that share it go to the same cache.
    pub cache_key: Option<String>,
    /// Whether a reply with no text and no call is an answer.
    pub may_be_empty: bool,
}

impl Prompt {
    pub fn estimated_tokens(&self) -> u64 {
        decoding::request_tokens(self, encoding::size(self))
    }
}
