//! What to ask, and whom.

use std::{fmt, sync::Arc, time::Duration};

use troupe_protocol::conversation::Message;

#[derive(Clone)]
pub struct Endpoint {
    pub provider: String,
    /// The API's root, version included.
    pub base_url: String,
    pub api_key: Option<String>,
    /// Where the key comes from. It is only named in errors.
    pub api_key_env: Option<String>,
    pub model: String,
    pub max_output_tokens: Option<u64>,
    /// How long the server may stay silent, before the reply or within it.
    pub idle_timeout: Duration,
}

impl Endpoint {
    /// The key without the spaces or line end that pasting adds.
    pub(crate) fn key(&self) -> Option<&str> {
        self.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty())
    }

    /// The base URL without its query, which may hold a token.
    pub(crate) fn address(&self) -> &str {
        self.base_url.split('?').next().unwrap_or_default()
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("provider", &self.provider)
            .field("base_url", &self.address())
            .field("model", &self.model)
            .finish_non_exhaustive()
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
    pub messages: Vec<Arc<Message>>,
    pub tool: Option<Arc<Tool>>,
}
