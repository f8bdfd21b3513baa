//! `login` and `logout`. They need no node, and no key that they handle goes over its socket.

use std::io::{self, IsTerminal};

use tokio::task::spawn_blocking;
use troupe_config::{Config, Login, Provider};
use troupe_protocol::oauth::Flavor;

use super::oauth::sign_in;
use crate::{
    arguments::LogIn,
    connection::LocalHome,
    failure::{Context, Exit, Result},
    os, prompt, terminal,
};

pub(super) async fn log_in(local: &LocalHome, options: LogIn) -> Result {
    let LogIn { provider, base_url, api, model, no_key, browser, device_code } = options;
    let (home, environment) = (local.home.path(), &local.environment);
    let config = local.config()?;
    let provider = match provider {
        Some(name) => name,
        None if base_url.is_some() => Login::UNNAMED.to_owned(),
        None => choose_provider(&config).await?,
    };
    let mut login = Login { provider, base_url, api, model, ..Login::default() };
    // Report every error now, before the user goes to fetch a key.
    let provider = login.preview(home, environment)?;
    // OpenRouter takes a key as well as OAuth, and the key is the default.
    let has_only_oauth = provider.sign_in().is_some_and(|settings| settings.flavor != Flavor::OpenRouter);
    if browser || device_code || (has_only_oauth && !no_key) {
        let tokens = sign_in(local, &provider, browser, device_code).await?;
        (login.key, login.grant) = (Some(tokens.key), tokens.grant);
    } else if !no_key {
        login.key = read_key(&provider).await?;
    }
    if login.key.is_none() && provider.is_vendor() {
        return Err(Exit::Usage.because(format!("{} needs a key; leave out --no-key", provider.name)));
    }
    let Provider { name, base_url, api_key_env, model, .. } = login.store(home, environment)?;
    local.reload_node().await;

    terminal::print_line(&format!("logged in to {name} at {base_url}"))?;
    if let Some(variable) = api_key_env.filter(|name| login.key.is_some() && environment.get(name).is_some())
    {
        terminal::note(&format!(
            "the stored key is used in place of {variable}, until `troupe logout {name}`"
        ));
    }
    let is_default = local.config()?.default_provider().is_some_and(|default| default.name == name);
    terminal::note(&match model {
        Some(id) if is_default => format!("the default model is {name}/{id}"),
        Some(id) => format!("config.toml names another default; use this one with --model {name}/{id}"),
        None => {
            format!("pick a model from `troupe model list {name}`, and pass it to --model here or in a run")
        }
    });
    Ok(())
}

async fn choose_provider(config: &Config) -> Result<String> {
    let mut names: Vec<&str> = config.providers().map(|provider| provider.name.as_str()).collect();
    let is_asked = io::stdin().is_terminal();
    if let ([only], false) = (&names[..], is_asked) {
        return Ok((*only).to_owned());
    }
    let presets = Login::presets().chain([Login::CHATGPT]);
    names.append(&mut presets.filter(|preset| config.provider(preset).is_none()).collect());
    if !is_asked {
        return Err(Exit::Usage.because(format!(
            "name the provider: one of {}, or any name with --base-url",
            names.join(", ")
        )));
    }
    for (name, number) in names.iter().zip(1..) {
        terminal::note(&format!("{number:>3}  {name}"));
    }
    terminal::note("For any other gateway: troupe login NAME --base-url URL --model ID");
    loop {
        let answer = terminal::ask(&format!("Log in to which provider? [1-{}] ", names.len())).await?;
        let answer = answer.ok_or_else(|| Exit::Interrupted.because("no provider was chosen"))?;
        let is_meant = |(name, number): &(&&str, usize)| {
            name.eq_ignore_ascii_case(answer.trim()) || answer.trim().parse() == Ok(*number)
        };
        if let Some((name, _)) = names.iter().zip(1..).find(is_meant) {
            return Ok((*name).to_owned());
        }
    }
}

/// An empty answer means "no key" only for a local server. Elsewhere it is probably an unset variable.
async fn read_key(provider: &Provider) -> Result<Option<String>> {
    let key = if io::stdin().is_terminal() {
        let hidden = os::HiddenInput::begin().context("cannot hide what you type; pipe the key in")?;
        let or_none = if provider.is_local() { ", or Enter for none" } else { "" };
        let answer = terminal::ask(&format!("API key for {} (not shown){or_none}: ", provider.name)).await;
        drop(hidden);
        terminal::note("");
        answer?.ok_or_else(|| Exit::Interrupted.because("no key was given"))?
    } else {
        // Room for UTF-16, and still enough for a key past the limit to be refused.
        let read = || prompt::read_at_most(io::stdin(), 4 * Login::MAX_KEY_BYTES);
        let bytes = spawn_blocking(read).await.context("cannot read stdin")?.context("cannot read stdin")?;
        prompt::decode(&bytes, "stdin")
            .map_err(|_| Exit::Usage.because("stdin is not a key: it is not text"))?
    };
    match key.trim() {
        "" if provider.is_local() => Ok(None),
        "" => Err(Exit::Usage.because(
            "the key is empty; type it at the prompt or pipe it in, or pass --no-key for a server that needs none",
        )),
        _ => Ok(Some(key)),
    }
}

pub(super) async fn log_out(local: &LocalHome, provider: Option<String>, all: bool) -> Result {
    let home = local.home.path();
    let stored = Login::stored(home)?;
    let choices = stored.join(", ");
    if stored.is_empty() {
        terminal::note("there is no login to remove");
        return Ok(());
    }
    if provider.is_none() && !all && stored.len() > 1 {
        return Err(Exit::Usage.because(format!("name one of {choices}, or pass --all")));
    }
    for name in provider.map_or(stored, |name| vec![name]) {
        if !Login::remove(home, &name)? {
            return Err(Exit::Failed.because(format!("{name} has no login; these have: {choices}")));
        }
        terminal::print_line(&format!("logged out of {name}"))?;
        let variable = local.config().ok().and_then(|config| config.provider(&name)?.api_key_env.clone());
        if let Some(variable) = variable.filter(|variable| local.environment.get(variable).is_some()) {
            terminal::note(&format!("{variable} is still set, so its key is used from now on"));
        }
    }
    local.reload_node().await;
    Ok(())
}
