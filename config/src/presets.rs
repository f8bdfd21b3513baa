//! The providers that are known by name: vendors, which need only a key, and local servers, which need none.

use troupe_protocol::{environment::Environment, models::Api};

use crate::{
    ConfigError, Provider,
    values::{self, Parsed},
};

pub(crate) const BASE_URL_VARIABLE: &str = "OPENAI_BASE_URL";
const OPENAI: &str = "openai";
const ANTHROPIC: &str = "anthropic";
/// Holds a key that is sent as a bearer token, as gateways want it.
pub(crate) const TOKEN_VARIABLE: &str = "ANTHROPIC_AUTH_TOKEN";
pub(crate) const OPENAI_MODEL: &str = "gpt-6.2-sol";

pub(crate) struct Preset {
    pub(crate) name: &'static str,
    pub(crate) key_variable: &'static str,
    /// The API at its default address.
    api: Api,
    pub(crate) base_url: &'static str,
    /// The default model. `None` for a local server.
    pub(crate) model: Option<&'static str>,
    /// Its key is often exported for other work, so it is the default only if nothing else is set up.
    pub(crate) is_last_choice: bool,
    /// The environment variable with which the provider's own tools override its address.
    address_variable: Option<&'static str>,
    pub(crate) model_variable: Option<&'static str>,
}

/// In order of preference.
pub(crate) const PRESETS: &[Preset] = &[
    Preset {
        api: Api::Anthropic,
        address_variable: Some("ANTHROPIC_BASE_URL"),
        model_variable: Some("ANTHROPIC_MODEL"),
        ..vendor(ANTHROPIC, "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1", "claude-sonnet-5-6")
    },
    Preset {
        api: Api::OpenaiResponses,
        address_variable: Some(BASE_URL_VARIABLE),
        model_variable: Some("OPENAI_MODEL"),
        ..vendor(OPENAI, "OPENAI_API_KEY", "https://api.openai.com/v1", OPENAI_MODEL)
    },
    vendor(
        "gemini",
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "gemini-3.8-flash",
    ),
    vendor("openrouter", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1", "anthropic/claude-sonnet-5.6"),
    vendor("deepseek", "DEEPSEEK_API_KEY", "https://api.deepseek.com/v1", "deepseek-v4-pro"),
    Preset {
        address_variable: Some("OLLAMA_HOST"),
        ..local("ollama", "OLLAMA_API_KEY", "http://localhost:11434/v1")
    },
    local("llama.cpp", "LLAMA_API_KEY", "http://localhost:8080/v1"),
    local("vllm", "VLLM_API_KEY", "http://localhost:8000/v1"),
    host("prime-inference", "PRIME_API_KEY", "https://api.pinference.ai/api/v1", "anthropic/claude-sonnet-5"),
    Preset { api: Api::OpenaiResponses, ..host("xai", "XAI_API_KEY", "https://api.x.ai/v1", "grok-4.7") },
    host("mistral", "MISTRAL_API_KEY", "https://api.mistral.ai/v1", "mistral-medium-latest"),
    host("moonshot", "MOONSHOT_API_KEY", "https://api.moonshot.ai/v1", "kimi-k3.1-pro"),
    host("together", "TOGETHER_API_KEY", "https://api.together.ai/v1", "moonshotai/Kimi-K3.1-Pro"),
    host(
        "fireworks",
        "FIREWORKS_API_KEY",
        "https://api.fireworks.ai/inference/v1",
        "accounts/fireworks/models/kimi-k3p1-pro",
    ),
    host("groq", "GROQ_API_KEY", "https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
    host("cerebras", "CEREBRAS_API_KEY", "https://api.cerebras.ai/v1", "gpt-oss-120b"),
];

const fn local(name: &'static str, key_variable: &'static str, base_url: &'static str) -> Preset {
    Preset {
        name,
        key_variable,
        api: Api::OpenaiChat,
        base_url,
        model: None,
        is_last_choice: false,
        address_variable: None,
        model_variable: None,
    }
}

const fn vendor(name: &'static str, key: &'static str, url: &'static str, model: &'static str) -> Preset {
    Preset { model: Some(model), ..local(name, key, url) }
}

const fn host(name: &'static str, key: &'static str, url: &'static str, model: &'static str) -> Preset {
    Preset { is_last_choice: true, ..vendor(name, key, url, model) }
}

/// Ollama takes a bare host, with or without a port, as well as a URL.
fn ollama_host(text: &str) -> Parsed<String> {
    if text.contains("://") {
        return values::base_url(text);
    }
    let (address, path) = text.split_once('/').unwrap_or((text, ""));
    let host = if address.starts_with(':') { "localhost" } else { "" };
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
    values::base_url(&format!("http://{host}{address}{}/{path}", if has_port { "" } else { ":11434" }))
}

/// Case and punctuation do not count, so `llamacpp` is `llama.cpp`.
pub(crate) fn named(name: &str) -> Option<&'static Preset> {
    let plain = |name: &str| name.replace(['.', '-', '_'], "").to_ascii_lowercase();
    PRESETS.iter().find(|preset| plain(preset.name) == plain(name))
}

pub(crate) fn at(base_url: &str) -> Option<&'static Preset> {
    PRESETS.iter().find(|preset| preset.base_url == base_url)
}

