//! `credentials.json`: the one file that holds keys.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use troupe_protocol::{environment::Environment, models::Api, oauth::Grant};

use crate::{Config, ConfigError, Provider, Sources, error::refuse, file, oauth, presets, values};

const FILE: &str = "credentials.json";
const VERSION: u64 = 1;
const MAX_LOGINS: usize = 50;

/// A provider's key, plus the settings needed for a provider that is not in `config.toml`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[debug("Login {{ provider: {provider:?}, .. }}")]
pub struct Login {
    pub provider: String,
    pub key: Option<String>,
    pub grant: Option<Grant>,
    pub base_url: Option<String>,
    pub api: Option<Api>,
    pub model: Option<String>,
    /// Set if this is a sign-in to an MCP server, and to no provider.
    pub mcp_url: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    /// Oldest first.
    logins: Vec<Login>,
}

impl Login {
    pub const MAX_KEY_BYTES: usize = 8192;
    /// The provider of a login that gives an address and no name.
    pub const UNNAMED: &str = "gateway";

    /// A provider that needs no address, and signs in through a browser.
    pub const CHATGPT: &str = oauth::CHATGPT;

    /// Strips the quotes and spaces that pasting adds, and checks the key.
    pub fn checked_key(pasted: &str) -> Result<String, String> {
        let key = pasted.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{200b}\"'“”‘’".contains(c));
        let variable = key.split_once('=').map(|(name, _)| name).filter(|name| name.ends_with("_KEY"));
        if key.is_empty() {
            Err("the key is empty".to_owned())
        } else if key.len() > Self::MAX_KEY_BYTES {
            Err(format!("the key is longer than the limit of {} bytes", Self::MAX_KEY_BYTES))
        } else if variable.is_some() || !key.chars().all(|c| c.is_ascii_graphic()) {
            Err("the key must stand alone: one word of ASCII, with no variable's name or `Bearer`".to_owned())
        } else {
            Ok(key.to_owned())
        }
    }

    /// The providers that need no address.
    pub fn presets() -> impl Iterator<Item = &'static str> {
        presets::PRESETS.iter().map(|preset| preset.name)
    }

    /// The providers that have a login in this home, oldest first.
    pub fn stored(home: &Path) -> Result<Vec<String>, ConfigError> {
        Ok(read(home)?.into_iter().map(|login| login.provider).collect())
    }

    /// The provider as it would be after [`Login::store`]. Fails with the same errors, and writes nothing.
    pub fn preview(&self, home: &Path, environment: &Environment) -> Result<Provider, ConfigError> {
        self.joined(home, environment).map(|(_, provider)| provider)
    }

    /// Replaces the provider's key. Its stored address, API and model stay unless an address is given.
    pub fn store(&self, home: &Path, environment: &Environment) -> Result<Provider, ConfigError> {
        let _lock = lock(home)?;
        let (mut logins, mut provider) = self.joined(home, environment)?;
        // A variable has chosen the address, and the user gave the key for that one.
        if self.key.is_some() && provider.stored_key.is_none() {
            let Provider { base_url, api, model, .. } = provider;
            let pinned = Self { base_url: Some(base_url), api: Some(api), model, ..self.clone() };
            (logins, provider) = pinned.joined(home, environment)?;
        }
        write(home, logins)?;
        Ok(provider)
    }

    /// Sets the default model of a stored login.
    pub fn remember_model(home: &Path, provider: &str, model: &str) -> Result<(), ConfigError> {
        let _lock = lock(home)?;
        let mut logins = read(home)?;
        for login in logins.iter_mut().filter(|login| login.provider == provider) {
            login.model = Some(model.to_owned());
        }
        write(home, logins)
    }

    /// Whether the provider had a login.
    pub fn remove(home: &Path, provider: &str) -> Result<bool, ConfigError> {
        let _lock = lock(home)?;
        let mut logins = read(home)?;
        let position = |name: &str| logins.iter().position(|login| login.provider == name);
        let Some(index) = position(provider).or_else(|| position(presets::named(provider)?.name)) else {
            return Ok(false);
        };
        logins.remove(index);
        write(home, logins).map(|()| true)
    }

    /// Returns the stored logins with this one merged in, and the resulting provider.
    fn joined(&self, home: &Path, environment: &Environment) -> Result<(Vec<Self>, Provider), ConfigError> {
        let mut login = self.checked().map_err(ConfigError::Refused)?;
        let (mut logins, mut sources) = (read(home)?, Sources::read(home)?);
        if Config::parse(home, &sources, environment)?.provider(&login.provider).is_none()
            && let Some(preset) = presets::named(&login.provider)
        {
            preset.name.clone_into(&mut login.provider);
        }
        if login.provider == oauth::CHATGPT && login.base_url.is_none() {
            (login.base_url, login.api) = (Some(oauth::OPENAI_API.to_owned()), Some(Api::OpenaiResponses));
            let known = logins.iter().any(|old| old.provider == login.provider);
            login.model = login.model.or((!known).then(|| presets::OPENAI_MODEL.to_owned()));
        }
        if let Some(index) = logins.iter().position(|old| old.provider == login.provider) {
            let old = logins.remove(index);
            // A new sign-in reuses the OAuth client that the last one registered.
            if login.key.is_none() && old.grant.is_some() {
                login.grant = old.grant.map(|grant| Grant { refresh_token: None, ..grant });
            }
            if login.base_url.is_none() || login.base_url == old.base_url {
                login.base_url = old.base_url;
                login.api = login.api.or(old.api);
                login.model = login.model.or(old.model);
            }
        }
        check_room(&logins)?;
        logins.push(login.clone());
        sources.logins = Ok(logins.clone());
        let config = Config::parse(home, &sources, environment)?;
        let name = &login.provider;
        let Some(provider) = config.provider(name) else {
            // The name is not repeated, since it may be the key.
            let known = Self::presets().join(", ");
            return refuse(format!(
                "there is no provider of that name. Name one of {known} or one in config.toml, \
                 or give a gateway's address with --base-url"
            ));
        };
        let overruled = [
            ("base_url", login.base_url.as_ref().is_some_and(|url| *url != provider.base_url)),
            ("api", self.api.is_some_and(|api| api != provider.api)),
            ("model", self.model.is_some() && login.model != provider.model),
        ];
        match overruled.iter().find(|(_, differs)| *differs) {
            Some((key, _)) => refuse(format!(
                "config.toml sets another `{key}` for `{name}`, and it wins over a login's. \
                 Change it there, log in under another name, or first run `troupe logout {name}`"
            )),
            None => Ok((logins, provider.clone())),
        }
    }

    /// Validates and normalises each field.
    pub(crate) fn checked(&self) -> Result<Self, String> {
        let check = |what: &str, parse: fn(&str) -> values::Parsed<String>, text: &str| {
            values::text(parse)(&text.into()).map_err(|expected| format!("{what} must be {expected}"))
        };
        let base_url = self.base_url.as_ref().map(|url| check("the base URL", values::base_url, url));
        Ok(Self {
            provider: check("the provider", values::provider_name, &self.provider)?,
            key: self.key.as_deref().map(Self::checked_key).transpose()?,
            base_url: base_url.transpose()?,
            model: self.model.as_ref().map(|id| check("the model", values::model_id, id)).transpose()?,
            ..self.clone()
        })
    }
}

