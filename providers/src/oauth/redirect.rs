//! The page on this machine that a browser is sent back to.

use std::{collections::HashMap, convert::Infallible, net::Ipv4Addr};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hyper::{Request, Response, StatusCode, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use reqwest::Url;
use tokio::net::{TcpListener, TcpStream};

use super::Error;

/// The fields of the redirect's query.
type Answer = HashMap<String, String>;

pub(super) struct Listener {
    pub(super) address: Url,
    state: Option<String>,
    socket: TcpListener,
}

impl Listener {
    pub(super) async fn bind(mut address: Url, state: Option<String>) -> Result<Self, Error> {
        let port = address.port_or_known_default().unwrap_or_default();
        let unusable = |error| {
            Error::Refused(format!("cannot listen on port {port} ({error}). End the program that has it"))
        };
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(unusable)?;
        let _ = address.set_port(Some(socket.local_addr().map_err(unusable)?.port()));
        Ok(Self { address, state, socket })
    }

    /// Browsers open spare connections and ask for icons, and any page can send one here, so others are ignored.
    pub(super) async fn wait(&self) -> Answer {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                Ok((stream, _)) = self.socket.accept() => connections.push(self.serve(stream)),
                Some(answer) = connections.next() => if let Some(answer) = answer { return answer },
                else => {}
            }
        }
    }

    /// `None` unless `target` is the end of this sign-in.
    pub(super) fn answer_in(&self, target: &str) -> Option<Answer> {
        let url = self.address.join(target).ok().filter(|url| url.path() == self.address.path())?;
        let answer: Answer = url.query_pairs().into_owned().collect();
        let is_ours = self.state.is_none() || answer.get("state") == self.state.as_ref();
        (is_ours && (answer.contains_key("code") || answer.contains_key("error"))).then_some(answer)
    }

    async fn serve(&self, stream: TcpStream) -> Option<Answer> {
        let found = Mutex::new(None);
        let respond = |request: Request<Incoming>| {
            let answer = self.answer_in(&request.uri().to_string());
            let (status, text) = match answer {
                Some(_) => (StatusCode::OK, "You can close this page and go back to the terminal."),
                None => (StatusCode::NOT_FOUND, "This is not the sign-in that Troupe is waiting for."),
            };
            *found.lock() = answer;
            let mut response = Response::new(text.to_owned());
            *response.status_mut() = status;
            std::future::ready(Ok::<_, Infallible>(response))
        };
        let _ = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service_fn(respond))
            .await;
        found.into_inner()
    }
}
