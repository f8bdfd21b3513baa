//! Chat Completions.

mod requests;
mod streams;