/// A stored login, locked against other processes, because a refresh token may work only once.
pub struct HeldLogin {
    home: PathBuf,
    logins: Vec<Login>,
    index: usize,
    _lock: File,
}

impl HeldLogin {
    /// `None` after a logout.
    pub fn take(home: &Path, provider: &str) -> Result<Option<Self>, ConfigError> {
        let (_lock, logins) = (lock(home)?, read(home)?);
        let index = logins.iter().position(|login| login.provider == provider);
        Ok(index.map(|index| Self { home: home.to_owned(), logins, index, _lock }))
    }

    pub fn login(&self) -> &Login {
        &self.logins[self.index]
    }

    pub fn renew(mut self, key: String, grant: Option<Grant>) -> Result<(), ConfigError> {
        let login = &mut self.logins[self.index];
        *login = Login { key: Some(key), grant, ..login.clone() }.checked().map_err(ConfigError::Refused)?;
        write(&self.home, self.logins)
    }
}

pub(crate) fn read(home: &Path) -> Result<Vec<Login>, ConfigError> {
    let file = home.join(FILE);
    let text = file::read(&file)?;
    parse(&text).map_err(|problem| ConfigError::Refused(format!("{} {problem}", file.display())))
}

/// The parser's own messages quote values, so none is passed on.
fn parse(text: &str) -> Result<Vec<Login>, String> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let damaged = |how: String| format!("is damaged: {how}. Fix it, or delete it and log in again");
    let whole: serde_json::Value =
        serde_json::from_str(text).map_err(|error| damaged(format!("line {} is not JSON", error.line())))?;
    if let Some(version) = whole["version"].as_u64().filter(|&version| version > VERSION) {
        return Err(format!("has version {version}, and this release reads up to {VERSION}. Upgrade Troupe"));
    }
    let stored = Stored::deserialize(whole).map_err(|_| damaged("a field is missing or wrong".to_owned()))?;
    stored.logins.iter().map(|login| login.checked().map_err(damaged)).collect()
}

fn unwritable(home: &Path, cause: io::Error) -> ConfigError {
    ConfigError::Unwritable { file: home.join(FILE), cause }
}

pub(crate) fn check_room(logins: &[Login]) -> Result<(), ConfigError> {
    if logins.len() >= MAX_LOGINS {
        return refuse(format!("a home holds at most {MAX_LOGINS} logins; remove one with `troupe logout`"));
    }
    Ok(())
}

pub(crate) fn lock(home: &Path) -> Result<File, ConfigError> {
    file::lock(home, "credentials.lock").map_err(|cause| unwritable(home, cause))
}

/// The temporary file has a fixed name, unlike `tempfile`'s, so the next write removes keys that a crash left in it.
pub(crate) fn write(home: &Path, logins: Vec<Login>) -> Result<(), ConfigError> {
    let (file, draft) = (home.join(FILE), home.join("credentials.new"));
    let change = || {
        if logins.is_empty() {
            return file::remove(&file, &draft);
        }
        let text = serde_json::to_string_pretty(&Stored { version: VERSION, logins })? + "\n";
        file::replace(&file, &draft, &text, None)
    };
    change().map_err(|cause| unwritable(home, cause))
}
