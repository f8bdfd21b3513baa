//! A node's QUIC endpoint: it dials members, joins a cluster and accepts connections.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use quinn::{Connection, ConnectionError, TransportErrorCode};
use tokio::{net::lookup_host, sync::watch, task::JoinSet, time::timeout};
use troupe_protocol::{RefusalKind, peer::Member};

use crate::{
    CloseReason, Identity, Invite, Link, Membership, NetError, handshake, liveness::Alarms, quic,
    sockets::Sockets, tls,
};

const LOOKUP_DEADLINE: Duration = Duration::from_secs(3);
/// Short, because the caller dials again.
const DIAL_DEADLINE: Duration = Duration::from_secs(3);
/// Longer, because a person would have to try again.
const JOIN_DEADLINE: Duration = Duration::from_secs(6);
/// How long a closing endpoint waits for its close frames to be sent.
const CLOSE_DEADLINE: Duration = Duration::from_millis(250);
/// How many addresses of one host name are dialled, in parallel.
const ADDRESSES: usize = 8;
/// The limit on incoming connections that have not finished their hello.
pub(crate) const HANDSHAKES: usize = 256;

/// A cheap handle. The port is free again once every clone and every [`Link`] has been dropped.
#[derive(Debug, Clone)]
pub struct Endpoint(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    identity: Identity,
    sockets: Sockets,
    closed: watch::Sender<bool>,
    alarms: Alarms,
}

impl Endpoint {
    /// With no address to listen on, it only dials. Must be called inside a Tokio runtime.
    pub fn bind(identity: &Identity, listen: Option<SocketAddr>) -> Result<Self, NetError> {
        let sockets = Sockets::bind(identity, listen)?;
        let (closed, alarms) = Default::default();
        Ok(Self(Arc::new(Shared { identity: identity.clone(), sockets, closed, alarms })))
    }

    /// Where it listens, if it does.
    pub fn local_address(&self) -> Option<SocketAddr> {
        self.0.sockets.listener.as_ref()?.local_addr().ok()
    }

    /// Returns the cluster's members, `me` included. The secret goes only to the invite's certificate.
    pub async fn join(&self, invite: &Invite, me: &Member) -> Result<Vec<Member>, NetError> {
        if invite.fingerprint == self.0.identity.fingerprint() {
            let message = "this node made the invite itself; use it on the node that is to join";
            return Err(RefusalKind::Usage.because(message).into());
        }
        let attempts = async {
            // A dial times out before `JOIN_DEADLINE` does, so there is time for a second attempt.
            match self.connect(&invite.address, &invite.fingerprint).await {
                Err(NetError::Unreachable { .. }) => self.connect(&invite.address, &invite.fingerprint).await,
                first => first,
            }
        };
        let silence = |_| Err(NetError::unreachable(&invite.address, "no answer"));
        match timeout(JOIN_DEADLINE, attempts).await.unwrap_or_else(silence) {
            Ok(connection) => handshake::join(connection, me, &invite.secret).await,
            Err(NetError::Unreachable { address, cause }) => {
                Err(NetError::InviterUnreachable { address, cause })
            }
            Err(other) => Err(other),
        }
    }

    /// Opens a link to a member. Its host name is looked up anew each time.
    pub async fn dial(&self, me: &Member, peer: &Member) -> Result<Link, NetError> {
        let address = peer.address.as_ref().ok_or_else(|| NetError::NoAddress { name: peer.name.clone() })?;
        let connection = self.connect(address, &peer.fingerprint).await?;
        handshake::link(connection, me, peer, self.0.alarms.clone()).await
    }

