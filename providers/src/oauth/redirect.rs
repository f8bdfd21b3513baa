//! The callback page on this machine that the browser is redirected to.

use std::{collections::HashMap, io, net::Ipv4Addr};

use axum::{
    Router,
    http::{StatusCode, Uri, header::CONNECTION},
};
use reqwest::Url;
use tokio::{net::TcpListener, sync::mpsc, task::JoinSet};

use super::Error;

/// The fields of the redirect's query.
type Answer = HashMap<String, String>;

/// Serves the page until it is dropped.
pub(super) struct Listener {
    pub(super) address: Url,
    pub(super) state: Option<String>,
    pub(super) answers: mpsc::Receiver<Answer>,
    _server: JoinSet<io::Result<()>>,
}

impl Listener {
    pub(super) async fn bind(mut address: Url, state: Option<String>) -> Result<Self, Error> {
        let port = address.port_or_known_default().unwrap_or_default();
        let unusable = |error| {
            Error::Refused(format!("cannot listen on port {port} ({error}). End the program that has it"))
        };
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(unusable)?;
        let _ = address.set_port(Some(socket.local_addr().map_err(unusable)?.port()));

        let (sender, answers) = mpsc::channel(1);
        let (own_address, own_state) = (address.clone(), state.clone());
        // Browsers ask for icons, and any page can link here, so other requests are ignored.
        let page = move |target: Uri| async move {
            let answer = answer_in(&target.to_string(), &own_address, own_state.as_ref());
            let (status, text) = match answer.map(|answer| sender.try_send(answer)) {
                Some(_) => (StatusCode::OK, "You can close this page and go back to the terminal."),
                None => (StatusCode::NOT_FOUND, "This is not the sign-in that Troupe is waiting for."),
            };
            (status, [(CONNECTION, "close")], text)
        };
        let _server = JoinSet::from_iter([axum::serve(socket, Router::new().fallback(page)).into_future()]);
        Ok(Self { address, state, answers, _server })
    }
}

/// `None` unless `target` is the redirect to `address` with this `state`.
pub(super) fn answer_in(target: &str, address: &Url, state: Option<&String>) -> Option<Answer> {
    let url = address.join(target).ok().filter(|url| url.path() == address.path())?;
    let answer: Answer = url.query_pairs().into_owned().collect();
    let is_ours = state.is_none() || answer.get("state") == state;
    (is_ours && (answer.contains_key("code") || answer.contains_key("error"))).then_some(answer)
}
