//! One provider, and the keys that describe it.

use std::fmt;

use troupe_protocol::environment::Environment;

use crate::{
    ConfigError,
    document::{Document, Section},
    presets, unused,
    values::{Parsed, base_url, count, model_id, provider_name, text, variable_name},
};

const MAX_TOKENS: u32 = 1_000_000_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Provider {
    pub name: String,
    /// Its path holds a version segment and has no trailing slash.
    pub base_url: String,
    /// `None` for a server that needs no key.
    pub api_key_env: Option<String>,
    /// The id that is used when none is asked for.
    pub model: Option<String>,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub max_concurrent_requests: usize,
}

impl Provider {
    pub(crate) fn new(name: String, base_url: String) -> Self {
        Self {
            name,
            base_url,
            api_key_env: None,
            model: None,
            context_window: None,
            max_output_tokens: None,
            max_concurrent_requests: 64,
        }
    }
}

/// Displays as `provider/id`, which [`Config::model`](crate::Config::model) resolves to the same choice.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ModelChoice {
    pub provider: Provider,
    pub id: String,
}

impl fmt::Display for ModelChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider.name, self.id)
    }
}

/// A provider's table as the file has it, before any default.
pub(crate) struct Draft {
    pub(crate) name: Option<String>,
    pub(crate) base_url: Option<String>,
    pub(crate) api_key_env: Option<String>,
    model: Option<String>,
    context_window: Option<u32>,
    max_output_tokens: Option<u32>,
    max_concurrent_requests: Option<u32>,
}

impl Draft {
    pub(crate) fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        keys.get("api", text(supported_api))?;
        for key in unused::PROVIDER {
            keys.ignore(key)?;
        }
        Ok(Self {
            name: keys.get("name", text(provider_name))?,
            base_url: keys.get("base_url", text(base_url))?,
            api_key_env: keys.get("api_key_env", text(variable_name))?,
            model: keys.get("model", text(model_id))?,
            context_window: keys.get("context_window", count(1..=MAX_TOKENS))?,
            max_output_tokens: keys.get("max_output_tokens", count(1..=MAX_TOKENS))?,
            max_concurrent_requests: keys.get("max_concurrent_requests", count(1..=100_000))?,
        })
    }

    /// `[provider]`, joined with its second spelling under `[harness.llm]`.
    pub(crate) fn read_default(config: &mut Document) -> Result<Self, ConfigError> {
        let mut draft = Self::read(&mut config.section(&["provider"]))?;
        let mut llm = config.section(&["harness", "llm"]);
        let mut join = |key, twin, value: &mut Option<String>, parse: fn(&str) -> Parsed<String>| {
            let Some(second) = llm.get(key, text(parse))? else { return Ok(()) };
            if *value.get_or_insert_with(|| second.clone()) != second {
                return Err(
                    llm.wrong(key, format!("left out or equal to `provider.{twin}`, its other spelling"))
                );
            }
            Ok(())
        };
        join("provider", "name", &mut draft.name, provider_name)?;
        join("base_url", "base_url", &mut draft.base_url, base_url)?;
        join("api_key_env", "api_key_env", &mut draft.api_key_env, variable_name)?;
        join("primary_model", "model", &mut draft.model, model_id)?;
        Ok(draft)
    }

    /// Fills the gaps from `base`, or else from the preset of that name. `None` if that leaves no address.
    pub(crate) fn complete(
        self,
        name: &str,
        base: Option<Provider>,
        environment: &Environment,
    ) -> Result<Option<Provider>, ConfigError> {
        let base = match (base, presets::named(name), &self.base_url) {
            (Some(base), ..) => base,
            (None, Some(preset), url) => preset.provider(url.clone(), environment)?,
            (None, None, Some(url)) => Provider::new(name.to_owned(), url.clone()),
            (None, None, None) => return Ok(None),
        };
        Ok(Some(Provider {
            name: name.to_owned(),
            base_url: self.base_url.unwrap_or(base.base_url),
            api_key_env: self.api_key_env.or(base.api_key_env),
            model: self.model.or(base.model),
            context_window: self.context_window.map(u64::from).or(base.context_window),
            max_output_tokens: self.max_output_tokens.map(u64::from).or(base.max_output_tokens),
            max_concurrent_requests: self
                .max_concurrent_requests
                .map_or(base.max_concurrent_requests, |most| most as usize),
        }))
    }
}

fn supported_api(api: &str) -> Parsed<()> {
    match api.to_lowercase().as_str() {
        "openai-chat" => Ok(()),
        known @ ("openai-responses" | "anthropic") => Err(format!(
            "\"openai-chat\": this release does not support \"{known}\". \
             Leave `api` out to use the vendor's Chat Completions endpoint"
        )),
        _ => Err("\"openai-chat\"".to_owned()),
    }
}
