//! What others ask of a node: clients, peers, Python code, and Prometheus. Errors become refusals here.

pub(crate) mod client;
pub(crate) mod host;
mod import;
pub(crate) mod metrics;
pub(crate) mod peer;
pub(crate) mod requests;
mod slash;
pub(crate) mod socket;
