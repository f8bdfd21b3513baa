//! The configuration and keys in force. Each client's hello refreshes them, so edits need no restart.

mod providers;
mod redaction;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use tokio::sync::watch;
use troupe_config::{ChildResultMode, Config, ModelChoice, Sources};
use troupe_core::{Limits, ResultMode, breaker};
use troupe_kernel::Secret;
use troupe_protocol::{Refusal, RefusalKind, environment::Environment};
use troupe_providers::RetryPolicy;

pub(crate) use self::providers::Providers;
use self::providers::pinned;
use super::{
    files,
    vault::{Server, Vault},
};

/// In the home. It holds a copy of the last configuration that loaded.
const LAST_GOOD: &str = "last-good";

#[derive(Clone)]
pub(crate) struct Settings {
    current: watch::Sender<Arc<Current>>,
}

pub(crate) struct Current {
    pub(crate) config: Config,
    pub(crate) vault: Vault,
    home: PathBuf,
    sources: Sources,
    providers: Mutex<BTreeMap<Server, Arc<Providers>>>,
    keys: OnceLock<Vec<String>>,
    secrets: OnceLock<Vec<Secret>>,
}

pub(crate) fn load(home: &Path, environment: &Environment) -> Result<Config, Refusal> {
    Config::load(home, environment).map_err(misconfigured)
}

pub(crate) fn misconfigured(error: impl ToString) -> Refusal {
    RefusalKind::Config.because(error.to_string())
}

impl Settings {
    /// With `unattended`, invalid files fall back to the last valid configuration, so that a typo followed by a crash
    /// does not stop all work.
    pub(crate) fn open(home: &Path, environment: Environment, unattended: bool) -> Result<Self, Refusal> {
        let from = |folder: &Path| {
            let sources = Sources::read(folder)?.with_logins_in(home);
            Config::parse(home, &sources, &environment).map(|config| (sources, config))
        };
        let last_good = home.join(LAST_GOOD);
        let (sources, config) = from(home).or_else(|error| {
            tracing::warn!("{error}");
            let fallback = (unattended && last_good.is_dir()).then(|| from(&last_good).ok());
            fallback.flatten().ok_or_else(|| misconfigured(error))
        })?;
        keep_as_last_good(home, &sources);
        let vault = Vault::new(environment, &config.wanted_variables());
        let current = Current::new(config, vault, home.to_owned(), sources);
        Ok(Self { current: watch::Sender::new(Arc::new(current)) })
    }

    pub(crate) fn current(&self) -> Arc<Current> {
        self.current.borrow().clone()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Arc<Current>> {
        self.current.subscribe()
    }

    /// The folder that holds the session folders of new agents.
    pub(crate) fn session_root(&self) -> PathBuf {
        self.current().config.runtime.session_dir.clone()
    }

    /// Rereads the files for a peer's request, so that edits also take effect on a node that gets few client commands.
    pub(crate) fn reload(&self) {
        let _ = self.refresh(&Environment::default());
    }

    /// Takes the client's secrets and reads the files again. If they are wrong, the last good
    /// configuration stays in force for the agents at work, with the logins as they are now.
    pub(crate) fn refresh(&self, client: &Environment) -> Result<(), Refusal> {
        let mut result = Ok(());
        self.current.send_if_modified(|current| {
            let home = current.home.clone();
            let parse_if_edited = |sources: Sources| {
                if sources == current.sources {
                    return Ok(None);
                }
                Config::parse(&home, &sources, current.vault.own()).map(|config| Some((sources, config)))
            };
            let edited = Sources::read(&home).and_then(parse_if_edited).unwrap_or_else(|error| {
                result = Err(misconfigured(error));
                parse_if_edited(current.sources.clone().with_logins_in(&home)).unwrap_or_default()
            });
            let mut vault = current.vault.clone();
            vault.take(
                client,
                &edited.as_ref().map_or(&current.config, |(_, config)| config).wanted_variables(),
            );
            if edited.is_none() && vault == current.vault {
                return false;
            }
            let (sources, config) =
                edited.unwrap_or_else(|| (current.sources.clone(), current.config.clone()));
            keep_as_last_good(&home, &sources);
            *current = Arc::new(Current::new(config, vault, home, sources));
            true
        });
        result
    }

    /// Takes in a key that a command has printed or a renewal has stored.
    pub(crate) fn learn_key(&self, key: &str) {
        self.current.send_if_modified(|current| {
            let is_news =
                !current.config.stored_keys().chain(current.vault.fetched_keys()).any(|known| known == key);
            if is_news {
                let mut vault = current.vault.clone();
                vault.note_fetched_key(key);
                let (home, sources) =
                    (current.home.clone(), current.sources.clone().with_logins_in(&current.home));
                let config =
                    Config::parse(&home, &sources, vault.own()).unwrap_or_else(|_| current.config.clone());
                *current = Arc::new(Current::new(config, vault, home, sources));
            }
            is_news
        });
    }
}

fn keep_as_last_good(home: &Path, sources: &Sources) {
    let folder = home.join(LAST_GOOD);
    if folder.is_dir() && Sources::read(&folder).is_ok_and(|kept| kept.files() == sources.files()) {
        return;
    }
    let write = |(name, text): (&str, &str)| files::write_durably(&folder.join(name), text.as_bytes());
    let kept =
        files::create_private_dir(&folder).and_then(|()| sources.files().into_iter().try_for_each(write));
    if let Err(error) = kept {
        tracing::warn!("cannot keep a copy of the configuration in {}: {error}", folder.display());
    }
}

impl Current {
    /// For a process that is no node. It writes nothing.
    pub(crate) fn read(home: &Path, environment: Environment) -> Result<Self, troupe_config::ConfigError> {
        let sources = Sources::read(home)?;
        let config = Config::parse(home, &sources, &environment)?;
        let vault = Vault::new(environment, &config.wanted_variables());
        Ok(Self::new(config, vault, home.to_owned(), sources))
    }

