//! Streaming clients for model APIs, and the one place where a failed request is tried again.
//!
//! Each API is a module that encodes a [`Prompt`] and decodes a reply; `chat` is OpenAI's Chat Completions.
//! Connections, event streams, faults and retries are common to all. This crate reads no configuration,
//! does not limit how many requests run at once, and never runs a tool call.

mod body;
mod chat;
mod classify;
mod connections;
mod fault;
mod models;
mod request;
mod retry;

pub use crate::{
    fault::{Fault, FaultKind},
    models::{Models, Progress},
    request::{Endpoint, Prompt, Tool},
    retry::RetryPolicy,
};
