//! Which proxy, if any, carries the requests to an address.

use std::net::IpAddr;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::Url;
use troupe_protocol::environment::Environment;

use crate::{FaultKind, fault::Failure};

/// The default connects directly.
#[derive(Clone, Default, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("Proxies({:?})", Vec::from_iter(self.addresses().filter_map(|url| url.rsplit('@').next())))]
pub struct Proxies {
    /// The provider's own setting, which applies to every host.
    fixed: Option<String>,
    https: Option<String>,
    http: Option<String>,
    all: Option<String>,
    except: Option<String>,
}

pub(crate) struct Proxy {
    pub(crate) intercept: Intercept,
    /// The setting that chose it.
    pub(crate) source: &'static str,
}

impl Proxies {
    /// All that [`Self::from_environment`] reads.
    pub const VARIABLES: &[&str] = &[
        "HTTPS_PROXY",
        "https_proxy",
        "HTTP_PROXY",
        "http_proxy",
        "ALL_PROXY",
        "all_proxy",
        "NO_PROXY",
        "no_proxy",
    ];

    /// The standard proxy variables. They never apply to requests to this machine.
    pub fn from_environment(environment: &Environment) -> Self {
        let variable = |name: &str| {
            let value = environment.get(name).or_else(|| environment.get(&name.to_lowercase()));
            value.map(|value| value.trim().to_owned())
        };
        match ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"].map(variable) {
            [None, None, None] => Self::default(),
            [https, http, all] => Self { fixed: None, https, http, all, except: variable("NO_PROXY") },
        }
    }

    /// One proxy for every request, or none if `url` is empty.
    pub fn fixed(url: &str) -> Self {
        Self { fixed: Some(url.trim().to_owned()).filter(|url| !url.is_empty()), ..Self::default() }
    }

    /// The name of the setting that sends this URL's requests through a proxy, if one does.
    pub fn setting_for(&self, url: &Url) -> Option<&'static str> {
        self.address_for(url).map(|(_, source)| source)
    }

    fn address_for(&self, url: &Url) -> Option<(&String, &'static str)> {
        let target = url.as_str().parse().ok()?;
        let is_excepted = || {
            // Any valid address serves to ask whether NO_PROXY covers the target.
            let matcher =
                Matcher::builder().all("http://proxy").no(self.except.as_deref().unwrap_or_default());
            url.host_str().is_some_and(is_this_machine) || matcher.build().intercept(&target).is_none()
        };
        Some(match (self, url.scheme()) {
            (Self { fixed: Some(address), .. }, _) => (address, "the provider's `proxy`"),
            (Self { https: Some(address), .. }, "https") if !is_excepted() => (address, "HTTPS_PROXY"),
            (Self { http: Some(address), .. }, "http") if !is_excepted() => (address, "HTTP_PROXY"),
            (Self { all: Some(address), .. }, _) if !is_excepted() => (address, "ALL_PROXY"),
            _ => return None,
        })
    }

    /// A proxy that is asked for and cannot be used is an error, never a direct connection.
    pub(crate) fn choose(&self, url: &Url) -> Result<Option<Proxy>, Failure> {
        let (Some((address, source)), Ok(target)) = (self.address_for(url), url.as_str().parse()) else {
            return Ok(None);
        };
        let intercept = Matcher::builder().all(address.as_str()).build().intercept(&target);
        // A bare `/`, `?` or `#` in a password makes a part of it look like the host, which errors show.
        let credentials = address.rsplit_once('@').map_or("", |(credentials, _)| credentials);
        let is_clear = !credentials.replacen("://", "", 1).contains(['/', '?', '#']);
        match intercept.filter(|intercept| is_clear && matches!(intercept.uri().scheme_str(), Some("http" | "https"))) {
            Some(intercept) => Ok(Some(Proxy { intercept, source })),
            None => Err(FaultKind::Unreachable.because(format!("{source} is not the URL of an HTTP proxy"))
                .with_remedy("Write it as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, with the password percent-encoded.")),
        }
    }

    fn addresses(&self) -> impl Iterator<Item = &str> {
        [&self.fixed, &self.https, &self.http, &self.all].into_iter().filter_map(Option::as_deref)
    }

    /// The passwords in the proxy URLs, for redaction.
    pub(crate) fn passwords(&self) -> impl Iterator<Item = &str> {
        self.addresses().filter_map(|address| {
            let (credentials, _) = address.rsplit_once('@')?;
            Some(credentials.split_once("://").map_or(credentials, |(_, rest)| rest).split_once(':')?.1)
        })
    }
}

/// Requests to such a host never go through a proxy.
pub fn is_this_machine(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}