    fn new(config: Config, vault: Vault, home: PathBuf, sources: Sources) -> Self {
        Self {
            config,
            vault,
            home,
            sources,
            providers: Mutex::default(),
            keys: OnceLock::new(),
            secrets: OnceLock::new(),
        }
    }

    pub(crate) fn retry_policy(&self) -> RetryPolicy {
        let retry = &self.config.retry;
        RetryPolicy {
            max_attempts: retry.max_attempts,
            initial_delay: retry.initial_delay,
            max_delay: retry.max_delay,
            jitter: retry.jitter,
        }
    }

    pub(crate) fn breaker_policy(&self) -> breaker::Policy {
        let breaker = &self.config.breaker;
        breaker::Policy {
            fail_threshold: breaker.fail_threshold,
            reset_timeout: breaker.reset_timeout,
            half_open_probes: breaker.half_open_probes,
        }
    }

    /// The providers as a family that starts in this environment would see them.
    pub(crate) fn providers_for(&self, environment: &Environment) -> Result<Arc<Providers>, Refusal> {
        self.providers(&Server::of(environment))
    }

    pub(crate) fn providers(&self, server: &Server) -> Result<Arc<Providers>, Refusal> {
        let mut known = self.providers.lock();
        if let Some(providers) = known.get(server) {
            return Ok(providers.clone());
        }
        let keys = self.vault.environment_for(server);
        let config = Config::parse(&self.home, &self.sources, &keys).map_err(misconfigured)?;
        Ok(known.entry(server.clone()).or_insert(Arc::new(Providers::new(config, keys, &self.home))).clone())
    }
}

pub(crate) fn limits(config: &Config, model: Option<&str>) -> Limits {
    let choice = model.and_then(|model| pinned(config, model));
    Limits {
        max_depth: config.runtime.max_rlm_depth,
        max_running_children: config.children.max_concurrent,
        max_steps: config.harness.max_steps,
        checkpoints: config.session.checkpoints,
        hooks: config.hooks.keys().copied().collect(),
        max_hops: config.runtime.max_message_hops,
        context_window: choice.as_ref().and_then(ModelChoice::context_window),
        max_output_tokens: choice.as_ref().and_then(ModelChoice::max_output_tokens),
        result_mode: match config.children.result_mode {
            ChildResultMode::FileAndMessage => ResultMode::FileAndMessage,
            ChildResultMode::File => ResultMode::File,
            ChildResultMode::Message => ResultMode::Message,
        },
    }
}

#[cfg(test)]
impl Settings {
    /// Of a home whose `config.toml` is this text.
    pub(crate) fn of_text(home: &Path, config: &str) -> Self {
        std::fs::write(home.join("config.toml"), config).unwrap();
        Self::open(home, Environment::default(), false).unwrap()
    }
}
