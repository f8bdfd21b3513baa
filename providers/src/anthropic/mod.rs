//! Anthropic's Messages API.

mod decode;
mod encode;
mod turns;

pub(crate) use self::{decode::Decoder, encode::request};
