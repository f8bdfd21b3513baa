//! The configuration and keys in force. Each client's hello refreshes them, so edits need no restart.

use std::sync::Arc;

use tokio::sync::watch;
use troupe_config::{ChildResultMode, Config, ModelChoice};
use troupe_core::{Limits, ResultMode};
use troupe_protocol::{Refusal, RefusalKind, environment::Environment};

use crate::{Home, secrets::is_secret};

/// For a provider that states none.
const DEFAULT_CONTEXT_WINDOW: u64 = 128_000;
/// They choose a provider as the keys do.
const PROVIDER_VARIABLES: [&str; 2] = ["OPENAI_BASE_URL", "OPENAI_MODEL"];

pub(crate) struct Settings {
    home: Home,
    current: watch::Sender<Arc<Current>>,
}

#[derive(PartialEq)]
pub(crate) struct Current {
    pub(crate) config: Config,
    /// The node's own environment, with the latest value of each secret that a client has brought.
    pub(crate) vault: Environment,
}

pub(crate) fn load(home: &Home, environment: &Environment) -> Result<Config, Refusal> {
    Config::load(home.path(), environment).map_err(misconfigured)
}

pub(crate) fn misconfigured(error: impl ToString) -> Refusal {
    RefusalKind::Config.because(error.to_string())
}

impl Settings {
    pub(crate) fn new(home: Home, config: Config, environment: Environment) -> Self {
        Self { home, current: watch::Sender::new(Arc::new(Current { config, vault: environment })) }
    }

    pub(crate) fn current(&self) -> Arc<Current> {
        self.current.borrow().clone()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Arc<Current>> {
        self.current.subscribe()
    }

    /// Takes the client's secrets and reads the files again. If they are wrong, the last good
    /// configuration stays in force for the agents at work.
    pub(crate) fn refresh(&self, client: &Environment) -> Result<(), Refusal> {
        let mut result = Ok(());
        self.current.send_if_modified(|current| {
            // The files name the key variables, and the keys decide which providers there are.
            let key_variables = load(&self.home, client).as_ref().unwrap_or(&current.config).key_variables();
            let mut vault = current.vault.clone();
            for (name, value) in &client.0 {
                // A blank value is how a user says to go on without a secret that was lost.
                let is_wanted = value.is_empty()
                    || is_secret(name, value)
                    || key_variables.contains(name)
                    || PROVIDER_VARIABLES.contains(&name.as_str());
                let would_blank_it = value.trim().is_empty() && vault.0.contains_key(name);
                if is_wanted && !would_blank_it {
                    vault.0.insert(name.clone(), value.clone());
                }
            }
            let config = load(&self.home, &vault).unwrap_or_else(|error| {
                result = Err(error);
                current.config.clone()
            });
            let next = Current { config, vault };
            let changed = **current != next;
            if changed {
                *current = Arc::new(next);
            }
            changed
        });
        result
    }
}

impl Current {
    /// Resolves a model that some node has already spelled out as `provider/id`.
    pub(crate) fn pinned_model(&self, model: &str) -> Option<ModelChoice> {
        self.config.model(Some(model)).ok().filter(|choice| choice.to_string() == model)
    }

    /// The model's key, or None if it takes none.
    pub(crate) fn key(&self, model: &ModelChoice) -> Result<Option<String>, Refusal> {
        let Some(variable) = &model.provider.api_key_env else { return Ok(None) };
        self.vault.get(variable).map(|key| Some(key.to_owned())).ok_or_else(|| {
            misconfigured(format!(
                "the key of provider {} is missing: {variable} is unset or empty. Export it and run any troupe command.",
                model.provider.name
            ))
        })
    }

    pub(crate) fn limits(&self, model: Option<&str>) -> Limits {
        let config = &self.config;
        let window = model.and_then(|model| self.pinned_model(model)?.provider.context_window);
        Limits {
            max_depth: config.runtime.max_rlm_depth,
            max_running_children: config.children.max_concurrent,
            max_steps: config.harness.max_steps,
            context_window: window.unwrap_or(DEFAULT_CONTEXT_WINDOW),
            result_mode: match config.children.result_mode {
                ChildResultMode::FileAndMessage => ResultMode::FileAndMessage,
                ChildResultMode::File => ResultMode::File,
                ChildResultMode::Message => ResultMode::Message,
            },
        }
    }
}
