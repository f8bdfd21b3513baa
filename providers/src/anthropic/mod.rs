//! Anthropic's Messages API.

mod decode;
mod encode;

pub(crate) use self::{decode::Decoder, encode::request};
