//! How Troupe's processes reach each other: QUIC links between nodes, and the [`local`] socket between a
//! node and its clients.
//!
//! A node is known by the fingerprint of its self-signed certificate, its [`Identity`]. The caller pins
//! the fingerprint that it expects, and the listener looks the caller's up in its [`Membership`]. An
//! [`Invite`] carries the first pin to a new node.
//!
//! This crate does not store identities, members or invites, decide who may join, redial a lost link, or
//! send anything twice. No type of quinn, rustls or bincode appears in its API.

mod codec;
mod endpoint;
mod error;
mod frame;
mod handshake;
mod identity;
mod invite;
mod link;
mod liveness;
pub mod local;
mod membership;
mod quic;
mod sockets;
mod tls;

pub use endpoint::Endpoint;
pub use error::{CloseReason, NetError};
pub use frame::FrameError;
pub use identity::Identity;
pub use invite::{Invite, InviteError};
pub use link::{Incoming, Link, Replies, Responder};
pub use liveness::Attention;
pub use membership::{BoxFuture, Membership};

/// The readers of frames, apart from any socket.
pub mod wire {
    pub use crate::{
        codec::Binary,
        frame::{Codec, FrameReader},
        local::JsonText,
    };
}

#[cfg(test)]
mod tests;
