//! One provider, and the keys that describe it.

use std::collections::BTreeMap;

use serde::Deserialize;
use smart_default::SmartDefault;
use troupe_protocol::{
    environment::Environment,
    models::{Api, ModelInfo, Price},
    oauth::{Grant, OAuth},
};

use crate::{
    ConfigError, KnownModel, Login, Template, catalogue, de,
    document::{Document, Section},
    mcp,
    model_settings::ModelSettings,
    oauth, presets,
    values::{Parsed, base_url, model_id, provider_name, text, variable_name},
};

/// Each API by its name in `config.toml`.
pub const APIS: [(&str, Api); 3] = [
    ("openai-chat", Api::OpenaiChat),
    ("openai-responses", Api::OpenaiResponses),
    ("anthropic", Api::Anthropic),
];

#[derive(Clone, PartialEq, Eq, SmartDefault, derive_more::Debug)]
#[debug("Provider {{ {name} at {base_url}, {api:?}, api_key_env: {api_key_env:?}, model: {model:?}, .. }}")]
pub struct Provider {
    pub name: String,
    pub api: Api,
    /// Its path holds a version segment, unless it is Azure's, and has no trailing slash.
    pub base_url: String,
    /// `None` for a server that needs no key, or has only a stored one.
    pub api_key_env: Option<String>,
    /// From `troupe login`. It wins over the variable.
    pub stored_key: Option<String>,
    /// Renews a stored key that is an access token.
    pub grant: Option<Grant>,
    /// A shell command that prints the key. It wins over the variable, and a stored key wins over it.
    pub api_key_command: Option<String>,
    pub headers: BTreeMap<String, Template>,
    /// Its own `oauth` table.
    pub oauth: Option<OAuth>,
    /// An HTTP or HTTPS URL, which may hold a password. Empty for a direct connection, whatever the environment says.
    pub proxy: Option<String>,
    /// The id that is used when none is asked for.
    pub model: Option<String>,
    #[default(64)]
    pub max_concurrent_requests: usize,
    /// The defaults for all its models. An entry in `models` overrides them.
    settings: ModelSettings,
    models: BTreeMap<String, ModelSettings>,
}

impl Provider {
    pub(crate) fn new(name: String, base_url: String) -> Self {
        Self { name, base_url, ..Self::default() }
    }

    /// Whether it is a vendor at its usual address, which always takes a key.
    pub fn is_vendor(&self) -> bool {
        presets::at(&self.base_url).is_some_and(|preset| !preset.is_local())
    }

    /// Whether it is named for one of the local servers, which seldom take a key.
    pub fn is_local(&self) -> bool {
        presets::named(&self.name).is_some_and(|preset| preset.is_local())
    }

    /// How to sign in to it with no key, if there is a way.
    pub fn sign_in(&self) -> Option<OAuth> {
        self.oauth.clone().or_else(|| match self.name.as_str() {
            "openrouter" => oauth::openrouter(&self.base_url),
            oauth::CHATGPT if self.base_url == oauth::OPENAI_API => {
                Some(oauth::chatgpt(self.grant.as_ref().map(|grant| grant.client_id.as_str())))
            }
            _ => None,
        })
    }

    /// The catalogue's entry. `None` for a local server, whose limits depend on how it was started.
    pub fn known_model(&self, id: &str) -> Option<KnownModel> {
        let host = presets::at(&self.base_url).or_else(|| presets::named(&self.name));
        if host.is_some_and(|host| host.is_local()) {
            return None;
        }
        // A subscription is not billed by the token.
        let billed = host.filter(|_| self.name != oauth::CHATGPT);
        billed.and_then(|host| catalogue::at_host(host.name, id)).or_else(|| catalogue::at_a_gateway(id))
    }

    /// The configuration wins over the server's list, and that over the catalogue.
    pub fn describe(&self, id: &str, listed: Option<&ModelInfo>) -> ModelInfo {
        let listed = listed.map(|model| ModelSettings {
            context_window: model.context_window,
            max_output_tokens: model.max_output_tokens,
            price: model.price,
        });
        let known = self.known_model(id).map(|model| ModelSettings {
            context_window: Some(model.context_window),
            max_output_tokens: Some(model.max_output_tokens),
            price: model.price,
        });
        let ModelSettings { context_window, max_output_tokens, price } =
            listed.into_iter().chain(known).fold(self.settings_of(id), ModelSettings::or);
        let (selector, provider) = (format!("{}/{id}", self.name), self.name.clone());
        ModelInfo { selector, provider, id: id.to_owned(), context_window, max_output_tokens, price }
    }

    /// The default model, then every other model that has a table.
    pub fn configured_models(&self) -> Vec<ModelInfo> {
        let others = self.models.keys().filter(|&id| Some(id) != self.model.as_ref());
        self.model.iter().chain(others).map(|id| self.describe(id, None)).collect()
    }

    fn settings_of(&self, id: &str) -> ModelSettings {
        self.models.get(id).copied().unwrap_or_default().or(self.settings)
    }
}

/// Displays as `provider/id`, which [`Config::model`](crate::Config::model) resolves to the same choice.
#[derive(Debug, Clone, PartialEq, Eq, derive_more::Display)]
#[display("{}/{id}", provider.name)]
pub struct ModelChoice {
    pub provider: Provider,
    pub id: String,
}

/// Each is `None` unless it is configured, for the model or for its provider.
impl ModelChoice {
    pub fn context_window(&self) -> Option<u64> {
        self.provider.settings_of(&self.id).context_window
    }

    pub fn max_output_tokens(&self) -> Option<u64> {
        self.provider.settings_of(&self.id).max_output_tokens
    }

    pub fn price(&self) -> Option<Price> {
        self.provider.settings_of(&self.id).price
    }
}

