//! The vendors that need nothing but a key in the environment.

use troupe_protocol::environment::Environment;

use crate::{ConfigError, Provider, values};

pub(crate) const BASE_URL_VARIABLE: &str = "OPENAI_BASE_URL";
pub(crate) const MODEL_VARIABLE: &str = "OPENAI_MODEL";
/// The preset that the two variables above change.
pub(crate) const OPENAI: &str = "openai";

pub(crate) struct Preset {
    pub(crate) name: &'static str,
    pub(crate) key_variable: &'static str,
    /// The vendor's Chat Completions API.
    base_url: &'static str,
    model: &'static str,
}

/// In order of preference.
pub(crate) const PRESETS: &[Preset] = &[
    Preset {
        name: "anthropic",
        key_variable: "ANTHROPIC_API_KEY",
        base_url: "https://api.anthropic.com/v1",
        model: "claude-sonnet-5",
    },
    Preset {
        name: OPENAI,
        key_variable: "OPENAI_API_KEY",
        base_url: "https://api.openai.com/v1",
        model: "gpt-5.5",
    },
    Preset {
        name: "gemini",
        key_variable: "GEMINI_API_KEY",
        base_url: "https://generativelanguage.googleapis.com/v1beta/openai",
        model: "gemini-3.5-flash",
    },
    Preset {
        name: "openrouter",
        key_variable: "OPENROUTER_API_KEY",
        base_url: "https://openrouter.ai/api/v1",
        model: "anthropic/claude-sonnet-5",
    },
    Preset {
        name: "deepseek",
        key_variable: "DEEPSEEK_API_KEY",
        base_url: "https://api.deepseek.com/v1",
        model: "deepseek-v4-pro",
    },
];

pub(crate) fn named(name: &str) -> Option<&'static Preset> {
    PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name))
}

pub(crate) fn key_variables() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().map(|preset| preset.key_variable)
}

/// The presets that the environment sets up, the preferred one first.
pub(crate) fn available(environment: &Environment) -> Vec<&'static Preset> {
    let has_key = |preset: &&Preset| environment.get(preset.key_variable).is_some();
    let keyless =
        named(OPENAI).filter(|openai| !has_key(openai) && environment.get(BASE_URL_VARIABLE).is_some());
    PRESETS.iter().filter(has_key).chain(keyless).collect()
}

/// Whether this is a vendor that serves only its own models, so that none of its ids names another vendor.
pub(crate) fn is_single_vendor(provider: &Provider) -> bool {
    PRESETS.iter().any(|preset| preset.base_url == provider.base_url && !preset.model.contains('/'))
}

impl Preset {
    /// The preset's defaults for a provider at `base_url`, or at its usual address.
    pub(crate) fn provider(
        &self,
        base_url: Option<String>,
        environment: &Environment,
    ) -> Result<Provider, ConfigError> {
        let variable = |name, parse: fn(&str) -> values::Parsed<String>| {
            let value = environment.get(name).filter(|_| self.name == OPENAI);
            let parsed = value.map(|value| parse(value.trim())).transpose();
            parsed.map_err(|expected| ConfigError::Variable { name, expected })
        };
        let base_url = match base_url {
            Some(given) => given,
            None => {
                variable(BASE_URL_VARIABLE, values::base_url)?.unwrap_or_else(|| self.base_url.to_owned())
            }
        };
        // Another server may need no key, and nothing says which models it has.
        let at_vendor = base_url == self.base_url;
        let uses_key = at_vendor || environment.get(self.key_variable).is_some();
        Ok(Provider {
            api_key_env: uses_key.then(|| self.key_variable.to_owned()),
            model: variable(MODEL_VARIABLE, values::model_id)?.or(at_vendor.then(|| self.model.to_owned())),
            ..Provider::new(self.name.to_owned(), base_url)
        })
    }
}