pub(crate) fn vendors() -> impl Iterator<Item = &'static Preset> {
    PRESETS.iter().filter(|preset| !preset.is_local())
}

/// The presets that the environment sets up, the preferred one first.
pub(crate) fn available(environment: &Environment) -> Vec<&'static Preset> {
    let has_key = |preset: &Preset| {
        !preset.is_local() && environment.get(preset.key_variable_in(environment)).is_some()
    };
    let has_address =
        |preset: &Preset| preset.address_variable.and_then(|name| environment.get(name)).is_some();
    let keyless = PRESETS.iter().filter(|preset| {
        (preset.is_local() || preset.name == OPENAI) && !has_key(preset) && has_address(preset)
    });
    let mut found: Vec<_> = PRESETS.iter().filter(|preset| has_key(preset)).chain(keyless).collect();
    found.sort_by_key(|preset| preset.is_last_choice);
    found
}

/// Whether an id of this provider may start with the name of `preset`, as the ids of gateways do.
pub(crate) fn may_serve(provider: &Provider, preset: &Preset) -> bool {
    match at(&provider.base_url).and_then(|known| known.model) {
        Some(typical_id) => typical_id.contains('/') && !preset.is_local(),
        None => true,
    }
}

impl Preset {
    pub(crate) fn is_local(&self) -> bool {
        self.model.is_none()
    }

    /// With another base URL, prefer Anthropic's token variable: the key is probably meant for Anthropic itself.
    fn key_variable_in(&self, environment: &Environment) -> &'static str {
        let is_set = |name| environment.get(name).is_some();
        let takes_token = is_set("ANTHROPIC_BASE_URL") || !is_set(self.key_variable);
        if self.name == ANTHROPIC && is_set(TOKEN_VARIABLE) && takes_token {
            TOKEN_VARIABLE
        } else {
            self.key_variable
        }
    }

    /// The preset's defaults for a provider at `base_url`, or at its usual address.
    pub(crate) fn provider(
        &self,
        base_url: Option<String>,
        environment: &Environment,
    ) -> Result<Provider, ConfigError> {
        let read = |name, parse: fn(&str) -> Parsed<String>| {
            let parsed = environment.get(name).map(|value| parse(value.trim())).transpose();
            parsed.map_err(|expected| ConfigError::Variable { name, expected })
        };
        let elsewhere = match (base_url, self.address_variable) {
            (Some(given), _) => Some((given, Api::default())),
            (None, Some(name)) => {
                let parse = if self.is_local() { ollama_host } else { values::base_url };
                let api = if self.name == ANTHROPIC { Api::Anthropic } else { Api::OpenaiChat };
                read(name, parse)?.map(|url| (url, api))
            }
            (None, None) => None,
        };
        let (base_url, api) = elsewhere
            .filter(|(url, _)| url != self.base_url)
            .unwrap_or_else(|| (self.base_url.to_owned(), self.api));
        // At another address, assume neither a key nor a default model, unless it speaks the vendor's own API.
        let is_vendor =
            !self.is_local() && (base_url == self.base_url || (api == self.api && api != Api::default()));
        let key_variable = self.key_variable_in(environment);
        let uses_key = is_vendor || environment.get(key_variable).is_some();
        let chosen = self.model_variable.map(|name| read(name, values::model_id)).transpose()?.flatten();
        let mut provider = Provider::new(self.name.to_owned(), base_url);
        provider.api = api;
        provider.api_key_env = uses_key.then(|| key_variable.to_owned());
        provider.model = chosen.or(self.model.filter(|_| is_vendor).map(str::to_owned));
        Ok(provider)
    }
}
