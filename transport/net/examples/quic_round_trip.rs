//! The floor under a request to another node: plain quinn on loopback, with one stream for each request.
//!
//! `quic_round_trip [COUNT]` prints the milliseconds of each round trip. `python3 benches floors` runs it.

use std::{env, error::Error, net::Ipv4Addr, sync::Arc, time::Instant};

use quinn::{ClientConfig, Connection, Endpoint, ServerConfig};
use rustls::{RootCertStore, pki_types::PrivatePkcs8KeyDer};
use tokio::runtime::Runtime;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const NAME: &str = "localhost";
const MESSAGE: [u8; 200] = [b'.'; 200];
const WARM_UP: usize = 100;

fn main() -> Result<()> {
    let count = env::args().nth(1).map_or(Ok(1_000), |count| count.parse())?;
    let identity = rcgen::generate_simple_self_signed([NAME.to_owned()])?;
    let certificate = identity.cert.der().clone();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    let loopback = (Ipv4Addr::LOCALHOST, 0).into();

    // A runtime for each end, as two nodes have.
    let (far, near) = (Runtime::new()?, Runtime::new()?);
    let config = ServerConfig::with_single_cert(vec![certificate], key.into())?;
    let server = far.block_on(async { Endpoint::server(config, loopback) })?;
    let address = server.local_addr()?;
    far.spawn(echo(server));

    let client = near.spawn(async move {
        let config = ClientConfig::with_root_certificates(Arc::new(roots))?;
        let connection = Endpoint::client(loopback)?.connect_with(config, address, NAME)?.await?;
        round_trips(&connection, WARM_UP).await?;
        round_trips(&connection, count).await
    });
    for millis in near.block_on(client)?? {
        println!("{millis:.4}");
    }
    Ok(())
}

async fn echo(server: Endpoint) -> Result<()> {
    let connection = server.accept().await.ok_or("the endpoint closed")?.await?;
    loop {
        let (mut reply, mut request) = connection.accept_bi().await?;
        reply.write_all(&request.read_to_end(MESSAGE.len()).await?).await?;
        reply.finish()?;
    }
}

async fn round_trips(connection: &Connection, count: usize) -> Result<Vec<f64>> {
    let mut samples = Vec::new();
    for _ in 0..count {
        let began = Instant::now();
        let (mut request, mut reply) = connection.open_bi().await?;
        request.write_all(&MESSAGE).await?;
        request.finish()?;
        if reply.read_to_end(MESSAGE.len()).await? != MESSAGE {
            return Err("the echo differs from the message".into());
        }
        samples.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    Ok(samples)
}
