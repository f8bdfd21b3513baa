//! Whose server an endpoint is, where that changes what is sent.

use reqwest::Url;

use crate::Endpoint;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vendor {
    OpenAi,
    Gemini,
    OpenRouter,
    DeepSeek,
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
            ("api.openai.com", _) => Self::OpenAi,
            ("generativelanguage.googleapis.com", _) => Self::Gemini,
            ("openrouter.ai", _) => Self::OpenRouter,
            ("api.deepseek.com", _) => Self::DeepSeek,
            (_, "gemini") => Self::Gemini,
            (_, "openrouter") => Self::OpenRouter,
            (_, "deepseek") => Self::DeepSeek,
            ("ollama.com", _) | (_, "ollama") => Self::Ollama,
            (_, "llamacpp") => Self::LlamaCpp,
            (_, "vllm") => Self::Vllm,
            _ => Self::Other,
        }
    }
}
