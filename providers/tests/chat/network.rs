//! Connections, proxies and redirects.

use std::time::Duration;

use troupe_providers::{Endpoint, FaultKind, Models};

use crate::{
    answer, ask, assert_mentions, endpoint, run,
    server::{End, Response, Server},
    text,
};

fn behind_proxy(variable: &str, url: &str) -> Models {
    Models::new(&[(variable, url.trim_end_matches("/v1"))].into_iter().collect())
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
    let models = behind_proxy("http_proxy", &proxy.url.replace("//", "//me:pw@"));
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
        let models = behind_proxy("HTTPS_PROXY", &url.replace("//", "//me:hunter2@"));
        let fault = ask(&models, &endpoint("https://model.invalid/v1")).await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Unreachable);
        assert_mentions(&fault, &["HTTPS_PROXY", url.trim_end_matches("/v1")]);
        assert!(!fault.to_string().contains("hunter2"));
    }
}
