//! What can go wrong between nodes.

use std::{io, net::SocketAddr};

use quinn::{ConnectionError, ReadError, WriteError};
use troupe_protocol::{Refusal, RefusalKind};

use crate::{FrameError, quic};

#[derive(Debug, thiserror::Error)]
pub enum NetError {
    #[error("this node's certificate or key is unusable: {0}")]
    Identity(String),
    #[error("cannot listen on {address} (UDP): {cause}; {}", bind_remedy(cause))]
    Bind { address: SocketAddr, cause: io::Error },
    #[error("node {name} does not listen, so only it can open the link")]
    NoAddress { name: String },
    #[error("cannot reach {address}: {cause}; check that the node runs and that UDP gets through to it")]
    Unreachable { address: String, cause: String },
    #[error(
        "cannot reach {address}, which the invite names: {cause}; check that the inviting node runs and \
         that UDP gets through to it"
    )]
    InviterUnreachable { address: String, cause: String },
    #[error(
        "the node at {address} has another certificate than the one expected; if its home was replaced, \
         join with a new invite"
    )]
    WrongCertificate { address: String },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the link is closed: {0}")]
    Closed(CloseReason),
    #[error("the other node gave up the request")]
    Abandoned,
    #[error("the other node did not answer the request")]
    NoReply,
    #[error("too many requests to the other node are open; try again when some have ended")]
    Busy,
    #[error("the other node broke the protocol: {0}")]
    Protocol(&'static str),
    #[error(transparent)]
    Frame(FrameError),
}

/// Why a link ended.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CloseReason {
    #[error("this node closed it")]
    ClosedHere,
    #[error("the other node closed it")]
    ClosedThere,
    #[error("the other node is stopping")]
    Stopped,
    #[error("the other node has restarted")]
    Restarted,
    #[error("the other node stopped answering")]
    Silent,
    #[error("{0}")]
    Broken(String),
}

fn bind_remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "stop the program that uses it, or give --listen another port",
        io::ErrorKind::PermissionDenied => "give --listen a port above 1023",
        _ => "give --listen an address of this machine, or 0.0.0.0:PORT for all of them",
    }
}

impl NetError {
    pub(crate) fn identity(cause: impl ToString) -> Self {
        Self::Identity(cause.to_string())
    }

    pub(crate) fn unreachable(address: impl ToString, cause: impl ToString) -> Self {
        Self::Unreachable { address: address.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn lost(error: ConnectionError) -> Self {
        Self::Closed(match error {
            ConnectionError::LocallyClosed => CloseReason::ClosedHere,
            ConnectionError::ApplicationClosed(close) if close.error_code == quic::STOPPING => {
                CloseReason::Stopped
            }
            ConnectionError::ApplicationClosed(_) => CloseReason::ClosedThere,
            ConnectionError::Reset => CloseReason::Restarted,
            ConnectionError::TimedOut => CloseReason::Silent,
            other => CloseReason::Broken(other.to_string()),
        })
    }
}

/// Recovers the QUIC error that a stream wrapped in an I/O error.
impl From<FrameError> for NetError {
    fn from(error: FrameError) -> Self {
        let FrameError::Io(io) = &error else { return Self::Frame(error) };
        let Some(cause) = io.get_ref() else { return Self::Frame(error) };
        match (cause.downcast_ref(), cause.downcast_ref()) {
            (Some(ReadError::ConnectionLost(lost)), _) | (_, Some(WriteError::ConnectionLost(lost))) => {
                Self::lost(lost.clone())
            }
            (Some(ReadError::Reset(_)), _) | (_, Some(WriteError::Stopped(_))) => Self::Abandoned,
            _ => Self::Frame(error),
        }
    }
}

impl From<NetError> for Refusal {
    fn from(error: NetError) -> Self {
        let kind = match error {
            NetError::Refused(refusal) => return refusal,
            NetError::Bind { .. } => RefusalKind::Config,
            NetError::Busy | NetError::Frame(FrameError::TooLarge { .. }) => RefusalKind::Limit,
            NetError::NoAddress { .. }
            | NetError::Unreachable { .. }
            | NetError::InviterUnreachable { .. }
            | NetError::Closed(_)
            | NetError::Abandoned
            | NetError::NoReply => RefusalKind::Unreachable,
            NetError::Identity(_)
            | NetError::WrongCertificate { .. }
            | NetError::Protocol(_)
            | NetError::Frame(_) => RefusalKind::Failed,
        };
        kind.because(error.to_string())
    }
}
