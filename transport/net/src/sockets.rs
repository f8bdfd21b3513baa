//! A node's UDP sockets, and the choice of one for each destination.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::Arc,
};

use parking_lot::Mutex;
use quinn::{EndpointConfig, ServerConfig, TokioRuntime};

use crate::{Identity, NetError, quic, tls};

#[derive(Debug)]
pub(crate) struct Sockets {
    config: EndpointConfig,
    pub(crate) listener: Option<quinn::Endpoint>,
    /// Sockets that only dial, each bound when its family is first needed.
    ipv4: Mutex<Option<quinn::Endpoint>>,
    ipv6: Mutex<Option<quinn::Endpoint>>,
}

impl Sockets {
    pub(crate) fn bind(identity: &Identity, listen: Option<SocketAddr>) -> Result<Self, NetError> {
        let config = quic::endpoint(identity);
        let server = quic::server(tls::server(identity)?)?;
        let bind =
            |address| open(&config, Some(server), address).map_err(|cause| NetError::Bind { address, cause });
        let listener = listen.map(bind).transpose()?;
        Ok(Self { config, listener, ipv4: Mutex::default(), ipv6: Mutex::default() })
    }

    /// The socket to dial `remote` from. The listening socket is preferred: its port survives a restart, so the
    /// new process can reset the links that the old one dialled.
    pub(crate) fn towards(&self, remote: SocketAddr) -> io::Result<quinn::Endpoint> {
        let (any, dialler) = match remote {
            SocketAddr::V4(_) => (IpAddr::from(Ipv4Addr::UNSPECIFIED), &self.ipv4),
            SocketAddr::V6(_) => (IpAddr::from(Ipv6Addr::UNSPECIFIED), &self.ipv6),
        };
        let source = source_towards(any, remote)?;
        if let Some(listener) = &self.listener
            && [any, source].contains(&listener.local_addr()?.ip())
        {
            return Ok(listener.clone());
        }
        let mut dialler = dialler.lock();
        match &*dialler {
            Some(endpoint) => Ok(endpoint.clone()),
            None => Ok(dialler.insert(open(&self.config, None, (any, 0).into())?).clone()),
        }
    }

    pub(crate) fn all(&self) -> Vec<quinn::Endpoint> {
        let (ipv4, ipv6) = (self.ipv4.lock().clone(), self.ipv6.lock().clone());
        [self.listener.clone(), ipv4, ipv6].into_iter().flatten().collect()
    }
}

fn open(
    config: &EndpointConfig,
    server: Option<ServerConfig>,
    at: SocketAddr,
) -> io::Result<quinn::Endpoint> {
    quinn::Endpoint::new(config.clone(), server, UdpSocket::bind(at)?, Arc::new(TokioRuntime))
}

/// Asks the routing table which of this machine's addresses leads there. No packet is sent.
fn source_towards(any: IpAddr, remote: SocketAddr) -> io::Result<IpAddr> {
    let probe = UdpSocket::bind((any, 0))?;
    probe.connect(remote)?;
    Ok(probe.local_addr()?.ip())
}
