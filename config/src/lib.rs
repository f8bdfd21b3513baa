//! Reads `config.toml` and `settings.json` in a home, and finds the model that a name stands for.
//!
//! It writes nothing, keeps no secret and never looks at this process's own environment: the caller passes
//! the one that counts. Whether a provider answers, or its key is good, is not checked here.

mod catalog;
mod document;
mod error;
mod presets;
mod provider;
mod sections;
#[cfg(test)]
mod tests;
mod text;
mod unused;
mod values;

use std::path::Path;

use troupe_protocol::environment::Environment;

use crate::{catalog::Catalog, document::Document};
pub use crate::{
    error::ConfigError,
    provider::{ModelChoice, Provider},
    sections::{ChildResultMode, Children, Harness, Repl, ResumeStrategy, Retry, Runtime, Session},
};

const CONFIG_FILE: &str = "config.toml";
const SETTINGS_FILE: &str = "settings.json";

/// The text of both files at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sources {
    pub config: String,
    pub settings: String,
}

impl Sources {
    pub fn read(home: &Path) -> Result<Self, ConfigError> {
        let read = |name| {
            let file = home.join(name);
            text::read(&file).map_err(|cause| ConfigError::Unreadable { file, cause })
        };
        Ok(Self { config: read(CONFIG_FILE)?, settings: read(SETTINGS_FILE)? })
    }

    /// Each file's name and text.
    pub fn files(&self) -> [(&'static str, &str); 2] {
        [(CONFIG_FILE, &self.config), (SETTINGS_FILE, &self.settings)]
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {
    /// One line each, for the user to read. None of them stops a command.
    pub warnings: Vec<String>,
    pub runtime: Runtime,
    pub repl: Repl,
    pub harness: Harness,
    pub retry: Retry,
    pub session: Session,
    pub children: Children,
    catalog: Catalog,
}

impl Config {
    /// A missing file counts as an empty one. Having no provider is an error only in [`Config::model`].
    pub fn load(home: &Path, environment: &Environment) -> Result<Self, ConfigError> {
        Self::parse(home, &Sources::read(home)?, environment)
    }

    pub fn parse(home: &Path, sources: &Sources, environment: &Environment) -> Result<Self, ConfigError> {
        let mut config = Document::toml(home.join(CONFIG_FILE), &sources.config)?;
        let mut settings = Document::json(home.join(SETTINGS_FILE), &sources.settings)?;
        Ok(Self {
            catalog: Catalog::read(&mut config, environment)?,
            runtime: Runtime::read(&mut config, home, environment)?,
            repl: Repl::read(&mut config)?,
            harness: Harness::read(&mut config)?,
            retry: Retry::read(&mut config)?,
            session: Session::read(&mut settings)?,
            children: Children::read(&mut settings)?,
            warnings: [config.finish(unused::CONFIG)?, settings.finish(unused::SETTINGS)?].concat(),
        })
    }

    /// Resolves `provider/id`, a bare id of the default provider, `provider/` for that provider's own
    /// model, or `None` for the default model.
    ///
    /// Ids may contain `/`, so only the name of a known provider counts as a prefix.
    pub fn model(&self, name: Option<&str>) -> Result<ModelChoice, ConfigError> {
        self.catalog.model(name)
    }

    /// Every environment variable that may hold a provider's key, sorted.
    pub fn key_variables(&self) -> Vec<String> {
        self.catalog.key_variables()
    }
}
