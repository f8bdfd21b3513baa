//! The user's side of OAuth: the page to open, or the code to enter.

use std::{
    fs,
    future::pending,
    io::{self, IsTerminal},
    thread,
    time::Duration,
};

use tokio::{sync::oneshot, time::timeout};
use troupe_config::Provider;
use troupe_protocol::oauth::{Flavor, OAuth};
use troupe_providers::{
    Models, Proxies,
    oauth::{self, Authorizer, BrowserSignIn, Tokens},
};

use crate::{
    connection::LocalHome,
    failure::{Context, Exit, Result},
    terminal,
};

const SIGN_IN_LIMIT: Duration = Duration::from_secs(600);

pub(super) async fn sign_in(
    local: &LocalHome,
    provider: &Provider,
    by_browser: bool,
    by_code: bool,
) -> Result<Tokens> {
    let name = &provider.name;
    let lacks = |what: &str| {
        Exit::Usage.because(format!("{name} is not set up for this way of signing in. Set `{what}` under [providers.{name}.oauth] in config.toml, or log in with a key"))
    };
    let settings = provider
        .sign_in()
        .ok_or_else(|| lacks("client_id` and the URLs of its server, such as `token_url"))?;
    let proxies = provider
        .proxy
        .as_deref()
        .map_or_else(|| Proxies::from_environment(&local.environment), Proxies::fixed);
    let authorizer = Authorizer { models: Models::default(), proxies };
    match (&settings.authorization_url, &settings.device_authorization_url) {
        (None, _) if by_browser => Err(lacks("authorization_url")),
        (_, None) if by_code => Err(lacks("device_authorization_url")),
        (Some(_), _) if !by_code => {
            let host_id = if settings.flavor == Flavor::ChatGpt { host_id(local)? } else { String::new() };
            in_time(in_browser(&authorizer, settings, &host_id)).await
        }
        _ => {
            let show =
                |page: &str, code: &str| terminal::note(&format!("Open {page} and enter the code {code}"));
            in_time(authorizer.sign_in_with_device_code(&settings, show)).await
        }
    }
}

pub(super) async fn in_time(
    signing_in: impl Future<Output = Result<Tokens, oauth::Error>>,
) -> Result<Tokens> {
    let signed_in = timeout(SIGN_IN_LIMIT, signing_in).await;
    let late = |_| {
        Exit::Failed
            .because(format!("the sign-in was not finished in {} s; run it again", SIGN_IN_LIMIT.as_secs()))
    };
    signed_in.map_err(late)?.map_err(|error| Exit::Failed.because(error.to_string()))
}

pub(super) async fn in_browser(
    authorizer: &Authorizer,
    settings: OAuth,
    host_id: &str,
) -> Result<Tokens, oauth::Error> {
    let sign_in = BrowserSignIn::begin(settings, host_id).await?;
    let page = sign_in.page.to_string();
    terminal::note(&format!("Open this page to sign in:\n{page}"));
    terminal::note("If your browser is on another machine, paste here the address that it is redirected to.");
    // Detached threads, so that neither the browser nor stdin keeps the program from exiting.
    if io::stdin().is_terminal() {
        thread::spawn(move || webbrowser::open(&page));
    }
    let (sender, pasted) = oneshot::channel();
    let mut lines = std::iter::from_fn(|| io::stdin().lines().next()?.ok());
    thread::spawn(move || lines.find(|line| !line.trim().is_empty()).map(|line| sender.send(line)));
    let pasted = async { if let Ok(line) = pasted.await { line } else { pending().await } };
    sign_in.finish(authorizer, pasted).await
}

/// OpenAI wants the same id from an installation each time.
fn host_id(local: &LocalHome) -> Result<String> {
    let file = local.home.path().join("host-id");
    if !file.exists() {
        fs::create_dir_all(local.home.path())
            .and_then(|()| fs::write(&file, uuid::Uuid::new_v4().urn().to_string()))
            .context("cannot write host-id")?;
    }
    fs::read_to_string(file).context("cannot read host-id")
}
