//! Streaming clients for model APIs.
//!
//! Each API is a module that encodes a [`Prompt`] and decodes a reply: `chat` is OpenAI's Chat Completions,
//! `responses` is OpenAI's Responses, and `anthropic` is Anthropic's Messages. Connections, event streams
//! and faults are common to all. This crate reads no configuration, does not retry or limit how many
//! requests run at once, and never runs a tool call.

mod anthropic;
mod body;
mod call_ids;
mod chat;
mod classify;
mod connections;
mod decoding;
mod dialect;
mod echo;
mod encoding;
mod fault;
mod listing;
mod models;
pub mod oauth;
mod ollama;
mod prefixes;
mod proxies;
mod refused_images;
mod request;
mod responses;
mod retry;
mod retry_after;
mod vendor;

pub use crate::{
    fault::{Fault, FaultKind, is_refusal},
    listing::Listed,
    models::{Models, read_reply},
    proxies::{Proxies, is_this_machine},
    request::{Endpoint, KeySource, Prompt, Tool},
    retry::RetryPolicy,
};
