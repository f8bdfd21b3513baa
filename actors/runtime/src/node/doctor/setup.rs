//! What a run needs before it starts: configuration, Python and a provider.

use std::{path::Path, sync::Arc, time::Duration};

use tokio::{net::TcpStream, time::timeout};
use troupe_config::Config;
use troupe_kernel::Python;
use troupe_protocol::{Refusal, environment::Environment};
use troupe_providers::Proxies;
use url::Url;

use super::{
    Check, Finding,
    Health::{Bad, Good, Warning},
};
use crate::{
    services::gateway::{Servers, model_or_sole},
    support::settings::Providers,
};

const CONFIGURATION: Check = Check("configuration");
const PYTHON: Check = Check("python");
const PROVIDER: Check = Check("provider");
const CONNECT_LIMIT: Duration = Duration::from_secs(4);

pub(super) fn configuration(loaded: &Result<Config, Refusal>) -> Vec<Finding> {
    match loaded {
        Err(refusal) => vec![CONFIGURATION.finds(Bad, refusal.to_string())],
        Ok(config) if config.warnings.is_empty() => vec![CONFIGURATION.finds(Good, "no errors or warnings")],
        Ok(config) => config.warnings.iter().map(|warning| CONFIGURATION.finds(Warning, warning)).collect(),
    }
}

pub(super) async fn python(environment: &Environment) -> Finding {
    match Python::check(environment).await {
        Ok(detail) => PYTHON.finds(Good, detail),
        Err(error) => PYTHON.finds(Bad, error.to_string()),
    }
}

pub(super) async fn provider(home: &Path, config: Option<&Config>, environment: &Environment) -> Finding {
    let Some(config) = config else {
        return PROVIDER.finds(Warning, "not checked, because the configuration does not load");
    };
    match reach(home, config, environment).await {
        Ok(detail) => PROVIDER.finds(Good, detail),
        Err(cause) => PROVIDER.finds(Bad, cause),
    }
}

/// Of the address only host and port are shown, since the rest may hold a key.
async fn reach(home: &Path, config: &Config, environment: &Environment) -> Result<String, String> {
    let providers = Arc::new(Providers::new(config.clone(), environment.clone(), home));
    let (servers, proxies) = (Servers::default(), Proxies::from_environment(environment));
    let model =
        model_or_sole(&servers, &providers, &proxies, None).await.map_err(|refusal| refusal.message)?;
    providers.headers_of(&model.provider).map_err(|lack| lack.message)?;
    let key = match &model.provider.api_key_env {
        _ if model.provider.stored_key.is_some() => "its key is from `troupe login`".to_owned(),
        _ if model.provider.api_key_command.is_some() => "its `api_key_command` prints its key".to_owned(),
        None if model.provider.oauth.is_some() => {
            return Err(format!("{model} is not signed in to. Run `troupe login`."));
        }
        Some(variable) if environment.get(variable).is_none() => {
            return Err(format!("{model} has no key: {variable} is unset or empty. Export it."));
        }
        Some(variable) => format!("its key is in {variable}"),
        None => "it takes no key".to_owned(),
    };
    let no_address = || format!("{model} has no usable address. Check `base_url` in config.toml.");
    let url = Url::parse(&model.provider.base_url).map_err(|_| no_address())?;
    let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or_else(no_address)?;
    let address = format!("{host}:{port}");
    if let Some(variable) = model.provider.proxy.as_deref().map_or(proxies, Proxies::fixed).setting_for(&url)
    {
        return Ok(format!("{model}: {key}; {address} was not tried, because {variable} is set"));
    }
    let cause = match timeout(CONNECT_LIMIT, TcpStream::connect(&address)).await {
        Ok(Ok(_)) => return Ok(format!("{model}: {key}, and {address} accepts connections")),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer in {} s", CONNECT_LIMIT.as_secs()),
    };
    Err(format!(
        "{model}: cannot connect to {address}: {cause}. Check the network, that the server runs, and `base_url` in config.toml."
    ))
}
