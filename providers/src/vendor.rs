//! Whose server an endpoint is, where that changes what is sent.

use reqwest::Url;

use crate::{Endpoint, KeySource, request::AZURE_DEPLOYMENT};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vendor {
    OpenAi,
    /// OpenAI's API, paid for by a subscription.
    ChatGpt,
    Azure,
    Gemini,
    OpenRouter,
    DeepSeek,
    Cerebras,
    Ollama,
    LlamaCpp,
    Vllm,
    Other,
}

impl Vendor {
    /// By the host, or else by the provider's name. Any server may be named `openai`, so that says nothing.
    pub(crate) fn of(endpoint: &Endpoint) -> Self {
        let url = Url::parse(&endpoint.base_url).ok();
        let name = endpoint.provider.to_lowercase().replace(['.', '-', '_'], "");
        match (url.as_ref().and_then(Url::host_str).unwrap_or_default(), name.as_str()) {
            ("api.openai.com", _) if endpoint.key_source == KeySource::OAuth => Self::ChatGpt,
            (host, _) if host.ends_with("api.openai.com") => Self::OpenAi,
            (host, _) if host.ends_with(".azure.com") || endpoint.base_url.contains(AZURE_DEPLOYMENT) => {
                Self::Azure
            }
            ("generativelanguage.googleapis.com", _) => Self::Gemini,
            ("openrouter.ai", _) => Self::OpenRouter,
            ("api.deepseek.com", _) => Self::DeepSeek,
            ("api.cerebras.ai", _) | (_, "cerebras") => Self::Cerebras,
            (_, "azure") => Self::Azure,
            (_, "gemini") => Self::Gemini,
            (_, "openrouter") => Self::OpenRouter,
            (_, "deepseek") => Self::DeepSeek,
            ("ollama.com", _) | (_, "ollama") => Self::Ollama,
            (_, "llamacpp") => Self::LlamaCpp,
            (_, "vllm") => Self::Vllm,
            _ if url.as_ref().and_then(Url::port) == Some(11434) => Self::Ollama,
            _ => Self::Other,
        }
    }
}
