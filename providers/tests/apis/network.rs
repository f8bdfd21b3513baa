//! Connections, proxies and redirects.

use std::time::Duration;

use troupe_providers::{Endpoint, FaultKind, Models, Proxies};

use crate::{
    answer, ask, assert_mentions, endpoint, run,
    server::{End, Response, Server},
    text,
};

fn behind(variables: &[(&str, &str)], base_url: &str) -> Endpoint {
    let environment = variables.iter().map(|(name, url)| (*name, url.trim_end_matches("/v1"))).collect();
    Endpoint { proxies: Proxies::from_environment(&environment), ..endpoint(base_url) }
}

/// An address that nothing listens on. The port stays taken, by the client end of the returned connection.
async fn closed_port() -> (String, impl Sized) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (format!("http://{}/v1", client.local_addr().unwrap()), (listener, client))
}

#[tokio::test]
async fn connections_are_reused() {
    let server = Server::start([answer("ok")]).await;
    let models = Models::default();
    for _ in 0..20 {
        ask(&models.clone(), &endpoint(&server.url)).await.unwrap();
    }
    // A request may start while the last one's connection is still being given back.
    assert!(server.requests().iter().all(|request| request.connection < 5));
}

#[tokio::test]
async fn silence_is_a_timeout_before_or_within_the_reply() {
    for end in [End::Mute, End::Hold] {
        let server = Server::start([Response::stream([text("half")]).end(end)]).await;
        let endpoint = Endpoint { idle_timeout: Duration::from_millis(50), ..endpoint(&server.url) };
        let fault = ask(&Models::default(), &endpoint).await.unwrap_err();
        assert!(fault.kind == FaultKind::Timeout && fault.kind.is_retryable());
        assert_mentions(fault, &["request_timeout"]);
    }
}

#[tokio::test]
async fn an_address_that_has_never_answered_is_a_mistake() {
    let (url, _taken) = closed_port().await;
    let fault = ask(&Models::default(), &endpoint(&url)).await.unwrap_err();
    assert!(fault.kind == FaultKind::Unreachable && !fault.kind.is_retryable());
    assert_mentions(fault, &[&url, "refused", "base_url"]);
}

#[tokio::test]
async fn an_address_that_has_answered_is_having_an_outage() {
    let server = Server::start([answer("ok")]).await;
    let (models, endpoint) = (Models::default(), endpoint(&server.url));
    ask(&models, &endpoint).await.unwrap();
    server.stop().await;
    assert_eq!(ask(&models, &endpoint).await.unwrap_err().kind, FaultKind::Unavailable);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Server::start([answer("ok")]).await;
    let fault = run([Response::new(307, "").header("location", &elsewhere.url)]).await.result.unwrap_err();
    assert_mentions(fault, &["307", &elsewhere.url]);
    assert_eq!(elsewhere.requests().len(), 0);
}

#[tokio::test]
async fn a_proxy_carries_all_but_loopback() {
    let (proxy, server) = (Server::start([answer("proxied")]).await, Server::start([answer("direct")]).await);
    let (models, address) = (Models::default(), proxy.url.replace("//", "//me:pw@"));
    let endpoint = |url: &str| behind(&[("http_proxy", &address)], url);
    assert_eq!(ask(&models, &endpoint("http://model.invalid/v1")).await.unwrap().text, "proxied");
    assert_mentions(
        &proxy.requests()[0].head,
        &["POST http://model.invalid/v1/", "proxy-authorization: Basic"],
    );
    for url in [server.url.clone(), server.url.replace("127.0.0.1", "localhost")] {
        assert_eq!(ask(&models, &endpoint(&url)).await.unwrap().text, "direct");
    }
}

#[tokio::test]
async fn a_proxy_that_refuses_is_named_without_its_password() {
    let ((closed, _taken), strict) = (closed_port().await, Server::start([Response::new(407, "")]).await);
    for url in [&closed, &strict.url] {
        let endpoint =
            behind(&[("HTTPS_PROXY", &url.replace("//", "//me:hunter2@"))], "https://model.invalid/v1");
        let fault = ask(&Models::default(), &endpoint).await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Unreachable);
        assert_mentions(&fault, &["HTTPS_PROXY", url.trim_end_matches("/v1")]);
        assert!(!format!("{fault} {endpoint:?} {:?}", endpoint.proxies).contains("hunter2"));
    }
}

#[tokio::test]
async fn the_caller_may_know_that_an_address_has_answered() {
    let (url, _taken) = closed_port().await;
    let endpoint = Endpoint { has_answered: true, ..endpoint(&url) };
    assert_eq!(ask(&Models::default(), &endpoint).await.unwrap_err().kind, FaultKind::Unavailable);
}

#[tokio::test]
async fn a_providers_own_proxy_carries_loopback_too_and_its_password_is_never_shown() {
    let proxy = Server::start([Response::new(403, "me:hunter2 may not pass")]).await;
    let server = Server::start([answer("direct")]).await;
    let through = |url: &str| Endpoint { proxies: Proxies::fixed(url), ..endpoint(&server.url) };
    let fault =
        ask(&Models::default(), &through(&proxy.url.replace("//", "//me:hunter2@"))).await.unwrap_err();
    assert_mentions(fault, &["me:[password] may not pass"]);
    assert_eq!(ask(&Models::default(), &through("")).await.unwrap().text, "direct");
}

#[tokio::test]
async fn an_unusable_proxy_is_an_error_and_never_a_direct_connection() {
    let server = Server::start([answer("direct")]).await;
    for (from, to) in [("http://", "socks5://me:hunter2@"), ("//", "//me:hunter2/x@"), ("//", "// hunter2")] {
        let endpoint =
            Endpoint { proxies: Proxies::fixed(&server.url.replace(from, to)), ..endpoint(&server.url) };
        let fault = ask(&Models::default(), &endpoint).await.unwrap_err();
        assert_mentions(&fault, &["`proxy`", "http://HOST:PORT"]);
        assert!(!fault.to_string().contains("hunter2"));
    }
    assert_eq!(server.requests().len(), 0);
}
