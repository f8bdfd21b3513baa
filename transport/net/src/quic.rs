//! The timers and limits of a QUIC connection.

use std::{sync::Arc, time::Duration};

use quinn::{
    ClientConfig, Connection, EndpointConfig, RecvStream, SendStream, ServerConfig, TransportConfig, VarInt,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};
use quinn_proto::RandomConnectionIdGenerator;
use ring::hmac;

use crate::{
    Identity, NetError,
    codec::Binary,
    frame::{FrameReader, FrameWriter},
};

pub(crate) type Sender = FrameWriter<SendStream, Binary>;
pub(crate) type Receiver = FrameReader<RecvStream, Binary>;

/// The close code of one connection; quinn sends the same when its last handle drops.
pub(crate) const CLOSED: VarInt = VarInt::from_u32(0);
/// The close code of a whole endpoint.
pub(crate) const STOPPING: VarInt = VarInt::from_u32(1);

/// All that a node may send before it is known to be a member.
pub(crate) const HELLO_BYTES: u32 = 64 * 1024;

/// Only a last resort: `liveness` probes each link well within this, and closes it if it is silent.
const IDLE_TIMEOUT_MILLIS: u32 = 60_000;
/// Datagrams are probes of one byte.
const DATAGRAM_BUFFER_BYTES: usize = 1024;
/// Low enough that a dial sends its first packet four times before it gives up.
const INITIAL_RTT: Duration = Duration::from_millis(100);
/// Requests that one side of a link may have open.
const STREAMS: u32 = 4_096;
/// The unread bytes that one stream may have in flight.
const STREAM_WINDOW_BYTES: u32 = 1024 * 1024;

/// The stateless reset key survives a restart. So the new process can end the old one's connections, and peers
/// need not wait for the idle timeout.
pub(crate) fn endpoint(identity: &Identity) -> EndpointConfig {
    let reset_key = hmac::Key::new(hmac::HMAC_SHA256, identity.derive("stateless reset").as_ref());
    let mut config = EndpointConfig::new(Arc::new(reset_key));
    // The default generator ignores packets with an earlier process's ids, so it would never reset those.
    config.cid_generator(|| Box::<RandomConnectionIdGenerator>::default());
    config
}

pub(crate) fn client(tls: rustls::ClientConfig) -> Result<ClientConfig, NetError> {
    let crypto = QuicClientConfig::try_from(tls).map_err(NetError::identity)?;
    let mut config = ClientConfig::new(Arc::new(crypto));
    config.transport_config(transport());
    Ok(config)
}

pub(crate) fn server(tls: rustls::ServerConfig) -> Result<ServerConfig, NetError> {
    let crypto = QuicServerConfig::try_from(tls).map_err(NetError::identity)?;
    let mut config = ServerConfig::with_crypto(Arc::new(crypto));
    config.transport_config(transport());
    Ok(config)
}

/// Until the peer is authenticated, the limits allow only a hello.
fn transport() -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MILLIS).into()))
        .initial_rtt(INITIAL_RTT)
        .max_concurrent_bidi_streams(VarInt::from_u32(1))
        .max_concurrent_uni_streams(VarInt::from_u32(0))
        .datagram_receive_buffer_size(Some(DATAGRAM_BUFFER_BYTES))
        .receive_window(HELLO_BYTES.into())
        .stream_receive_window(STREAM_WINDOW_BYTES.into());
    Arc::new(config)
}

/// Raises the limits once the peer is known to be a member. Flow control is then for each stream only: with a
/// shared window, bulk or unread streams could fill it and block mail.
pub(crate) fn raise_limits(connection: &Connection) {
    connection.set_max_concurrent_bi_streams(STREAMS.into());
    connection.set_receive_window(VarInt::MAX);
    connection.set_send_window(VarInt::MAX.into_inner());
}
