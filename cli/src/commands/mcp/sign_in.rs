//! `mcp login` and `mcp logout`.

use troupe_config::{Config, Login, McpOAuth, McpTransport};
use troupe_providers::{
    Models, Proxies,
    oauth::{Authorizer, McpClient},
};

use super::listing::Listed;
use crate::{
    commands::oauth::{in_browser, in_time},
    connection::LocalHome,
    failure::{Exit, Result},
    terminal::{self, text::one_line},
};

pub(super) async fn log_in(local: &LocalHome, name: &str) -> Result {
    let (url, oauth) = address(local, &local.config()?, name)?;
    let oauth = oauth.ok_or_else(|| {
        Exit::Usage.because(format!(
            "{name:?} would not use a sign-in; remove `\"oauth\": false`, `bearerTokenEnvVar` or the Authorization header from its entry"
        ))
    })?;
    let authorizer =
        Authorizer { models: Models::default(), proxies: Proxies::from_environment(&local.environment) };
    let client = McpClient { id: oauth.client_id, callback_port: oauth.callback_port, scopes: oauth.scopes };
    let tokens =
        in_time(async { in_browser(&authorizer, authorizer.discover(&url, client).await?, "").await })
            .await?;
    Login::store_for_mcp(local.home.path(), name, &url, tokens.key, tokens.grant)?;
    local.reload_node().await;
    terminal::print_line(&format!("signed in to the MCP server {}", one_line(name)))
}

pub(super) async fn log_out(local: &LocalHome, name: &str) -> Result {
    let config = local.config()?;
    let Some(login) = config.mcp_login(&address(local, &config, name)?.0) else {
        return Err(Exit::Failed.because(format!("you are not signed in to {name:?}")));
    };
    Login::remove(local.home.path(), &login.provider)?;
    local.reload_node().await;
    terminal::print_line(&format!("signed out of the MCP server {}", one_line(name)))
}

fn address(local: &LocalHome, config: &Config, name: &str) -> Result<(String, Option<McpOAuth>)> {
    let unfit = |cause: &str| Exit::Usage.because(format!("the MCP server {name:?} {cause}"));
    let listed = Listed::named(local, config, name)?;
    if !listed.is_approved {
        return Err(unfit("is in a .mcp.json that is not approved; run `troupe mcp approve` first"));
    }
    let transport = listed.entry.map_err(|problem| unfit(&format!("cannot be used: {problem}")))?.transport;
    let key_variables = config.key_variables();
    if transport.variables().any(|variable| key_variables.iter().any(|key| key == variable)) {
        return Err(unfit(
            "is set to receive a provider's key, which no server gets; give it a key of its own",
        ));
    }
    let McpTransport::Http { url, oauth, .. } = transport else {
        return Err(unfit("is a program, which has no sign-in; give it a token with --env"));
    };
    let filled = url.fill(|variable| local.environment.get(variable));
    Ok((
        filled.map_err(|variable| unfit(&format!("needs {variable}, which is unset or empty; export it")))?,
        oauth,
    ))
}
