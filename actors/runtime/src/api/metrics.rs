//! The HTTP endpoint that Prometheus scrapes. It follows edits of its address.

use std::{convert::Infallible, future, net::SocketAddr, sync::Arc, time::Duration};

use hyper::{
    Method, Request, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet};
use troupe_protocol::agent::Status;

use crate::{
    cluster::Cluster,
    storage::journal::Tally,
    support::{
        settings::Settings,
        telemetry::{NodeState, Telemetry},
    },
};

/// A new connection past this number closes the others, so that idle ones cannot shut out a scrape.
const CONNECTIONS: usize = 32;
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const REQUEST_BYTES: usize = 16 * 1024;
const RETRY_AFTER: Duration = Duration::from_secs(1);
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) async fn run((settings, telemetry, cluster): (Settings, Telemetry, Arc<Cluster>)) {
    tokio::join!(follow_port(&settings, &telemetry, &cluster), telemetry.check_log_paths());
}

async fn follow_port(settings: &Settings, telemetry: &Telemetry, cluster: &Arc<Cluster>) {
    let mut changes = settings.changes();
    loop {
        let address = changes.borrow_and_update().config.telemetry.metrics_endpoint();
        tokio::select! {
            never = serve(telemetry, cluster, address) => match never {},
            _ = changes.wait_for(|current| current.config.telemetry.metrics_endpoint() != address) => {}
        }
    }
}

/// On bare hyper, because axum cannot limit the number, time and buffer of connections.
async fn serve(telemetry: &Telemetry, cluster: &Arc<Cluster>, address: Option<SocketAddr>) -> Infallible {
    telemetry.set_port_fault(None);
    let Some(address) = address else { return future::pending().await };
    let listener = listen(address, telemetry).await;
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY_AFTER).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() >= CONNECTIONS {
            connections.shutdown().await;
        }
        let (telemetry, cluster) = (telemetry.clone(), cluster.clone());
        let service = service_fn(move |request| {
            future::ready(Ok::<_, Infallible>(respond(&telemetry, &cluster, &request)))
        });
        let mut http = http1::Builder::new();
        http.keep_alive(false).max_buf_size(REQUEST_BYTES);
        let serving = http.serve_connection(TokioIo::new(stream), service);
        connections.spawn(tokio::time::timeout(CONNECTION_TIME, serving));
    }
}

/// Waits for a port that is in use.
async fn listen(address: SocketAddr, telemetry: &Telemetry) -> TcpListener {
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                tracing::info!("metrics are at http://{address}/metrics");
                telemetry.set_port_fault(None);
                return listener;
            }

            Err(error) => {
                let text = format!(
                    "cannot serve metrics on {address}: {error}. Free the port, or choose another `runtime.metrics_port` or `runtime.metrics_address` in settings.json."
                );
                if telemetry.set_port_fault(Some(text.clone())) {
                    tracing::warn!("{text}");
                }
            }
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

fn respond<B>(telemetry: &Telemetry, cluster: &Cluster, request: &Request<B>) -> Response<String> {
    let (status, text) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/" | "/metrics") => match scrape(telemetry, cluster) {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        },
        _ => (StatusCode::NOT_FOUND, "Troupe's metrics are at GET /metrics.\n".to_owned()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(TEXT_FORMAT));
    response
}

fn scrape(telemetry: &Telemetry, cluster: &Cluster) -> prometheus::Result<String> {
    let rows = cluster.directory.in_memory();
    let here = rows.iter().filter(|row| row.node == cluster.id && row.status != Status::Deleted);
    let peers = cluster.members.all().into_iter().filter(|member| member.id != cluster.id);
    let peers = peers.map(|member| (member.name, cluster.is_up(member.id))).collect();
    let Tally { agents, failed, stopped, kernels, .. } =
        cluster.directory.shelved().by_node().remove(&cluster.id).unwrap_or_default();
    telemetry.render(&NodeState {
        shelved: [
            (Status::Idle, agents - failed - stopped),
            (Status::Failed, failed),
            (Status::Stopped, stopped),
        ],
        shelved_kernels: kernels,
        agents: here.map(|row| &**row).collect(),
        peers,
        has_quorum: cluster.has_quorum(),
    })
}