    /// Serves joins, and hands each member's new link to `linked`, until the endpoint is closed.
    pub async fn accept(
        &self,
        membership: Arc<dyn Membership>,
        linked: impl Fn(Link) + Send + Sync + 'static,
    ) {
        let Some(listener) = &self.0.sockets.listener else {
            // The sender is `self`'s own, so the wait cannot fail.
            let _ = self.0.closed.subscribe().wait_for(|closed| *closed).await;
            return;
        };
        let linked = Arc::new(linked);
        let mut handshakes = JoinSet::new();
        while let Some(incoming) = listener.accept().await {
            while handshakes.try_join_next().is_some() {}
            let Some(incoming) = limit_handshakes(incoming, handshakes.len()) else { continue };
            let (membership, linked, alarms) = (membership.clone(), linked.clone(), self.0.alarms.clone());
            handshakes.spawn(async move {
                let caller = incoming.remote_address();
                match handshake::answer(incoming, &*membership, alarms).await {
                    Ok(Some(link)) => linked(link),
                    Ok(None) => tracing::info!(%caller, "admitted a node"),
                    Err(error) => tracing::debug!(%caller, ?error, "turned a caller away"),
                }
            });
        }
    }

    /// Ends every link and tells its peer. Nothing can be dialled or accepted afterwards.
    pub async fn close(&self) {
        self.0.closed.send_replace(true);
        let sockets = self.0.sockets.all();
        for socket in &sockets {
            socket.close(quic::STOPPING, b"");
        }
        // A peer that misses the close frame will time out.
        let _ = timeout(CLOSE_DEADLINE, async {
            for socket in &sockets {
                socket.wait_idle().await;
            }
        })
        .await;
    }

    /// Connects to the first of the name's addresses that shows the pinned certificate.
    async fn connect(&self, address: &str, pin: &str) -> Result<Connection, NetError> {
        let config = quic::client(tls::client(&self.0.identity, pin)?)?;
        let remotes = timeout(LOOKUP_DEADLINE, lookup_host(address))
            .await
            .map_err(|_| NetError::unreachable(address, "the lookup of its name got no answer"))?
            .map_err(|cause| NetError::unreachable(address, cause))?;
        if *self.0.closed.borrow() {
            return Err(NetError::Closed(CloseReason::ClosedHere));
        }

        let mut failure = NetError::unreachable(address, "its name has no address");
        let mut attempts = JoinSet::new();
        for remote in remotes.take(ADDRESSES) {
            let started = self.0.sockets.towards(remote).and_then(|socket| {
                socket.connect_with(config.clone(), remote, tls::SERVER_NAME).map_err(std::io::Error::other)
            });
            match started {
                Ok(connecting) => drop(attempts.spawn(timeout(DIAL_DEADLINE, connecting))),
                Err(cause) => failure = NetError::unreachable(address, cause),
            }
        }
        while let Some(Ok(attempt)) = attempts.join_next().await {
            match attempt.unwrap_or(Err(ConnectionError::TimedOut)) {
                Ok(connection) => return Ok(connection),
                // A wrong certificate at one address is a more useful error than a timeout at another.
                Err(_) if matches!(failure, NetError::WrongCertificate { .. }) => {}
                Err(error) => failure = dial_failure(address, error),
            }
        }
        Err(failure)
    }
}

/// Under load, a caller must first validate its address, so that spoofed packets cannot use up the limit.
pub(crate) fn limit_handshakes(incoming: quinn::Incoming, handshakes: usize) -> Option<quinn::Incoming> {
    if handshakes >= HANDSHAKES {
        incoming.refuse();
        None
    } else if handshakes >= HANDSHAKES / 2 && !incoming.remote_address_validated() {
        incoming.retry().err().map(|error| error.into_incoming())
    } else {
        Some(incoming)
    }
}

fn dial_failure(address: &str, error: ConnectionError) -> NetError {
    match error {
        ConnectionError::TransportError(error)
            if error.code == TransportErrorCode::crypto(tls::WRONG_PIN.into()) =>
        {
            NetError::WrongCertificate { address: address.to_owned() }
        }
        ConnectionError::LocallyClosed => NetError::lost(error),
        ConnectionError::TimedOut => NetError::unreachable(address, "no answer"),
        other => NetError::unreachable(address, other),
    }
}
