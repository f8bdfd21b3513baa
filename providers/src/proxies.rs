//! Which proxy, if any, carries the requests to an address.

use std::{fmt, net::IpAddr};

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::Url;
use troupe_protocol::environment::Environment;

use crate::{FaultKind, fault::Failure};

/// The default connects directly.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Proxies(Choice);

#[derive(Clone, Default, PartialEq, Eq, Hash)]
enum Choice {
    #[default]
    Direct,
    Fixed(String),
    Variables {
        https: Option<String>,
        http: Option<String>,
        all: Option<String>,
        except: Option<String>,
    },
}

pub(crate) struct Proxy {
    pub(crate) intercept: Intercept,
    /// The setting that chose it.
    source: &'static str,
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

    /// These never carry a request to this machine.
    pub fn from_environment(environment: &Environment) -> Self {
        let variable = |name: &str| {
            let value = environment.get(name).or_else(|| environment.get(&name.to_lowercase()));
            value.map(|value| value.trim().to_owned())
        };
        match ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"].map(variable) {
            [None, None, None] => Self::default(),
            [https, http, all] => Self(Choice::Variables { https, http, all, except: variable("NO_PROXY") }),
        }
    }

    /// One proxy for every request, or none if `url` is empty.
    pub fn fixed(url: &str) -> Self {
        match url.trim() {
            "" => Self::default(),
            url => Self(Choice::Fixed(url.to_owned())),
        }
    }

    /// A proxy that is asked for and cannot be used is an error, never a direct connection.
    pub(crate) fn choose(&self, url: &Url) -> Result<Option<Proxy>, Failure> {
        let Ok(target) = url.as_str().parse() else { return Ok(None) };
        let (address, source) = match &self.0 {
            Choice::Direct => return Ok(None),
            Choice::Fixed(address) => (address, "the provider's `proxy`"),
            Choice::Variables { https, http, all, except } => {
                // Any valid address serves to ask whether the target is excepted.
                let exceptions =
                    Matcher::builder().all("http://proxy").no(except.as_deref().unwrap_or_default());
                if url.host_str().is_some_and(is_this_machine)
                    || exceptions.build().intercept(&target).is_none()
                {
                    return Ok(None);
                }
                let own = if url.scheme() == "https" { (https, "HTTPS_PROXY") } else { (http, "HTTP_PROXY") };
                match (own, all) {
                    ((Some(address), source), _) => (address, source),
                    (_, Some(address)) => (address, "ALL_PROXY"),
                    _ => return Ok(None),
                }
            }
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

    fn addresses(&self) -> Vec<&str> {
        match &self.0 {
            Choice::Direct => Vec::new(),
            Choice::Fixed(address) => vec![address],
            Choice::Variables { https, http, all, .. } => {
                [https, http, all].into_iter().filter_map(Option::as_deref).collect()
            }
        }
    }

    /// As they are written in the addresses.
    pub(crate) fn passwords(&self) -> impl Iterator<Item = &str> {
        self.addresses().into_iter().filter_map(|address| {
            let (credentials, _) = address.rsplit_once('@')?;
            Some(credentials.split_once("://").map_or(credentials, |(_, rest)| rest).split_once(':')?.1)
        })
    }
}

impl fmt::Debug for Proxies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.addresses().into_iter().filter_map(|url| url.rsplit('@').next()).collect();
        f.debug_tuple("Proxies").field(&hosts).finish()
    }
}

impl Proxy {
    pub(crate) fn remedy(&self) -> String {
        format!("Check the proxy, and its address and password in {}.", self.source)
    }
}

/// Requests to such a host never go through a proxy.
pub fn is_this_machine(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}
