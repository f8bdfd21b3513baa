//! The models, keys and headers that one family can use.

use std::path::{Path, PathBuf};

use troupe_config::{Config, ModelChoice, Provider};
use troupe_protocol::{Refusal, environment::Environment};

use super::misconfigured;

pub(crate) struct Providers {
    config: Config,
    keys: Environment,
    home: PathBuf,
}

impl Providers {
    pub(crate) fn new(config: Config, keys: Environment, home: &Path) -> Self {
        Self { config, keys, home: home.to_owned() }
    }

    pub(crate) fn home(&self) -> &Path {
        &self.home
    }

    /// The node's own, with the newest of each secret.
    pub(crate) fn environment(&self) -> &Environment {
        &self.keys
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Spells out a name as `provider/id`. A bare id belongs to the provider of the model `beside`, if any.
    pub(crate) fn spell_out(&self, name: Option<&str>, beside: Option<&str>) -> Result<String, Refusal> {
        let bare = name.filter(|name| !name.contains('/'));
        let neighbour = beside.and_then(|model| model.split_once('/')).zip(bare);
        match neighbour {
            Some(((provider, _), id)) if !id.trim().is_empty() => Ok(format!("{provider}/{}", id.trim())),
            _ => self.config.model(name).map(|choice| choice.to_string()).map_err(misconfigured),
        }
    }

    /// A model that has been spelled out, or what this node lacks to use it.
    pub(crate) fn usable(&self, model: &str) -> Result<ModelChoice, Refusal> {
        let choice = pinned(&self.config, model).ok_or_else(|| {
            misconfigured(format!(
                "this node has no provider for the model {model}. Add it to the node's config.toml, or export its key there, and run any troupe command."
            ))
        })?;
        self.key_of(&choice.provider)?;
        self.headers_of(&choice.provider)?;
        Ok(choice)
    }

    pub(crate) fn headers_of(&self, provider: &Provider) -> Result<Vec<(String, String)>, Refusal> {
        let filled = provider.headers.iter().map(|(name, template)| {
            let value = template.fill(|variable| self.keys.get(variable)).map_err(|variable| {
                misconfigured(format!(
                    "the header {name} of provider {} needs {variable}, which is unset or empty. Export it and run any troupe command.",
                    provider.name
                ))
            })?;
            Ok((name.clone(), value))
        });
        filled.collect()
    }

    /// None if it needs none, or a command prints it.
    pub(crate) fn key_of(&self, provider: &Provider) -> Result<Option<String>, Refusal> {
        if provider.stored_key.is_some() || provider.api_key_command.is_some() {
            return Ok(provider.stored_key.clone());
        }
        let Some(variable) = &provider.api_key_env else {
            return match provider.oauth {
                Some(_) => Err(misconfigured(format!(
                    "provider {0} is not signed in to. Run `troupe login {0}`.",
                    provider.name
                ))),
                None => Ok(None),
            };
        };
        let key = self.keys.get(variable).ok_or_else(|| {
            misconfigured(format!(
                "the key of provider {0} is missing: {variable} is unset or empty. Export it and run any troupe command, or run `troupe login {0}`.",
                provider.name
            ))
        })?;
        Ok(Some(key.to_owned()))
    }
}

/// An unknown provider's name would otherwise be read as the start of a model id.
pub(super) fn pinned(config: &Config, model: &str) -> Option<ModelChoice> {
    config.model(Some(model)).ok().filter(|choice| choice.to_string() == model)
}