/// A provider's table as the file has it, before any default.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ProviderTable {
    #[serde(deserialize_with = "de::provider_name")]
    pub(crate) name: Option<String>,
    #[serde(deserialize_with = "de::base_url")]
    pub(crate) base_url: Option<String>,
    #[serde(deserialize_with = "de::variable_name")]
    pub(crate) api_key_env: Option<String>,
    #[serde(deserialize_with = "de::api")]
    api: Option<Api>,
    #[serde(deserialize_with = "de::any_text")]
    api_key_command: Option<String>,
    #[serde(deserialize_with = "de::proxy")]
    proxy: Option<String>,
    #[serde(deserialize_with = "de::model_id")]
    model: Option<String>,
    #[serde(deserialize_with = "de::requests")]
    max_concurrent_requests: Option<usize>,
    #[serde(skip)]
    login: Option<Login>,
    #[serde(skip)]
    headers: BTreeMap<String, Template>,
    #[serde(skip)]
    oauth: Option<OAuth>,
    #[serde(skip)]
    settings: ModelSettings,
    #[serde(skip)]
    models: BTreeMap<String, ModelSettings>,
}

impl ProviderTable {
    pub(crate) fn read(keys: &mut Section) -> Result<Self, ConfigError> {
        let mut models = BTreeMap::new();
        let mut tables = keys.within("models");
        for id in tables.keys()? {
            let checked =
                text(model_id)(&id.as_str().into()).map_err(|expected| tables.invalid(&id, expected))?;
            let mut table = tables.within(&id);
            let settings = ModelSettings::read(&mut table)?;
            // Without quotes, TOML reads `gpt-5.5` as a table `5` in a table `gpt-5`.
            if table.keys()?.iter().any(|key| key.starts_with(|c: char| c.is_ascii_digit())) {
                return Err(tables.invalid(&id, "the whole id in quotes, as in `models.\"gpt-5.5\"`"));
            }
            models.insert(checked, settings);
        }
        let mut table: Self = keys.read()?;
        table.api_key_command.take_if(|command| command.trim().is_empty());
        let (headers, oauth) = (mcp::headers(keys)?, oauth::read(&mut keys.within("oauth"))?);
        Ok(Self { headers, oauth, settings: ModelSettings::read(keys)?, models, ..table })
    }

    /// Reads `[provider]`, merged with its aliases under `[harness.llm]`.
    pub(crate) fn read_default(config: &mut Document) -> Result<Self, ConfigError> {
        let mut table = Self::read(&mut config.section(&["provider"]))?;
        let mut llm = config.section(&["harness", "llm"]);
        let mut join = |key, twin, value: &mut Option<String>, parse: fn(&str) -> Parsed<String>| {
            let Some(second) = llm.get(key, text(parse))? else { return Ok(()) };
            if *value.get_or_insert_with(|| second.clone()) != second {
                return Err(llm.invalid(
                    key,
                    format!("left out or equal to `provider.{twin}`, which is the same setting"),
                ));
            }
            Ok(())
        };
        join("provider", "name", &mut table.name, provider_name)?;
        join("base_url", "base_url", &mut table.base_url, base_url)?;
        join("api_key_env", "api_key_env", &mut table.api_key_env, variable_name)?;
        join("primary_model", "model", &mut table.model, model_id)?;
        Ok(table)
    }

    /// Fills the gaps from another table of the same provider.
    pub(crate) fn over(self, mut base: Self) -> Self {
        for (id, settings) in self.models {
            let below = base.models.entry(id).or_default();
            *below = settings.or(*below);
        }
        Self {
            name: self.name.or(base.name),
            base_url: self.base_url.or(base.base_url),
            api_key_env: self.api_key_env.or(base.api_key_env),
            api: self.api.or(base.api),
            login: self.login.or(base.login),
            api_key_command: self.api_key_command.or(base.api_key_command),
            headers: base.headers.into_iter().chain(self.headers).collect(),
            oauth: self.oauth.or(base.oauth),
            proxy: self.proxy.or(base.proxy),
            model: self.model.or(base.model),
            max_concurrent_requests: self.max_concurrent_requests.or(base.max_concurrent_requests),
            settings: self.settings.or(base.settings),
            models: base.models,
        }
    }

    /// Fills the gaps from the preset of that name. `None` if that leaves no address.
    pub(crate) fn complete(
        self,
        name: &str,
        environment: &Environment,
    ) -> Result<Option<Provider>, ConfigError> {
        let has_own_address = self.base_url.is_some();
        let base = match (presets::named(name), self.base_url) {
            (Some(preset), url) => preset.provider(url, environment)?,
            (None, Some(url)) => Provider::new(name.to_owned(), url),
            (None, None) => return Ok(None),
        };
        // A variable in some shell must not send a vendor's stored key to another server.
        let is_redirected =
            !has_own_address && presets::named(name).is_some_and(|preset| preset.base_url != base.base_url);
        let login = self.login.filter(|_| !is_redirected).unwrap_or_default();
        Ok(Some(Provider {
            name: name.to_owned(),
            api: self.api.unwrap_or(base.api),
            base_url: base.base_url,
            api_key_env: self.api_key_env.or(base.api_key_env),
            stored_key: login.key,
            grant: login.grant,
            api_key_command: self.api_key_command,
            headers: self.headers,
            oauth: self.oauth,
            proxy: self.proxy,
            model: self.model.or(base.model),
            max_concurrent_requests: self.max_concurrent_requests.unwrap_or(base.max_concurrent_requests),
            settings: self.settings,
            models: self.models,
        }))
    }
}

impl From<Login> for ProviderTable {
    fn from(login: Login) -> Self {
        let Login { base_url, api, model, .. } = login.clone();
        Self { login: Some(login), base_url, api, model, ..Self::default() }
    }
}
