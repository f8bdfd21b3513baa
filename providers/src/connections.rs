//! HTTP clients, one for each way of reaching a server, and the faults of reaching one.

use std::{
    collections::{HashMap, HashSet},
    error::Error,
    iter,
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use parking_lot::Mutex;
use reqwest::{
    Client, Proxy, Response, StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue},
    redirect,
};
use tokio::{sync::OnceCell, time::timeout};
use troupe_protocol::environment::Environment;

use crate::{Endpoint, FaultKind, fault::Failure};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than the time after which common servers and load balancers drop an idle connection.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(50);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    tls: bool,
    /// Without its credentials.
    proxy: Option<String>,
}

pub(crate) struct Connections {
    proxies: Matcher,
    clients: Mutex<HashMap<Route, Arc<OnceCell<Client>>>>,
    /// Base URLs that have answered. A failure to connect to any other is taken for a mistake, not an outage.
    answered: Mutex<HashSet<String>>,
}

impl Connections {
    pub(crate) fn new(environment: &Environment) -> Self {
        let variable = |name: &str| {
            environment.get(name).or_else(|| environment.get(&name.to_lowercase())).unwrap_or_default().trim()
        };
        let proxies = Matcher::builder()
            .all(variable("ALL_PROXY"))
            .http(variable("HTTP_PROXY"))
            .https(variable("HTTPS_PROXY"))
            .no(variable("NO_PROXY"))
            .build();
        Self { proxies, clients: Mutex::default(), answered: Mutex::default() }
    }

    /// Posts JSON to `path` under the base URL, and returns once the response's headers are in.
    pub(crate) async fn post(
        &self,
        endpoint: &Endpoint,
        path: &str,
        body: Vec<u8>,
    ) -> Result<Response, Failure> {
        let mut url = Url::parse(&endpoint.base_url).map_err(|error| {
            Failure::new(FaultKind::NotTheApi, format!("the address is not a URL: {error}"))
        })?;
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        let proxy = self.proxy_for(&url);
        let route =
            Route { tls: url.scheme() == "https", proxy: proxy.as_ref().map(|p| p.uri().to_string()) };

        let mut request = self.client(&route, proxy).await?.post(url).body(body);
        request = request
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "text/event-stream, application/json");
        if let Some(key) = endpoint.key() {
            request = request.header(AUTHORIZATION, bearer(key)?);
        }
        match timeout(endpoint.idle_timeout, request.send()).await {
            Err(_) => Err(silence(endpoint.idle_timeout)),
            Ok(Err(error)) if error.is_connect() || error.is_builder() => {
                Err(self.no_connection(endpoint, &route, &root_cause(&error)))
            }
            Ok(Err(error)) => {
                Err(Failure::new(FaultKind::Unavailable, format!("no answer came: {}", root_cause(&error))))
            }
            Ok(Ok(response)) if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Err(Failure {
                    status: Some(407),
                    ..self.no_connection(endpoint, &route, "it needs a password")
                })
            }
            Ok(Ok(response)) => {
                self.answered.lock().insert(endpoint.base_url.clone());
                Ok(response)
            }
        }
    }

    fn proxy_for(&self, url: &Url) -> Option<Intercept> {
        if is_this_machine(url.host_str()?) {
            return None;
        }
        self.proxies.intercept(&url.as_str().parse().ok()?)
    }

    async fn client(&self, route: &Route, proxy: Option<Intercept>) -> Result<Client, Failure> {
        let cell = Arc::clone(self.clients.lock().entry(route.clone()).or_default());
        let tls = route.tls || proxy.as_ref().is_some_and(|proxy| proxy.uri().scheme_str() == Some("https"));
        let build = || async {
            // Loading the system's root certificates reads many files.
            let built = tokio::task::spawn_blocking(move || build_client(tls, proxy)).await;
            built.map_err(|error| error.to_string())?.map_err(|error| root_cause(&error))
        };
        let client = cell.get_or_try_init(build).await.cloned();
        client.map_err(|cause| {
            Failure::new(FaultKind::Unreachable, format!("cannot set up a connection: {cause}"))
        })
    }

    fn no_connection(&self, endpoint: &Endpoint, route: &Route, cause: &str) -> Failure {
        let known = self.answered.lock().contains(&endpoint.base_url);
        let kind = if known { FaultKind::Unavailable } else { FaultKind::Unreachable };
        let variable = if route.tls { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        let way = match &route.proxy {
            Some(proxy) => format!("through the proxy {proxy} (from {variable} or ALL_PROXY)"),
            None => "to the server".to_owned(),
        };
        Failure::new(kind, format!("cannot connect {way}: {cause}"))
    }
}

fn build_client(tls: bool, proxy: Option<Intercept>) -> reqwest::Result<Client> {
    let mut builder = Client::builder()
        .user_agent(format!("troupe/{}", troupe_protocol::RELEASE))
        .tls_built_in_root_certs(tls)
        .redirect(redirect::Policy::none())
        .tcp_nodelay(true)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .no_proxy();
    if let Some(intercept) = proxy {
        let mut proxy = Proxy::all(intercept.uri().to_string())?;
        if let Some(credentials) = intercept.basic_auth() {
            proxy = proxy.custom_http_auth(credentials.clone());
        }
        builder = builder.proxy(proxy);
    }
    builder.build()
}

fn bearer(key: &str) -> Result<HeaderValue, Failure> {
    let mut value =
        HeaderValue::try_from(format!("Bearer {key}")).ok().filter(|_| key.is_ascii()).ok_or_else(|| {
            Failure::new(FaultKind::Key, "the key holds a line break or a character outside ASCII")
        })?;
    value.set_sensitive(true);
    Ok(value)
}

fn is_this_machine(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}

pub(crate) fn silence(limit: Duration) -> Failure {
    Failure::new(
        FaultKind::Timeout,
        format!("timed out: the server sent nothing for {} s", limit.as_secs_f64()),
    )
}

/// The outer layers of a network error only say that a request failed.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
