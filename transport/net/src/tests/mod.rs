//! Real sockets on loopback. These tests sit inside the crate so that they can also send what its API
//! never would.

mod admission;
mod formats;
mod liveness;
mod local;
mod requests;
mod support;
