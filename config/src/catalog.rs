//! Which providers exist, which is the default, and what a model's name stands for.

use std::{collections::BTreeSet, path::PathBuf};

use troupe_protocol::environment::Environment;

use crate::{
    ConfigError, ModelChoice, Provider,
    document::Document,
    presets::{self, PRESETS},
    provider::Draft,
    values,
};

/// The name of a `[provider]` that gives an address and no name.
const UNNAMED: &str = "default";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Catalog {
    providers: Vec<Provider>,
    default: Option<String>,
    /// Where the user can add what is missing.
    file: PathBuf,
}

impl Catalog {
    pub(crate) fn read(config: &mut Document, environment: &Environment) -> Result<Self, ConfigError> {
        let mut catalog = Self { file: config.file().to_owned(), ..Self::default() };
        for name in config.section(&["providers"]).keys()? {
            catalog.providers.push(read_named(config, &name, environment)?);
        }
        catalog.read_default(config, environment)?;
        for preset in presets::available(environment) {
            if catalog.find(preset.name).is_none() {
                // The default is settled, so a bad variable here must not stop the commands that use it.
                match preset.provider(None, environment) {
                    Ok(provider) => catalog.providers.push(provider),
                    Err(error) => config.warn(&format!("`{}` is not available: {error}", preset.name)),
                }
            }
        }
        Ok(catalog)
    }

    fn read_default(&mut self, config: &mut Document, environment: &Environment) -> Result<(), ConfigError> {
        let draft = Draft::read_default(config)?;
        let Some(name) = self.default_name(&draft, environment) else { return Ok(()) };
        let base = self.providers.iter().position(|provider| provider.name == name);
        let base = base.map(|index| self.providers.remove(index));
        let provider = draft.complete(&name, base, environment)?;
        self.providers
            .push(provider.ok_or_else(|| config.section(&["provider"]).wrong("base_url", needed()))?);
        self.default = Some(name);
        Ok(())
    }

    fn default_name(&self, draft: &Draft, environment: &Environment) -> Option<String> {
        let name = match (&draft.name, &draft.base_url, &draft.api_key_env) {
            (Some(name), ..) => name,
            (None, Some(_), _) => UNNAMED,
            // A key is never sent to a vendor that it was not meant for.
            (None, None, Some(variable)) => {
                PRESETS.iter().find(|preset| preset.key_variable == variable).map_or(UNNAMED, |p| p.name)
            }
            (None, None, None) => match (presets::available(environment).first(), &self.providers[..]) {
                (Some(preset), _) => preset.name,
                (None, [only]) => &only.name,
                (None, _) => return None,
            },
        };
        Some(name.to_owned())
    }

    fn find(&self, name: &str) -> Option<&Provider> {
        self.providers.iter().find(|provider| provider.name == name)
    }

    pub(crate) fn model(&self, name: Option<&str>) -> Result<ModelChoice, ConfigError> {
        let (provider, id) = self.split(name.unwrap_or_default().trim())?;
        let id = match id.trim() {
            "" => provider.model.clone().ok_or_else(|| self.no_model(provider))?,
            id => values::model_id(id).map_err(|expected| ConfigError::ModelName { expected })?,
        };
        Ok(ModelChoice { provider: provider.clone(), id })
    }

    fn split<'a>(&self, name: &'a str) -> Result<(&Provider, &'a str), ConfigError> {
        let default = self.default.as_deref().and_then(|name| self.find(name));
        if let Some((prefix, id)) = name.split_once('/') {
            if let Some(provider) = self.find(prefix) {
                return Ok((provider, id));
            }
            // A gateway or a local server may well have an id that starts with a vendor's name.
            if let Some(preset) = PRESETS.iter().find(|preset| preset.name == prefix)
                && default.is_none_or(presets::is_single_vendor)
            {
                return Err(ConfigError::NoKey { provider: preset.name, variable: preset.key_variable });
            }
        }
        default.map(|provider| (provider, name)).ok_or_else(|| self.no_default())
    }

    fn no_default(&self) -> ConfigError {
        let file = self.file.clone();
        if self.providers.is_empty() {
            return ConfigError::NoProvider { file };
        }
        let names: Vec<_> = self.providers.iter().map(|provider| provider.name.as_str()).collect();
        let expected = format!("set to one of {}, unless you pass `--model PROVIDER/ID`", names.join(", "));
        ConfigError::Value { file, key: "provider.name".to_owned(), expected }
    }

    fn no_model(&self, provider: &Provider) -> ConfigError {
        let name = &provider.name;
        let is_default = self.default.as_ref() == Some(name);
        ConfigError::NoModel {
            provider: name.clone(),
            variable: (name == presets::OPENAI).then_some(presets::MODEL_VARIABLE),
            table: if is_default { "provider".to_owned() } else { format!("providers.{name:?}") },
            file: self.file.clone(),
        }
    }

    pub(crate) fn key_variables(&self) -> Vec<String> {
        let mut names: BTreeSet<&str> = presets::key_variables().collect();
        names.extend(self.providers.iter().filter_map(|provider| provider.api_key_env.as_deref()));
        names.into_iter().map(str::to_owned).collect()
    }
}

fn read_named(config: &mut Document, name: &str, environment: &Environment) -> Result<Provider, ConfigError> {
    values::provider_name(name).map_err(|expected| config.section(&["providers"]).wrong(name, expected))?;
    let path = ["providers", name];
    let mut keys = config.section(&path);
    let draft = Draft::read(&mut keys)?;
    if draft.name.as_ref().is_some_and(|given| given != name) {
        return Err(keys.wrong("name", "left out or equal to the name in the table's heading".to_owned()));
    }
    draft.complete(name, None, environment)?.ok_or_else(|| keys.wrong("base_url", needed()))
}

/// What is expected of a missing `base_url`.
fn needed() -> String {
    let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
    format!("set to the server's URL, unless the provider's name is one of {}", names.join(", "))
}
